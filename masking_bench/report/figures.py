"""The report's figures, as PNG bytes. They use no display and no global pyplot state."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from PIL import Image

from masking_bench.grid import ANYWHERE, Grid
from masking_bench.measures.analysis import Point
from masking_bench.measures.heatmap import HeatMap
from masking_bench.measures.summary import TOO_FEW_IMAGES
from vl_common.bootstrap import Interval

# Okabe and Ito's colours, which stay distinct under colour blindness.
_PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_MARKERS = "os^Dv<>pX"
_STYLE: Any = {"axes.spines.top": False, "axes.spines.right": False, "font.size": 10, "text.parse_math": False}


@contextmanager
def canvas(width: float, height: float, buffer: io.BytesIO) -> Iterator[Figure]:
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the page repeats every name as text
        figure = Figure(figsize=(width, height), dpi=120, layout="constrained")
        yield figure
        figure.savefig(buffer, format="png", metadata={"Software": None})


def _look(number: int) -> dict[str, str]:
    return {"color": _PALETTE[number % len(_PALETTE)], "marker": _MARKERS[number % len(_MARKERS)]}


def shortened(name: str, width: int = 70) -> str:
    return name if len(name) <= width else "…" + name[-width:]


def curves_figure(name: str, points: Sequence[Point], floor: float | None, grid: Grid, *, regions: bool) -> bytes:
    """Similarity against achieved ratio, a panel a colour; with `regions`, objects against background."""
    shown = [point for point in points if point.ratio > 0 and (point.region != ANYWHERE) == regions]
    buffer = io.BytesIO()
    with canvas(max(6.4, 3.5 * len(grid.colors)), 4.2, buffer) as figure:
        panels = figure.subplots(1, len(grid.colors), sharey=True, squeeze=False)[0]
        for axes, color in zip(panels, grid.colors, strict=True):
            for number, (region, block) in enumerate(sorted({(point.region, point.block_size) for point in shown})):
                line = [each for each in shown if (each.region, each.block_size, each.color) == (region, block, color)]
                ratios, scores = [point.achieved_ratio for point in line], [point.similarity for point in line]
                draw_line(axes, ratios, scores, f"{region + ', ' if regions else ''}block {block}", number)
            if floor is not None:
                axes.axhline(floor, color="#555555", linestyle="--", linewidth=1, label="floor: unrelated images")
            axes.set(title=f"{color} blocks", xlabel="achieved ratio")
            axes.set_xlim(0, None if regions else 1)
            axes.xaxis.set_major_formatter(PercentFormatter(1))
            axes.grid(alpha=0.2)
        lowest = np.nanmin([0.8, floor or 0, *(end for point in shown for end in point.similarity)])
        panels[0].set(ylabel="similarity to the unmasked caption", ylim=(lowest - 0.05, 1.02))
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
        without_bands = "" if any(point.similarity.has_ends for point in shown) else f"\n({TOO_FEW_IMAGES})"
        figure.suptitle(shortened(name) + without_bands)
    return buffer.getvalue()


def draw_line(axes: Axes, ratios: Sequence[float], scores: Sequence[Interval], label: str, number: int) -> None:
    """A point without an interval has NaN for its ends, and so no band."""
    look = _look(number)
    mean, low, high = np.array(scores).T
    axes.plot(ratios, mean, label=label, markersize=4, color=look["color"], marker=look["marker"])
    axes.fill_between(ratios, low, high, color=look["color"], alpha=0.15, linewidth=0)
    axes.vlines(ratios, low, high, color=look["color"], alpha=0.4, linewidth=1)  # a lone point has no band


def heat_figure(heat: HeatMap, picture: Image.Image, title: str) -> bytes:
    """The picture, and the map over it. An outline marks the cells that beat chance."""
    buffer, extent = io.BytesIO(), (0, picture.width, picture.height, 0)
    limit = max(0.05, float(np.abs(np.nan_to_num(heat.drop)).max()))
    with canvas(10, min(6, 0.8 + 4.3 * picture.height / picture.width), buffer) as figure:
        plain, mapped = figure.subplots(1, 2)
        plain.imshow(picture, extent=extent)
        mapped.imshow(picture.convert("L").convert("RGB"), extent=extent)
        colors = mapped.imshow(heat.drop, extent=extent, cmap="RdBu_r", vmin=-limit, vmax=limit, alpha=0.75)
        if heat.significant.any():
            outline = np.kron(heat.significant, np.ones((4, 4)))
            mapped.contour(outline, [0.5], colors="black", linewidths=1, extent=extent, origin="upper")
        for axes in (plain, mapped):
            axes.set(xlim=extent[:2], ylim=extent[2:])
            axes.set_axis_off()
        figure.colorbar(colors, ax=mapped, label="similarity lost when covered", shrink=0.85)
        figure.suptitle(shortened(title, 100))
    return buffer.getvalue()


def projection_figure(positions: np.ndarray, sources: Sequence[str], model: str) -> bytes:
    buffer, names = io.BytesIO(), sorted(set(sources))
    with canvas(7, 4.8, buffer) as figure:
        axes = figure.subplots()
        dots = []
        for number, name in enumerate(names):
            x, y = positions[np.array(sources) == name].T
            dots.append(axes.scatter(x, y, color=_look(number)["color"], marker=_look(number)["marker"]))
        axes.set(xticks=[], yticks=[], title=f"t-SNE of {shortened(model, 40)} features")
        figure.legend(
            dots[:20], [shortened(name, 30) for name in names[:20]], loc="outside right center", frameon=False
        )
    return buffer.getvalue()
