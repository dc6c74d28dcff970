"""The part of the page that shows an image under each of its masks, with every captioner's caption side by side.

An original is embedded once. A mask in a flat colour is a small transparent picture that the browser lays over it.
"""

from __future__ import annotations

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np
from PIL import Image

from masking_bench.benchmark import Masker
from masking_bench.masks import COLORS
from masking_bench.measures.objects import ImageTruth, token_matches
from masking_bench.measures.word_lists import FUNCTION_WORDS
from masking_bench.records import Result
from masking_bench.runs import MASKED_PREVIEW_SIDE, CaptionRun, group_by, preview_name, reduced_jpeg
from vl_common.console import note
from vl_common.outputs.pages import fill_template

_SHARE_FOR_CAPTIONS_ALONE = 0.3
"""The share of the page that is kept for captions. Once only this much is left, images go without pictures."""
_BYTES_A_ROW, _BYTES_FOR_THE_NOTICE = 300, 1000


@dataclass(frozen=True)
class ShownCaption:
    """A caption, compared with the same captioner's caption of the original."""

    row: Result
    unmasked: Result
    truth: ImageTruth | None

    @cached_property
    def pieces(self) -> list[tuple[str, str]]:
        """Split the caption into texts that join back into it, each "invented", "added" or ""."""
        caption, before = self.row.caption, _words(self.unmasked.caption)
        marks = [""] * len(caption)
        for match in token_matches(caption):
            if match[0][-1].isalnum() and match[0].casefold() not in before:
                marks[match.start() : match.end()] = ["added"] * len(match[0])
        for category, (_, start, end) in self.truth.mentions(caption) if self.truth else ():
            if self.truth and category not in self.truth.present:
                marks[start:end] = ["invented"] * (end - start)
        runs = groupby(zip(caption, marks, strict=True), lambda pair: pair[1])
        return [("".join(character for character, _ in run), mark) for mark, run in runs]

    @property
    def lost(self) -> list[str]:
        """The words that only the caption of the original has, apart from function words."""
        kept = {*_words(self.row.caption), *FUNCTION_WORDS}
        return [word for word in _words(self.unmasked.caption) if word not in kept]


class ShownMask(NamedTuple):
    """One masked copy of an image, with every captioner's caption of it."""

    row: Result
    cover: str | None
    """The address of the picture that turns the original into this copy, or None if the page has no room for it."""
    captions: Sequence[ShownCaption]


def _words(caption: str) -> dict[str, None]:
    return dict.fromkeys(match[0].casefold() for match in token_matches(caption) if match[0][-1].isalnum())


def _address(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


class Explorer:
    """Writes the entry of each image on a run's page."""

    def __init__(self, run: CaptionRun, truths: Mapping[str, ImageTruth]) -> None:
        self._run, self._truths = run, truths
        self._masker = lru_cache(1)(self._new_masker)  # neighbouring rows share a placement

    def _new_masker(self, image_id: str, block_size: int, repeat: int) -> Masker:
        return Masker(self._run.originals[image_id], block_size, repeat, self._run.grid)

    def html(self, limit: int, used: int) -> list[bytes]:
        """Give an entry for as many images as keep the page within `limit` bytes, after a line on what is left out."""
        room = limit - used - _BYTES_FOR_THE_NOTICE
        room_for_captions_alone, entries, with_pictures = _SHARE_FOR_CAPTIONS_ALONE * room, list[bytes](), 0
        for rows in group_by(self._run.results, lambda row: row.image_id).values():
            # The estimate saves drawing thousands of masks for an image that cannot fit.
            has_pictures = with_pictures == len(entries) and room - _BYTES_A_ROW * len(rows) > room_for_captions_alone
            entry = self._entry(rows, has_pictures)
            if has_pictures and len(entry) > room:
                entry, has_pictures = self._entry(rows, False), False
            if (room := room - len(entry)) < 0:
                break
            entries.append(entry)
            with_pictures += has_pictures
        images, style = len(self._run.originals), "quiet"
        notice = f"A page holds at most {limit / 1e6:g} MB, and this one has every image."
        if with_pictures < images:
            style, left_out, plain = "warning", images - len(entries), len(entries) - with_pictures
            notice = (
                f"A page holds at most {limit / 1e6:g} MB, so of {images:,} images {left_out:,} are left out and "
                f"{plain:,} have no pictures. results.csv has every caption."
            )
            note(notice)
        return [f'<p class="{style}">{notice}</p><div class="images">'.encode(), *entries, b"</div>"]

    def _entry(self, rows: Sequence[Result], has_pictures: bool) -> bytes:
        run, image_id = self._run, rows[0].image_id
        unmasked = {row.captioner: row for row in rows if row.ratio == 0}
        picture = reduced_jpeg(run.preview(image_id), MASKED_PREVIEW_SIDE, 75) if has_pictures else None
        masks = []
        for of_mask in group_by(rows, lambda row: row.mask_id).values():
            captions = [ShownCaption(row, unmasked[row.captioner], self._truths.get(image_id)) for row in of_mask]
            row, cover = of_mask[0], None
            if picture and run.has_picture(row):
                cover = self._cover(row, Image.open(io.BytesIO(picture)).size)
            masks.append(ShownMask(row, cover, captions))
        context = {
            "original": run.originals[image_id],
            "picture": _address("jpeg", picture) if picture else None,
            "masks": masks,
        }
        return fill_template("masking_bench", "image.html.j2", context).encode("utf-8", "backslashreplace")

    def _cover(self, row: Result, size: tuple[int, int]) -> str:
        """Give the picture that turns the original into the row's image."""
        cover, buffer = Image.new("P", size), io.BytesIO()
        if row.ratio:
            if stored := preview_name(self._run.originals[row.image_id], row):
                return _address("jpeg", self._run.checked(stored).read_bytes())
            mask = self._masker(row.image_id, row.block_size, row.repeat).mask(row.ratio, row.region)
            cover = Image.fromarray(mask.astype(np.uint8)).resize(size, Image.Resampling.NEAREST)
        cover.putpalette([0] * 3 + [COLORS.get(row.color, 0)] * 3)
        cover.save(buffer, "PNG", transparency=0, bits=1)
        return _address("png", buffer.getvalue())
