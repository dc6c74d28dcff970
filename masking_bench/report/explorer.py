"""The part of the page that shows an image under each of its masks, with every captioner's caption side by side.

An original is embedded once. A mask in a flat colour is a small transparent picture that the browser lays over it.
"""

from __future__ import annotations

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby
from statistics import median

import numpy as np
from PIL import Image

from masking_bench.benchmark import Masker
from masking_bench.masks import COLORS
from masking_bench.measures.objects import ImageTruth, token_matches
from masking_bench.measures.steadiness import masked
from masking_bench.measures.word_lists import FUNCTION_WORDS
from masking_bench.records import Result
from masking_bench.runs import MASKED_PREVIEW_SIDE, CaptionRun, group_by, preview_name, reduced_jpeg
from vl_common.outputs.pages import fill_template

_SHARE_FOR_PICTURES = 0.7
"""Once pictures have taken this much of the room, further images get their captions alone."""
_BYTES_A_PICTURE, _BYTES_A_CAPTION = 1000, 200
"""Low estimates, so that an image that cannot fit is not drawn first."""


@dataclass(frozen=True)
class ShownCaption:
    """A caption, held against the same captioner's caption of the original."""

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
        kept = {*_words(self.row.caption), *FUNCTION_WORDS}
        return [word for word in _words(self.unmasked.caption) if word not in kept]


def _words(caption: str) -> dict[str, None]:
    return dict.fromkeys(match[0].casefold() for match in token_matches(caption) if match[0][-1].isalnum())


def _address(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


class Explorer:
    def __init__(self, run: CaptionRun, truths: Mapping[str, ImageTruth]) -> None:
        self._run, self._truths = run, truths
        self._rows = group_by(run.results, lambda row: row.image_id)
        self._failures: dict[tuple[str, str, str], str] = {each[:3]: each.reason for each in run.failures}
        self._masker = lru_cache(1)(lambda image_id, *placement: Masker(run.originals[image_id], *placement, run.grid))

    def every_image(self, room: int) -> tuple[list[bytes], int]:
        """Give an entry for as many images as fit into `room` bytes, and count those that have no pictures."""
        entries, used, without_pictures = [], 0, 0
        for rows in self._rows.values():
            least = _BYTES_A_CAPTION * len(rows)
            if used + least > room:
                break
            masks = len(rows) // len(self._run.captioners)
            has_pictures = not without_pictures and used + least + _BYTES_A_PICTURE * masks < _SHARE_FOR_PICTURES * room
            entry = self._entry(rows, has_pictures).encode("utf-8", "backslashreplace")
            if has_pictures and used + len(entry) > room:
                entry, has_pictures = self._entry(rows, False).encode("utf-8", "backslashreplace"), False
            if (used := used + len(entry)) > room:
                break
            entries.append(entry)
            without_pictures += not has_pictures
        return entries, without_pictures

    def example(self, chosen: Result) -> str:
        """Show one row as the paper's Figure 4 does: the original, and then the same placement in each fill."""

        def shape(row: Result) -> tuple[object, ...]:
            return row.ratio, row.block_size, row.repeat, row.region

        own = (row for row in self._rows[chosen.image_id] if row.captioner == chosen.captioner)
        rows = [row for row in own if row.ratio == 0 or shape(row) == shape(chosen)]
        return self._entry(rows, True, [chosen.captioner], f"{chosen.similarity:.2f} with {chosen.ratio:.0%} covered")

    def _entry(self, rows: Sequence[Result], has_pictures: bool, names: Sequence[str] = (), remark: str = "") -> str:
        image_id, names = rows[0].image_id, names or list(self._run.captioners)
        unmasked = {row.captioner: row for row in rows if row.ratio == 0}
        picture = self._run.preview(image_id) if has_pictures else None
        if picture:
            picture.thumbnail((MASKED_PREVIEW_SIDE, MASKED_PREVIEW_SIDE))

        def masks() -> Iterator[dict[str, object]]:
            for mask_id, of_mask in group_by(rows, lambda row: row.mask_id).items():
                captions: dict[str, ShownCaption | str] = {
                    name: self._failures.get((name, image_id, mask_id), "its original has no caption") for name in names
                }
                for row in of_mask:
                    captions[row.captioner] = ShownCaption(row, unmasked[row.captioner], self._truths.get(image_id))
                cover = picture and self._cover(of_mask[0], picture.size)
                yield {"row": of_mask[0], "cover": cover, "captions": captions}

        context = {
            "original": self._run.originals[image_id],
            "picture": picture and _address("jpeg", reduced_jpeg(picture, MASKED_PREVIEW_SIDE, 75)),
            "masks": masks(),
            "remark": remark,
        }
        return fill_template("masking_bench", "image.html.j2", context)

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


def extreme_examples(results: Sequence[Result], count: int) -> tuple[list[Result], list[Result]]:
    """Pick the best captions under the heavier half of the ratios and the worst under the lighter, one an image."""
    rows = masked(results)
    middle = median({row.ratio for row in rows} or {0})

    def leading(candidates: Sequence[Result], sign: int) -> list[Result]:
        ranked = sorted(candidates, key=lambda row: (sign * row.similarity, sign * row.achieved_ratio))
        return [group[0] for group in group_by(ranked, lambda row: row.image_id).values()][:count]

    heavy = [row for row in rows if row.ratio >= middle and not row.empty]
    return leading(heavy, -1), leading([row for row in rows if row.ratio <= middle], 1)
