"""Annotates images that the user already has: official CLEVR, CLEVR-Ref+ or the public generator's output."""

import hashlib
import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np

from clevr_implicit_builder.expressions.annotation import Annotated, Annotator, referents
from clevr_implicit_builder.expressions.comparisons import MIN_OBJECTS, TABLE_2, Cell, unique_comparisons
from clevr_implicit_builder.expressions.kinds import PAPER_KINDS
from clevr_implicit_builder.render import Rendering, encode_png
from clevr_implicit_builder.scenes.segmentation import object_masks
from clevr_implicit_builder.scenes.vocabulary import SPLITS
from clevr_implicit_builder.sources.clevr_scenes import SourceScene, read_scenes
from clevr_implicit_builder.sources.plans import Plan, Prepared, Request
from clevr_implicit_builder.sources.ref_plus import Located, read_refexps, stored_boxes
from clevr_implicit_builder.storage.blocks import block_ranges
from vl_common.console import note, track
from vl_common.errors import UserError
from vl_common.images import image_size, load_image
from vl_common.labels.names import split_named
from vl_common.labels.walk import visible_files
from vl_common.seeds import Stream, derive_seed

SPLIT_TURNS = ("train", "validation", "train", "test", "train")


@dataclass
class Imported:
    """What was taken from a source of CLEVR scenes."""

    splits: dict[str, list[Annotated]] = field(default_factory=lambda: {split: [] for split in SPLITS})
    paths: dict[str, Path] = field(default_factory=dict)
    """Image files by `image_id`."""
    box_origins: Counter[str] = field(default_factory=Counter)
    skipped: Counter[str] = field(default_factory=Counter)
    """Scenes by the reason that they give no row."""


def _image_root(source: Path) -> Path:
    if source.is_dir():
        return source
    return source.parent.parent if source.parent.name.lower() == "scenes" else source.parent


def _nearest(found: Sequence[Path], scene: SourceScene, root: Path) -> list[Path]:
    """Keep those images with a scene's name that are not another split's, and that lie nearest to its file."""
    split = split_named(scene.place)

    def closeness(path: Path) -> tuple[bool, bool, int]:
        named_so = path.as_posix().lower().endswith("/" + scene.image_filename.lower())
        shared = os.path.commonpath([path.absolute(), scene.file.absolute()])
        return named_so, bool(split) and split_of(path) == split, len(shared)

    def split_of(path: Path) -> str | None:
        return split_named(str(path.parent.relative_to(root)))

    possible = [path for path in found if not split or split_of(path) in (None, split)]
    best = max(map(closeness, possible), default=None)
    return [path for path in possible if closeness(path) == best]


def find_images(scenes: Sequence[SourceScene], root: Path) -> dict[str, Path]:
    """Match scenes to files by name, at any depth and in any letter case."""
    by_name = defaultdict(list)
    for path in sorted(visible_files(root)):
        by_name[path.name.lower()].append(path)
    paths, owners, missing = {}, dict[Path, SourceScene](), []
    for scene in scenes:
        found = by_name[PurePosixPath(scene.image_filename.lower()).name]
        if len(found) > 1 or scene.place:
            found = _nearest(found, scene, root)
        if len(found) > 1 and len({path.read_bytes() for path in found}) > 1:
            raise UserError(f"{scene.where}: 'image_filename' matches both {found[0]} and {found[1]}")
        if found and owners.setdefault(found[0], scene) is not scene:
            raise UserError(f"{scene.where}: {found[0]} is also the image of a scene in {owners[found[0]].file}")
        if found:
            paths[scene.image_id] = found[0]
        else:
            missing.append(scene)
    if missing:
        more = f", nor are the images of {len(missing) - 1:,} more scenes" if len(missing) > 1 else ""
        raise UserError(f"{missing[0].where}: the image that 'image_filename' names is not under {root}{more}")
    return paths


def _locate(scene: SourceScene, width: int, height: int, with_masks: bool) -> Located | None:
    """Find a scene's boxes in its file, or else by rendering it. The result is None if no camera fits the scene."""
    if stored := stored_boxes(scene, width, height):
        return stored if with_masks else stored._replace(masks=[])
    if not (posed := scene.with_camera(width, height)):
        return None
    picture = Rendering(posed)
    masks = object_masks(picture.owners, len(scene.objects)) if with_masks else []
    return Located("recovered camera", picture.boxes, masks)


def import_scenes(source: Path, request: Request) -> Imported:
    """Keep one row for every valid comparison, up to Table 2's counts, taking scenes in a seeded order."""
    everything = read_scenes(source)
    imported, seed = Imported(), request.seed
    scenes = [scene for scene in everything if len(scene.objects) >= MIN_OBJECTS]
    imported.skipped[f"fewer than {MIN_OBJECTS} objects"] = len(everything) - len(scenes)
    paths = find_images(scenes, _image_root(source))
    explicit = read_refexps(_image_root(source), everything) if "explicit" in request.configs else {}
    annotator, room = Annotator(Stream("import", seed)), dict(TABLE_2)
    kept: list[tuple[list[Cell], Annotated]] = []
    unfitted, recipe = [], request.recipe.in_split("test")
    scenes.sort(key=lambda scene: derive_seed("order", seed, scene.image_id))
    for scene in track(scenes, "Annotating scenes", len(scenes)):
        if len(kept) == request.images:
            break
        offered = list(unique_comparisons(scene.objects, kinds=recipe.kinds or PAPER_KINDS))
        wanted = [each for each in offered if recipe.allows(each.attributes, len(scene.objects))]
        if not any(room[comparison.cell] for comparison in wanted):
            reason = "only comparisons of which there are enough" if wanted else "no comparison within the recipe"
            imported.skipped[reason if offered else "no unique comparison"] += 1
            continue
        width, height = image_size(paths[scene.image_id])
        located = _locate(scene, width, height, "segmentation" in request.configs)
        if located is None:
            unfitted.append(f"{scene.where}: CLEVR's camera does not fit 'pixel_coords' at {width}×{height}")
            imported.skipped["a camera that does not fit"] += 1
            continue
        origin, boxes, masks = located
        if not all(box[2] and box[3] for box in boxes):
            imported.skipped["an object that is wholly hidden"] += 1
            continue
        taken = []
        for comparison in wanted:
            if room[comparison.cell] and referents(scene.objects, boxes, comparison.pair, width):
                room[comparison.cell] -= 1
                taken.append(comparison)
        if not taken:
            imported.skipped["no side that is clear"] += 1
            continue
        annotated = annotator.annotate(scene.image_id, scene.objects, boxes, taken, width)
        annotated.refexps, annotated.masks = explicit.get(scene.image_id, []), masks
        kept.append((sorted(comparison.cell for comparison in taken), annotated))
        imported.paths[scene.image_id] = paths[scene.image_id]
        imported.box_origins[origin] += 1
    imported.skipped = +imported.skipped
    reasons = "; ".join(f"{count:,} with {reason}" for reason, count in imported.skipped.items())
    if not kept:
        first = unfitted[0] if unfitted else f"{everything[0].where} has {len(everything[0].objects)} 'objects'"
        raise UserError(f"no scene in {source} gives an expression. Skipped: {reasons}. For example, {first}")
    if reasons:
        note(f"Skipped scenes: {reasons}." + (f" For example, {unfitted[0]}." if unfitted else ""))
    # The splits take turns over images sorted by their comparisons, so each gets its share of every kind.
    for number, (_, annotated) in enumerate(sorted(kept, key=lambda item: item[0])):
        imported.splits[SPLIT_TURNS[number % len(SPLIT_TURNS)]].append(annotated)
    for members in imported.splits.values():
        members.sort(key=lambda annotated: annotated.image_id)
    return imported


def _digest(imported: Imported) -> str:
    """Hash what was taken from the source, so that a resumed or merged build never mixes two sources."""
    digest = hashlib.sha256()
    for members in imported.splits.values():
        for annotated in members:
            fields = {name: getattr(annotated, name) for name in ("image_id", "objects", "expressions", "refexps")}
            digest.update(json.dumps(fields).encode())
            digest.update(imported.paths[annotated.image_id].read_bytes())
    return digest.hexdigest()[:16]


def prepare_scenes(source: Path, request: Request) -> Prepared:
    """Read a source of CLEVR scenes, and plan the copying of its images."""
    imported = import_scenes(source, request)

    def copy(members: Sequence[Annotated]) -> Iterator[tuple[Annotated, bytes]]:
        for annotated in members:
            yield annotated, encode_png(np.asarray(load_image(imported.paths[annotated.image_id])))

    plan: Plan = {}
    for split, members in imported.splits.items():
        plan[split] = [partial(copy, members[block.start : block.stop]) for block in block_ranges(range(len(members)))]
    has_refexps = any(annotated.refexps for members in imported.splits.values() for annotated in members)
    account = {"boxes": imported.box_origins, "skipped": imported.skipped, "has_refexps": has_refexps}
    return Prepared(plan, {"images": len(imported.paths), "source": _digest(imported)}, imported=account)
