import pytest

from tie_models.scoreboard.measures.reward import box_reward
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
