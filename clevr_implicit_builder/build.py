"""Builds CLEVR-Implicit, whole or in shards."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

from clevr_implicit_builder.assembly import assemble
from clevr_implicit_builder.expressions.annotation import Annotated
from clevr_implicit_builder.expressions.comparisons import PAPER_IMAGES
from clevr_implicit_builder.expressions.kinds import PAPER_KINDS
from clevr_implicit_builder.expressions.recipe import Recipe, name_list
from clevr_implicit_builder.render import encode_png
from clevr_implicit_builder.scenes.schema import Schema
from clevr_implicit_builder.sources.construction import check_recipe, recipe_scenes
from clevr_implicit_builder.sources.plans import Job, Prepared, Request
from clevr_implicit_builder.sources.sampling import Drawn
from clevr_implicit_builder.sources.selection import config_scenes, select_scenes, split_ranges
from clevr_implicit_builder.sources.unanswerable_twins import unanswerable_twins
from clevr_implicit_builder.storage.blocks import block_name, block_ranges, write_block
from clevr_implicit_builder.storage.configs import (
    CLEVR_CONFIGS,
    OPTIONAL_CONFIGS,
    RENDERED_ROWS,
    TABLES,
    UNANSWERABLE_PARTS,
)
from clevr_implicit_builder.storage.dataset import DATASET, SHARD, is_read_as_pattern
from clevr_implicit_builder.storage.manifest import DatasetManifest
from hub_cards.outputs.cards import local_name
from hub_cards.storage.integrity import check_folder
from vl_common.console import note, parse_shard, track, warn
from vl_common.errors import UserError, writing_to
from vl_common.files.folders import check_destination, staged_folder
from vl_common.files.formats import MANIFEST
from vl_common.threads import in_threads

MIN_IMAGES, MAX_IMAGES = 3, 1_000_000
GENERATOR_RELEASE = "0.1.0"
"""The last release that changed the annotations that given settings generate. Its blocks join with later ones."""


SceneSource = Callable[[range], Iterator[Drawn]]
"""A function that yields the scenes with some numbers."""


def _rendering_jobs(scenes: SceneSource, numbers: range, with_masks: bool = False) -> list[Job]:
    def draw(block: range) -> Iterator[tuple[Annotated, bytes]]:
        for scene in scenes(block):
            yield scene.with_masks() if with_masks else scene.annotated, encode_png(scene.picture.pixels())

    return [partial(draw, block) for block in block_ranges(numbers)]


def _twins_of(scenes: SceneSource, seed: int) -> SceneSource:
    return lambda block: unanswerable_twins(scenes(block), seed)


def _prepare_renders(request: Request) -> Prepared:
    """Plan the rendering of each split, and of its twins with no referent if those were asked for."""
    images, plan = request.images or PAPER_IMAGES, {}
    splits = split_ranges(images)
    check_recipe(request.recipe, list(splits))
    for split, numbers in splits.items():
        scenes: SceneSource = partial(select_scenes, request.seed)
        if request.recipe:
            scenes = partial(recipe_scenes, request.seed, recipe=request.recipe, part=split)
            numbers = range(len(numbers))
        plan[split] = _rendering_jobs(scenes, numbers, with_masks="segmentation" in request.configs)
        if "unanswerable" in request.configs and split in UNANSWERABLE_PARTS:
            plan[UNANSWERABLE_PARTS[split]] = _rendering_jobs(_twins_of(scenes, request.seed), numbers)
    return Prepared(plan, {"images": images})


def _prepare_import(source: Path, request: Request) -> Prepared:
    """Read a source. Its scenes cannot be chosen, so a recipe drops the rows that it does not allow."""
    from clevr_implicit_builder.sources.layouts import prepare_source  # the readers are slow to import

    if others := [kind for kind in request.recipe.kinds if kind not in PAPER_KINDS]:
        raise UserError(f"`kinds`: only rendered scenes can have {others[0]} rows, so leave out `source`")
    prepared = prepare_source(source, request)
    request.recipe.check_attributes(prepared.schema)

    def allowed(job: Job, recipe: Recipe) -> Iterator[tuple[Annotated, bytes]]:
        for annotated, image in job():
            rows = [row for row in annotated.expressions if recipe.allows_row({**row, "objects": annotated.objects})]
            yield replace(annotated, expressions=rows), image

    for split, jobs in prepared.plan.items():
        jobs[:] = [partial(allowed, job, request.recipe.in_split(split)) for job in jobs]
    return prepared


def _check_options(named: Sequence[str], request: Request, sizes: Mapping[str, int | None]) -> None:
    for name in named:
        if name not in (*TABLES, "default", "all"):
            raise UserError(f"`configs`: unknown config {name!r}; choose from {', '.join(OPTIONAL_CONFIGS)} or all")
    numbers = ("images", request.images, MIN_IMAGES), *((f"{config}_rows", rows, 1) for config, rows in sizes.items())
    for argument, value, least in numbers:
        if value is not None and not least <= value <= MAX_IMAGES:
            raise UserError(f"`{argument}` must be between {least} and {MAX_IMAGES:,}, not {value:,}")
    if (sizes["diagnostic"] or 0) % 2:
        raise UserError(f"`diagnostic_rows` must be even, as each row has a twin, not {sizes['diagnostic']:,}")
    if request.workers is not None and request.workers < 1:
        raise UserError(f"`workers` must be at least 1, not {request.workers}")


def _warn_of_idle_options(named: Sequence[str], request: Request, schema: Schema) -> None:
    """Warn of options that are for the other kind of source. `named` are the configs that were named one by one."""
    if schema.photographs:
        for name in sorted(set(named) & set(CLEVR_CONFIGS)):
            warn(f"`configs={name}` has no effect: only CLEVR scenes have that config, and these are photographs")
        return
    for argument, given in (
        ("attributes", bool(request.attributes)),
        ("noun", request.noun is not None),
        ("configs=photographs", "photographs" in named),
    ):
        if given:
            warn(f"`{argument}` has no effect: it is for a `source` of labelled photographs")


def build_dataset(
    out: str | Path = "clevr-implicit",
    *,
    images: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    source: str | Path | None = None,
    overwrite: bool = False,
    configs: Sequence[str] = (),
    hard_rows: int | None = None,
    diagnostic_rows: int | None = None,
    objects: int | str | Sequence[int] | None = None,
    compare: Sequence[str] = (),
    hold_out: Sequence[str] = (),
    kinds: Sequence[str] = (),
    shard: str | None = None,
    attributes: Sequence[str] = (),
    noun: str | None = None,
) -> DatasetManifest:
    """Write a folder that `datasets.load_dataset` reads, and return its manifest. An interrupted build resumes.

    Args:
        out: The folder to write.
        seed: Chooses the scenes and their rows.
        overwrite: Whether to replace an earlier dataset in `out`, once the new one is whole.
        images: How many to render (10,000 by default), or the most with rows to take from `source`.
        workers: Threads; one for each core by default. The result does not depend on it.
        source: What to annotate instead of rendering: CLEVR's files, or a folder of labelled photographs.
        configs: Which of `explicit`, `hard`, `paraphrased`, `unanswerable`, `diagnostic` and `segmentation` to add,
            or `all`.
        hard_rows: The size of `hard`; 2,400 by default.
        diagnostic_rows: The size of `diagnostic`, which is twice its number of twins; 2,000 by default.
        objects: The number of objects in a scene, or a range such as "4-8".
        compare: The only attributes that rows may compare.
        hold_out: Combinations such as "color+shape", which only test rows may compare.
        kinds: The only kinds of comparison that rows may have; `same` and `different` by default.
        shard: "I/N" makes only every N-th block, from the I-th. `merge_shards` joins the N folders.
        attributes: For photographs: names for the parts of a class name, or the annotations' attributes to compare.
        noun: For photographs: what one labelled thing is called, such as "piece".

    Returns:
        The manifest, which is also stored as manifest.json. It has the keys `rows`, `images` and `fingerprint`.

    Example:
        >>> build_dataset("small", images=100, objects="4-8", configs=["diagnostic"], diagnostic_rows=40)["rows"]
        {'train': 60, 'validation': 20, 'test': 20}
    """
    out, named = Path(out), [name.lower() for name in name_list(configs)]
    configs = [name for name in OPTIONAL_CONFIGS if name in named or "all" in named]
    recipe, sizes = Recipe.parse(objects, compare, hold_out, kinds), {"hard": hard_rows, "diagnostic": diagnostic_rows}
    request = Request(seed, images, configs, name_list(attributes), noun, workers, recipe)
    _check_options(named, request, sizes)
    index, count = parse_shard(shard) if shard else (0, 1)
    kind = SHARD if shard else DATASET
    check_destination(out, kind, overwrite)

    prepared = _prepare_renders(request) if source is None else _prepare_import(Path(source), request)
    _warn_of_idle_options(named, request, prepared.schema)
    if prepared.schema.photographs:
        configs = [name for name in configs if name not in CLEVR_CONFIGS]
    plan = prepared.plan
    settings: dict[str, object] = {"release": GENERATOR_RELEASE, "seed": seed, "configs": configs, **prepared.settings}
    for config, rows in sizes.items():
        if config in configs:
            check_recipe(recipe, [config])
            settings[f"{config}_rows"] = rows = rows or RENDERED_ROWS[config]
            plan[config] = _rendering_jobs(
                partial(config_scenes, config, seed, recipe=recipe, purpose=config), range(rows)
            )
        elif rows is not None:
            warn(f"`{config}_rows` has no effect without the {config} config (see `configs`)")
    if recipe:
        settings["recipe"] = recipe.stored()
    if shard:
        settings["shard"] = [index, count]

    names = {part: [block_name(part, number) for number in range(len(jobs))] for part, jobs in plan.items()}
    mine = [pair for part in plan for pair in zip(names[part], plan[part], strict=True)][index::count]
    with staged_folder(out, kind, settings, overwrite) as stage:
        stage.manifest["schema"] = prepared.schema.stored()
        if prepared.imported:
            stage.manifest["imported"] = prepared.imported
        todo = [(stage.work / name, job) for name, job in mine if not (stage.work / name).exists()]
        note(f"Building {settings['images']:,} images" + (f", shard {shard}" if shard else ""))
        finished = in_threads(lambda task: write_block(task[0], task[1]()), todo, workers)
        for _ in track(finished, "Making blocks of 50 images", len(mine), done=len(mine) - len(todo)):
            pass
        if shard:
            stage.manifest["blocks"] = names
            with writing_to(out):
                for name, _ in mine:
                    shutil.copyfile(stage.work / name, stage.result / name)
        else:
            assemble(stage, {part: [stage.work / name for name in names[part]] for part in names}, local_name(out))
    if not shard:
        _mention_pattern(out)
    return cast(DatasetManifest, kind.read_manifest(out))


def _mention_pattern(out: Path) -> None:
    if is_read_as_pattern(out):
        note(f"`datasets.load_dataset` reads a path like {out} as a pattern: use `clevr_implicit_builder.load_splits`.")


def merge_shards(
    shards: Sequence[str | Path], out: str | Path = "clevr-implicit", *, overwrite: bool = False
) -> DatasetManifest:
    """Join the folders of `build_dataset(shard=...)` into the dataset that one build would give.

    Args:
        shards: The folders of all the shards, in any order.
        out: The folder to write.
        overwrite: Whether to replace an earlier dataset in `out`, once the new one is whole.

    Returns:
        The dataset's manifest.

    Example:
        >>> merge_shards(["shard-0", "shard-1"], "clevr-implicit")["fingerprint"]
        '762f2bf5617c5388'
    """
    from clevr_implicit_builder.sources.photographs.importer import ACCOUNT_KEYS

    out = Path(out)
    check_destination(out, DATASET, overwrite)
    manifests = {Path(folder): check_folder(Path(folder), SHARD) for folder in shards}
    if not manifests:
        raise UserError("name the shard folders to merge")
    first_folder, first = next(iter(manifests.items()))
    settings = {key: value for key, value in first["settings"].items() if key != "shard"}
    count = first["settings"]["shard"][1]
    present = set()
    for folder, manifest in manifests.items():
        index = manifest["settings"]["shard"][0]
        if manifest["settings"] != {**settings, "shard": [index, count]} or manifest["blocks"] != first["blocks"]:
            raise UserError(f"{folder} and {first_folder} were built with different settings (see their {MANIFEST})")
        its_blocks = [name for names in manifest["blocks"].values() for name in names][index::count]
        if unlisted := set(its_blocks) - set(manifest["files"]):
            raise UserError(f"{folder / MANIFEST} is damaged: its files do not include {min(unlisted)}")
        present.add(index)
    if missing := sorted(set(range(count)) - present):
        raise UserError(f"missing shards: {', '.join(f'{index}/{count}' for index in missing[:10])}")
    paths = {name: folder / name for folder, manifest in manifests.items() for name in manifest["files"]}
    schema = Schema.from_stored(first.get("schema"), first_folder / MANIFEST)
    account = ACCOUNT_KEYS if schema.photographs else ("boxes", "skipped") if "imported" in first else ()
    if lacking := [key for key in account if key not in first.get("imported", {})]:
        raise UserError(f"{first_folder / MANIFEST} is damaged: it has no imported.{lacking[0]}")
    with staged_folder(out, DATASET, settings, overwrite) as stage:
        stage.manifest["schema"] = schema.stored()
        if "imported" in first:
            stage.manifest["imported"] = first["imported"]
        blocks = {part: [paths[name] for name in names] for part, names in first["blocks"].items()}
        assemble(stage, blocks, local_name(out))
    _mention_pattern(out)
    return cast(DatasetManifest, DATASET.read_manifest(out))
