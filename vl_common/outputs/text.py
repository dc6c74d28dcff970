"""How reports write numbers, and how users' text stays text in Markdown and LaTeX."""

import re
import unicodedata
from collections.abc import Sequence

from vl_common.bootstrap import Interval, StoredInterval

MISSING = "–"

_MARKDOWN_MARKUP = re.compile(
    r"""(?P<interval> \[ [-+\d.%]+ ,\  [-+\d.%]+ \] (?![(\[:]) )
    | [\\`*<>|~$\[\]@]
    | (?<![^\W_])_ | _(?![^\W_])                      # an underscore inside a word is no emphasis
    | &(?=\#?\w+;) | :(?=//|[\w+-]+:) | (?<=www)\.    # entities, addresses and emoji
    | (?<!\S)\# | ^[-+=](?=[-+=\ ]|$) | (?:(?<=^\d)|(?<=^\d\d))[.)](?=\ )    # headings and lists
    """,
    re.VERBOSE,
)
_LATEX_COMMANDS = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": "$<$", ">": "$>$", "|": "$|$", "≤": r"$\le$", "≥": r"$\ge$", "−": "$-$", "±": r"$\pm$", "×": r"$\times$"},
    **{"–": "--", "—": "---", "…": r"\dots{}", "\u2018": "`", "\u2019": "'", "“": "``", "”": "''"},
}
_PDFLATEX_LETTERS = "À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿĆćČčĚěĞğİıŁłŃńŐőŘřŚśŞşŠšŰűŹ-ž"
_LATEX_KNOWN = re.escape("".join(_LATEX_COMMANDS))
_LATEX_MARKUP = re.compile(rf"[{_LATEX_KNOWN}]|^[\[*]|-(?=-)|(?P<script>[^ -~{_PDFLATEX_LETTERS}{_LATEX_KNOWN}]+)")


def number_text(value: float | None, digits: int = 1, *, signed: bool = False) -> str:
    """Write a number, or a dash for None. A difference should be `signed`."""
    return MISSING if value is None else f"{value:{'+' if signed else ''}z.{digits}f}"


def interval_text(
    interval: Interval | StoredInterval | None, digits: int = 1, *, signed: bool = False, scale: float = 1
) -> str:
    """Write a mean and its interval, which may be a stored one. Give `scale=100` to show shares in percent.

    >>> interval_text({"mean": 0.98917, "low": 0.981, "high": 0.994}, scale=100)
    '98.9 [98.1, 99.4]'
    """
    if interval is None:
        return MISSING
    stored = interval.stored() if isinstance(interval, Interval) else interval
    mean, low, high = (number_text(scale * value, digits, signed=signed) for value in Interval.of(stored))
    return mean if stored["low"] is None else f"{mean} [{low}, {high}]"


def p_value_text(p: float | None) -> str:
    """Write a p-value to three decimals, or as "< 0.001"."""
    return "< 0.001" if p is not None and p < 0.001 else number_text(p, 3)


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, as in "1 image" and "1,200 images"."""
    plural = f"{noun}es" if noun.endswith(("s", "x")) else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"


def joined(words: Sequence[str]) -> str:
    """Join words as a sentence lists them.

    >>> joined(["plain", "named", "explicit"])
    'plain, named and explicit'
    """
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else "".join(words)


def markdown_text(value: object) -> str:
    """Escape what Markdown would read as markup, on one line. The rest is left readable, for the terminal."""
    return _MARKDOWN_MARKUP.sub(lambda found: found["interval"] or "\\" + found[0], " ".join(str(value).split()))


def latex_text(value: object) -> str:
    """Escape what LaTeX would read as markup, on one line.

    XeLaTeX and LuaLaTeX get other scripts as they are. pdfLaTeX would stop at them, so it gets their code points.
    """

    def escaped(found: re.Match[str]) -> str:
        if script := found["script"]:
            code_points = " ".join(f"U+{ord(character):04X}" for character in script)
            return rf"\ifdefined\Umathchar {script}\else {code_points}\fi{{}}"
        return _LATEX_COMMANDS.get(found[0], f"{{{found[0]}}}")

    words = unicodedata.normalize("NFC", re.sub(r"[\x00-\x1f\x7f]", " ", str(value))).split()
    return _LATEX_MARKUP.sub(escaped, " ".join(words))
