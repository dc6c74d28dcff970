"""The rows that benchmarks and runs store, and the JSON Lines files that hold them."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic import TypeAdapter, ValidationError

from masking_bench.grid import ANYWHERE, Grid
from vl_common.errors import UserError
from vl_common.files import kinds
from vl_common.files.formats import MANIFEST
from vl_common.files.json_lines import write_json_lines
from vl_common.seeds import derive_seed

DATASET = kinds.MASKED_IMAGES
RUN = kinds.CAPTION_RUN
ORIGINALS_FILE = "originals.jsonl"
RESULTS_FILE = "results.jsonl"

Outline = Sequence[Sequence[float]] | Mapping[str, Any] | None
"""COCO's `segmentation`: polygons `[x1, y1, x2, y2, …]` in pixels, or run lengths `{"size": …, "counts": …}`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Annotations:
    """What a source says about an image."""

    references: Sequence[str] = ()
    """Captions that people wrote."""
    license: str = ""
    source_url: str = ""
    boxes: Sequence[Sequence[float]] = ()
    """`[x, y, width, height]` in pixels of the upright image."""
    objects: Sequence[Sequence[str]] = ()
    """The colour and shape of every object, for CLEVR scenes."""
    categories: Sequence[str] = ()
    """The category's name for each of `boxes`, with "" where it is unknown; or empty."""
    outlines: Sequence[Outline] = ()
    """The outline for each of `boxes`, with None where there is none; or empty."""
    source_categories: Sequence[str] = ()
    """The categories that the source checked on this image. One that is here and not in `categories` is absent."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Original(Annotations):
    """An unmasked image: with a grid, all that is needed to draw its masks again."""

    image_id: str
    source: str
    width: int
    height: int
    digest: str


@dataclass(frozen=True, slots=True, kw_only=True)
class BenchmarkRow:
    """One image of the benchmark. The defaults describe an original."""

    image_id: str
    source: str
    ratio: float = 0.0
    achieved_ratio: float = 0.0
    block_size: int = 0
    color: str = "none"
    repeat: int = 0
    region: str = ANYWHERE
    mask_id: str = ""
    """Names this mask on these pixels, so that a caption made elsewhere can show what it was made for."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Result(BenchmarkRow):
    """One model's caption of one image."""

    captioner: str
    caption: str
    similarity: float = 0.0
    """Cosine to the same model's caption of the original; 0 where either caption is empty."""
    reference_similarity: float | None = None
    """Mean cosine to the captions that people wrote, where there are any."""
    unrelated_similarity: float | None = None
    """On an original's row: mean cosine to the same model's captions of the other originals."""
    image_match: float | None = None
    """The judge's cosine between the caption and the unmasked image, and at least 0; None without a judge."""
    empty: bool = False
    hallucinated: list[str] | None = field(default=None, hash=False)
    """The source's categories that the caption names and the image lacks; None where the source has none."""
    cut_short: bool | None = None
    """Whether the limit on new tokens ended the caption; None where that is not known."""
    measures: dict[str, float | None] | None = field(default=None, hash=False)
    """The values of the user's own measures, by name."""


class FailedRequest(NamedTuple):
    """An image for which a captioner gave no reply. It has no row, and is never scored."""

    captioner: str
    image_id: str
    mask_id: str
    reason: str


Record = TypeVar("Record", bound=Annotations | BenchmarkRow)
Row = TypeVar("Row", bound=BenchmarkRow)
T = TypeVar("T")


class Shard(NamedTuple):
    """One machine's part of a study: every `parts`-th original, from the one at `number`."""

    number: int = 0
    parts: int = 1

    def __str__(self) -> str:
        return f"{self.number}/{self.parts}"

    def of(self, originals: Sequence[T]) -> list[T]:
        if originals and self.number >= len(originals):
            raise UserError(f"`shard` {self} is empty: the source has only {len(originals):,} images")
        return list(originals[self.number :: self.parts])


WHOLE = Shard()


def are_whole(shards: Collection[Shard]) -> bool:
    """Say whether the shards hold every part of some one division."""
    return any(sum(other.parts == parts for other in set(shards)) == parts for parts in {each.parts for each in shards})


def with_mask_id(row: Row, original: Original, grid: Grid) -> Row:
    """Give a row the id that follows from its original's pixels and from all that decides its mask."""
    mask = grid.placement, grid.seed, grid.exact, row.ratio, row.block_size, row.color, row.repeat, row.region
    # The letter keeps a spreadsheet from reading the id as a number.
    return replace(row, mask_id=f"m{derive_seed(original.digest, *(mask if row.ratio else ())):016x}")


def as_dict(record: Annotations | BenchmarkRow) -> dict[str, Any]:
    return {each.name: getattr(record, each.name) for each in fields(record)}


def storable(text: str) -> str:
    """Spell out lone surrogates, which undecodable file names leave and which UTF-8 cannot hold."""
    return text.encode("utf-8", "backslashreplace").decode()


def stored_grid(manifest: Mapping[str, Any], folder: Path) -> Grid:
    try:
        return Grid.from_stored(manifest["grid"])
    except (TypeError, UserError) as error:
        raise UserError(f"{folder / MANIFEST} is damaged: {error}") from error


def write_records(path: Path, records: Iterable[Annotations | BenchmarkRow]) -> None:
    write_json_lines(path, map(as_dict, records))


def read_records(path: Path, kind: type[Record]) -> Iterator[Record]:
    """Stream a file of `kind`. Keys that this release does not know are passed over."""
    adapter = TypeAdapter(kind)
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                if line.strip():
                    yield _parse(line, adapter, f"{path}, line {number}")
    except (OSError, UnicodeError) as error:
        raise UserError(f"cannot read {path}: {getattr(error, 'strerror', 'it is not UTF-8')}") from error


def _parse(line: str, adapter: TypeAdapter[Record], place: str) -> Record:
    try:
        record: Any = adapter.validate_python(dict(json.loads(line)))
    except ValidationError as error:
        raise UserError(f"{place} has no valid {error.errors()[0]['loc'][0]}") from None
    except (ValueError, TypeError):
        raise UserError(f"{place} is not a JSON object") from None
    if isinstance(record, Annotations):
        record = replace(record, source_categories=_shared(tuple(record.source_categories)))
    return record  # type: ignore[no-any-return]


@lru_cache(maxsize=16)
def _shared(categories: tuple[str, ...]) -> tuple[str, ...]:
    """Keep one copy of a source's list, however many images carry it."""
    return categories
