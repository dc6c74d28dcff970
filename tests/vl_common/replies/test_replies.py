import ast
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vl_common import replies
from vl_common.boxes import iou
from vl_common.errors import UserError
from vl_common.replies import (
    BoxFormat,
    PointFormat,
    answer_of,
    declines,
    find_boxes,
    find_points,
    four_numbers,
    question,
    read_choice,
    read_reply,
    without_echoed_prompt,
)
from vl_common.replies.box_formats import LAYOUTS, SCALES
from vl_common.replies.finding import is_still_working

SIZE, BOX = (480, 320), [40, 64, 100, 32]
RIGHT, WRONG = "[40, 64, 140, 96]", "[300, 10, 350, 60]"


def read_box(reply, box_format, size):
    return read_reply(reply, box_format, size).box


def read_point(reply, point_format, size):
    return read_reply(reply, point_format, size).point


@pytest.mark.parametrize(
    "reply",
    [
        f"<think>Either {WRONG} or not.</think>{RIGHT}",
        f"Perhaps {WRONG}.\n</think>\n\n{RIGHT}",
        f"<think>{WRONG}</think><think>Answer: {WRONG}</think> {RIGHT}",
        f"◁think▷{WRONG}◁/think▷{RIGHT}",
        f"[THINK]{WRONG}[/THINK]{RIGHT}",
        f"<|channel|>analysis<|message|>{WRONG}<|end|><|start|>assistant<|channel|>final<|message|>{RIGHT}",
        f"<CAPTION>{WRONG}</CAPTION><REASONING>so</REASONING> {WRONG} <CONCLUSION>{RIGHT}</CONCLUSION>",
        f"{RIGHT} <reasoning>and not {WRONG}</reasoning>",
        f"Its partner is {WRONG}. <answer>{RIGHT} {WRONG}</answer>",
        f"Its partner is {WRONG}.\n**Answer**: {RIGHT}",
        f"Answer: {WRONG}. No, wait.\n### Final Answer\n{RIGHT}",
        f"Not {WRONG}. The final answer is $\\boxed{{40,\\ 64,\\ 140,\\ 96}}$.",
        f"Not {WRONG}, but <|begin_of_box|>{RIGHT}<|end_of_box|>",
        f'{{"reasoning": "its partner is {WRONG}", "bbox": {RIGHT}, "answer": "a cube"}}',
        pytest.param(f"<think>{f'Or {WRONG}? ' * 3000}</think>{RIGHT}", id="long thought"),
    ],
)
def test_the_box_comes_from_the_answer_and_not_the_thinking(reply):
    assert read_box(reply, "xyxy", SIZE) == BOX


@pytest.mark.parametrize(
    "reply",
    [
        f"{RIGHT}, {WRONG}",
        "cube(40,64),(140,96)ball(300,10),(350,60)",
        f"(40,64),(140,96) and {WRONG}",
        "The 2 cubes (3 red things, 2 blue, 1 green, 4 gray): from (40, 64) to (140, 96)",
        "- Top-left corner: (x=40, y=64)\n- Bottom-right corner: (x=140, y=96)",
        "[[040,064,140,096;300,010,350,060]]",
        "<ref>1 of 2</ref><box>40 64 140 96</box>",
        "Cube 2's bounding box: 40, 64, 140, 96 (confidence 0.9)",
        "{<40><64><140><96>}",
        "40 64 140 96",
        f"The left one of the two with the same size and color: {RIGHT}",
        {"the left one with the same color": [40, 64, 140, 96]},
        "It is at 40, 64, 140, 96.",
        "\uff3b40\uff0c64\uff0c140\uff0c96\uff3d",
        "[40,0; 64,0; 140,0; 96,0]",
        "[np.float32(40.0), np.float32(64.0), np.float32(140.0), np.float32(96.0)]",
        "{'scores': tensor([0.9, 0.8, 0.7, 0.6]), 'boxes': tensor([[ 40.,  64., 140.,  96.]])}",
        "The image has width: 480, height: 320. **x**: 40, **y**: 64, **width**: 100, **height**: 32",
        "<ymin>64</ymin><xmin>40</xmin><ymax>96</ymax><xmax>140</xmax>",
        'Here: {"top_left": {"x": 40, "y": 64}, "bottom_right": {"x": 140, "y": 96}}',
        f'```json\n[{{"bbox_2d": {RIGHT}, "label": "cube"}}, {{"bbox_2d": [30',
        [[40, 64, 140, 96], [300, 10, 350, 60]],
        [[40, 64], [140, 96]],
        ["40", "64", "140", "96"],
        ["cube", 40, 64, 140, 96],
        ([40, 64, 140, 96], 0.9),
        {"scores": np.array([0.9, 0.8, 0.7, 0.6]), "boxes": np.array([[40, 64, 140, 96]] * 4)},
        {"top_left": [40, 64], "bottom_right": [140, 96]},
        {"objects": [{"y_min": 64, "x_min": 40, "y_max": 96, "x_max": 140}]},
        {"width": 480, "height": 320, "cube": [40, 64, 140, 96]},
        ("a cube", [("a cube", (0, 6), [(40, 64, 140, 96)])]),
        {"role": "assistant", "reasoning_content": WRONG, "content": [{"type": "text", "text": RIGHT}]},
        SimpleNamespace(bbox=[40, 64, 140, 96]),
    ],
)
def test_the_first_box_is_read_however_it_is_written(reply):
    assert read_box(reply, "xyxy", SIZE) == BOX


@pytest.mark.parametrize(
    "reply",
    [
        f"<think>It may be {RIGHT}, or",
        f"<think>It is {RIGHT}.</think>",
        f"It is {RIGHT}.</think>",
        f"It could be {RIGHT}. Final answer: a cube",
        "[40, 64, 140, 9",
        "<box>40 64 140 9",
        "I count 7 objects: 3 cubes, 2 spheres and 2 cylinders.",
        "The cubes are at (40, 64) and (140, 96).",
        "Of 2 cubes: 1, 2, 3, 4",
        "box: 1, 2, 3, 4, 5",
        '<points x1="4" y1="6" x2="14" y2="9" alt="cubes">cubes</points>',
        'Sure: [{"point_2d": [40, 64]}, {"point_2d": [140, 96]}]',
        {"points": [[40, 64], [140, 96]]},
        [{"x": 40, "y": 64}, {"x": 140, "y": 96}],
        {"bboxes": [], "labels": [1, 2, 3, 4]},
        [True, False, True, True],
        [1, 2, 3, None],
        [140, 96, 40, 64],
        [0, 0, float("nan"), 1],
        7,
    ],
)
def test_no_box_is_guessed(reply):
    assert read_box(reply, "xyxy", SIZE) is None


@pytest.mark.parametrize(
    "reply",
    [
        f"The pair is {WRONG} and {RIGHT}. The left one is {RIGHT}.",
        f"The pair is {WRONG} and {RIGHT}.\n{RIGHT}",
        f"The pair:\n- {WRONG}\n- {RIGHT}\n\n{RIGHT}",
        f"Pair: [{WRONG}, {RIGHT}]. Left: {RIGHT}",
        f"{WRONG}? No, rather {RIGHT}",
        f"In [0, 480), one is (either {WRONG} or rather {RIGHT})",
        f"The pair is <box>{WRONG}</box> and <box>{RIGHT}</box>, so the left one is <box>{RIGHT}</box>.",
        f"It is <|box_start|>(40,64),(140,96)<|box_end|>, and not {WRONG}.",
        f"The cubes are at <box>[{RIGHT}, {WRONG}]</box>.",
        "The pair is a cube(300,10),(350,60) and a ball(40,64),(140,96). The left is the ball(40,64),(140,96)",
        f'```json\n[{{"bbox_2d": {WRONG}}}, {{"bbox_2d": {RIGHT}}}]\n```\nOf these, the left one is {RIGHT}.',
        f'A draft is {WRONG}.\n```json\n[{{"bbox_2d": {RIGHT}}}, {{"bbox_2d": {WRONG}}}]\n```',
        f'So:\n```json\n{{"bbox": {RIGHT}, "reasoning": "its partner is {WRONG}"}}\n```',
        f'{{"bbox_2d": {RIGHT}}}\n{{"bbox_2d": {WRONG}}}',
        f'Sure: [{{"bbox_2d": {RIGHT}, "label": "a b"}}, {{"bbox_2d": {WRONG}, "label": "c"}}, {{"bbox_2d": [30',
        f"I see [{{'box': {RIGHT}, 'label': 'a cube'}}, {{'box': {WRONG}, 'label': 'a ball'}}]",
        f"Perhaps {WRONG}. So x_min: 40, y_min: 64, x_max: 140, y_max: 96",
        f"x_min: 300, y_min: 10, x_max: 350, y_max: 60. Refined: {{cube: {RIGHT}}}",
        f"{RIGHT}, where (0, 0) is the top-left corner and (1000, 1000) the bottom-right.",
        f"It is at {RIGHT}. So the answer is the red cube.",
        f"Answer: {WRONG}. No, wait. Answer: {RIGHT}, as {WRONG} is on the right.",
        f"Answer: of {WRONG} and {RIGHT}, it is $\\boxed{{{RIGHT}}}$",
        f"I will use <answer></answer> tags. Not {WRONG}. <answer>{RIGHT}</answer>",
    ],
)
def test_prose_means_its_last_box_and_a_list_its_first(reply):
    assert read_box(reply, "xyxy", SIZE) == BOX


OTHER_NUMBERS = [
    '"mask": [[120, 230], [280, 240], [270, 380]]',
    '"segmentation": [[1, 2, 3, 4]]',
    '"color": [0, 0, 255, 255]',
    "'polygon': [(1, 2), (3, 4), (5, 6), (1, 6)]",
    "its edge runs through (1, 2), (3, 4), (5, 6)",
    "its colour is (0, 0, 255, 255)",
    "rgba(0, 0, 255, 1)",
    "Image size: (480, 320)",
    "torch.Size([1, 3, 320, 480])",
]


@pytest.mark.parametrize("other", OTHER_NUMBERS)
@pytest.mark.parametrize("around", ["I found it: [{{{}, {}}}]", "{}. {}"])
def test_an_outline_a_colour_or_a_size_is_no_box(other, around):
    for parts in ((other, f'"box_2d": {RIGHT}'), (f'"box_2d": {RIGHT}', other)):
        assert find_boxes(around.format(*parts)) == [[40, 64, 140, 96]]
    assert find_boxes(around.format(other, '"label": "cube"')) == []


def test_boxes_are_counted_after_the_thinking_and_each_once():
    assert len(find_boxes(f"<think>{WRONG}</think>{RIGHT}, that is y1=64, x1=40, y2=96, x2=140")) == 1
    assert len(find_boxes(f"Not {WRONG}. Answer: {RIGHT}")) == 2


@pytest.mark.parametrize(
    ("reply", "name"),
    [
        (' <point x="25.0" y="50.0" alt="the left of 2">the left of 2</point>', "xy-100"),
        ('There: <points x1="25.0" y1="50.0" x2="70.0" y2="62.5" alt="cubes">cubes</points>', "xy-100"),
        ('```json\n[{"point_2d": [120, 160], "label": "cube"}, {"point_2d": [9, 9]}]\n```', "xy"),
        ('Sure: [{"point": [500, 250], "label": "cube"}]', "yx-1000"),
        ("<think>(0.9, 0.9)?</think>The pair is (0.7, 0.1) and (0.25, 0.5). The left one is (0.25, 0.5).", "xy-1"),
        ("<point>250 500</point>", "xy-1000"),
        ("At y=500, x=250. Image size: (480, 320)", "yx-1000"),
        ("120, 160", "xy"),
        ('<points coords="1 1 250 500">the jug</points>', "xy-1000"),
        ('The 2 jugs are at <points alt="jugs" coords="1 1 250 500 2 900 080;2 3 100 100">jugs</points>.', "xy-1000"),
        ("<s>tap <loc_250><loc_500>", "xy-1000"),
        ("<loc0512><loc0256> tap", "yx-1024"),
        ("25,50", "xy-100"),
        ("gray: gray cube=25,50 gray sphere=81,05; gray cube=25,50", "xy-100"),
        ({"points": [{"x": 0.25, "y": 0.5}]}, "yx-1"),
        (np.array([120, 160]), "xy"),
    ],
)
def test_a_point_is_read_by_the_same_rules(reply, name):
    assert read_point(reply, name, SIZE) == [120, 160]
    assert PointFormat.named(name).to_pixels(PointFormat.named(name).from_pixels([110, 150, 20, 20], SIZE), SIZE) == [
        120,
        160,
    ]


@pytest.mark.parametrize(
    ("reply", "name"),
    [
        ("<|box_start|>(100,150),(140,170)<|box_end|>", "xy"),
        ("The icon(100,150),(140,170)", "xy"),
        ("From the top-left corner (100, 150) to the bottom-right corner (140, 170).", "xy"),
        ("[150, 100, 170, 140]", "yx"),
        ("<loc_200><loc_400><loc_300><loc_600>", "xy-1000"),
        ("x1=100, y1=150, x2=140, y2=170", "yx"),
        ({"x": 100, "y": 150, "width": 40, "height": 20}, "xy"),
        ({"top_left": [100, 150], "bottom_right": [140, 170]}, "xy"),
        ([[100, 150], [140, 170]], "xy"),
        ("Not (9, 9). Answer: [100, 150, 140, 170]", "xy"),
    ],
)
def test_a_box_that_is_scored_as_a_point_is_its_centre(reply, name):
    assert read_point(reply, name, SIZE) == [120, 160]


def test_a_declared_format_of_boxes_gives_the_centre_too():
    assert read_reply("[100, 150, 40, 20]", "xywh", SIZE, as_point=True).point == [120, 160]


@pytest.mark.parametrize("reply", [f"It spans {WRONG}, so click (120, 160).", {"bbox": WRONG, "point": [120, 160]}])
def test_a_point_beside_a_box_is_the_answer(reply):
    assert read_point(reply, "xy", SIZE) == [120, 160]


@pytest.mark.parametrize(
    "echo",
    [
        "User: <image>{}\nAssistant: ",
        "<s> USER: <image>\n{} ASSISTANT:",
        "A chat between a curious human and an artificial intelligence assistant. USER: {} ASSISTANT: ",
        "system\nYou are a helpful assistant.\nuser\n{}\nassistant\n",
        "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n",
        "<|begin_of_text|><|start_header_id|>user<|end_header_id|>{}<|start_header_id|>assistant<|end_header_id|>",
        "<|user|>\n{}<|end|>\n<|assistant|>\n",
        "<bos><start_of_turn>user\n{}<end_of_turn>\n<start_of_turn>model\n",
        "[INST] {} [/INST] ",
        "Question: {} Answer: ",
    ],
)
def test_an_echoed_prompt_is_no_part_of_the_reply(echo):
    prompt = echo.format(f'Answer as in {WRONG}, or say "no match".')
    assert without_echoed_prompt(prompt + "A cat.") == "A cat."
    assert read_reply(prompt + "A cat.", "xyxy", SIZE).is_unreadable
    assert read_box(prompt + RIGHT, "xyxy", SIZE) == BOX


@pytest.mark.parametrize("text", ["A user and a shop assistant: both smile.", "User: admin, says the screen."])
def test_text_that_is_no_conversation_stays_whole(text):
    assert without_echoed_prompt(text) == text


@pytest.mark.parametrize("reply", [RIGHT, "There are none.", "(120, 16", {"bbox": BOX}, None])
def test_no_point_is_guessed(reply):
    assert find_points(reply) == []


@pytest.mark.parametrize(
    ("reply", "number"),
    [
        *(
            (reply, 3)
            for reply in [
                "3",
                " 3.",
                "**3**\n\nIt stands left of 5.",
                "3. It stands left of 5.",
                "Objects 3 and 5 are red. The left one is 3.",
                "Object 3 is the left one of the 2 cubes, at (0.2, 0.5).",
                "1. A ball\n2. A cube\n3. A cube\n\nSo it is #3",
                "<think>5?</think>Answer: 3, not 5",
                '{"reasoning": "5 is on the right", "answer": "3"}',
                "\\boxed{3}",
                np.int64(3),
                3.0,
            ]
        ),
        *((reply, None) for reply in ["", "The cube.", "<think>3", RIGHT, 0.5, True, None, BOX]),
    ],
)
def test_a_choice_is_read_by_the_same_rules(reply, number):
    assert read_choice(reply) == number


def test_a_box_in_prose_that_broke_off_is_a_draft():
    assert is_still_working(f"1. One of the pair is at {WRONG}, and the other")
    for reply in (
        f"So. Answer: {RIGHT}, since",
        f"<think>Hm</think>{RIGHT} is the",
        f'```json\n[{{"box": {RIGHT}}}, {{',
    ):
        assert not is_still_working(reply)


def test_real_replies_are_read(shared_data):
    cases = list(map(json.loads, (shared_data / "real-replies.jsonl").read_text("utf-8").splitlines()))
    assert np.mean([four_numbers(case["reply"]) == case["numbers"] for case in cases]) >= 0.995


def test_grouped_thousands_inside_a_list_are_read():
    assert four_numbers("[1,200, 300, 1,400, 500]") == [1200, 300, 1400, 500]


@pytest.mark.parametrize("declared", LAYOUTS)
def test_named_coordinates_keep_the_layout_of_their_names(declared):
    assert read_box("ymin=64, xmin=40, ymax=96, xmax=140", declared, SIZE) == BOX
    assert read_box({"x_center": 90, "y_center": 80, "w": 100, "h": 32}, declared, SIZE) == BOX


def test_kosmos_cells_in_one_column_are_covered_whole():
    assert read_box("<patch_index_0034><patch_index_0098>", "xyxy-1", SIZE) == [30, 10, 15, 30]


@pytest.mark.parametrize(
    ("name", "size", "resized"),
    [
        ("xyxy-resized", (480, 320), (476, 308)),
        ("xyxy-resized,min_pixels=200704", (480, 320), (560, 392)),
        ("xyxy-resized,min_pixels=3136,max_pixels=1003520", (1920, 1280), (1204, 812)),
    ],
)
def test_a_processors_limits_set_the_size_that_a_model_answers_in(name, size, resized):
    assert read_box([0, 0, *resized], name, size) == [0, 0, *size]
    assert str(BoxFormat.named(name)) == name


def test_a_padded_format_spans_the_square_around_the_image():
    assert read_box([0.25, 0, 0.75, 0.5], "xyxy-1-padded", (200, 400)) == [0, 0, 200, 200]


@pytest.mark.parametrize(
    "name",
    ["corners", "xyxy-padded", "xyxy-1,max_pixels=9", "xyxy-resized,9", "xyxy-resized,min_pixels=9,max_pixels=8"],
)
def test_a_faulty_format_is_refused(name):
    with pytest.raises(UserError, match="`box_format`"):
        BoxFormat.named(name)


@given(
    st.sampled_from(list(LAYOUTS)),
    st.sampled_from(["", *(f"-{scale}" for scale in SCALES), "-1-padded"]),
    st.tuples(st.integers(200, 900), st.integers(200, 900)),
    st.lists(st.integers(1, 100), min_size=4, max_size=4),
)
def test_a_box_written_in_any_format_reads_back(layout, scale, size, box):
    convention = BoxFormat.named(layout + scale)
    reply = f"<think>1, 2, 3, 4</think>Cube 1 is at {convention.from_pixels(box, size)}."
    assert read_box(reply, convention, size) == pytest.approx(box, abs=1.5)


PIECES = ["[", "]", "(", ")", "{", "}", ",", ";", " ", "1", "0.5", "e9", "-", '"', "x1=", "<think>", "</think>", "box:"]


@given(st.lists(st.sampled_from(PIECES), max_size=40).map("".join) | st.text())
def test_any_text_gives_four_numbers_or_none(text):
    numbers = four_numbers(text)
    assert numbers is None or len(numbers) == 4
    assert all(len(point) == 2 for point in find_points(text))
    assert not (numbers and any(numbers) and -1 not in numbers and declines(text))


def test_a_one_word_answer_is_parted_from_its_thinking():
    assert answer_of("<think>Red or blue?</think>\nAnswer: Blue") == "Blue"


def test_a_prompt_keeps_its_other_braces():
    prompt = question("{width}", BoxFormat("xyxy"), SIZE, 'Find {text} in {width} pixels as {"box": []}')
    assert prompt == 'Find {width} in 480 pixels as {"box": []}'


def test_the_parser_imports_only_the_standard_library():
    for path in Path(replies.__file__).parent.glob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
        assert {name.partition(".")[0] for name in names} <= sys.stdlib_module_names


def test_the_shared_replies_are_read(shared_data):
    limits = {(560, 392): ",min_pixels=200704", (1204, 812): ",max_pixels=1003520"}
    for case in map(json.loads, (shared_data / "cases/replies.jsonl").read_text("utf-8").splitlines()):
        box_format = case["box_format"] + limits.get(tuple(case.get("model_input_size", ())), "")
        box, expected = read_box(case["reply"], box_format, case["image_size"]), case["expected_xywh"]
        assert iou(box, expected) > 0.9 if expected else box is None, case
