"""Opens the rows to score: from CLEVR-Implicit, from any other referring set, or from a masked copy of either."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from clevr_implicit_builder.checks.baselines import Baselines
from clevr_implicit_builder.expressions.recipe import Recipe
from clevr_implicit_builder.scenes.rows import DatasetRow
from clevr_implicit_builder.scenes.schema import Schema
from clevr_implicit_builder.storage.dataset import annotations, find_manifest, load_split, load_splits, read_schema
from tie_models.data.examples import Examples
from tie_models.scoreboard.interface import ReferringRow, ReferringSet, RowsDescription
from tie_models.scoreboard.measures.judging import label_of
from tie_models.scoreboard.measures.records import Label, Masking
from tie_models.scoreboard.options import RowOptions
from vl_common.errors import UserError
from vl_common.files.formats import MANIFEST
from vl_common.files.kinds import MASKED_IMAGES
from vl_common.files.splits import EVERY_SPLIT, chosen_split
from vl_common.referring.options import TableOptions
from vl_common.referring.sets import TableRow, open_table, referring_table
from vl_common.referring.tables import StoredTable
from vl_common.seeds import Stream, derive_seed

UNANSWERABLE = "unanswerable"
"""The config whose rows have no referent. It is scored together with the ordinary rows of the same split."""
_OWN_COLUMNS = {"id", "image_id", "image", "expression", "prompt", "kind", "attributes", "side", "objects"}
"""The columns by which CLEVR-Implicit is known where it has no manifest."""
_MASKING_COLUMNS = {"source_id", "mask_id", "region", "ratio"}
"""The columns by which a masked referring set is known."""


def open_rows(data: str | Path, options: RowOptions | None = None) -> ReferringSet:
    """Open a split of a dataset, and take the sample that `options` asks for.

    Example:
        open_rows("refcoco/testA.jsonl", RowOptions(truth_format="xywh", limit=100)).rows[0].expression

    Args:
        data: A folder, a Hub name, or a Parquet, JSON, JSON Lines or CSV table.
        options: Which rows to take, and how a table of another origin is read.

    Returns:
        The sampled rows with their labels, and the whole split beside them. No image has been decoded yet.
    """
    options = options or RowOptions()
    name = Path(data).resolve().name if Path(data).exists() else str(data)
    described = RowsDescription(data=name, config=options.config or "default", limit=options.limit)
    manifest = find_manifest(data, also=MASKED_IMAGES) or {}
    is_masked = MASKED_IMAGES.is_called(manifest.get("format"))
    if is_masked and not manifest.get("referring"):
        raise UserError(
            f"{data} holds masked images with no expressions. Build it from a referring set, as in `masking-bench "
            "build DATA --regions referent,partner,others`"
        )
    names_columns = any((options.image_column, options.text_column, options.box_column))
    if manifest and not is_masked and not names_columns:
        return _clevr_implicit(data, options, described, manifest.get("settings"), manifest.get("fingerprint"))

    table, split = open_table(data, options)
    described["split"] = split
    if _MASKING_COLUMNS.issubset(table.names):
        source = manifest.get("referring", {})
        schema = Schema.from_stored(source.get("schema"), Path(data) / MANIFEST)
        return _masked(data, table, options, described, schema, source.get("settings"))
    if not (names_columns or Path(data).is_file()) and _OWN_COLUMNS.issubset(table.names):
        return _clevr_implicit(data, options, described, settings=None, fingerprint=None)
    referring = referring_table(table, split, options)
    rows = list(map(_row_of_table, referring.rows))
    described["columns"] = referring.columns
    described["fingerprint"] = f"{derive_seed(*((row.id, row.expression, row.label.bbox) for row in rows)):016x}"
    return ReferringSet(data, described, _sampled(rows, options.limit), rows, table.names, id_column=options.id_column)


def built_configs(data: str | Path) -> list[str]:
    """List the configs of a dataset that `clevr-implicit build` made. Any other dataset has none."""
    return list((find_manifest(data, also=MASKED_IMAGES) or {}).get("configs", ()))


def _row_of_table(row: TableRow) -> ReferringRow:
    label = Label(bbox=row.bbox, boxes=row.candidates, partner=row.partner_bbox)
    return ReferringRow(row.id, row.image_id, row.expression, row.size, label, row.image, row.cells)


def _rows_of_split(examples: Examples) -> list[ReferringRow]:
    sizes, loaders = examples.sizes, {name: partial(examples.image, name) for name in examples.sizes}
    return [
        ReferringRow(row["id"], image_id, row["expression"], sizes[image_id], label_of(row), loaders[image_id], row)
        for row, image_id in zip(examples.rows, examples.column("image_id"), strict=True)
    ]


def _check_truth_format(data: str | Path, options: RowOptions) -> None:
    if options.truth_format not in (None, "xywh"):
        raise UserError(f"the true boxes of {data} are xywh, so `truth_format` cannot be {options.truth_format}")


def _complete_labels(rows: Sequence[ReferringRow], recipe: Recipe) -> None:
    """Mark the rows that the recipe holds out of training, and keep only the twins that name each other."""
    twins = {row.id: row.label.twin for row in rows}
    for row in rows:
        if recipe.hold_out:
            row.label.held_out = recipe.holds_out(row.cells["attributes"])
        if row.label.twin and twins.get(row.label.twin) != row.id:
            row.label.twin = None


def _clevr_implicit(
    data: str | Path, options: RowOptions, described: RowsDescription, settings: Any, fingerprint: str | None
) -> ReferringSet:
    """Open a dataset that `clevr-implicit build` made. `settings` and `fingerprint` come from its manifest."""
    _check_truth_format(data, options)
    config = described["config"]
    split = chosen_split(load_splits(data, config), options.split, data)
    parts, names = [], set()
    for each in [config, "default"] if config == UNANSWERABLE else [config]:
        dataset = load_split(data, split, each)
        if not {"image", "prompt"} <= set(dataset.column_names):
            raise UserError(f"`config` {config} holds no implicit expressions with images")
        names.update(dataset.column_names)
        parts.append(_rows_of_split(Examples(dataset)))
    schema, whole = read_schema(data), [row for rows in parts for row in rows]
    _complete_labels(whole, Recipe.from_settings(settings or {}))
    described |= {"split": split, "photographs": schema.photographs, "fingerprint": fingerprint, "recipe": settings}
    sample = [row for rows in parts for row in _sampled(rows, options.limit)]
    return ReferringSet(data, described, sample, whole, names, schema, options.id_column)


def _masked(
    data: str | Path, table: StoredTable, options: RowOptions, described: RowsDescription, schema: Schema, settings: Any
) -> ReferringSet:
    """Open a referring set that `masking-bench build` made. `schema` and `settings` are those of its source.

    A row's `image_id` becomes its `mask_id`, which names its pixels. A sample is one of the source's rows, each with
    all its masks, so that every ratio and region is scored on the same expressions.
    """
    _check_truth_format(data, options)
    referring = referring_table(table, described["split"], TableOptions(truth_format="xywh"))
    is_clevr_implicit, rows = _OWN_COLUMNS.issubset(table.names), []
    for each in referring.rows:
        row, cells = _row_of_table(each), each.cells
        label = label_of(cast(DatasetRow, cells)) if is_clevr_implicit else row.label
        label.masking = Masking(source_image_id=row.image_id, region=cells["region"], ratio=cells["ratio"])
        rows.append(replace(row, image_id=cells["mask_id"], label=label))
    if is_clevr_implicit:
        _complete_labels(rows, Recipe.from_settings(settings or {}))
        source_images = {each.id: each.image_id for each in referring.rows}
        for label in (row.label for row in rows):
            if label.twin and label.masking:
                label.masking.twin_image_id = source_images[label.twin]
        described |= {"photographs": schema.photographs, "recipe": settings}
    else:
        described["columns"] = referring.columns
    identities = ((row.id, row.image_id, row.expression, row.label.bbox) for row in rows)
    described["fingerprint"] = f"{derive_seed(*identities):016x}"
    chosen = {row.id for row in _sampled([row for row in rows if row.id == row.cells["source_id"]], options.limit)}
    sample = [row for row in rows if row.cells["source_id"] in chosen]
    return ReferringSet(
        data, described, sample, rows, table.names, schema if is_clevr_implicit else None, options.id_column
    )


def _sampled(rows: Sequence[ReferringRow], limit: int | None) -> list[ReferringRow]:
    """Return a seeded sample, which is the same for every model. Twins are stored in pairs, in a balanced order."""
    if limit is None:
        return list(rows)
    if rows and rows[0].label.twin:
        whole_pairs = max(2, limit - limit % 2)
        return list(rows[:whole_pairs])
    return [rows[number] for number in sorted(Stream("evaluation sample").shuffled(range(len(rows)))[:limit])]


def add_learned_shortcut(opened: ReferringSet) -> None:
    """Note in each label whether the shortcut that learns from positions hits. It needs a training split of its own."""
    if opened.schema is None or opened.description["split"] in ("train", EVERY_SPLIT):
        return
    if _MASKING_COLUMNS.issubset(opened.column_names):
        return
    splits, rows = load_splits(opened.data), [row for row in opened.rows if row.label.bbox]
    if "train" in splits:
        hits = Baselines(annotations(splits["train"])).hits([cast(DatasetRow, row.cells) for row in rows])
        for row, by_shortcut in zip(rows, hits, strict=True):
            row.label.learned_shortcut_hits = bool(by_shortcut["learned from positions and text"])
