"""What every kind of source turns into: a list of image files, not yet decoded."""

from __future__ import annotations

import heapq
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from masking_bench.records import Annotations, Expression, ReferringSource, publishable, storable
from vl_common.console import warn
from vl_common.errors import UserError, writing_to
from vl_common.files.splits import chosen_split, split_key
from vl_common.labels import LabelledImage, TableOptions
from vl_common.labels.records import Outline
from vl_common.privacy import without_private_details
from vl_common.seeds import derive_seed

if TYPE_CHECKING:
    from datasets.features.features import FeatureType

MAX_IMAGES = 100_000
DEFAULT_DATASET_SAMPLE = 50
BOX_FORMATS = ("xywh", "xyxy", "xywh-1", "xyxy-1", "cxcywh-1")
"""The usual formats of boxes. With `-1`, boxes are fractions of the image's width and height."""
READING_OPTIONS = ("split", "config", "image_column", "box_format", "caption_column")
"""The fields of `Selection` that only some kinds of source can obey."""
TABLE_OPTIONS = ("text_column", "box_column", "id_column", "images")
"""The fields of `Selection` that are only for the table of a referring set."""

Key = TypeVar("Key", str, int)


@dataclass(frozen=True)
class Selection:
    """Which images to take from a source, and how to read it.

    Example:
        run_benchmark("coco", "runs/mine", selection=Selection(sample=40))
    """

    sample: int | None = None
    """The number of images to take from each source. The default is all of a folder, and 50 of a dataset."""
    split: str | None = None
    """The split, in any letter case. The default is all of a folder, and a dataset's test or validation split."""
    config: str | None = None
    """The dataset's config."""
    image_column: str | None = None
    """The column of images, in a dataset or a folder's table."""
    box_format: str | None = None
    """The format of the boxes, such as `xyxy` or `cxcywh-1`. A dataset needs one, and a folder's default is `xywh`."""
    caption_column: str | None = None
    """The column of references, in place of the usual ones such as `caption` and `text`."""
    text_column: str | None = None
    """A referring set's column of expressions. Naming it makes `build_benchmark` read the table as such a set."""
    box_column: str | None = None
    """A referring set's column of true boxes, or four columns as `a,b,c,d`."""
    id_column: str | None = None
    """A referring set's column of ids."""
    images: str | Path | None = None
    """The folder that holds a referring set's images, where they are not beside its table."""

    def __post_init__(self) -> None:
        if self.sample is not None and not 1 <= self.sample <= MAX_IMAGES:
            raise UserError(f"`sample`: {self.sample} is not between 1 and {MAX_IMAGES:,}")
        self.table_options.parsed_box_format()

    @property
    def table_options(self) -> TableOptions:
        """The fields that the reader of labelled folders needs."""
        return TableOptions(self.image_column, self.caption_column, self.box_format)

    def warn_if_given(self, options: Iterable[str], reason: str) -> None:
        """Tell the user that these fields cannot apply to the source, and why."""
        for option in options:
            if getattr(self, option) is not None:
                warn(f"`{option}` has no effect: {reason}")


@dataclass(frozen=True, slots=True)
class ImageFile:
    """One image of a source, with what the source says about it."""

    image_id: str
    source: str
    path: Path
    annotations: Annotations
    expressions: Sequence[Expression] = ()
    """The rows that refer to its objects, where the source was listed as a referring set."""


@dataclass
class Listing:
    """The images that were taken from a source."""

    scratch: Path
    """A folder for the images that came out of datasets, so that they need not stay in memory."""
    files: list[ImageFile] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """Why each unreadable image was left out, by image id."""
    referring: ReferringSource | None = None
    """Which rows these are, where the source was listed as a referring set."""
    kept_columns: Mapping[str, FeatureType] = field(default_factory=dict)
    """The types of the expressions' `cells`."""

    def add_bytes(
        self, image_id: str, source: str, data: bytes, annotations: Annotations, expressions: Sequence[Expression] = ()
    ) -> None:
        """Add an image that has no file of its own."""
        path = self.scratch / f"image-{len(self.files)}"
        with writing_to(path):
            path.write_bytes(data)
        self.files.append(ImageFile(image_id, source, path, annotations, expressions))

    def skip(self, image_id: str, reason: object) -> None:
        """Leave an image out, and say why once."""
        if image_id not in self.skipped:
            warn(f"skipped: {reason}")
            self.skipped[image_id] = publishable(reason)

    def summary(self) -> str:
        """Say in one line how many images, references and boxes were found."""
        found = [file.annotations for file in self.files]
        references = [len(each.references) for each in found if each.references]
        boxes = [len(each.boxes) for each in found if each.boxes]
        text = f"Found {len(found):,} image(s): {len(references):,} with references"
        if references:
            fewest, most = min(references), max(references)
            text += f" ({fewest:,}{f' to {most:,}' if most > fewest else ''} an image)"
        text += f", {len(boxes):,} with boxes"
        if boxes:
            names = {name for each in found for name in each.categories if name}
            text += f" ({sum(boxes):,} in all{f', of {len(names):,} categories' if len(names) > 1 else ''})"
        if self.referring:
            text += f", and {sum(len(file.expressions) for file in self.files):,} expression(s)"
        return text + "."


def annotations_of(image: LabelledImage) -> Annotations:
    """Return what a benchmark stores of an image. A class whose only label has no box is neither present nor absent."""
    boxed = [(label.box, label) for label in image.labels or () if label.box]
    names, outlines = [storable(label.name) for _, label in boxed], [_as_lists(label.outline) for _, label in boxed]
    unknown = {label.name for label in image.labels or ()} - {label.name for _, label in boxed}
    return Annotations(
        references=list(map(storable, image.captions)),
        license=storable(image.licence),
        source_url=_public_address(image.url),
        boxes=[box for box, _ in boxed],
        categories=names if any(names) else [],
        outlines=outlines if any(outlines) else [],
        source_categories=_shared(tuple(name for name in image.categories if name not in unknown))
        if all(names)
        else (),
    )


def _public_address(url: str) -> str:
    """Write an image's address as its credit, without a password, a signature or a local folder.

    >>> _public_address("https://me:secret@example.com/photo.gne?id=42&signature=f00d")
    'https://example.com/photo.gne?id=42'
    """
    address = without_private_details(url.removeprefix("file://"))
    photo_number = re.search(r"[?&](id=\d+)(?:&|$)", url)  # Flickr's pages have it in the query
    return storable(f"{address}?{photo_number[1]}" if photo_number and "://" in address else address)


@lru_cache(maxsize=16)
def _shared(categories: tuple[str, ...]) -> tuple[str, ...]:
    """Return one copy of a source's list, however many images carry it."""
    return tuple(map(storable, categories))


def _as_lists(outline: Outline) -> Outline:
    if isinstance(outline, Mapping):
        return {name: list(numbers) for name, numbers in outline.items()}
    return None if outline is None else [list(polygon) for polygon in outline]


@contextmanager
def loading_dataset(name: object) -> Iterator[None]:
    """Turn any error in loading a dataset into a `UserError` that names it."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # `datasets` lets through the errors of every file system and format that it reads
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0][:300]
        kind = "the dataset" if Path(str(name)).exists() else "the folder or Hub dataset"
        raise UserError(f"cannot load {kind} {name}: {cause}") from error


def split_of_images(splits: Collection[str], asked: str | None, dataset: object) -> str:
    """Choose a dataset's split by the project's one rule. Without a test or validation split, the first will do."""
    if not asked and {"test", "validation", "val"}.isdisjoint(map(split_key, splits)):
        asked = next(iter(splits))
    return chosen_split([str(name) for name in splits], asked, str(dataset))


def sample_order(keys: Iterable[Key], count: int, seed: int) -> list[Key]:
    """Return the first `count` of `keys` in a seeded order. A larger sample contains every smaller one."""
    return heapq.nsmallest(count, keys, key=lambda key: derive_seed("sample", seed, key))


def seeded_sample(keys: Iterable[Key], count: int | None, seed: int) -> list[Key]:
    """Return `count` of `keys`, or all of them, sorted."""
    return sorted(keys if count is None else sample_order(keys, count, seed))
