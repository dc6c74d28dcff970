"""A report as a list of blocks, which becomes Markdown, LaTeX tables or one self-contained page.

A plain string is a paragraph. Users' text stays text in every form.
"""

import io
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from string import Template
from typing import TYPE_CHECKING, Any

from PIL import Image

from vl_common.outputs.charts import BarChart, LineChart
from vl_common.outputs.figures import figure_bytes
from vl_common.outputs.pages import fill_template
from vl_common.outputs.text import MISSING, latex_text, markdown_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NUMBER = re.compile(rf"(?:{MISSING}|[-+<≤ ]*\d[-+\d.,%±\[\] ]*)?")
_LONGEST_LATEX_CELL = 36
_MOST_LATEX_LINES = 36
"""The most lines of a table that fit on a page. A float cannot break across pages, so a longer table is split."""
_WIDEST_ON_A_PHONE = 3
"""The most columns that fit side by side on a phone."""
_LATEX_TABLE = Template(r"""\begin{table}[htbp]
\centering\small
\caption{$caption}\label{$label}\smallskip
\ifdefined\resizebox\def\fitted{\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}}\else\let\fitted\mbox\fi
\fitted{\begin{tabular}{$columns}
\toprule
$header
\midrule
$body
\bottomrule
\end{tabular}}
\end{table}""")


@dataclass(frozen=True)
class Heading:
    """A heading. Level 1 is the report's title."""

    text: str
    level: int = 2


@dataclass(frozen=True)
class Verdict:
    """The paragraph that answers the reader's question, which a page sets in larger type."""

    text: str


@dataclass(frozen=True)
class Glossary:
    """Words or names, each with what it means."""

    meanings: Mapping[str, str]


@dataclass(frozen=True)
class Caution:
    """A warning, which a page sets apart from its other paragraphs."""

    text: str


@dataclass(frozen=True)
class Table:
    """Cells of text. A column that holds only numbers is aligned to the right."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    """What the table shows, for LaTeX, where no paragraph stands beside it. The default is the heading above it."""
    baselines: Collection[int] = ()
    """The rows that are not models, which are set in italics."""
    label: str = ""
    """The name by which a paper refers to the table. The default is the heading above it."""

    @property
    def numeric(self) -> list[bool]:
        """For each column, whether it holds only numbers."""
        return [all(_NUMBER.fullmatch(row[column]) for row in self.rows) for column in range(len(self.header))]

    @property
    def name_column(self) -> int:
        """The column that names each row, which is the first that holds text."""
        return next((column for column, is_number in enumerate(self.numeric) if not is_number), 0)

    @property
    def is_wide(self) -> bool:
        """Whether a phone shows each row as a card, because the columns would not fit side by side."""
        return len(self.header) > _WIDEST_ON_A_PHONE


@dataclass(frozen=True)
class Illustration:
    """A picture, which a page embeds and Markdown links to."""

    name: str
    """The file that Markdown links to."""
    description: str
    png: bytes
    is_chart: bool = False
    """A page in dark mode inverts a chart, and never a photograph."""

    @classmethod
    def of(cls, name: str, description: str, picture: "Figure | Image.Image") -> "Illustration":
        """Encode an image or a matplotlib figure."""
        if isinstance(picture, Image.Image):
            buffer = io.BytesIO()
            picture.save(buffer, "PNG")
            return cls(name, description, buffer.getvalue())
        return cls(name, description, figure_bytes(picture, "png"), is_chart=True)


@dataclass(frozen=True)
class Panels:
    """Pictures side by side, each above its description."""

    pictures: Sequence[Illustration]


@dataclass(frozen=True)
class PagePart:
    """A section that only a page can show: a template of `package`, filled with `context`."""

    title: str
    """Its heading, which the top of the page links to. A part without one continues the section before it."""
    package: str
    template: str
    context: Mapping[str, Any]
    """The template's variables."""

    @property
    def html(self) -> str:
        """The filled template."""
        return fill_template(self.package, self.template, self.context)


Block = Heading | Verdict | Caution | Glossary | Table | BarChart | LineChart | Illustration | Panels | PagePart | str


def linked_files(blocks: Sequence[Block]) -> dict[str, bytes]:
    """Give the files to save beside the Markdown: its pictures, and each chart as SVG and, for a paper, as PDF."""
    files: dict[str, bytes] = {}
    for block in blocks:
        if isinstance(block, BarChart | LineChart):
            figure = block.figure()
            files[f"figures/{block.name}.svg"] = figure_bytes(figure, "svg")
            figure.set_layout_engine("none")  # the layout is done, and it takes as long as the drawing
            files[f"figures/{block.name}.pdf"] = figure_bytes(figure, "pdf")
        elif isinstance(block, Illustration):
            files[block.name] = block.png
        elif isinstance(block, Panels):
            files |= linked_files(block.pictures)
    return files


def without_pictures(blocks: Sequence[Block]) -> list[Block]:
    """Keep the blocks that a terminal can show."""
    return [block for block in blocks if not isinstance(block, BarChart | LineChart | Illustration | Panels)]


def markdown_table(table: Table) -> str:
    """Write a table whose columns also line up in a terminal."""
    lines, numeric = [list(map(markdown_text, line)) for line in (table.header, *table.rows)], table.numeric
    for row in table.baselines:
        lines[row + 1] = [
            f"*{cell}*" if cell and not is_number else cell
            for cell, is_number in zip(lines[row + 1], numeric, strict=True)
        ]
    columns = []
    for (title, *cells), is_number in zip(zip(*lines, strict=True), numeric, strict=True):
        width = max(3, len(title), *map(len, cells))
        rule = "-" * (width - 1) + (":" if is_number else "-")
        columns.append([cell.rjust(width) if is_number else cell.ljust(width) for cell in (title, rule, *cells)])
    return "\n".join("| " + " | ".join(line) + " |" for line in zip(*columns, strict=True))


def _latex_cell(cell: str, is_number: bool, is_baseline: bool) -> str:
    text = latex_text(cell)
    if is_number:
        return text if cell == MISSING else text.replace("-", "$-$")
    if len(cell) > _LONGEST_LATEX_CELL:
        breakable = re.sub(r"(?<=/)|(?<=\\_)", r"\\allowbreak{}", text)
        text = rf"\parbox[t]{{15em}}{{\raggedright {breakable}\strut}}"
    return rf"\textit{{{text}}}" if is_baseline else text


def _latex_table(table: Table) -> str:
    """Write a `table` float with booktabs' rules. Long text wraps, and a table wider than the line is shrunk to it."""
    numeric = table.numeric
    lines = [list(map(latex_text, table.header))]
    for number, row in enumerate(table.rows):
        lines.append([_latex_cell(*cell, number in table.baselines) for cell in zip(row, numeric, strict=True)])
    header, *body = (" & ".join(line) + r" \\" for line in lines)
    columns = "".join("r" if is_number else "l" for is_number in numeric)
    return _LATEX_TABLE.substitute(
        caption=latex_text(table.caption), label=table.label, columns=columns, header=header, body="\n".join(body)
    )


def _page_sized(table: Table) -> Iterator[Table]:
    """Split a table into parts that each fit on a page."""
    longest = max((len(cell) for row in table.rows for cell in row), default=0)
    lines_in_a_row = 1 + longest // (_LONGEST_LATEX_CELL + 1)
    size = max(1, _MOST_LATEX_LINES // lines_in_a_row)
    for start in range(0, len(table.rows) or 1, size):
        caption = f"{table.caption} (Continued.)" if start else table.caption
        baselines = [row - start for row in table.baselines]
        yield replace(table, rows=table.rows[start : start + size], caption=caption, baselines=baselines)


def _unused_label(words: str, used: Collection[str]) -> str:
    """Make a LaTeX label such as `tab:by-kind`. A number is added if that label is in use."""
    label = "tab:" + ("-".join(re.findall(r"[a-z0-9]+", words.lower())) or "table")
    numbered = (label if number == 1 else f"{label}-{number}" for number in count(1))
    return next(candidate for candidate in numbered if candidate not in used)


def _markdown(block: Block) -> str:
    match block:
        case Heading():
            return f"{'#' * block.level} {markdown_text(block.text)}"
        case Verdict():
            return markdown_text(block.text)
        case Glossary():
            pairs = (map(markdown_text, pair) for pair in block.meanings.items())
            return "\n".join(f"- **{word}**: {meaning}" for word, meaning in pairs)
        case BarChart() | LineChart():
            return f"![{markdown_text(block.description)}](figures/{block.name}.svg)"
        case Caution():
            return f"Warning: {markdown_text(block.text)}"
        case Table():
            return markdown_table(block)
        case Illustration():
            return f"![{markdown_text(block.description)}]({block.name})"
        case Panels():
            titles = [markdown_text(picture.description) for picture in block.pictures]
            lines = titles, ["---"] * len(titles), map(_markdown, block.pictures)
            return "\n".join("| " + " | ".join(line) + " |" for line in lines)
        case PagePart():
            return ""
    return markdown_text(block)


def to_markdown(blocks: Sequence[Block]) -> str:
    """Write the blocks as Markdown.

    >>> print(to_markdown([Heading("Scores"), Table(["Model", "Accuracy"], [["<mine>", "91.5"]])]), end="")
    ## Scores
    <BLANKLINE>
    | Model    | Accuracy |
    | -------- | -------: |
    | \\<mine\\> |     91.5 |
    """
    return "\n\n".join(filter(None, map(_markdown, blocks))) + "\n"


def under_a_title(markdown: str) -> str:
    """Take the first heading off what `to_markdown` wrote, so that it can go inside another document."""
    return markdown.partition("\n\n")[2]


def to_latex(blocks: Sequence[Block], prefix: str = "") -> str:
    """Write every table, each with a caption and a label of its own, as a file for a paper to input.

    Args:
        prefix: The start of each label, so that one paper can input the tables of several reports.
    """
    heading, floats = "", dict[str, str]()
    for block in blocks:
        if isinstance(block, Heading):
            heading = block.text
        elif isinstance(block, Table):
            for part in _page_sized(replace(block, caption=block.caption or heading)):
                label = _unused_label(f"{prefix} {block.label or heading}", floats)
                floats[label] = _latex_table(replace(part, label=label))
    needs = r"% These tables need \usepackage{booktabs}. With graphicx, a wide one is shrunk to fit the line."
    return "\n\n".join([needs, *floats.values()]) + "\n"


def to_html(blocks: Sequence[Block]) -> str:
    """Write the blocks as a page that needs no network. The first block is its title."""
    named = [(type(block).__name__, block) for block in blocks]
    return fill_template("vl_common", "document.html.j2", {"blocks": named})
