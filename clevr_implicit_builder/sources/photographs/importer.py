"""Turns labelled photographs into rows, and says why the others give none."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypedDict

import numpy as np

from clevr_implicit_builder.expressions.annotation import Annotated, Annotator, referents
from clevr_implicit_builder.expressions.comparisons import MIN_OBJECTS, group_comparisons, whole_groups
from clevr_implicit_builder.scenes.rows import ObjectRecord
from clevr_implicit_builder.scenes.schema import Schema
from clevr_implicit_builder.scenes.vocabulary import SPLITS
from clevr_implicit_builder.sources.photographs.near_copies import find_families
from clevr_implicit_builder.sources.photographs.schemas import Labelling, find_labelling
from clevr_implicit_builder.sources.photographs.sketches import Sketch, overlaps
from clevr_implicit_builder.sources.photographs.splitting import split_by_family
from clevr_implicit_builder.sources.plans import Plan, Prepared, Request
from clevr_implicit_builder.storage.blocks import block_ranges
from vl_common.console import track, warn
from vl_common.errors import UserError
from vl_common.images import image_size, without_metadata
from vl_common.labels import Label, LabelledFolder, LabelledImage
from vl_common.labels.findings import Findings
from vl_common.labels.names import split_named
from vl_common.seeds import Stream, derive_seed
from vl_common.threads import in_threads

MAX_LABELS = 1000
"""The most labels in one photograph. Every pair is compared, so the time grows with the square of their number."""
MAX_FILE_BYTES = 256 * 2**20
SAME_OBJECT_IOU = 2 / 3
"""The overlap from which two labels may be one object, labelled twice."""
ACCOUNT_KEYS = ("layout", "name", "credits", "licences", "with_rows", "skipped", "left_out", "dealt")
"""The keys that the card reads from the manifest's `imported`."""
_LABELLED_TWICE = "two labels on one object"


class ImportAccount(TypedDict):
    """The manifest's `imported`: where the photographs came from, and why some gave no row."""

    layout: str
    """The formats of the source's labels."""
    name: str
    credits: list[str]
    licences: dict[str, int]
    """The number of photographs under each licence."""
    with_rows: int
    skipped: dict[str, int]
    """The number of stored photographs that gave no row, by reason."""
    left_out: dict[str, int]
    """The number of photographs that could not be used, by reason."""
    image_bytes: int
    """The mean size of a stored photograph."""
    dealt: bool
    """Whether the splits were drawn here, and not taken from the source."""


@dataclass(slots=True)
class _Photograph:
    """A usable photograph, without its pixels."""

    image: LabelledImage
    width: int
    stored_bytes: int
    objects: list[ObjectRecord]
    ruled_out: dict[str, str]
    """The nouns whose members are not known for sure, each with the reason."""
    why_no_row: str | None
    sketch: Sketch
    image_id: str = ""
    split: str = ""


class _LeftOut(Findings):
    """Counts the photographs that cannot be used, by reason."""

    def __init__(self) -> None:
        super().__init__()
        self.counts = Counter[str]()

    def count(self, reason: str, example: str) -> None:
        self.counts[reason] += 1
        self.add(f"photograph(s) with {reason} are left out", example)


def prepare_photographs(folder: LabelledFolder, request: Request) -> Prepared:
    """Plan a dataset that stores every usable photograph, with a row for each comparison that it offers."""
    left_out = _LeftOut()
    _keep_labelled(folder, left_out)
    labelling = find_labelling(folder, request.attributes, request.noun)
    kept = _without_exact_copies(_survey(folder, labelling, request, left_out), left_out)
    left_out.warn()
    families = find_families([each.sketch for each in kept])
    splits, is_drawn = split_by_family(
        families, [split_named(each.image.split) for each in kept], [not each.why_no_row for each in kept]
    )
    for each, split in zip(kept, splits, strict=True):
        each.split = split
    kept.sort(key=lambda each: (SPLITS.index(each.split), each.image.path))
    for each, image_id in zip(kept, _image_ids([each.image.path for each in kept], folder.root), strict=True):
        each.image_id = image_id
    imported = _account(folder, kept, left_out, is_drawn)
    if not imported["with_rows"]:
        raise UserError(f"no photograph in {folder.root} gives an expression. {describe_yield(imported)}")
    plan: Plan = {}
    for split in SPLITS:
        members = [each for each in kept if each.split == split]
        blocks = (members[block.start : block.stop] for block in block_ranges(range(len(members))))
        plan[split] = [partial(_annotated, block, labelling.schema, request.seed) for block in blocks]
    source = _digest(kept, labelling.schema)
    return Prepared(plan, {"images": len(kept), "source": source}, labelling.schema, {**imported})


def _keep_labelled(folder: LabelledFolder, left_out: _LeftOut) -> None:
    """Narrow `folder.images` to those with named labels. Drop classes that never have a box, such as keypoints."""
    boxed = {label.name for image in folder.images for label in image.labels or () if label.box}
    left_out.counts.update("no image file" for _ in folder.absent)
    usable = []
    for image in folder.images:
        name = image.path.relative_to(folder.root).as_posix()
        if image.fault:
            left_out.counts[image.fault] += 1  # the reader has named it
        elif image.labels is None:
            left_out.count("no labels", name)
        elif not all(label.name for label in image.labels):
            left_out.count("no class names (a data.yaml or classes.txt gives YOLO's)", name)
        elif len(image.labels) > MAX_LABELS:
            left_out.count(f"more than {MAX_LABELS:,} labels", name)
        else:
            image.labels = [label for label in image.labels if label.name in boxed]
            usable.append(image)
    folder.images = usable
    if not any(image.labels for image in usable):
        reasons = {"no object": len(usable), **left_out.counts}
        listed = "; ".join(f"{count:,} with {why}" for why, count in reasons.items() if count)
        raise UserError(f"no image in {folder.root} has a usable label: {listed}")


def _survey(folder: LabelledFolder, labelling: Labelling, request: Request, left_out: _LeftOut) -> list[_Photograph]:
    """Return the usable photographs in a seeded order, up to the one that makes `request.images` with rows."""
    classes = {*folder.classes, *(label.name for image in folder.images for label in image.labels or ())}
    values = {name: labelling.values_of(Label(name, None)) for name in classes}
    groups = labelling.schema.groups if any(image.exhaustive is not None for image in folder.images) else ()
    classes_by_noun = {group.noun: {name for name in classes if group.may_hold(values[name])} for group in groups}

    def examine(image: LabelledImage) -> _Photograph | UserError:
        try:
            return _examined(image, labelling, classes_by_noun)
        except UserError as error:
            return error

    images = sorted(
        folder.images, key=lambda each: derive_seed(request.seed, each.path.relative_to(folder.root).as_posix())
    )
    usable, with_rows = [], 0
    for result in track(in_threads(examine, images, request.workers), "Reading photographs", len(images)):
        if isinstance(result, UserError):
            left_out.count("an unreadable image file", str(result))
            continue
        usable.append(result)
        if _LABELLED_TWICE in result.ruled_out.values():
            left_out.add(
                f"photograph(s) seem to have {_LABELLED_TWICE}, whose groups give no row", result.image.path.name
            )
        with_rows += result.why_no_row is None
        if with_rows == request.images:
            break
    return usable


def _stored_image(path: Path) -> bytes:
    try:
        if (size := path.stat().st_size) > MAX_FILE_BYTES:
            raise UserError(f"{path} holds {size / 2**20:,.0f} MiB; the limit is {MAX_FILE_BYTES / 2**20:,.0f} MiB")
        return without_metadata(path.read_bytes(), name=str(path))
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error


def _examined(image: LabelledImage, labelling: Labelling, classes_by_noun: Mapping[str, set[str]]) -> _Photograph:
    """Decode the file, so that a damaged one is found before the build starts, and work out its objects."""
    distinct, unplaced = {}, []
    for label in image.labels or ():
        values = labelling.values_of(label)
        if label.box is None or label.crowd:
            unplaced.append(values)
        else:
            distinct[(*values.values(), *label.box)] = {**values, "bbox": label.box}
    objects = list(distinct.values())
    boxes = np.reshape([thing["bbox"] for thing in objects], (-1, 4))
    doubles = np.argwhere(np.triu(overlaps(boxes, boxes), 1) >= SAME_OBJECT_IOU)
    ruled_out = {}
    for group in labelling.schema.groups:
        if image.exhaustive is not None and not classes_by_noun[group.noun] <= image.exhaustive:
            ruled_out[group.noun] = "a class that is not fully labelled"
        elif any(map(group.may_hold, unplaced)):
            ruled_out[group.noun] = "a crowd, or a label with no usable box"
        elif any(group.may_hold(objects[one]) and group.may_hold(objects[other]) for one, other in doubles):
            ruled_out[group.noun] = _LABELLED_TWICE
    stored = _stored_image(image.path)
    sketch, width = Sketch.of(stored, objects, image.path.stem, name=str(image.path)), image_size(stored)[0]
    why_no_row = _why_no_row(objects, ruled_out, labelling.schema, width)
    return _Photograph(image, width, len(stored), objects, ruled_out, why_no_row, sketch)


def _why_no_row(
    objects: Sequence[ObjectRecord], ruled_out: Mapping[str, str], schema: Schema, width: int
) -> str | None:
    comparisons, boxes = list(group_comparisons(objects, schema, ruled_out)), [thing["bbox"] for thing in objects]
    if any(referents(objects, boxes, comparison.pair, width, schema) for comparison in comparisons):
        return None
    if comparisons:
        return "no clear side, or only too small a referent"
    if any(whole_groups(objects, schema, ruled_out)):
        return "no comparison that just one pair meets"
    if ruled_out:
        return next(iter(ruled_out.values()))
    if len(objects) < MIN_OBJECTS:
        return f"fewer than {MIN_OBJECTS} objects"
    if any(group.members(objects) is None for group in schema.groups):
        return "an unknown value"
    return f"no group of {MIN_OBJECTS}"


def _without_exact_copies(photographs: Sequence[_Photograph], left_out: _LeftOut) -> list[_Photograph]:
    """Drop each file whose very pixels and objects are in a split that is more held out."""

    def rank(each: _Photograph) -> int:
        return SPLITS.index(split_named(each.image.split) or "train")

    def content(each: _Photograph) -> tuple[bytes, str]:
        return each.sketch.digest, json.dumps(each.objects)

    originals = {content(each): each for each in sorted(photographs, key=rank)}
    kept = []
    for each in photographs:
        if rank(each) < rank(original := originals[content(each)]):
            left_out.count("a copy in another split", f"{each.image.path} is a copy of {original.image.path}")
        else:
            kept.append(each)
    if repeats := len(kept) - len(originals):
        warn(f"{repeats:,} photograph(s) repeat another in the same split. They are kept, so they count twice.")
    return kept


def _image_ids(paths: Sequence[Path], root: Path) -> list[str]:
    """Return each file's name without its ending. Where files share one, their folders come before it."""
    uses = Counter(path.stem.casefold() for path in paths)
    ids, taken = [], set()
    for path in paths:
        folders = path.relative_to(root).parts[:-1] if uses[path.stem.casefold()] > 1 else ()
        name = "-".join([*(folder for folder in folders if folder != "images"), path.stem])
        name = re.sub(r"[\\:\x00-\x1f\ud800-\udfff]", "_", name)
        while name.casefold() in taken:
            name += "_"
        taken.add(name.casefold())
        ids.append(name)
    return ids


def _annotated(block: Sequence[_Photograph], schema: Schema, seed: int) -> Iterator[tuple[Annotated, bytes]]:
    annotator = Annotator(Stream("photographs", seed, block[0].image_id), schema)
    for each in block:
        annotated = annotator.annotate_all(each.image_id, each.objects, each.width, list(each.ruled_out))
        annotated.credit = " ".join(filter(None, [each.image.licence, each.image.url]))
        yield annotated, _stored_image(each.image.path)


def _digest(kept: Sequence[_Photograph], schema: Schema) -> str:
    digest = hashlib.sha256(json.dumps(schema.stored()).encode())
    for each in kept:
        digest.update(
            json.dumps([each.image_id, each.split, each.objects, each.ruled_out]).encode() + each.sketch.digest
        )
    return digest.hexdigest()[:16]


def _account(folder: LabelledFolder, kept: Sequence[_Photograph], left_out: _LeftOut, is_drawn: bool) -> ImportAccount:
    reasons = Counter(each.why_no_row for each in kept if each.why_no_row)
    return {
        "layout": " and ".join(folder.formats),
        "name": folder.root.resolve().name,
        "credits": folder.credits,
        "licences": dict(Counter(each.image.licence or "not stated" for each in kept).most_common()),
        "with_rows": len(kept) - reasons.total(),
        "skipped": dict(reasons.most_common()),
        "left_out": dict(left_out.counts.most_common()),
        "image_bytes": sum(each.stored_bytes for each in kept) // max(len(kept), 1),
        "dealt": is_drawn,
    }


def describe_yield(imported: ImportAccount) -> str:
    """Say, from the manifest's `imported`, how many photographs gave rows, and why the others gave none."""
    without_rows, left_out = imported["skipped"], imported["left_out"]
    total = imported["with_rows"] + sum(without_rows.values()) + sum(left_out.values())
    lines = [f"{imported['with_rows']:,} of {total:,} photographs ({imported['layout']}) give a row."]
    for heading, reasons in (("No row", without_rows), ("Left out", left_out)):
        if reasons:
            lines.append(f"{heading}: " + "; ".join(f"{count:,} with {why}" for why, count in reasons.items()) + ".")
    return "\n".join(lines)
