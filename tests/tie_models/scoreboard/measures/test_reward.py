import json
import random
from itertools import islice

import pytest

from clevr_implicit_builder import stream
from clevr_implicit_builder.checks.baselines import from_named_side
from clevr_implicit_builder.outputs.chat_examples import ChatStyle, chat_example
from clevr_implicit_builder.scenes.schema import CLEVR
from tie_models.scoreboard.measures.reward import box_reward, cloze_reward
from vl_common.errors import UserError

ROW = {"bbox": [48, 64, 96, 32], "box_format": "xyxy-1000", "width": 480, "height": 320}


def test_the_reward_is_each_completions_iou_in_any_of_trls_forms():
    whole, half = "<think>[0, 0, 9, 9]</think>[100, 200, 300, 300]", "[100, 200, 200, 300]"
    completions = [
        whole,
        [{"role": "assistant", "content": half}],
        [{"role": "assistant", "content": half}, {"role": "assistant", "content": [{"type": "text", "text": whole}]}],
        "a cube",
        [{"role": "assistant", "content": None}],
    ]
    columns = {name: [value] * 5 for name, value in ROW.items()}
    assert box_reward(prompts=[""] * 5, completions=completions, trainer_state=None, **columns) == [1, 0.5, 1, 0, 0]


def test_on_an_unanswerable_row_only_declining_is_rewarded():
    columns = {name: [value] * 3 for name, value in {**ROW, "bbox": None}.items()}
    assert box_reward(completions=["No match.", "[1, 2, 3, 4]", "a cube"], **columns) == [1, 0, 0]


def test_an_absent_column_is_named():
    with pytest.raises(UserError, match="box_format, width, height"):
        box_reward(completions=["[1, 2, 3, 4]"], bbox=[ROW["bbox"]])


def test_a_point_earns_one_inside_the_true_box():
    columns = {name: [value] * 3 for name, value in {**ROW, "box_format": "xy-100"}.items()}
    assert box_reward(completions=["(20, 25)", "(50, 25)", "[0, 10, 40, 40]"], **columns) == [1, 0, 1]


def test_a_reply_that_declines_and_gives_a_box_has_only_declined():
    columns = {name: [value] * 2 for name, value in ROW.items()} | {"bbox": [ROW["bbox"], None]}
    assert box_reward(completions=['{"status": "no match", "bbox": [100, 200, 300, 300]}'] * 2, **columns) == [0, 1]


@pytest.mark.parametrize(("box_format", "earned"), [("xy", 0), ("xyxy", 1)])
def test_both_rewards_agree_on_whether_a_reply_with_a_point_declines(box_format, earned):
    row = {**ROW, "bbox": None, "box_format": box_format, "attributes": ["color"], "values": None}
    columns = {name: [value] for name, value in row.items()} | {"completions": ["No match. Both are red. (9, 9)"]}
    assert box_reward(**columns) == cloze_reward(**columns) == [earned]


@pytest.mark.parametrize(
    ("reasoning", "reward"),
    [
        ("The left one of the only two objects with different red blue color and cube sphere shape", 1),
        ("A gray cylinder is at the back. The pair is a blue sphere and a red cube. The red cube is on the left.", 1),
        ("One is red and one blue. Cubes and spheres differ.", 1),
        ("blue red sphere cube: blue sphere=10,20 red cube=30,40; red cube=30,40", 1),
        ("gray red sphere cube: blue sphere=10,20 red cube=30,40; red cube=30,40", 0),
        ("The pair is a red cube and a blue banana.", 0),
        ("The pair is a red cube and a blue sphere. No, a red cube and a gray sphere.", 0),
        ("The pair is red, blue or green, a cube and a sphere.", 0),
        ("The pair is a tired cube and a blue sphere.", 0),
        ("", 0),
    ],
)
def test_the_cloze_reward_needs_every_true_value_and_no_other(reasoning, reward):
    row = {"attributes": [["color", "shape"]], "values": [["red", "blue", "cube", "sphere"]]}
    assert cloze_reward(completions=[f"<think>{reasoning}</think>[1, 2, 3, 4]"], **row) == [reward]


def test_the_cloze_reward_takes_a_datasets_own_values_and_skips_a_row_that_compares_nothing():
    row = {"bbox": [[1, 2, 3, 4]] * 2, "attributes": [["type"], None], "values": [["king"], None]}
    vocabulary = [[{"attribute": "type", "values": ["king", "queen"]}]] * 2
    assert cloze_reward(completions=["Two kings."] * 2, vocabulary=vocabulary, **row) == [1, None]
    with pytest.raises(UserError, match="give `chat_examples` the `schema`"):
        cloze_reward(completions=["Two kings."] * 2, **row)


@pytest.fixture(scope="module", params=[{"twins": True}, {"unanswerable": 0.5}], ids=["twins", "no referent"])
def twins(request):
    return list(islice(stream(seed=3, objects="3-6", **request.param), 40))


def both_twins(reward, twins, style, policy):
    """The mean, over pairs of twins, of the lower of their two rewards."""
    examples = [chat_example(row, style) for row in twins]
    columns = {name: [example[name] for example in examples] for name in examples[0]}
    earned = reward(completions=[policy(row, style) for row in twins], **columns)
    return sum(map(min, earned[::2], earned[1::2])) / (len(twins) / 2)


def places(boxes, style):
    return ", ".join(style.place(box, (480, 320)) for box in boxes)


def every_box(row):
    return [thing["bbox"] for thing in row["objects"]]


EVERY_VALUE = [value for values in CLEVR.values.values() for value in values]
POLICIES = {
    "a constant box": lambda row, style: places([[200, 120, 80, 80]], style),
    "the whole image": lambda row, style: places([[0, 0, 480, 320]], style),
    "the outermost object": lambda row, style: places(from_named_side(row)[:1], style),
    "many boxes": lambda row, style: places(sorted(every_box(row)), style),
    "always declining": lambda row, style: "no match",
    "declining in words, with a box": lambda row, style: f"No match. {places(sorted(every_box(row))[:1], style)}",
    "declining by status, with the true box": lambda row, style: json.dumps(
        {"status": "no match", "bbox": json.loads(places([row["bbox"] or [1, 1, 9, 9]], style))}
    ),
    "naming every value": lambda row, style: f"<think>{' '.join(EVERY_VALUE)}</think>[0.1, 0.1, 0.2, 0.2]",
    "naming every value in turn": lambda row, style: f"<think>{'. '.join(EVERY_VALUE)}</think>[0.1, 0.1, 0.2, 0.2]",
}


def guess(row, style, chance=random.Random(0)):  # noqa: B008
    """Names random values and a random object, and declines as often as such rows have no referent."""
    if "status" in row and chance.random() < 0.5:
        return "no match"
    masks = row["prompt"].count("[MASK]") // len(row["attributes"])
    values = [value for name in row["attributes"] for value in chance.sample(CLEVR.values[name], masks)]
    return f"<think>{' '.join(values)}</think>{places([chance.choice(every_box(row))], style)}"


@pytest.mark.parametrize("answer", ["box", "point"])
@pytest.mark.parametrize("reward", [box_reward, cloze_reward])
def test_no_lazy_policy_beats_chance_on_both_twins(twins, reward, answer):
    style = ChatStyle(answer=answer)
    chance = both_twins(reward, twins * 20, style, guess)
    earned = {name: both_twins(reward, twins, style, policy) for name, policy in POLICIES.items()}
    assert {name: mean for name, mean in earned.items() if mean > chance} == {}, chance


@pytest.mark.parametrize("short", [False, True])
@pytest.mark.parametrize(("answer", "least"), [("box", 0.8), ("point", 1)])
def test_the_taught_answer_earns_both_rewards_on_both_twins(twins, short, answer, least):
    def taught(row, style):
        return chat_example(row, style)["completion"]

    style = ChatStyle(answer=answer, reasoning="tie", short=short)
    assert both_twins(box_reward, twins, style, taught) >= least
    assert both_twins(cloze_reward, twins, style, taught) == 1
