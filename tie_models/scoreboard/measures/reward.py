"""Rewards for training a chat model with trl, on the rows that `chat_examples` or the `chat` export gives."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from clevr_implicit_builder.outputs.chat_examples import AttributeValues
from clevr_implicit_builder.scenes.schema import CLEVR
from vl_common.errors import UserError
from vl_common.replies import read_reply, without_echoed_prompt
from vl_common.replies.finding import LONGEST_REPLY

_NAMED_PLACE = re.compile(r"[a-z ]{2,60}=\d{1,4}(?:,\d{1,4}){1,3}")
"""Matches an object in the short form of an answer, as in `gray cube=28,38`. Its name is no claim about the pair."""
_END_OF_STATEMENT = re.compile(r"\n|[.!?](?!\d)|</?\w{1,20}>")
_OBJECTS_IN_A_PAIR = 2
_ANY_SIZE = (1000, 1000)
"""An image size for reading a reply where only its declining matters, which no size changes."""

_Vocabulary = Mapping[str, tuple[str, ...]]
"""Every value that each attribute can have."""


def _said(completion: Any) -> Any:
    """Return a plain completion, or the text of the model's last turn in a conversational one."""
    messages = [completion] if isinstance(completion, Mapping) else completion
    if not isinstance(messages, list | tuple):
        return completion or ""
    turns = [message.get("content") for message in messages if message.get("role", "assistant") == "assistant"]
    content = turns[-1] if turns else None
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part.get("type") == "text")
    return content or ""


def _required(reward: str, **columns: Sequence[Any] | None) -> list[Sequence[Any]]:
    """Return the columns that a reward needs, and name those that the trainer did not pass."""
    if absent := [name for name, column in columns.items() if column is None]:
        raise UserError(
            f"{reward} needs the columns {', '.join(absent)}, which `chat_examples` and `clevr-implicit export "
            "--format chat` write; keep them with remove_unused_columns=False"
        )
    return [column for column in columns.values() if column is not None]


def box_reward(
    prompts: Sequence[Any] | None = None,
    completions: Sequence[Any] = (),
    *,
    bbox: Sequence[Sequence[float] | None] | None = None,
    box_format: Sequence[str] | None = None,
    width: Sequence[int] | None = None,
    height: Sequence[int] | None = None,
    **other_columns: object,
) -> list[float]:
    """Reward each completion for where it points. The completion is read exactly as `tie evaluate` reads a reply.

    >>> box_reward(completions=["[0, 0, 10, 5]"], bbox=[[0, 0, 10, 10]], box_format=["xyxy"], width=[64], height=[64])
    [0.5]

    Args:
        prompts, other_columns: trl passes these, and they are ignored.
        completions: Each is a text, or a list of messages.
        bbox: Each row's true `[x, y, width, height]` in pixels, or None where the text refers to nothing.
        box_format: The format of boxes or of points that each prompt asks for.
        width, height: The size of each image.

    Returns:
        For a box, its IoU with the true box. For a point, 1 if it lies in the true box. On a row with no referent, 1
        for declining. Anything else earns 0.
    """
    columns = _required("box_reward", bbox=bbox, box_format=box_format, width=width, height=height)
    return [
        read_reply(_said(completion), answer_format, (across, down)).score(true_box)
        for completion, true_box, answer_format, across, down in zip(completions, *columns, strict=True)
    ]


@lru_cache(maxsize=256)
def _value_pattern(values: tuple[str, ...]) -> re.Pattern[str]:
    """Match any of the values as whole words, in the singular or the plural. "Light blue" is not also "blue"."""
    longest_first = sorted((value.lower() for value in values), key=len, reverse=True)
    return re.compile(rf"(?<!\w)({'|'.join(map(re.escape, longest_first))})(?:e?s)?(?!\w)")


def _names_the_values(text: str, truth: Mapping[str, set[str]], vocabulary: _Vocabulary) -> bool:
    """Say whether the text's claim about each attribute is true.

    The claim is the last statement that names enough of the attribute's values, so which statement counts does not
    depend on which values are true. A statement that names more values than two objects can have is a list of guesses.
    """
    statements = _END_OF_STATEMENT.split(_NAMED_PLACE.sub(" ", text.lower()))
    named = [
        {attribute: set(_value_pattern(values).findall(statement)) for attribute, values in vocabulary.items()}
        for statement in statements
    ]
    for attribute, true_values in truth.items():
        claims = [values for values in named if len(values[attribute]) >= len(true_values)]
        if not claims or claims[-1][attribute] != true_values:
            return False
        if max(map(len, claims[-1].values())) > _OBJECTS_IN_A_PAIR:
            return False
    return True


def _true_values(attributes: Sequence[str], values: Sequence[str], vocabulary: _Vocabulary) -> dict[str, set[str]]:
    """Group a row's `values` by attribute. The two values of an attribute that differs may be named in either order."""
    masks = len(values) // len(attributes)
    truth = {}
    for index, attribute in enumerate(attributes):
        own = values[index * masks : (index + 1) * masks]
        if not set(own) <= set(vocabulary.get(attribute, ())):
            raise UserError(
                f"cloze_reward does not know {own} as values of {attribute}: give `chat_examples` the `schema`"
            )
        truth[attribute] = {value.lower() for value in own}
    return truth


def cloze_reward(
    prompts: Sequence[Any] | None = None,
    completions: Sequence[Any] = (),
    *,
    bbox: Sequence[Sequence[float] | None] | None = None,
    box_format: Sequence[str] | None = None,
    attributes: Sequence[Sequence[str] | None] | None = None,
    values: Sequence[Sequence[str] | None] | None = None,
    vocabulary: Sequence[Sequence[AttributeValues]] | None = None,
    **other_columns: object,
) -> list[float | None]:
    """Reward each completion for naming the values that its row compares, which is the cloze step of TIE.

    >>> said = ["<think>Both are red.</think> [1, 2, 3, 4]", "<think>Both are red, blue or gray.</think> [1, 2, 3, 4]"]
    >>> cloze_reward(completions=said, attributes=[["color"]] * 2, values=[["red"]] * 2)
    [1.0, 0.0]

    Args:
        prompts, other_columns: trl passes these, and they are ignored.
        completions: Each is a text, or a list of messages.
        bbox: Each row's true box, or None where the text refers to nothing.
        box_format: The format that each prompt asks for, so that a reply declines here only if it does in `box_reward`.
        attributes, values: The attributes that each row compares, and the words that fill its masks.
        vocabulary: For each row, every value that each attribute can have. The default is CLEVR's.

    Returns:
        1 if the last statement about each compared attribute names its true values and no others, or else 0. Declining
        earns 1 on a row with no referent, and 0 on any other. A row that compares nothing gives None, which trl skips.
    """
    columns = _required("cloze_reward", attributes=attributes, values=values)
    rewards: list[float | None] = []
    for index, (completion, compared, filled) in enumerate(zip(completions, *columns, strict=True)):
        text = str(_said(completion))
        has_referent = bbox[index] is not None if bbox else filled is not None
        declined = read_reply(text, box_format[index] if box_format else "xy", _ANY_SIZE).declined
        if not has_referent:
            rewards.append(float(declined))
        elif not (compared and filled):
            rewards.append(None)
        elif declined or len(text) > LONGEST_REPLY:
            rewards.append(0.0)
        else:
            known = (
                {each["attribute"]: tuple(each["values"]) for each in vocabulary[index]} if vocabulary else CLEVR.values
            )
            truth = _true_values(compared, filled, known)
            rewards.append(float(_names_the_values(without_echoed_prompt(text), truth, known)))
    return rewards
