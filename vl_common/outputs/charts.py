"""Charts of scores in percent, with their intervals.

A page shows a chart as HTML, in which labels are text that wraps. `figure` draws the same chart for a paper.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from vl_common.outputs.figures import MARKERS, PALETTE, new_figure, wrapped
from vl_common.outputs.text import interval_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Score = Mapping[str, Any]
"""A stored interval, with `mean`, `low` and `high`."""

_MODEL_STYLE: Any = {"facecolor": "#56b4e9"}
_BASELINE_STYLE: Any = {"facecolor": "white", "edgecolor": "#8a9099", "hatch": "////"}


@dataclass(frozen=True)
class Bar:
    label: str
    score: Score
    remark: str = ""
    """A second, smaller line of the label."""
    is_baseline: bool = False
    chance: float | None = None
    """What guessing would score, which is marked on the bar."""


@dataclass(frozen=True)
class BarChart:
    name: str
    """The stem of the chart's files."""
    description: str
    """What the bars measure."""
    bars: Sequence[Bar]

    def figure(self) -> "Figure":
        labels = ["\n".join(map(wrapped, filter(None, (bar.label, bar.remark)))) for bar in self.bars]
        lines = max(label.count("\n") + 1 for label in labels)
        with new_figure(7.5, 1 + len(labels) * (0.14 + 0.16 * lines)) as figure:
            axes = figure.subplots()
            legend: dict[str, Any] = {}
            for place, bar in enumerate(self.bars):
                style = _BASELINE_STYLE if bar.is_baseline else _MODEL_STYLE
                (drawn,) = axes.barh(place, bar.score["mean"], 0.55, **style)
                if bar.is_baseline:
                    legend["baseline"] = drawn
                if bar.score["low"] is not None:
                    ends = [bar.score["low"], bar.score["high"]]
                    (legend["95% interval"],) = axes.plot(ends, [place] * 2, "|-", color="black", clip_on=False)
                if bar.chance is not None:
                    across = [place - 0.4, place + 0.4]
                    (legend["chance"],) = axes.plot([bar.chance] * 2, across, ":", color=PALETTE[1], linewidth=2)
                axes.text(103, place, interval_text(bar.score), verticalalignment="center")
            axes.set_yticks(range(len(labels)), labels)
            axes.set(xlim=(0, 100), ylim=(len(labels) - 0.5, -0.5), xlabel=wrapped(self.description, 60))
            if legend:
                figure.legend(legend.values(), legend, loc="outside lower center", ncols=3, frameon=False)
        return figure


@dataclass(frozen=True)
class Line:
    label: str
    scores: Sequence[Score | None]
    """One for each of the chart's ticks."""
    is_baseline: bool = False


@dataclass(frozen=True)
class LineChart:
    name: str
    """The stem of the chart's files."""
    description: str
    """What the lines measure."""
    axis: str
    ticks: Sequence[str]
    lines: Sequence[Line]

    def points(self, number: int) -> list[tuple[float, Score]]:
        """Give a line's scores, each with its place on the axis. Lines lie a little apart, so that all show."""
        shift = 0.4 * (number - (len(self.lines) - 1) / 2) / len(self.lines)
        return [(tick + shift, score) for tick, score in enumerate(self.lines[number].scores) if score]

    def figure(self) -> "Figure":
        labels = [wrapped(line.label) for line in self.lines]
        with new_figure(7.5, max(3.4, 0.2 * sum(label.count("\n") + 1.3 for label in labels))) as figure:
            axes, handles = figure.subplots(), []
            for number, line in enumerate(self.lines):
                places, scores = zip(*self.points(number), strict=True)
                low, mean, high = (
                    [math.nan if score[name] is None else score[name] for score in scores]
                    for name in ("low", "mean", "high")
                )
                color = "#8a9099" if line.is_baseline else PALETTE[number % len(PALETTE)]
                style = "--" if line.is_baseline else MARKERS[number % len(MARKERS)] + "-"
                handles += axes.plot(places, mean, style, color=color, markersize=4)
                axes.vlines(places, low, high, color=color, alpha=0.4)
            axes.set_xticks(range(len(self.ticks)), self.ticks)
            axes.set(ylim=(-2, 102), xlabel=self.axis, ylabel=wrapped(self.description))
            figure.legend(handles, labels, loc="outside right center", frameon=False)
        return figure
