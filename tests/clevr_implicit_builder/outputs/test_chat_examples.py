from itertools import islice

import datasets
import pytest
from PIL import Image

from clevr_implicit_builder import chat_examples, load_split, stream
from clevr_implicit_builder.outputs.chat_examples import CHAT_FEATURES, ChatStyle, chat_example
from vl_common.errors import UserError

CUBE = {"color": "gray", "shape": "cube", "bbox": [150, 0, 20, 10]}
BALL = {"color": "red", "shape": "sphere", "bbox": [46, 33, 20, 10]}
ROW = {
    "image": Image.new("RGB", (200, 100)),
    "expression": "The right one of the only two objects with different color and shape",
    "explicit": "The right one of the only two objects with different gray red color and cube sphere shape",
    "kind": "different",
    "attributes": ["color", "shape"],
    "objects": [CUBE, BALL],
    "bbox": CUBE["bbox"],
    "target": 0,
    "partner": 1,
}


def said(example, column="completion"):
    return example[column][0]["content"]


@pytest.mark.parametrize(
    ("options", "answer"),
    [
        ({}, "[0.75, 0.0, 0.85, 0.1]"),
        ({"answer": "point", "short": True}, "80,05"),
        ({"box_format": "xyxy-1000", "short": True}, "750,000,850,100"),
        (
            {"answer": "point", "short": True, "reasoning": "tie"},
            "red gray sphere cube: red sphere=28,38 gray cube=80,05; gray cube=80,05",
        ),
        (
            {"box_format": "xy", "reasoning": "tie"},
            f"<think>\n{ROW['explicit']}\nThe pair is [56, 38] and [160, 5].\n</think>\n\n[160, 5]",
        ),
    ],
)
def test_the_answer_is_written_in_the_style_that_was_asked_for(options, answer):
    assert said(chat_example(ROW, ChatStyle(**options))) == answer


def test_the_question_does_not_show_which_rows_have_no_referent():
    first, second = islice(chat_examples(stream(unanswerable=0.5), reasoning="tie"), 2)
    assert {first["bbox"] is None, second["bbox"] is None} == {True, False}
    assert said(first, "prompt") == said(second, "prompt")
    assert "no match" in said(first, "prompt")


def test_a_streams_examples_have_the_exports_columns_and_encode_no_image(monkeypatch):
    monkeypatch.setattr(Image.Image, "save", None)
    example = next(iter(chat_examples(stream())))
    assert (set(example), example["images"][0].size) == (set(CHAT_FEATURES), (480, 320))
    assert "no match" not in said(example, "prompt")


def test_a_stored_split_keeps_its_pixels(tiny_dataset):
    rows = load_split(tiny_dataset, "test")
    examples = chat_examples(rows, answer="point", text="plain")
    assert (len(examples), examples[0]["box_format"]) == (len(rows), "xy-1")
    assert examples[0]["images"][0].tobytes() == rows[0]["image"].tobytes()


def test_a_plain_referring_set_needs_only_an_image_a_text_and_a_box(tmp_path):
    ROW["image"].save(tmp_path / "a.png")
    table = {"image": [str(tmp_path / "a.png")] * 2, "text": ["the mug", "the kite"], "bbox": [[20, 10, 20, 20], None]}
    rows = datasets.Dataset.from_dict(table)
    assert [said(example) for example in chat_examples(rows, answer="point", short=True)] == ["15,20", "no match"]
    with pytest.raises(UserError, match="`reasoning` needs rows of CLEVR-Implicit"):
        chat_examples(rows, reasoning="tie")
    with pytest.raises(UserError, match="needs the column 'bbox'"):
        chat_examples(rows.rename_column("bbox", "box"))


@pytest.mark.parametrize(
    "options",
    [
        {"answer": "mask"},
        {"answer": "point", "box_format": "xyxy"},
        {"short": True, "box_format": "xy"},
        {"prompt": "?"},
    ],
)
def test_an_impossible_style_is_refused_before_any_row_is_read(options):
    with pytest.raises(UserError):
        chat_examples(stream(), **options)
