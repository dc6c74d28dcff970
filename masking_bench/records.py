"""The rows that benchmarks and runs store, and the JSON Lines files that hold them."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, TypedDict, TypeVar

from pydantic import JsonValue, TypeAdapter, ValidationError

from masking_bench.grid import Grid, StoredGrid
from masking_bench.regions import ANYWHERE, OBJECT_REGIONS, Box, ReferringBoxes, pixel_edges
from vl_common.errors import UserError
from vl_common.files.formats import MANIFEST
from vl_common.files.json_lines import write_json_lines
from vl_common.privacy import scrubbed
from vl_common.seeds import derive_seed

ORIGINALS_FILE = "originals.jsonl"
RESULTS_FILE = "results.jsonl"

OUT_OF_TOKENS = "it reached the limit on new tokens before its caption began, so raise that limit"
"""Why a reply that was cut short before any caption counts as a failed request, and not as an empty caption."""

Outline = Sequence[Sequence[float]] | Mapping[str, Sequence[int]] | None
"""An outline, as in COCO: polygons `[x1, y1, x2, y2, …]` in pixels, or run lengths `{"size": …, "counts": …}`."""
FillHashes = Mapping[str, str | None]
"""A hash of the code of each of the user's own fills, by the fill's name. It is None where the code cannot be read."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Annotations:
    """What a source says about an image."""

    references: Sequence[str] = ()
    """The captions that came with the image."""
    license: str = ""
    source_url: str = ""
    boxes: Sequence[Box] = ()
    """The objects' boxes, each as `[x, y, width, height]` in pixels of the upright image."""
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
    """An unmasked image, without its pixels. This and a grid are all that is needed to draw its masks again."""

    image_id: str
    source: str
    width: int
    height: int
    digest: str
    """The hash of its pixels."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Expression:
    """One row of a referring set: a text that means one object of an image."""

    id: str
    boxes: ReferringBoxes
    cells: Mapping[str, object]
    """The row's columns that each of its masked copies keeps, among them `expression` and `bbox`."""
    twin: str | None = None
    """The id of the row with the same text and a slightly different scene, if there is one."""


class SourceRecord(TypedDict):
    """Where a benchmark's images came from, as its manifest records it."""

    name: str
    selection: Mapping[str, str | int]
    """The fields of the `Selection` that were set."""
    recipe: JsonValue
    """How the source was made, if this project made it or a recipe named it."""
    command: NotRequired[str | None]
    """The command that captioned these images. Only a merged run has it here."""


class ReferringSource(TypedDict):
    """What the manifest of a masked referring set says about the set that was masked."""

    data: str
    config: str
    split: str
    clevr_implicit: bool
    """Whether the rows keep all the columns of CLEVR-Implicit. The next three keys then repeat its manifest."""
    fingerprint: str | None
    settings: JsonValue
    schema: JsonValue
    left_out: NotRequired[dict[str, str]]
    """Why each row that has no masked copies was left out, by its id."""


class BuildRecord(TypedDict):
    """What the manifest of a built benchmark says about it."""

    grid: StoredGrid
    rows: int
    shards: Sequence[str]
    """The names of its Parquet files."""
    skipped: Mapping[str, str]
    """Why each unreadable image was left out, by its id."""
    fills: FillHashes
    sources: Sequence[SourceRecord]
    command: str | None
    versions: Mapping[str, str]
    referring: NotRequired[ReferringSource]


@dataclass(frozen=True, slots=True, kw_only=True)
class BenchmarkRow:
    """One image of the benchmark. The defaults describe an original."""

    image_id: str
    source: str
    """The collection that the original came from, such as a sub-folder or a dataset."""
    ratio: float = 0.0
    """The share that was to be covered."""
    achieved_ratio: float = 0.0
    """The share of the whole image that is covered."""
    block_size: int = 0
    """The side of a square, in pixels."""
    color: str = "none"
    """The name of the fill."""
    repeat: int = 0
    """The number of the independent placement, from 0."""
    region: str = ANYWHERE
    """Where the mask was allowed to fall."""
    mask_id: str = ""
    """The name of this mask on these pixels. A caption that was made elsewhere is joined to its image by it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Result(BenchmarkRow):
    """One model's caption of one image."""

    captioner: str
    caption: str
    similarity: float = 0.0
    """The cosine to the same model's caption of the original. It is 0 where either caption is empty."""
    reference_similarity: float | None = None
    """The mean cosine to the image's references, where it has any."""
    unrelated_similarity: float | None = None
    """The mean cosine to the same model's captions of the other originals. Only an original's row has one."""
    image_match: float | None = None
    """The judge's cosine between the caption and the unmasked image, and at least 0; None without a judge."""
    empty: bool = False
    """Whether the caption has no letter, number or symbol. That is also so where the request failed."""
    hallucinated: list[str] | None = field(default=None, hash=False)
    """The source's categories that the caption names and the image lacks; None where the source has none."""
    cut_short: bool | None = None
    """Whether the limit on new tokens ended the caption; None where that is not known."""
    measures: dict[str, float | None] | None = field(default=None, hash=False)
    """The values of the user's own measures, by name."""
    failure: str | None = None
    """Why the captioner gave no reply, or None if it gave one. A failed request is scored as the worst of captions."""


class FailedRequest(NamedTuple):
    """An image for which a captioner gave no reply, as a run's manifest lists it."""

    captioner: str
    image_id: str
    mask_id: str
    reason: str


Record = TypeVar("Record", bound=Annotations | BenchmarkRow)
RowOrResult = TypeVar("RowOrResult", bound=BenchmarkRow)
T = TypeVar("T")


class Shard(NamedTuple):
    """One machine's part of a study: every `parts`-th original, from the one at `number`."""

    number: int = 0
    parts: int = 1

    def __str__(self) -> str:
        return f"{self.number}/{self.parts}"

    def of(self, originals: Sequence[T]) -> list[T]:
        """Take this shard's part of a source's originals."""
        if originals and self.number >= len(originals):
            raise UserError(f"`shard` {self} is empty: the source has only {len(originals):,} images")
        return list(originals[self.number :: self.parts])


WHOLE = Shard()


def are_whole(shards: Collection[Shard]) -> bool:
    """Say whether the shards cover their whole source, as 0/2 and 1/2 do."""
    return any(sum(other.parts == parts for other in set(shards)) == parts for parts in {each.parts for each in shards})


def with_mask_id(
    row: RowOrResult, original: Original, grid: Grid, fills: FillHashes, expression: Expression | None = None
) -> RowOrResult:
    """Give a row the id that follows from everything that decides its pixels.

    That is the original's pixels, the mask's values, the boxes that decide its region, and the code of its fill.
    """
    further: list[object] = []
    if row.region in OBJECT_REGIONS:
        further.append(_edges(original.boxes))
    elif row.region != ANYWHERE and expression:
        further += [*map(_edges, expression.boxes), grid.referring_regions]
    if code := fills.get(row.color):
        further.append(code)
    return replace(row, mask_id=_mask_id(row, original, grid, further))


def version_2_mask_id(row: BenchmarkRow, original: Original, grid: Grid) -> str:
    """Give the id that files of format version 2 hold for a row. It covers neither boxes nor a fill's code."""
    return _mask_id(row, original, grid, ())


def _mask_id(row: BenchmarkRow, original: Original, grid: Grid, further: Sequence[object]) -> str:
    mask = grid.placement, grid.seed, grid.exact, row.ratio, row.block_size, row.color, row.repeat, row.region
    parts = (*mask, *further) if row.ratio else ()
    return f"m{derive_seed(original.digest, *parts):016x}"  # the letter keeps a spreadsheet from seeing a number


def _edges(boxes: Sequence[Box]) -> list[tuple[int, int, int, int]]:
    """List the boxes in a form that ignores their order, duplicates, and fractions of a pixel."""
    return sorted(set(map(pixel_edges, boxes)))


def as_dict(record: Annotations | BenchmarkRow) -> dict[str, Any]:
    """Give a record's fields by name, without copying their values."""
    return {each.name: getattr(record, each.name) for each in fields(record)}


def storable(text: str) -> str:
    """Spell out lone surrogates, which undecodable file names leave and which UTF-8 cannot hold."""
    return text.encode("utf-8", "backslashreplace").decode()


def publishable(message: object) -> str:
    """Write a message so that it can be stored, without any local path or secret."""
    return storable(scrubbed(str(message)))


def stored_grid(stored: StoredGrid, folder: Path) -> Grid:
    """Read the grid of a folder's manifest, and name the manifest if it is damaged."""
    try:
        return Grid.from_stored(stored)
    except (TypeError, UserError) as error:
        raise UserError(f"{folder / MANIFEST} is damaged: {error}") from error


def write_records(path: Path, records: Iterable[Annotations | BenchmarkRow]) -> None:
    """Write records as a JSON Lines file."""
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
