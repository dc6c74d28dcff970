"""The report's figures. A panel is narrow enough to read on a phone, and the saved files set panels side by side."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter
from PIL import Image

from masking_bench.measures.catalogue import MEASURES
from masking_bench.measures.positions import Coverage, HeatMap
from masking_bench.measures.summary import UNMASKED, Captions, Summary
from masking_bench.regions import ANYWHERE
from vl_common.bootstrap import Interval
from vl_common.outputs.figures import MARKERS, PALETTE, new_figure, wrapped

_PANEL_WIDTH = 3.9
"""The width of a panel, in inches. Shown 350 pixels wide, its text is 12 pixels high."""
_BY_RATIO = ("similarity", "image_match", "chair_mention", "cider")


@dataclass(frozen=True)
class Panel:
    """One chart, with lines of scores against a share."""

    title: str
    across: str
    """The name of the share on the horizontal axis."""
    lines: Mapping[str, Mapping[float, Interval]]
    """Each line's points, by its label. A line keeps its place here, and so its colour, even where it has no points."""
    is_share: bool = False
    floor: float | None = None


def overview_panels(summaries: Sequence[Summary], ratios: Sequence[float]) -> list[Panel]:
    """Give each captioner a line: the main measures against the ratio, and recall against the share hidden."""
    panels = []
    kinds: dict[float, Captions] = {0: UNMASKED, **{ratio: ratio for ratio in ratios}}
    for measure in (MEASURES[key] for key in _BY_RATIO):
        lines = {
            each.captioner: {ratio: score for ratio, kind in kinds.items() if (score := each.score(measure.key, kind))}
            for each in summaries
        }
        title = f"{measure.label} (lower is better)" if measure.better == "lower" else measure.label
        panels.append(Panel(title, "share of the image covered", lines, measure.is_share))
    lines = {
        each.captioner: {band.hidden: band.still_named for band in each.recall if band.still_named}
        for each in summaries
    }
    panels.append(Panel("Objects still named", "share of the object hidden", lines, is_share=True))
    return [panel for panel in panels if any(panel.lines.values())]


def curve_panels(summary: Summary, on_regions: bool) -> list[Panel]:
    """Give each fill a panel of similarity, with a line for each block size, and for each region if `on_regions`."""
    shown = [point for point in summary.points if point.ratio > 0 and (point.region != ANYWHERE) == on_regions]
    by_fill: dict[str, dict[str, dict[float, Interval]]] = {}
    for point in shown:
        label = f"{point.region}, block {point.block_size}" if on_regions else f"block {point.block_size}"
        by_fill.setdefault(point.color, {}).setdefault(label, {})[point.achieved_ratio] = point.similarity
    return [
        Panel(f"Similarity under {fill} masks", "share of the image covered", lines, floor=summary.floor)
        for fill, lines in by_fill.items()
    ]


def line_figure(panels: Sequence[Panel]) -> Figure:
    """Draw panels side by side, above one legend."""
    columns = min(3, len(panels)) if len(panels) != 4 else 2
    rows, labels = math.ceil(len(panels) / columns), {label: None for panel in panels for label in panel.lines}
    looks = {label: _look(number) for number, label in enumerate(labels)}
    keys = {wrapped(label): Line2D([], [], markersize=4, **look) for label, look in looks.items()}  # type: ignore[arg-type]
    if any(panel.floor is not None for panel in panels):
        keys["floor"] = Line2D([], [], color="#555555", linestyle="--", linewidth=1)
    key_columns = columns * (2 if max(map(len, keys)) < 13 else 1)
    key_lines = math.ceil(sum(1 + label.count("\n") for label in keys) / key_columns)
    with new_figure(_PANEL_WIDTH * columns, 2.8 * rows + 0.22 * key_lines) as figure:
        for number, panel in enumerate(panels, 1):
            _draw_panel(figure.add_subplot(rows, columns, number), panel, looks)
        figure.legend(
            keys.values(), [f" {key}" for key in keys], loc="outside lower center", ncols=key_columns, frameon=False
        )
    return figure


def _look(number: int) -> dict[str, str]:
    return {"color": PALETTE[number % len(PALETTE)], "marker": MARKERS[number % len(MARKERS)]}


def _draw_panel(axes: Axes, panel: Panel, looks: Mapping[str, Mapping[str, str]]) -> None:
    """Draw the lines. A point without an interval has NaN for its ends, and so no band."""
    for label, points in panel.lines.items():
        if points:
            (mean, low, high), shares, color = np.array([*points.values()]).T, list(points), looks[label]["color"]
            axes.plot(shares, mean, markersize=4, color=color, marker=looks[label]["marker"])
            axes.fill_between(shares, low, high, color=color, alpha=0.15, linewidth=0)
            axes.vlines(shares, low, high, color=color, alpha=0.4, linewidth=1)  # a lone point has no band
    if panel.floor is not None:
        axes.axhline(panel.floor, color="#555555", linestyle="--", linewidth=1)
    axes.set(title=wrapped(panel.title), xlabel=panel.across, xlim=(-0.03, 1.03))
    axes.set_ylim(min(0, axes.dataLim.ymin), 1.08 * max(axes.dataLim.ymax, 0.01))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    if panel.is_share:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.2)


def heat_figure(heat: HeatMap, picture: Image.Image, title: str) -> Figure:
    """Draw the map over its picture. An outline marks the cells that beat chance."""
    extent, limit = (0, picture.width, picture.height, 0), max(0.05, float(np.abs(np.nan_to_num(heat.drop)).max()))
    with new_figure(_PANEL_WIDTH, min(6, 1.4 + 3.7 * picture.height / picture.width)) as figure:
        axes = figure.subplots()
        axes.imshow(picture.convert("L").convert("RGB"), extent=extent)
        colors = axes.imshow(heat.drop, extent=extent, cmap="RdBu_r", vmin=-limit, vmax=limit, alpha=0.65)
        if heat.significant.any():
            outline = np.kron(heat.significant, np.ones((4, 4)))
            axes.contour(outline, [0.5], colors="black", linewidths=1, extent=extent, origin="upper")
        axes.set(xlim=extent[:2], ylim=extent[2:])
        axes.set_title(wrapped(title, 42), fontsize=10)
        axes.set_axis_off()
        figure.colorbar(colors, ax=axes, label="similarity lost when covered", location="bottom", shrink=0.85)
    return figure


def coverage_figure(coverages: Sequence[Coverage]) -> Figure:
    """Draw how often each place is covered, for each block size."""
    columns = min(2, len(coverages))
    rows = math.ceil(len(coverages) / columns)
    with new_figure(_PANEL_WIDTH, 0.8 + 1.7 * rows) as figure:
        for number, each in enumerate(coverages, 1):
            axes = figure.add_subplot(rows, columns, number, title=f"block {each.block_size}", xticks=[], yticks=[])
            colors = axes.imshow(each.chance, cmap="viridis", vmin=0, vmax=1)
        figure.colorbar(
            colors, ax=figure.axes, label="how often covered", format=PercentFormatter(1), location="bottom"
        )
    return figure


def projection_figure(positions: np.ndarray, sources: Sequence[str]) -> Figure:
    """Draw the t-SNE, with a dot for each original in the colour of its source."""
    names = sorted(set(sources))
    with new_figure(_PANEL_WIDTH, 3.2 + 0.22 * len(names[:20])) as figure:
        axes = figure.add_subplot(xticks=[], yticks=[], title="t-SNE of the originals")
        dots = []
        for number, name in enumerate(names):
            x, y = positions[np.array(sources) == name].T
            dots.append(axes.scatter(x, y, color=_look(number)["color"], marker=_look(number)["marker"]))
        figure.legend(
            dots[:20], [f" {wrapped(name)}" for name in names[:20]], loc="outside lower center", frameon=False
        )
    return figure
