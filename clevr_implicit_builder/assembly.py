"""Assembles finished blocks into a dataset folder: Parquet files, an audit and a card."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from clevr_implicit_builder.checks.audit import audit_files
from clevr_implicit_builder.outputs.card import dataset_card, dataset_picture, dataset_title
from clevr_implicit_builder.scenes.schema import Schema
from clevr_implicit_builder.scenes.vocabulary import KINDS, SPLITS
from clevr_implicit_builder.storage.blocks import Fingerprint, read_blocks
from clevr_implicit_builder.storage.builder import ClevrImplicit
from clevr_implicit_builder.storage.configs import STANDARD_CONFIGS, TABLES, Origin
from hub_cards.outputs.cards import write_card
from hub_cards.outputs.evaluations import write_eval_tasks
from hub_cards.outputs.pictures import PREVIEW
from hub_cards.storage.dataset_folder import write_shards
from vl_common.console import warn
from vl_common.files.folders import StagedFolder, write_atomic
from vl_common.provenance import versions

Blocks = Mapping[str, Sequence[Path]]


def _summary(blocks: Blocks) -> dict[str, Any]:
    """The default config's counts, and a fingerprint of the annotations that is the same on every machine."""
    fingerprint, images, rows = Fingerprint(), Counter[str](), Counter[str]()
    for split in SPLITS:
        for annotated, _ in read_blocks(blocks.get(split, [])):
            fingerprint.add(split, annotated.rows() or annotated.objects)
            images[split] += bool(annotated.expressions)
            rows[split] += len(annotated.expressions)
    return {"fingerprint": str(fingerprint), "images": dict(+images), "rows": dict(+rows)}


def _write_tables(stage: StagedFolder, blocks: Blocks, origin: Origin) -> dict[str, dict[str, list[str]]]:
    """Each config's files, by split."""
    optional = stage.manifest["settings"]["configs"]
    tables = {}
    for table in (*STANDARD_CONFIGS, *optional, *(["photographs"] if origin.schema.photographs else [])):
        builder = ClevrImplicit(table, blocks, origin, stage.work / "cache")
        if builder.parts_with_rows():
            tables[table] = write_shards(builder, stage.result, f"data/{table}")
        elif table in optional:
            warn(f"--configs {table} has no effect: no image in {' or '.join(TABLES[table].parts)} gives it a row")
    default = {}
    for split in SPLITS:
        if files := [file for kind in KINDS for file in tables.get(kind, {}).get(split, [])]:
            default[split] = files
    return {"default": default, **tables}


def assemble(stage: StagedFolder, blocks: Blocks, name: str) -> None:
    """Fill `stage.result` and its manifest. `name` is what the card's snippets pass to `load_dataset`."""
    seed, imported = stage.manifest["settings"]["seed"], stage.manifest.get("imported") or {}
    schema = Schema.from_stored(stage.manifest.get("schema"))
    origin = Origin(seed, imported.get("has_refexps", False), schema, imported.get("image_bytes", 0))
    configs = _write_tables(stage, blocks, origin)
    stage.manifest.update(_summary(blocks), configs=configs, versions=versions("datasets", "numba", "numpy", "pillow"))
    stage.manifest["audit"] = audit_files(stage.result, configs, seed, schema)
    write_atomic(stage.result / PREVIEW, dataset_picture(stage.result, stage.manifest))
    write_eval_tasks(stage.result, configs, name=dataset_title(stage.manifest))
    write_card(stage.result, dataset_card(stage.result, stage.manifest, name))
