"""A reward for training a chat model with trl, on the rows of `clevr-implicit export --format chat`."""

from collections.abc import Mapping, Sequence
from typing import Any

from vl_common.errors import UserError
from vl_common.replies import read_reply

REWARD_COLUMNS = ("bbox", "box_format", "width", "height")


def _said(completion: Any) -> Any:
    """Return a plain completion, or the text of a conversational one's last turn by the model."""
    messages = [completion] if isinstance(completion, Mapping) else completion
    if not isinstance(messages, list | tuple):
        return completion
    turns = [message.get("content") for message in messages if message.get("role", "assistant") == "assistant"]
    content = turns[-1] if turns else None
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part.get("type") == "text")
    return content


def box_reward(prompts: Sequence[Any] | None = None, completions: Sequence[Any] = (), **columns: Any) -> list[float]:
    """Return each completion's IoU with its row's true box, or 0 where it holds none. It has trl's signature.

    On an unanswerable row, whose `bbox` is None, declining earns 1.

    >>> box_reward(completions=["[0, 0, 10, 5]"], bbox=[[0, 0, 10, 10]], box_format=["xyxy"], width=[64], height=[64])
    [0.5]

    Args:
        columns: A value for each completion in `bbox` (the true `[x, y, width, height]` in pixels), `box_format`
            (the one that the prompt asks for), and the image's `width` and `height`. Others are ignored.
    """
    if absent := [name for name in REWARD_COLUMNS if name not in columns]:
        raise UserError(
            f"box_reward needs the columns {', '.join(absent)}, which `clevr-implicit export --format chat` writes; "
            "keep them with remove_unused_columns=False"
        )
    rewards = []
    for completion, *row in zip(completions, *(columns[name] for name in REWARD_COLUMNS), strict=True):
        true_box, box_format, width, height = row
        reply = _said(completion)
        rewards.append(read_reply("" if reply is None else reply, box_format, (width, height)).score(true_box))
    return rewards
