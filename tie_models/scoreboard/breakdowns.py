"""Breaks accuracy down by groups of rows, beside the baselines. The leaderboard and the diagnosis both show this."""

import re
from collections.abc import Mapping, Sequence

from clevr_implicit_builder.expressions.kinds import COMPARISON_KINDS
from tie_models.scoreboard.measures.records import Score, ScoredRow, Scores
from tie_models.scoreboard.measures.scoring import CHANCE, SHORTCUTS, Outcomes, score, shortcut_outcomes
from vl_common.outputs.charts import Line, LineChart
from vl_common.outputs.documents import Block, Heading, Table
from vl_common.outputs.text import interval_text

MOST_OBJECTS = 10
"""The most objects in a scene that has a group of its own. Larger scenes share one group."""
MOST_LINES = 6
"""The most models that one chart of lines shows."""

_BREAKDOWNS = {
    "number of objects": r"objects-(.+)",
    "attribute": r"attribute-(.+)",
    "kind": f"({'|'.join(map(re.escape, COMPARISON_KINDS))})",
    "number of attributes": r"attributes-(\d+)",
}

ByGroup = Mapping[str, Score]
"""One measure's scores, by the name of a group of rows."""


def _groups(row: ScoredRow) -> list[str]:
    """Name the groups that a row counts in, such as `objects-7`, `attribute-color`, `same` and `attributes-2`."""
    label, groups = row.label, ["all"]
    if count := len(label.candidate_boxes):
        groups.append(f"objects-{count}" if count <= MOST_OBJECTS else f"objects-{MOST_OBJECTS + 1}+")
    if label.kind and label.attributes:
        groups += [label.kind, f"attributes-{len(label.attributes)}"]
        groups += [f"attribute-{name}" for name in label.attributes]
    return groups


def accuracy_by_group(rows: Sequence[ScoredRow]) -> dict[str, Score]:
    """Score the rows in each group that a breakdown shows."""
    return score(rows, lambda row: [("accuracy", bool(row.hit))], _groups)["accuracy"]


def baseline_scores(rows: Sequence[ScoredRow], outcomes: Outcomes = lambda row: shortcut_outcomes(row.label)) -> Scores:
    """Score the shortcuts that every row's label allows, the best first. Chance is exact, so it has no interval."""
    scores = score(rows, outcomes, _groups)
    for group in scores.get(CHANCE, {}).values():
        group["low"] = group["high"] = None
    whole = [name for name in SHORTCUTS if name in scores and scores[name]["all"]["rows"] == len(rows)]
    return {name: scores[name] for name in sorted(whole, key=lambda name: -scores[name]["all"]["mean"])}


def _objects_chart(
    models: Mapping[str, ByGroup], baselines: Mapping[str, ByGroup], name: str, ticks: Mapping[str, str]
) -> LineChart:
    """Chart the first few models, and the last baseline, against the number of objects."""
    lines = [Line(label, list(map(scores.get, ticks))) for label, scores in models.items()][:MOST_LINES]
    lines += [Line(label, list(map(scores.get, ticks)), is_baseline=True) for label, scores in baselines.items()][-1:]
    description = f"Accuracy (%) of the first {MOST_LINES} models" if len(models) > MOST_LINES else "Accuracy (%)"
    return LineChart(name, description, "number of objects", list(ticks.values()), lines)


def breakdown_blocks(
    models: Mapping[str, ByGroup], baselines: Mapping[str, ByGroup], chart: str, of: str
) -> list[Block]:
    """Give a table for each way to divide the rows, and a chart of accuracy against the number of objects.

    Args:
        models: The accuracies of each line of the tables, by its label.
        baselines: The same for the lines that are not models.
        chart: The stem of the chart's files.
        of: What the lines are, such as "Model".
    """
    lines, blocks = [*models.items(), *baselines.items()], list[Block]()
    counts = lines[0][1]
    for title, pattern in _BREAKDOWNS.items():
        in_order = sorted(counts, key=lambda group: (len(group), group))
        columns = {group: match[1] for group in in_order if (match := re.fullmatch(pattern, group))}
        if not columns:
            continue
        blocks.append(Heading(f"By {title}", 3))
        if title == "number of objects" and len(columns) > 1:
            blocks.append(_objects_chart(models, baselines, chart, columns))
        cells = [[name, *(interval_text(scores.get(group), 0) for group in columns)] for name, scores in lines]
        cells.append(["number of rows", *(f"{counts[group]['rows']:,}" for group in columns)])
        caption = f"Accuracy (%) on single rows by {title}, with 95% intervals."
        blocks.append(Table([of, *columns.values()], cells, caption, baselines=range(len(models), len(cells))))
    return blocks
