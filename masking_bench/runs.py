"""A finished run: its captions and scores, what produced them, and the reduced copies of its images."""

from __future__ import annotations

import hashlib
import io
import json
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, TypedDict, TypeVar

import numpy as np
from PIL import Image

from masking_bench.grid import PRESETS, Grid, StoredGrid
from masking_bench.masks import COLORS
from masking_bench.records import (
    WHOLE,
    BenchmarkRow,
    FailedRequest,
    FillHashes,
    Original,
    Result,
    Shard,
    SourceRecord,
)
from vl_common.errors import UserError
from vl_common.files.folders import file_checksum, write_atomic
from vl_common.files.formats import MANIFEST
from vl_common.images import load_image
from vl_common.models.captioners import CaptionerSettings

PREVIEW_SIDE, MASKED_PREVIEW_SIDE, PREVIEW_QUALITY = 448, 320, 88
"""The longest sides of the stored copies of an original and of a masked image, and the former's JPEG quality."""

Key = TypeVar("Key", bound=Hashable)
Vectors = Mapping[str, np.ndarray]
"""Unit vectors, by image id."""


class CaptionerRecord(CaptionerSettings, total=False):
    """What a run records about one captioner, which is a model or a file of captions."""

    captions: str
    """Where its captions came from, if no model was asked."""


class Scorer(TypedDict):
    """An embedder or a judge, as a run records it."""

    name: str
    revision: str


class Study(TypedDict, total=False):
    """Everything that decides a run's results. Two runs with equal records are the same study."""

    grid: StoredGrid
    shard: Shard
    images: str
    """A hash of every image's pixels and annotations."""
    captioners: Mapping[str, CaptionerSettings | str]
    """Each model's settings, or the hash of a file's captions, by the captioner's name."""
    captions: str
    """A hash of all the captions. A merged run has this in place of the four keys above."""
    embedder: Scorer | None
    judge: Scorer | None
    measures: Sequence[str]
    """The names of the user's own measures."""


class CaptionKey(NamedTuple):
    """What identifies one caption of a run."""

    captioner: str
    image_id: str
    mask_id: str

    def __str__(self) -> str:
        return f"{self.image_id}, by {self.captioner}"


@dataclass(frozen=True)
class CaptionRun:
    """A finished run. Every table and figure derives from this, without the source or the models."""

    folder: Path
    """The folder that holds the run."""
    grid: Grid
    """The masks that each image got."""
    originals: Mapping[str, Original]
    """The unmasked images, by id."""
    results: Sequence[Result]
    """A row for each captioner and image. Where a request failed, the row has a `failure` and no caption."""
    captioners: Mapping[str, CaptionerRecord] = field(default_factory=dict)
    """Each captioner's revision, prompt and decoding settings, by its name."""
    embedder: Scorer = field(default_factory=lambda: Scorer(name="", revision=""))
    """The sentence embedder that gave the similarities."""
    judge: Scorer | None = None
    """The contrastive model that matched each caption with its image."""
    measures: Mapping[str, str | None] = field(default_factory=dict)
    """A hash of the code of each of the user's own measures, by its name."""
    fills: FillHashes = field(default_factory=dict)
    """A hash of the code of each of the user's own fills, by its name."""
    reused: Mapping[str, int] = field(default_factory=dict)
    """The number of each captioner's replies that came from the cache."""
    skipped: Mapping[str, str] = field(default_factory=dict)
    """Why each unreadable image was left out, by its id."""
    shards: Sequence[Shard] = (WHOLE,)
    """The parts of its source that the run covers."""
    settings: Study = field(default_factory=Study)
    """The record by which a later command is known to be the same study."""
    sources: Sequence[SourceRecord] = ()
    """Where the images came from."""
    command: str | None = None
    """The command line that made the run, or None for a call from Python."""
    versions: Mapping[str, str] = field(default_factory=dict)
    """The versions of the libraries that ran."""
    caption_vectors: Mapping[str, Vectors] = field(default_factory=dict, repr=False)
    """The embedder's vectors of each captioner's unmasked captions. With these, shards merge without a model."""
    judged_vectors: Mapping[str, Vectors] = field(default_factory=dict, repr=False)
    """The judge's vectors of the same captions."""
    source_vectors: Mapping[str, Vectors] = field(default_factory=dict, repr=False)
    """The judge's vectors of the "images", and of their first "references"."""
    checksums: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The checksum of each of the folder's files, by its name."""
    stored_names: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The names under which an earlier format stored previews, by today's names."""

    @property
    def preset(self) -> str:
        """The name of the preset whose grid and embedder ran, or `custom`."""
        ran = self.grid, self.embedder["name"]
        return next((name for name, each in PRESETS.items() if (each.grid, each.embedder) == ran), "custom")

    @property
    def failures(self) -> list[FailedRequest]:
        """The requests that got no reply."""
        return [FailedRequest(*caption_key(row), row.failure) for row in self.results if row.failure]

    @property
    def captions(self) -> dict[CaptionKey, str]:
        """Every caption that a captioner gave. A failed request has none."""
        return {caption_key(row): row.caption for row in self.results if not row.failure}

    def preview(self, image_id: str) -> Image.Image:
        """Load an original, reduced to at most `PREVIEW_SIDE` pixels."""
        return load_image(self.checked(_original_preview(self.originals[image_id])))

    def has_picture(self, row: Result) -> bool:
        """Say whether a row's image can be shown. An older run may have lost the preview of a failed request."""
        name = preview_name(self.originals[row.image_id], row)
        if name is None or not row.failure:
            return True
        return (self.folder / self.stored_names.get(name, name)).is_file()

    def checked(self, name: str) -> Path:
        """Give the path of one of the run's files, after checking that it is as it was written."""
        name = self.stored_names.get(name, name)
        path = self.folder / name
        if not path.is_file():
            raise UserError(f"{path} is missing")
        if name in self.checksums and file_checksum(path) != self.checksums[name]:
            raise UserError(f"{path} is damaged or was changed: its checksum is not the one in {MANIFEST}")
        return path


def caption_key(row: Result) -> CaptionKey:
    """Give the captioner, image and mask of a row."""
    return CaptionKey(row.captioner, row.image_id, row.mask_id)


def group_by(results: Iterable[Result], key: Callable[[Result], Key]) -> dict[Key, list[Result]]:
    """Sort rows into lists by a key, and keep their order."""
    groups = defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    return dict(groups)


def with_floor(run: CaptionRun) -> CaptionRun:
    """Give each unmasked caption its mean cosine to the captioner's captions of the others. Copies count once."""
    shares = {}
    for name, vectors in run.caption_vectors.items():
        by_content = {run.originals[image_id].digest: vector for image_id, vector in vectors.items()}
        total, others = sum(by_content.values()), len(by_content) - 1  # one sum stands in for every pair
        for image_id, vector in vectors.items() if others else ():
            shares[name, image_id] = cosine(vector, (total - by_content[run.originals[image_id].digest]) / others)
    results = [
        row if row.ratio else replace(row, unrelated_similarity=shares.get((row.captioner, row.image_id)))
        for row in run.results
    ]
    return replace(run, results=results)


def cosine(one: np.ndarray, other: np.ndarray) -> float:
    """Give the cosine of two unit vectors, rounded so that it is stored the same on any machine."""
    return round(float(np.clip(one @ other, -1, 1)), 6)


def digest_of(values: Iterable[object]) -> str:
    """Hash JSON values, so that a `Study` can name its images or captions in a few characters."""
    digest = hashlib.sha256()
    for value in values:
        digest.update(json.dumps(value, sort_keys=True).encode())
    return digest.hexdigest()[:16]


def preview_name(original: Original, row: BenchmarkRow) -> str | None:
    """Name the reduced copy of a row's image. A mask in a flat colour has none, since it can be drawn again."""
    if row.ratio == 0:
        return _original_preview(original)
    return None if row.color in COLORS else f"previews/{digest_of([row.mask_id])}.jpg"


def _original_preview(original: Original) -> str:
    if not re.fullmatch(r"[0-9a-f]{64}", original.digest):
        raise UserError(f"{original.image_id} has no valid digest")
    return f"previews/{original.digest[:24]}.jpg"


def save_preview(folder: Path, original: Original, row: BenchmarkRow, image: Image.Image) -> None:
    """Write the reduced copy of a row's image into a run's folder, if the row needs one."""
    if name := preview_name(original, row):
        side, quality = (MASKED_PREVIEW_SIDE, 75) if row.ratio else (PREVIEW_SIDE, PREVIEW_QUALITY)
        write_atomic(folder / name, reduced_jpeg(image, side, quality))


def copy_previews(run: CaptionRun, folder: Path) -> None:
    """Copy a run's previews into the folder of a new run."""
    of_masks = (preview_name(run.originals[row.image_id], row) for row in run.results if run.has_picture(row))
    for name in {*map(_original_preview, run.originals.values()), *filter(None, of_masks)}:
        write_atomic(folder / name, run.checked(name).read_bytes())


def reduced_jpeg(image: Image.Image, side: int, quality: int) -> bytes:
    """Encode an image as a JPEG whose longer side is at most `side` pixels."""
    small, buffer = image.copy(), io.BytesIO()
    small.thumbnail((side, side))
    small.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()
