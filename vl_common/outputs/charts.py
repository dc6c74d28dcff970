"""Charts of scores in percent, with their intervals.

A page shows a chart as HTML, in which labels are text that wraps. `figure` draws the same chart for a paper.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from vl_common.bootstrap import Interval, StoredInterval
from vl_common.outputs.figures import MARKERS, PALETTE, new_figure, wrapped
from vl_common.outputs.text import interval_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MODEL_STYLE: Any = {"facecolor": "#56b4e9"}
_BASELINE_STYLE: Any = {"facecolor": "white", "edgecolor": "#8a9099", "hatch": "////"}


@dataclass(frozen=True)
class Bar:
    """One score in a `BarChart`."""

    label: str
    score: StoredInterval
    remark: str = ""
    """A second, smaller line of the label."""
    is_baseline: bool = False
    chance: float | None = None
    """What guessing would score, which is marked on the bar."""
    losses: Mapping[str, float] = field(default_factory=dict)
    """The points that the score lacks, by cause. They are stacked after it, so that the bar reaches 100."""


@dataclass(frozen=True)
class BarChart:
    """Scores as horizontal bars from 0 to 100, each with its interval."""

    name: str
    """The stem of the chart's files."""
    description: str
    """What the bars measure."""
    bars: Sequence[Bar]
    loss_colors: Mapping[str, str] = field(default_factory=dict)
    """The colour of each cause in the bars' `losses`."""

    narrowest_labelled: ClassVar[int] = 6
    """The fewest points that a part of a bar needs to have room for its figure."""

    @property
    def loss_legend(self) -> dict[str, str]:
        """The colours of the causes that some bar shows."""
        shown = {cause for bar in self.bars for cause, points in bar.losses.items() if points}
        return {cause: color for cause, color in self.loss_colors.items() if cause in shown}

    def figure(self) -> "Figure":
        """Draw the chart with matplotlib."""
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
                elif self.loss_legend:
                    legend["right"] = drawn
                start = bar.score["mean"]
                for cause, color in self.loss_legend.items():
                    points = bar.losses.get(cause, 0)
                    (legend[cause],) = axes.barh(place, points, 0.55, left=start, facecolor=color)
                    if points >= self.narrowest_labelled:
                        axes.text(start + points / 2, place, f"{points:.0f}", ha="center", va="center", fontsize=8)
                    start += points
                if bar.score["low"] is not None and bar.score["high"] is not None:
                    ends = [bar.score["low"], bar.score["high"]]
                    (legend["95% interval"],) = axes.plot(ends, [place] * 2, "|-", color="black", clip_on=False)
                if bar.chance is not None:
                    across = [place - 0.4, place + 0.4]
                    (legend["chance"],) = axes.plot([bar.chance] * 2, across, ":", color="black", linewidth=1.5)
                axes.text(103, place, interval_text(bar.score), verticalalignment="center")
            axes.set_yticks(range(len(labels)), labels)
            axes.set(xlim=(0, 100), ylim=(len(labels) - 0.5, -0.5), xlabel=wrapped(self.description, 60))
            if legend:
                figure.legend(legend.values(), legend, loc="outside lower center", ncols=4, frameon=False)
        return figure


@dataclass(frozen=True)
class Line:
    """One series of a `LineChart`."""

    label: str
    scores: Sequence[StoredInterval | None]
    """The score at each of the chart's ticks, or None where there is none."""
    is_baseline: bool = False


@dataclass(frozen=True)
class LineChart:
    """Series of scores from 0 to 100 over evenly spaced ticks, each score with its interval."""

    name: str
    """The stem of the chart's files."""
    description: str
    """What the lines measure."""
    axis: str
    ticks: Sequence[str]
    lines: Sequence[Line]

    def points(self, number: int) -> list[tuple[float, StoredInterval]]:
        """Give a line's scores, each with its place on the axis. Lines lie a little apart, so that all show."""
        shift = 0.4 * (number - (len(self.lines) - 1) / 2) / len(self.lines)
        return [(tick + shift, score) for tick, score in enumerate(self.lines[number].scores) if score]

    def figure(self) -> "Figure":
        """Draw the chart with matplotlib."""
        labels = [wrapped(line.label) for line in self.lines]
        with new_figure(7.5, max(3.4, 0.2 * sum(label.count("\n") + 1.3 for label in labels))) as figure:
            axes, handles = figure.subplots(), []
            for number, line in enumerate(self.lines):
                places, scores = zip(*self.points(number), strict=True)
                mean, low, high = zip(*map(Interval.of, scores), strict=True)
                color = "#8a9099" if line.is_baseline else PALETTE[number % len(PALETTE)]
                style = "--" if line.is_baseline else MARKERS[number % len(MARKERS)] + "-"
                handles += axes.plot(places, mean, style, color=color, markersize=4)
                axes.vlines(places, low, high, color=color, alpha=0.4)
            axes.set_xticks(range(len(self.ticks)), self.ticks)
            axes.set(ylim=(-2, 102), xlabel=self.axis, ylabel=wrapped(self.description))
            figure.legend(handles, labels, loc="outside right center", frameon=False)
        return figure
