"""The figures that hold every captioner, and the one that shows where masks fall."""

from __future__ import annotations

import io
from collections.abc import Sequence

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from masking_bench.measures.catalogue import MEASURES
from masking_bench.measures.coverage import Coverage
from masking_bench.measures.scores import UNMASKED
from masking_bench.measures.summary import Summary
from masking_bench.report.figures import canvas, draw_line, shortened

_BY_RATIO = ("similarity", "chair_mention", "cider")


def overview_figure(summaries: Sequence[Summary], ratios: Sequence[float]) -> bytes | None:
    """A line for each captioner: the main measures against the ratio, and recall against the share hidden."""
    keys = [key for key in _BY_RATIO if any(summary.score(key) for summary in summaries)]
    has_recall = any(band.still_named for summary in summaries for band in summary.recall)
    panels, buffer = len(keys) + has_recall, io.BytesIO()
    if panels == 0 or panels == len(summaries) == 1:  # the captioner's own curves show more
        return None
    with canvas(max(6.0, 3.1 * panels), 3.5 + 0.2 * (len(summaries) // 3), buffer) as figure:
        row = figure.subplots(1, panels, squeeze=False)[0]
        for axes, key in zip(row, keys, strict=False):
            _draw_by_ratio(axes, key, summaries, ratios)
        if has_recall:
            _draw_recall(row[-1], summaries)
        lines: dict[int, Artist] = {}
        for axes in row:
            axes.set(xlim=(-0.03, 1.03), ylim=(min(0, axes.dataLim.ymin), None))
            axes.xaxis.set_major_formatter(PercentFormatter(1))
            axes.grid(alpha=0.2)
            lines |= {int(label): line for line, label in zip(*axes.get_legend_handles_labels(), strict=True)}
        names = [shortened(summaries[number].captioner, 45) for number in sorted(lines)]
        handles = [lines[number] for number in sorted(lines)]
        figure.legend(handles, names, loc="outside lower center", ncols=min(3, panels), frameon=False)
    return buffer.getvalue()


def _draw_by_ratio(axes: Axes, key: str, summaries: Sequence[Summary], ratios: Sequence[float]) -> None:
    for number, summary in enumerate(summaries):
        points = {ratio: score for ratio in (0, *ratios) if (score := summary.score(key, ratio or UNMASKED))}
        if points:
            draw_line(axes, list(points), list(points.values()), str(number), number)
    axes.set(title=MEASURES[key].label + " (lower is better)" * MEASURES[key].lower_is_better, xlabel="ratio")
    if MEASURES[key].is_share:
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def _draw_recall(axes: Axes, summaries: Sequence[Summary]) -> None:
    for number, summary in enumerate(summaries):
        if points := {band.hidden: band.still_named for band in summary.recall if band.still_named}:
            draw_line(axes, list(points), list(points.values()), str(number), number)
    axes.set(title="Objects still named", xlabel="share of the object that is hidden")
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def coverage_figure(coverages: Sequence[Coverage], placement: str) -> bytes:
    buffer = io.BytesIO()
    with canvas(1.8 + 2.3 * len(coverages), 2.5, buffer) as figure:
        row = figure.subplots(1, len(coverages), squeeze=False)[0]
        for axes, each in zip(row, coverages, strict=True):
            colors = axes.imshow(each.chance, cmap="viridis", vmin=0, vmax=1)
            axes.set(title=f"{placement}, block {each.block_size}", xticks=[], yticks=[])
        figure.colorbar(colors, ax=row, label="how often covered", format=PercentFormatter(1), shrink=0.85)
    return buffer.getvalue()
