"""The rows that benchmarks and runs store, and the JSON Lines files that hold them."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import MISSING, dataclass, field, fields
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from vl_common.errors import UserError
from vl_common.files import kinds
from vl_common.files.formats import MANIFEST
from vl_common.files.json_lines import write_json_lines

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
    """Every category that the source labels. One that is here and not in `categories` is absent from the image."""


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
    region: str = "anywhere"


@dataclass(frozen=True, slots=True, kw_only=True)
class Result(BenchmarkRow):
    """One model's caption of one image."""

    captioner: str
    caption: str
    similarity: float
    """Cosine to the same model's caption of the original."""
    reference_similarity: float | None = None
    """Mean cosine to the captions that people wrote, where there are any."""
    unrelated_similarity: float | None = None
    """On an original's row: mean cosine to the same model's captions of the other originals."""
    empty: bool = False
    hallucinated: list[str] | None = field(default=None, hash=False)
    """The source's categories that the caption names and the image lacks; None where the source has none."""
    cut_short: bool | None = None
    """Whether the limit on new tokens ended the caption; None where that is not known."""


class Caption(NamedTuple):
    """A caption that is yet to be scored."""

    row: BenchmarkRow
    text: str
    cut_short: bool | None = None


Record = TypeVar("Record", bound=Annotations | BenchmarkRow)

# By annotation. Every other field is a list.
_JSON_TYPES: dict[str, Any] = {"str": str, "int": int, "bool": bool, "float": int | float}
_JSON_TYPES |= {"float | None": int | float | None, "bool | None": bool | None, "list[str] | None": list | None}


def as_dict(record: Annotations | BenchmarkRow) -> dict[str, Any]:
    return {each.name: getattr(record, each.name) for each in fields(record)}


def storable(text: str) -> str:
    """Spell out lone surrogates, which undecodable file names leave and which UTF-8 cannot hold."""
    return text.encode("utf-8", "backslashreplace").decode()


@contextmanager
def reading_manifest(folder: Path) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, AttributeError, UserError) as error:
        raise UserError(f"{folder / MANIFEST} is damaged: {error}") from error


def write_records(path: Path, records: Iterable[Annotations | BenchmarkRow]) -> None:
    write_json_lines(path, map(as_dict, records))


def read_records(path: Path, kind: type[Record]) -> Iterator[Record]:
    """Stream a file of `kind`. Keys that this release does not know are passed over."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                if line.strip():
                    yield _parse(line, kind, f"{path}, line {number}")
    except (OSError, UnicodeError) as error:
        raise UserError(f"cannot read {path}: {getattr(error, 'strerror', 'it is not UTF-8')}") from error


def _parse(line: str, kind: type[Record], place: str) -> Record:
    try:
        stored = dict(json.loads(line))
    except (ValueError, TypeError):
        raise UserError(f"{place} is not a JSON object") from None
    values = {}
    for each in fields(kind):
        if each.name in stored or each.default is MISSING:
            if not isinstance(stored.get(each.name), _JSON_TYPES.get(str(each.type), list)):
                raise UserError(f"{place} has no valid {each.name}")
            values[each.name] = stored[each.name]
    if "source_categories" in values:
        values["source_categories"] = _shared(tuple(map(str, values["source_categories"])))
    return kind(**values)


@lru_cache(maxsize=16)
def _shared(categories: tuple[str, ...]) -> tuple[str, ...]:
    """One copy of a source's list, however many images carry it."""
    return categories
