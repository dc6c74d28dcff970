"""Measures what a dataset holds, and how far a model could get on it without comparing anything."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, combinations, islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from clevr_implicit_builder.checks.baselines import MAX_FITTING_ROWS, Baselines
from clevr_implicit_builder.expressions.comparisons import TABLE_2, Cell, cell_name
from clevr_implicit_builder.expressions.kinds import COMPARISON_KINDS, comparison_kind
from clevr_implicit_builder.expressions.recipe import Recipe
from clevr_implicit_builder.scenes.rows import DatasetRow
from clevr_implicit_builder.scenes.schema import Schema, candidates_of
from clevr_implicit_builder.scenes.vocabulary import SIDES, SPLITS
from clevr_implicit_builder.sources.construction import allowed_cases
from clevr_implicit_builder.sources.selection import config_scenes
from clevr_implicit_builder.storage.blocks import block_ranges
from clevr_implicit_builder.storage.configs import RENDERED_ROWS
from clevr_implicit_builder.storage.dataset import (
    load_splits,
    loaded_rows,
    parquet_rows,
    read_manifest,
    read_schema,
    schema_of_rows,
)
from clevr_implicit_builder.storage.manifest import (
    Audit,
    BaselineScores,
    BuildSettings,
    CellSummary,
    DatasetManifest,
    DiagnosticCase,
    SceneCounts,
)
from vl_common.console import track
from vl_common.errors import UserError
from vl_common.files.formats import Format
from vl_common.seeds import derive_seed
from vl_common.threads import in_threads

AUDIT = Format("CLEVR-Implicit audit", 1)
COLUMNS = (
    *("id", "image_id", "expression", "kind", "attributes", "values", "side", "bbox", "target", "objects"),
    *("noun", "candidates", "twin"),  # where a config has them
)
FEWEST_TO_LEARN = 50
"""With fewer training rows than this, the audit leaves out the learned baseline, whose score would only be luck."""

Rows = Callable[..., Iterator[DatasetRow]]
"""A function that starts a pass over a split's COLUMNS, or over other `columns`. Passes keep the memory flat."""


def _cell(row: DatasetRow) -> str:
    return cell_name(row["kind"], len(row["attributes"]))


def _cell_summary(
    tally: Mapping[str, Counter[Any]], splits: Iterable[str], schema: Schema, paper_rows: int | None
) -> CellSummary:
    values: dict[str, dict[str, int]] = defaultdict(dict)
    for (attribute, value), count in sorted(tally["values"].items()):
        values[attribute][value] = count
    total, objects = tally["splits"].total(), sum(size * count for size, count in tally["scene_sizes"].items())
    return {
        "rows": total,
        "splits": {split: tally["splits"][split] for split in splits},
        "mean_objects": objects / total if total else None,
        "scene_sizes": {str(size): count for size, count in sorted(tally["scene_sizes"].items())},
        "sides": {side: tally["sides"][side] for side in schema.sides},
        "values": dict(values),
        "paper_rows": paper_rows,
    }


def _cells(splits: Mapping[str, Rows], schema: Schema) -> dict[str, CellSummary]:
    """Sum up the rows of each cell: a kind and a number of attributes. A scene's size counts the row's candidates."""
    tallies: dict[Cell, dict[str, Counter[Any]]] = defaultdict(lambda: defaultdict(Counter))
    for split, rows in splits.items():
        for row in rows():
            tally = tallies[row["kind"], len(row["attributes"])]
            tally["splits"][split] += 1
            tally["scene_sizes"][len(candidates_of(row))] += 1
            tally["sides"][row["side"]] += 1
            for slot, value in enumerate(row["values"]):
                tally["values"][row["attributes"][slot // comparison_kind(row["kind"]).masks], value] += 1
    found = sorted(tallies, key=lambda cell: (list(COMPARISON_KINDS).index(cell[0]), cell[1]))
    paper_rows: dict[Cell, int | None] = {} if schema.photographs else {**TABLE_2}
    paper_rows.update({cell: None for cell in found if cell not in paper_rows})
    return {cell_name(*cell): _cell_summary(tallies[cell], splits, schema, paper) for cell, paper in paper_rows.items()}


def _overlap(splits: Mapping[str, Rows]) -> dict[str, dict[str, int]]:
    """Count the images, scenes and sentences that each pair of splits has in common."""
    seen: dict[str, dict[str, set[int]]] = {split: defaultdict(set) for split in splits}
    for split, rows in splits.items():
        for row in rows():
            seen[split]["images"].add(derive_seed(row["image_id"]))
            seen[split]["scenes"].add(derive_seed(*sorted(json.dumps(thing) for thing in row["objects"])))
            seen[split]["expressions"].add(derive_seed(row["expression"]))
    return {
        f"{first} and {second}": {what: len(seen[first][what] & seen[second][what]) for what in seen[first]}
        for first, second in combinations(splits, 2)
    }


def _accuracy(scored: Iterable[tuple[DatasetRow, Mapping[str, float]]]) -> dict[str, dict[str, float]]:
    """Give each baseline's mean hit in percent: on all rows, by kind and by cell."""
    hits: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    totals = Counter[str]()
    for row, row_hits in scored:
        for group in ("all", row["kind"], _cell(row)):
            totals[group] += 1
            for name, hit in row_hits.items():
                hits[name][group] += hit
    return {name: {group: 100 * sums[group] / totals[group] for group in sorted(totals)} for name, sums in hits.items()}


def _hits(baselines: Baselines, rows: Iterator[DatasetRow]) -> Iterator[tuple[DatasetRow, dict[str, float]]]:
    while batch := list(islice(rows, 1000)):
        yield from zip(batch, baselines.hits(batch), strict=True)


def _twin_hits(scored: Iterable[tuple[DatasetRow, dict[str, float]]]) -> Iterator[tuple[DatasetRow, dict[str, float]]]:
    """Count a hit only where both twins are hit. Chance guesses anew on each, so its two hits multiply as well."""
    waiting: dict[str, dict[str, float]] = {}
    for row, hits in scored:
        if twin := waiting.pop(row["twin"], None):
            yield row, {name: hit * twin[name] for name, hit in hits.items()}
        else:
            waiting[row["id"]] = hits


def _score(fitting: Iterable[DatasetRow], test: Rows, twins: bool = False) -> BaselineScores:
    """Fit the baselines on some rows, and score them on others."""
    baselines = Baselines(fitting, fewest_to_learn=FEWEST_TO_LEARN)
    scores: BaselineScores = {
        "rows": _count(test),
        "fitted_on": baselines.fitted_on,
        "accuracy": _accuracy(_hits(baselines, test())),
    }
    if twins:
        scores["single_rows"] = scores["accuracy"]
        scores["accuracy"] = _accuracy(_twin_hits(_hits(baselines, test())))
    return scores


def _count(rows: Rows) -> int:
    return sum(1 for _ in rows())


def _diagnostic_cases(rows: Rows, recipe: Recipe) -> list[DiagnosticCase]:
    """Count the rows of each kind, set of attributes and number of objects by side, or say why there can be none."""
    counts = Counter((r["kind"], frozenset(r["attributes"]), len(r["objects"]), r["side"]) for r in rows())
    return [
        {
            "kind": case.kind,
            "attributes": list(case.attributes),
            "objects": case.objects,
            "sides": {side: counts[case.kind, frozenset(case.attributes), case.objects, side] for side in SIDES},
            "impossible": case.why_impossible(),
        }
        for case in allowed_cases(recipe.in_split("test"))
    ]


def _spread_evenly(rows: Rows) -> Iterator[DatasetRow]:
    """Take at most MAX_FITTING_ROWS from all over a split, since its files are sorted by kind."""
    return islice(rows(), 0, None, -(-_count(rows) // MAX_FITTING_ROWS))


def _fresh_rows(config: str, count: int, seed: int, recipe: Recipe) -> Iterator[DatasetRow]:
    """Draw more rows like those of a config that has no training split, for the baselines to learn from."""

    def rows(block: range) -> list[DatasetRow]:
        scenes = config_scenes(config, seed, block, recipe, f"{config}-fitting")
        return [row for annotated, _ in scenes for row in annotated.rows()]

    blocks = block_ranges(range(min(count, MAX_FITTING_ROWS)))
    return chain.from_iterable(track(in_threads(rows, blocks), "Drawing scenes to refit the baselines", len(blocks)))


def _near_copies(splits: Mapping[str, Rows]) -> SceneCounts:
    from clevr_implicit_builder.checks.shared_scenes import (
        SharedScenes,  # it is slow to import, and only photographs need it
    )

    scenes = SharedScenes()
    for split, rows in splits.items():
        for row in rows(columns=("image_id", "image", "objects")):
            scenes.add(split, row)
    return scenes.summary()


def _audit(configs: Mapping[str, Mapping[str, Rows]], schema: Schema, settings: BuildSettings) -> Audit:
    """Audit the rows of each config and split. `settings` are the manifest's, if there is one."""
    splits, recipe = configs["default"], Recipe.from_settings(settings)
    rendered = {name: configs[name]["test"] for name in RENDERED_ROWS if name in configs}
    baselines: dict[str, BaselineScores] = {}
    report: Audit = {
        "format": AUDIT.name,
        "format_version": AUDIT.version,
        "cells": _cells(splits, schema),
        "overlap": _overlap({**splits, **rendered}),
        "baselines": baselines,
    }
    if schema.photographs:
        report["nouns"] = dict(Counter(row["noun"] for rows in splits.values() for row in rows()).most_common())
        report["scenes"] = _near_copies(configs.get("photographs", splits))
    present = [split for split in SPLITS if split in splits]
    if len(present) > 1:
        fitting, scored = present[0], present[-1]
        baselines["default"] = _score(_spread_evenly(splits[fitting]), splits[scored])
        if (fitting, scored) != ("train", "test"):
            baselines["default"].update({"fitting_split": fitting, "split": scored})
    if hard := rendered.get("hard"):
        report["hard_cells"] = _cells({"test": hard}, schema)
        baselines["hard"] = _score(_fresh_rows("hard", 2 * _count(hard), settings["seed"], recipe), hard)
    if twins := rendered.get("diagnostic"):
        report["diagnostic_cases"] = _diagnostic_cases(twins, recipe)
        fresh = _fresh_rows("diagnostic", _count(twins), settings["seed"], recipe)
        baselines["diagnostic"] = _score(fresh, twins, twins=True)
    if recipe:
        report["recipe"] = settings["recipe"]
    return report


def audit_files(folder: Path, manifest: DatasetManifest, schema: Schema) -> Audit:
    """Audit the Parquet files that a manifest lists."""

    def rows(names: Sequence[str], columns: Sequence[str] = COLUMNS) -> Iterator[DatasetRow]:
        for name in names:
            try:
                yield from parquet_rows(folder / name, columns)
            except (OSError, ValueError, pa.ArrowException) as error:
                raise UserError(f"{folder / name} is damaged ({str(error)[:200]})") from error

    configs = {
        config: {split: partial(rows, names) for split, names in files.items()}
        for config, files in manifest["configs"].items()
    }
    return _audit(configs, schema, manifest["settings"])


def audit_dataset(data: str | Path) -> Audit:
    """Count a dataset's rows and values, measure the overlap between its splits, and score baselines on its test rows.

    Args:
        data: A dataset's folder, or its name on the Hub.

    Returns:
        A dictionary with the keys `cells`, `overlap` and `baselines`, and more for some configs. `audit_markdown`
        turns it into tables.

    Example:
        >>> accuracy = audit_dataset("clevr-implicit")["baselines"]["default"]["accuracy"]
        >>> round(accuracy["object 1 from the named side"]["all"], 1)
        48.7
    """
    if manifest := read_manifest(data):
        return audit_files(Path(data), manifest, read_schema(data))
    loaded = load_splits(data)
    splits = {str(split): partial(loaded_rows, rows, columns=COLUMNS) for split, rows in loaded.items()}
    return _audit({"default": splits}, schema_of_rows(data, loaded), {})
