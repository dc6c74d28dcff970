import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vl_common.errors import UserError
from vl_common.files.cells import box_columns, decimal_mark, read_box, read_number, unquoted
from vl_common.replies.box_formats import BoxFormat


@pytest.mark.parametrize(
    ("cell", "number"),
    [(3, 3), ("0,25", 0.25), ("25 %", 0.25), ("1 200,5", 1200.5), ("1,200.5", 1200.5), ("48.000", 48), ("1e-3", 0.001)],
)
def test_a_number_is_read_as_spreadsheets_write_it(cell, number):
    assert read_number(cell, "line 2") == number


def test_the_other_cells_say_whether_a_mark_groups_thousands():
    assert read_number("1,200", "line 2", decimal_mark(["1,200", "2.5"])) == 1200
    assert read_number("1,200", "line 2", decimal_mark(["1,200", "2,5"])) == 1.2
    with pytest.raises(UserError, match=r"line 2: '1,200' could be 1200 or 1\.2"):
        read_number("1,200", "line 2", decimal_mark(["1,200", "7"]))


@pytest.mark.parametrize("cell", [None, "", "nan", "ten", True, [1], 10**400, "10,20,30,40"])
def test_anything_else_is_no_number(cell):
    with pytest.raises(UserError, match="is not a number"):
        read_number(cell, "line 2")


@pytest.mark.parametrize(
    ("cell", "box_format"),
    [
        ("(10, 20, 30, 25)", "xywh"),
        ("10 20 40 45", "xyxy"),
        ("10,0;20;30;25", "xywh"),
        ([0.1, 0.4, 0.4, 0.9], "xyxy-1"),
        ({"width": 100, "height": 50, "xmin": "10", "ymin": "20", "xmax": "40", "ymax": "45"}, "xywh"),
        ({"bbox_x": 10, "bbox_y": 20, "bbox_width": 30, "bbox_height": 25, "width": 100, "height": 50}, "xyxy"),
    ],
)
def test_a_box_is_read_from_a_list_from_text_or_from_named_coordinates(cell, box_format):
    assert read_box(cell, "line 2", BoxFormat.named(box_format), (100, 50)) == [10, 20, 30, 25]


def test_corners_win_over_the_images_width_and_height():
    corners = ["xmin", "ymin", "xmax", "ymax"]
    assert box_columns(["filename", "width", "height", *corners]) == corners


@given(st.lists(st.text(), max_size=30))
def test_any_printed_list_of_texts_reads_back(texts):
    array = np.array(texts, dtype=object)
    assert unquoted(str(array)) == unquoted(repr(array)) == unquoted(repr(texts)) == texts


@given(st.lists(st.lists(st.floats(-1e6, 1e6), min_size=4, max_size=4), min_size=1, max_size=30))
def test_any_printed_table_of_numbers_reads_back(numbers):
    array = np.array(numbers)
    for text in (str(array), repr(array), repr([list(row) for row in array]), repr(list(array))):
        assert np.array(unquoted(text)) == pytest.approx(array, rel=1e-7, abs=1e-7)


def test_a_shortened_list_shows_its_gap():
    assert unquoted(str(np.arange(2000))) == [0, 1, 2, ..., 1997, 1998, 1999]


@pytest.mark.parametrize("text", ["[sic] a cat", "(a cat)", "(1)", "[print('a')]", "{a cat}", "[" * 100_000])
def test_other_text_stays_text(text):
    assert unquoted(text) == text
