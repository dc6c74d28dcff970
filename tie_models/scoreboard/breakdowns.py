"""What the leaderboard and the diagnosis share: paired differences, and accuracy broken down by the kind of row."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from tie_models.measures.records import ScoredRow
from tie_models.measures.scoring import score
from vl_common.bootstrap import clustered_interval, clustered_p_value
from vl_common.outputs.charts import Line, LineChart
from vl_common.outputs.documents import Block, Heading, Table
from vl_common.outputs.text import interval_text

LEVEL = 0.05
"""A difference is claimed only where Holm's p is below this."""
MOST_OBJECTS = 10
"""Scenes with more objects than this share a group."""
MOST_LINES = 6
WORDS = {
    "Referent": "The object that a text refers to.",
    "Implicit text": "It compares objects without naming the value: 'the left one of the only two objects with the "
    "same color'. The explicit text names it: 'the same red color'.",
    "Kind": "Whether the text asks for two objects that are the same, or for two that differ.",
}
"""What a page about CLEVR-Implicit must explain."""

_BREAKDOWNS = {
    "number of objects": r"objects-(.+)",
    "attribute": r"attribute-(.+)",
    "kind": r"(same|different)",
    "number of attributes": r"attributes-(\d+)",
}

ByGroup = Mapping[str, Mapping[str, Any]]
"""One measure's stored intervals, by the name of a group of rows."""


def paired_difference(points: Sequence[float], rows: Sequence[ScoredRow]) -> dict[str, Any]:
    """Give the `mean` of each row's difference in points, with its `low`, `high` and two-sided `p`."""
    clusters, bounds = [row.cluster for row in rows], (-100, 100)
    interval = clustered_interval(points, clusters, bounds=bounds)
    return {**interval.stored(), "p": clustered_p_value(points, clusters, bounds=bounds)}


def breakdown_groups(row: ScoredRow) -> list[str]:
    """Name the groups that a row counts in, such as `objects-7`, `attribute-color`, `same` and `attributes-2`."""
    label, groups = row.label, ["all"]
    if count := len(label.candidate_boxes):
        groups.append(f"objects-{count}" if count <= MOST_OBJECTS else f"objects-{MOST_OBJECTS + 1}+")
    if label.kind and label.attributes:
        groups += [label.kind, f"attributes-{len(label.attributes)}"]
        groups += [f"attribute-{name}" for name in label.attributes]
    return groups


def accuracy_by_group(rows: Sequence[ScoredRow]) -> dict[str, dict[str, Any]]:
    return score(rows, lambda row: [("accuracy", bool(row.hit))], breakdown_groups)["accuracy"]


def breakdown_blocks(
    models: Mapping[str, ByGroup], baselines: Mapping[str, ByGroup], chart: str, of: str
) -> list[Block]:
    """Give a table for each way to divide the rows, and a chart of accuracy against the number of objects.

    Args:
        models: The accuracies of each line of the tables, by its label.
        chart: The stem of the chart's files.
        of: What the lines are, such as "Model".
    """
    lines, blocks = [*models.items(), *baselines.items()], list[Block]()
    counts = lines[0][1]
    for title, pattern in _BREAKDOWNS.items():
        names = {group: found[1] for group in counts if (found := re.fullmatch(pattern, group))}
        groups = sorted(names, key=lambda group: (len(group), group))
        if not groups:
            continue
        blocks.append(Heading(f"By {title}", 3))
        if title == "number of objects" and len(groups) > 1:
            drawn = [Line(name, list(map(scores.get, groups))) for name, scores in models.items()][:MOST_LINES]
            drawn += [Line(name, list(map(scores.get, groups)), True) for name, scores in baselines.items()][-1:]
            what = "Accuracy (%)" + f" of the first {MOST_LINES} models" * (len(models) > MOST_LINES)
            blocks.append(LineChart(chart, what, "number of objects", [names[group] for group in groups], drawn))
        header = [of, *(names[group] for group in groups)]
        cells = [[name, *(interval_text(scores.get(group), 0) for group in groups)] for name, scores in lines]
        cells.append(["number of rows", *(f"{counts[group]['rows']:,}" for group in groups)])
        caption = f"Accuracy (%) by {title}, with 95% intervals."
        blocks.append(Table(header, cells, caption, baselines=range(len(models), len(cells))))
    return blocks
