import math
import re
from html import escape

import numpy as np
import pytest
from markdown_it import MarkdownIt
from PIL import Image, ImageColor

from vl_common.bootstrap import Interval
from vl_common.outputs.documents import Caution, Heading, Table, to_html, to_latex, to_markdown
from vl_common.outputs.drawing import ANSWER_COLOR, TRUTH_COLOR, with_boxes
from vl_common.outputs.figures import figure_bytes, new_figure
from vl_common.outputs.text import interval_text, markdown_text, p_value_text

from latex_tables import compile_tables

NAMES = [
    *("my_model & co", "_x_ __y__ *z*", "<b>a</b> | b", "[a](b) ![c][d]", "[1, 2](b)", "&amp; `c` ~~d~~ $e$"),
    *(
        "# 1",
        "- a",
        "1. a",
        "---",
        r"\input{x} 100% #1 ^~",
        "[1]",
        "*",
        "通义千问 Модель ę 🙂",
        "Müller\u2019s café",
        "a " * 60 + "z",
    ),
]


@pytest.mark.parametrize("name", NAMES)
def test_a_name_stays_text_in_markdown(name):
    render = MarkdownIt().enable(["table", "strikethrough"]).render
    shown = escape(name, quote=False)
    assert render(to_markdown([name])) == f"<p>{shown}</p>\n"
    assert f"<td>{shown}</td>" in render(to_markdown([Table(["Model"], [[name], ["other"]])]))


def test_markdown_stays_readable_in_a_terminal():
    assert markdown_text("my_model: -1.5 [-3.0, +0.2]") == "my_model: -1.5 [-3.0, +0.2]"


def test_a_name_stays_text_on_a_page():
    assert "<b>" not in to_html([Heading("<b>", 1), "<b>", Caution("<b>"), Table(["<b>"], [["<b>"]])])


@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx"])
def test_a_table_compiles_whatever_the_names(tmp_path, packages):
    rows = [[name, "-1.5 [-3.0, +0.2]", "< 0.001"] for name in NAMES]
    table = Table(["Model", "A − B (%)", "p"], rows, caption=" ".join(NAMES), baselines=[0])
    (tmp_path / "tables.tex").write_text(to_latex([table]), encoding="utf-8")
    assert "Output written" in compile_tables(tmp_path / "tables.tex", packages)


def test_every_table_reaches_the_latex_with_a_label_of_its_own_and_a_long_one_is_split(tmp_path):
    long = Table(["Pair", "Gap"], [[f"pair {number}", "1.0"] for number in range(80)], label="pairs")
    short = Table(["Model"], [["mine"]])
    latex = to_latex([Heading("By kind & 100%"), short, short, long], prefix="comparison")
    labels = ["by-kind-100", "by-kind-100-2", "pairs", "pairs-2", "pairs-3"]
    assert re.findall(r"\\label\{tab:comparison-(.*?)\}", latex) == labels
    assert latex.count("pair ") == 80
    (tmp_path / "tables.tex").write_text(latex)
    assert "too large" not in compile_tables(tmp_path / "tables.tex")


def test_intervals_and_p_values_have_one_style():
    assert interval_text(Interval(0.5, -0.0001, 0.75), signed=True, scale=100) == "+50.0 [+0.0, +75.0]"
    assert interval_text(Interval(0.5, math.nan, math.nan), 3) == "0.500"
    assert [p_value_text(p) for p in (None, 1e-9, 0.0312)] == ["–", "< 0.001", "0.031"]


def test_a_figure_keeps_names_as_text_and_saves_the_same_twice():
    with new_figure(3, 2) as figure:
        figure.subplots().set_title("通义 $a_$")
    assert "通义 $a_$" in figure_bytes(figure, "svg").decode()
    assert figure_bytes(figure, "pdf") == figure_bytes(figure, "pdf")


def test_equal_boxes_both_show_on_a_white_picture_and_a_wild_one_does_no_harm():
    box, white = [20, 20, 40, 40], Image.new("RGB", (100, 100), "white")
    drawn = with_boxes(white, truth=box, answer=box, others=[[0, 0, 1e300, 1e300]])
    colors = set(map(tuple, np.asarray(drawn)[40].tolist()))
    assert {ImageColor.getrgb(color) for color in (TRUTH_COLOR, ANSWER_COLOR, "black")} <= colors
