"""Opens the rows to score, from CLEVR-Implicit or from any other referring set."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download

from clevr_implicit_builder.checks.baselines import Baselines
from clevr_implicit_builder.expressions.recipe import Recipe
from clevr_implicit_builder.storage.dataset import annotations, load_split, load_splits, read_manifest, read_schema
from tie_models.data.examples import Examples
from tie_models.scoreboard.interface import ReferringRow, ReferringSet
from tie_models.scoreboard.measures.judging import label_of
from tie_models.scoreboard.options import RowOptions
from tie_models.scoreboard.referring_tables import chosen_split, open_table, referring_rows
from vl_common.errors import UserError
from vl_common.files.formats import MANIFEST
from vl_common.files.kinds import DATASET
from vl_common.files.textfiles import read_json
from vl_common.models.hub import is_hub_name
from vl_common.seeds import Stream, derive_seed

UNANSWERABLE = "unanswerable"
"""The config whose rows have no referent. It is scored together with the ordinary rows of the same split."""
_OWN_COLUMNS = {"id", "image_id", "image", "expression", "prompt", "kind", "attributes", "side", "objects"}


def open_rows(data: str | Path, options: RowOptions | None = None) -> ReferringSet:
    """Open a split of a dataset: a folder, a Hub name, or a Parquet, JSON, JSON Lines or CSV table.

    Example:
        open_rows("refcoco/testA.jsonl", RowOptions(truth_format="xywh", limit=100)).rows[0].expression
    """
    options = options or RowOptions()
    name = Path(data).resolve().name if Path(data).exists() else str(data)
    described: dict[str, Any] = {"data": name, "config": options.config or "default", "limit": options.limit}
    names_columns = any((options.image_column, options.text_column, options.box_column))
    manifest = _manifest(data)
    if manifest and not names_columns:
        return _clevr_implicit(data, options, described, manifest)
    table, split = open_table(data, options)
    if not (names_columns or Path(data).is_file()) and set(table.names) >= _OWN_COLUMNS:  # a copy with no manifest
        return _clevr_implicit(data, options, described, {})
    rows, columns = referring_rows(table, options)
    fingerprint = f"{derive_seed(*((row.id, row.expression, row.label.bbox) for row in rows)):016x}"
    described |= {"split": split, "fingerprint": fingerprint, "columns": columns}
    return ReferringSet(data, described, _sampled(rows, options.limit), rows, table.names)


def _manifest(data: str | Path) -> dict[str, Any] | None:
    """Return the manifest of a dataset that `clevr-implicit build` made, whether it is in a folder or on the Hub."""
    path = Path(data) / MANIFEST
    if not Path(data).exists() and is_hub_name(str(data)):
        with suppress(OSError, ValueError):  # loading the rows will name the fault, unless it is only this file's lack
            path = Path(hf_hub_download(str(data), MANIFEST, repo_type="dataset"))
    stored = read_json(path) if path.is_file() else None
    if not isinstance(stored, dict) or "format_version" not in stored:
        return None
    return read_manifest(data) or DATASET.check(stored, path)


def built_configs(data: str | Path) -> list[str]:
    """List the configs of a dataset that `clevr-implicit build` made. Any other dataset has none."""
    return list((_manifest(data) or {}).get("configs", ()))


def _clevr_implicit(
    data: str | Path, options: RowOptions, described: dict[str, Any], manifest: dict[str, Any]
) -> ReferringSet:
    if options.truth_format not in (None, "xywh"):
        raise UserError(f"the true boxes of {data} are xywh, so `truth_format` cannot be {options.truth_format}")
    config = described["config"]
    split = chosen_split(load_splits(data, config), options.split, data)
    parts, names = [], set()
    for each in [config, "default"] if config == UNANSWERABLE else [config]:
        dataset = load_split(data, split, each)
        if not {"image", "prompt"} <= set(dataset.column_names):
            raise UserError(f"`config` {config} holds no implicit expressions with images")
        names.update(dataset.column_names)
        parts.append(_rows_of(Examples(dataset)))
    schema, recipe = read_schema(data), Recipe.from_settings(manifest.get("settings", {}))
    whole = [row for rows in parts for row in rows]
    if recipe.hold_out:
        for row in whole:
            row.label.held_out = recipe.holds_out(row.cells["attributes"])
    described |= {"split": split, "photographs": schema.photographs}
    described |= {"fingerprint": manifest.get("fingerprint"), "recipe": manifest.get("settings")}
    sample = [row for rows in parts for row in _sampled(rows, options.limit)]
    return ReferringSet(data, described, sample, whole, names, schema)


def _rows_of(examples: Examples) -> list[ReferringRow]:
    sizes, loaders = examples.sizes, {name: partial(examples.image, name) for name in examples.sizes}
    return [
        ReferringRow(row["id"], image_id, row["expression"], sizes[image_id], label_of(row), loaders[image_id], row)
        for row, image_id in zip(examples.rows, examples.column("image_id"), strict=True)
    ]


def _sampled(rows: Sequence[ReferringRow], limit: int | None) -> list[ReferringRow]:
    """Return a seeded sample, which is the same for every model. Twins are stored in pairs, in a balanced order."""
    if rows and rows[0].label.twin:
        return list(rows[: limit and max(2, limit - limit % 2)])
    return [rows[number] for number in sorted(Stream("evaluation sample").shuffled(range(len(rows)))[:limit])]


def add_learned_shortcut(opened: ReferringSet) -> None:
    """Note in each label whether the shortcut that learns from positions hits. It needs a training split of its own."""
    if opened.schema is None or opened.description["split"] in ("train", "all"):
        return
    splits, rows = load_splits(opened.data), [row for row in opened.rows if row.label.bbox]
    if "train" in splits:
        hits = Baselines(annotations(splits["train"])).hits([dict(row.cells) for row in rows])
        for row, by_shortcut in zip(rows, hits, strict=True):
            row.label.learned_shortcut_hits = bool(by_shortcut["learned from positions and text"])
