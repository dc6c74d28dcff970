"""Makes and saves matplotlib figures in one style, with no display and no global state.

matplotlib is slow to import, and most reports are only printed, so each function imports it when it is called.
"""

import io
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
"""Okabe and Ito's colours, which stay distinct under colour blindness."""
MARKERS = "os^Dv<>pX"

_FONT = "DejaVu Sans"
_STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 10,
    "text.parse_math": False,  # a name may hold dollar signs
    "svg.fonttype": "none",  # text stays text, which the browser sets in any script
    "svg.hashsalt": "figure",
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}
_NO_DATES: Any = {"png": {"Software": None}, "svg": {"Date": None, "Creator": None}, "pdf": {"CreationDate": None}}


@contextmanager
def new_figure(width: float, height: float) -> Iterator["Figure"]:
    """Give a figure of this size in inches. Draw inside the `with` block, where the shared style holds.

    >>> with new_figure(4, 3) as figure:
    ...     _ = figure.subplots().plot([1, 2], [3, 4])
    >>> figure_bytes(figure, "pdf")[:4]
    b'%PDF'
    """
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context(_STYLE):
        yield Figure(figsize=(width, height), dpi=120, layout="constrained")


def wrapped(name: str, width: int = 36) -> str:
    """Break a long name into lines, for a figure's label."""
    return textwrap.fill(name, width, max_lines=4, placeholder="…")


@cache
def _font_with(character: str) -> str:
    """Name an installed font that has the character. The usual font comes first, and stands in where none does."""
    from matplotlib import font_manager

    upright = (font for font in font_manager.fontManager.ttflist if font.style == "normal")
    for font in sorted(upright, key=lambda font: (font.name != _FONT, font.name.startswith("Last Resort"), font.name)):
        try:
            if font_manager.get_font(font.fname).get_char_index(ord(character)):
                return font.name
        except (OSError, RuntimeError):  # matplotlib's list of fonts can be out of date
            continue
    return _FONT


def figure_bytes(figure: "Figure", kind: str) -> bytes:
    """Save a figure as "svg", "pdf" or "png". Names in other scripts use whichever installed font has them."""
    from matplotlib import rc_context
    from matplotlib.text import Text

    buffer = io.BytesIO()
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        for text in figure.findobj(Text):
            others = {_font_with(character) for character in text.get_text() if not character.isascii()}
            text.set_fontfamily([_FONT, *sorted(others - {_FONT}), "sans-serif"])
        figure.savefig(buffer, format=kind, metadata=_NO_DATES[kind])
    return buffer.getvalue()
