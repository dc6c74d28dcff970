"""Assembles finished blocks into a dataset folder: Parquet files, an audit and a card."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import datasets

from clevr_implicit_builder.checks.audit import audit_files
from clevr_implicit_builder.expressions.kinds import COMPARISON_KINDS
from clevr_implicit_builder.expressions.recipe import Recipe
from clevr_implicit_builder.expressions.unanswerable import borrowed_rows
from clevr_implicit_builder.outputs.card import dataset_card, dataset_picture, dataset_title
from clevr_implicit_builder.scenes.rows import DatasetRow
from clevr_implicit_builder.scenes.schema import Schema
from clevr_implicit_builder.scenes.vocabulary import SPLITS
from clevr_implicit_builder.storage.blocks import Fingerprint, read_blocks
from clevr_implicit_builder.storage.configs import STANDARD_CONFIGS, TABLES, UNANSWERABLE_PARTS, Origin, features_of
from clevr_implicit_builder.storage.manifest import DatasetManifest
from hub_cards.outputs.cards import PREVIEW, write_card
from hub_cards.outputs.evaluations import write_eval_tasks
from hub_cards.storage.dataset_folder import write_shards
from vl_common.console import track, warn
from vl_common.errors import UserError
from vl_common.files.folders import StagedFolder, write_atomic
from vl_common.images import image_size
from vl_common.provenance import versions

Blocks = Mapping[str, Sequence[Path]]
"""The block files of each part of a build."""
ROW_GROUP_BYTES = 8 * 2**20
"""The most bytes of photographs in a row group, which is held in memory several times over while it is written."""


def _source(table: str, part: str, blocks: Blocks, origin: Origin) -> tuple[Sequence[Path], Origin]:
    """Find the blocks that one part of a table is made from, and what else its rows depend on."""
    paths, origin = blocks.get(part, []), replace(origin, recipe=origin.recipe.in_split(part))
    if table != "unanswerable":
        return paths, origin
    if UNANSWERABLE_PARTS[part] in blocks:
        return blocks[UNANSWERABLE_PARTS[part]], origin
    images, widths = [], {}
    for annotated, encoded in read_blocks(paths, with_images=True):
        images.append(annotated)
        widths[annotated.image_id] = image_size(encoded)[0]
    return paths, replace(origin, borrowed=borrowed_rows(images, widths, origin.schema, origin.seed, origin.recipe))


class ClevrImplicit(datasets.GeneratorBasedBuilder):
    """The `datasets` builder, which turns finished blocks into one table's Parquet files."""

    DEFAULT_WRITER_BATCH_SIZE = 100  # rows in a row group, which the Hub's viewer reads whole

    def __init__(self, table: str, blocks: Blocks, origin: Origin, cache_dir: Path) -> None:
        self._features = features_of(table, origin.schema)
        self._name, self._table = table, TABLES[table]
        self._sources = {part: _source(table, part, blocks, origin) for part in self._table.parts}
        rows = self.DEFAULT_WRITER_BATCH_SIZE
        if origin.image_bytes and "image" in self._features:
            rows = max(1, min(rows, ROW_GROUP_BYTES // origin.image_bytes))
        super().__init__(cache_dir=str(cache_dir), dataset_name="clevr_implicit", writer_batch_size=rows)

    def _info(self) -> datasets.DatasetInfo:
        return datasets.DatasetInfo(features=self._features)

    def parts_with_rows(self) -> list[str]:
        """List the parts of the build that give this table at least one row."""
        return [part for part, (paths, _) in self._sources.items() if any(self._rows(part, paths))]

    def _split_generators(self, dl_manager: Any) -> list[datasets.SplitGenerator]:
        return [
            datasets.SplitGenerator(part if part in SPLITS else "test", gen_kwargs={"part": part})
            for part in self.parts_with_rows()
        ]

    def _rows(self, part: str, paths: Iterable[Path]) -> Iterator[DatasetRow]:
        _, origin = self._sources[part]
        for annotated, encoded in read_blocks(paths, with_images="image" in self._features):
            suffix = ".png" if encoded.startswith(b"\x89PNG") else ".jpg"
            image = {"bytes": encoded, "path": annotated.image_id + suffix}
            for row in self._table.rows(annotated, encoded, origin):
                columns = {**row, "image": image}
                yield cast(DatasetRow, {name: columns[name] for name in self._features})

    def _generate_examples(self, part: str) -> Iterator[tuple[str, DatasetRow]]:
        paths, _ = self._sources[part]
        for row in self._rows(part, track(paths, f"Writing {self._name}, {part}", len(paths))):
            yield row["id"], row


def _summary(blocks: Blocks) -> DatasetManifest:
    """Count the default config's rows, and give the annotations a fingerprint that is the same on every machine."""
    fingerprint, images, rows = Fingerprint(), Counter[str](), Counter[str]()
    for split in SPLITS:
        for annotated, _ in read_blocks(blocks.get(split, [])):
            fingerprint.add(split, annotated.rows() or annotated.objects)
            images[split] += bool(annotated.expressions)
            rows[split] += len(annotated.expressions)
    return {"fingerprint": str(fingerprint), "images": dict(+images), "rows": dict(+rows)}


def _write_tables(stage: StagedFolder, blocks: Blocks, origin: Origin) -> dict[str, dict[str, list[str]]]:
    """Write every config, and list each one's files by split."""
    optional = stage.manifest["settings"]["configs"]
    tables = {}
    for table in (*STANDARD_CONFIGS, *optional, *(["photographs"] if origin.schema.photographs else [])):
        builder = ClevrImplicit(table, blocks, origin, stage.work / "cache")
        if builder.parts_with_rows():
            tables[table] = write_shards(builder, stage.result, f"data/{table}")
        elif table in optional:
            warn(f"`configs={table}` has no effect: no image in {' or '.join(TABLES[table].parts)} gives it a row")
    default = {}
    for split in SPLITS:
        if files := [file for kind in COMPARISON_KINDS for file in tables.get(kind, {}).get(split, [])]:
            default[split] = files
    return {"default": default, **tables}


def _check_imported_rows(blocks: Blocks, recipe: Recipe) -> None:
    """Refuse a recipe that the source's own scenes turn out not to meet."""

    def compared(split: str) -> set[frozenset[str]]:
        images = read_blocks(blocks.get(split, []))
        return {frozenset(row["attributes"]) for annotated, _ in images for row in annotated.expressions}

    if not any(map(compared, SPLITS)):
        raise UserError("no row of the source is within the limits of `objects`, `compare` and `hold_out`")
    for combination in recipe.hold_out:
        if not any(attributes.issuperset(combination) for attributes in compared("test")):
            raise UserError(f"`hold_out`: no row in the source's test split compares {'+'.join(combination)}")


def assemble(stage: StagedFolder, blocks: Blocks, name: str) -> None:
    """Fill `stage.result` and its manifest. `name` is what the card's snippets pass to `load_dataset`."""
    settings, imported = stage.manifest["settings"], stage.manifest.get("imported") or {}
    schema, recipe = Schema.from_stored(stage.manifest.get("schema")), Recipe.from_settings(settings)
    if imported and recipe:
        _check_imported_rows(blocks, recipe)
    origin = Origin(
        settings["seed"], imported.get("has_refexps", False), schema, imported.get("image_bytes", 0), recipe
    )
    configs = _write_tables(stage, blocks, origin)
    stage.manifest.update(_summary(blocks), configs=configs, versions=versions("datasets", "numba", "numpy", "pillow"))
    manifest = cast(DatasetManifest, stage.manifest)
    manifest["audit"] = audit_files(stage.result, manifest, schema)
    write_atomic(stage.result / PREVIEW, dataset_picture(stage.result, manifest))
    write_eval_tasks(stage.result, configs, name=dataset_title(manifest))
    write_card(stage.result, dataset_card(stage.result, manifest, name))
