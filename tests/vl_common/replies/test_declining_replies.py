import json
from types import SimpleNamespace

import pytest

from vl_common.replies import Reading, declines, read_reply

BOX, RIGHT = [40, 64, 100, 32], "[40, 64, 140, 96]"
ABSENT = """The kite isn't visible from here.
There's no kite.
Sorry, this photograph doesn't include a kite.
No kite can be seen.
I'm afraid no kite appears in it.
There doesn't seem to be a kite.
There appears to be no kite.
I am not seeing any kite.
I see no kite, only a balloon.
The image contains no kites.
The kite does not appear to be in the provided image.
A kite is absent from the scene.
The kite is nowhere to be seen.
The kite is out of frame.
I failed to detect a kite.
I looked but didn't find a kite.
A kite isn't among the objects.
The kite is off-screen.
The description doesn't correspond to anything here.
I only see balloons, not a kite.
I doubt that there is a kite.
This is a picture of a beach without any kites.
Don't see one.
Target missing
[null, null, null, null]
Error: object not found
**Not found**
图中无风筝
未找到风筝"""
ORDINARY = """The cup with no handle.
It is the man who is not smiling.
It is the dog that does not have a collar.
The person whose face is turned away, not the one in front.
No, it is the red cube.
There is no doubt that it is the red cube.
Nothing but the red cube is shiny.
The bicycle that is missing a wheel.
The cube does not appear to move.
The woman on the left does not see the ball.
The kite is not fully visible, and lies at the top.
A no parking sign.
The cube is not on the left.
I see it on the left, not the right.
[0.0 1.5, 0 2
Error 404: model not found
APIConnectionError: no response
图中无人机在左边"""


@pytest.mark.parametrize(
    "reply",
    [
        None,
        [],
        "No match.",
        "ambiguous",
        "```json\n[]\n```",
        '{"bbox_2d": null}',
        "[0, 0, 0, 0]",
        "There are none.",
        "I can\u2019t find two objects of the same colour.",
        f"<think>Maybe {RIGHT}</think>More than one pair fits.",
        {"<OD>": {"bboxes": [], "labels": []}},
        SimpleNamespace(bbox=BOX, status="no match"),
        '{"objects": []}',
        'I looked everywhere.\n```json\n{"detections": []}\n```',
        "<|begin_of_box|>[]<|end_of_box|>",
        "<ref>the kite</ref><box></box>",
        "[]<|im_end|>",
        '{"found": false}',
        *ABSENT.splitlines(),
    ],
)
def test_a_reply_may_decline(reply):
    assert declines(reply)


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "A red cube.",
        "[1, 2, 3]",
        "<think>There is no match, unless",
        f"There is no exact match, but {RIGHT} is nearest.",
        {"label": "cube", "score": None},
        SimpleNamespace(bbox=BOX, status="ok"),
        {"role": "assistant", "content": "A red cube.", "annotations": [], "refusal": None},
        *ORDINARY.splitlines(),
    ],
)
def test_an_unreadable_reply_or_a_box_does_not_decline(reply):
    assert not declines(reply)


@pytest.mark.parametrize(
    "reply",
    [
        f'{{"status": "no match", "bbox": {RIGHT}}}',
        f'[{{"status": "NOT_FOUND", "bbox": {RIGHT}}}]',
        f'My result is {{"found": false, "bbox": {RIGHT}}}',
        f"{{'status': 'no match', 'bbox': {RIGHT}}}",
        f"Status: not found\nBox: {RIGHT}",
        f'{{"answer": "no match", "bbox": {RIGHT}}}',
        f'{{"visible": "no", "bbox": {RIGHT}}}',
        f"{RIGHT}? Answer: no match",
        "[-1, -1, -1, -1]",
    ],
)
@pytest.mark.parametrize("answer_format", ["xyxy", "xy"])
def test_a_reply_that_declines_keeps_no_box(reply, answer_format):
    assert read_reply(reply, answer_format, (480, 320)) == Reading(declined=True)


def test_words_beside_a_point_do_not_decline():
    assert read_reply("There is no exact match, but (9, 9) is near.", "xy", (480, 320)) == Reading(point=[9, 9])


def test_peoples_descriptions_of_objects_are_rarely_taken_for_refusals(shared_data):
    lines = (shared_data / "refcoco/testA.jsonl").read_text("utf-8").splitlines()
    assert sum(declines(json.loads(line)["sentence"]) for line in lines) < 0.003 * len(lines)
