"""What the leaderboard and the diagnosis share: paired differences, breakdowns, warnings, and the report's files."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hub_cards.outputs.cards import local_name, render_card, write_card
from tie_models.scoreboard.folders import CARD_METADATA
from tie_models.scoreboard.measures.records import Results, ScoredRow, Scores
from tie_models.scoreboard.measures.scoring import CHANCE, SHORTCUTS, score, shortcut_outcomes
from tie_models.scoreboard.report import cautions
from vl_common.bootstrap import clustered_interval, clustered_p_value
from vl_common.files.folders import write_atomic
from vl_common.outputs.charts import Line, LineChart
from vl_common.outputs.documents import Block, Heading, Table, linked_files, to_html, to_latex, to_markdown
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


def _groups(row: ScoredRow) -> list[str]:
    """Name the groups that a row counts in, such as `objects-7`, `attribute-color`, `same` and `attributes-2`."""
    label, groups = row.label, ["all"]
    if count := len(label.candidate_boxes):
        groups.append(f"objects-{count}" if count <= MOST_OBJECTS else f"objects-{MOST_OBJECTS + 1}+")
    if label.kind and label.attributes:
        groups += [label.kind, f"attributes-{len(label.attributes)}"]
        groups += [f"attribute-{name}" for name in label.attributes]
    return groups


def accuracy_by_group(rows: Sequence[ScoredRow]) -> dict[str, dict[str, Any]]:
    return score(rows, lambda row: [("accuracy", bool(row.hit))], _groups)["accuracy"]


def baseline_scores(rows: Sequence[ScoredRow]) -> Scores:
    """Score the shortcuts that every row's label allows, the best first. Chance is exact, so it has no interval."""
    scores = score(rows, lambda row: shortcut_outcomes(row.label), _groups)
    for group in scores.get(CHANCE, {}).values():
        group.update(low=None, high=None)
    whole = [name for name in SHORTCUTS if name in scores and scores[name]["all"]["rows"] == len(rows)]
    return {name: scores[name] for name in sorted(whole, key=lambda name: -scores[name]["all"]["mean"])}


def repeated_cautions(results: Mapping[str, Results]) -> list[str]:
    """Repeat what the terminal says of each of these scores, once for all the names that it concerns."""
    names: dict[str, list[str]] = defaultdict(list)
    for name, own in results.items():
        for caution in cautions(own.model_copy(update={"failed_requests": 0})):  # each report words that itself
            names[caution].append(name)
    return [f"{'; '.join(concerned)}: {caution}" for caution, concerned in names.items()]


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


def write_report(
    folder: Path, out: Path, stem: str, record: Mapping[str, Any], blocks: Sequence[Block], **metadata: Any
) -> None:
    """Write STEM.json, .html, .md and .tex, the figures and a card into `folder`, which will become `out`."""
    markdown = to_markdown(blocks)
    texts = {"json": json.dumps(record, indent=2), "html": to_html(blocks), "md": markdown, "tex": to_latex(blocks)}
    files = {f"{stem}.{suffix}": text.encode(errors="backslashreplace") for suffix, text in texts.items()}
    for name, content in (files | linked_files(blocks)).items():
        write_atomic(folder / name, content)
    context = {"stem": stem, "record": record, "report": markdown, "name": local_name(out)}
    write_card(folder, render_card("scoreboard_report.md.j2", CARD_METADATA | metadata, **context))
