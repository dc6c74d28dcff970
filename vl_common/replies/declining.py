"""Whether a reply says that there is nothing to point at. A reply that is merely unreadable does not."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from .finding import DEEPEST_NESTING, four_numbers, plain_answer
from .names import plain_name

DECLINING_STATUSES = ("no match", "ambiguous", "not understood", "declined", "unanswerable")

_THING = r"(?:such|match|matching|matches|object|objects|pair|pairs|two|unique|single|box|bounding|answer|target|valid)"
_CANNOT = r"(?:cannot|can ?not|can't|could not|couldn't|unable to|not able to|not possible to|impossible to)"
_SAYS_SO = re.compile(
    "|".join(
        [
            r"^\W{0,9}(?:json )?(?:no|null|n/a|nothing|\[ ?\]|\{ ?\})\W{0,9}$",
            r"\b(?:none|neither|ambiguous|unanswerable|declined?|not understood)\b",
            rf"\bno {_THING}\b",
            r"\bnothing (?:\w{1,12} ){0,4}(?:match|fit)",
            r"\bthere (?:is no|are no|isn't|aren't|is not|are not)\b",
            r"\bnot (?:present|found|visible|unique|in (?:the|this) (?:image|picture|photo|scene))\b",
            r"\b(?:does not|doesn't|do not|don't) (?:exist|appear|contain|match|fit|see|single out)\b",
            rf"\b{_CANNOT} (?:\w{{1,12}} ){{0,2}}(?:find|found|identif|determin|locat|tell|see|answer|provide|give)",
            r"\b(?:more than one|multiple|several) (?:\w{1,12} )?(?:pair|match|candidate)",
            r"\b(?:more than one|multiple|several) objects? (?:match|fit)",
            "没有|不存在|无法",
        ]
    )
)


def _words(text: str) -> str:
    return " ".join(text.lower().replace("_", " ").replace("\u2019", "'").split())


def declining_status(reply: Any) -> str | None:
    """The `status` of a result or a JSON object, if it withdraws the box that may stand beside it."""
    fields = plain_answer(reply)
    status = fields.get("status") if isinstance(fields, Mapping) else None
    return _words(status) if isinstance(status, str) and _words(status) in DECLINING_STATUSES else None


def _says_no(reply: Any, depth: int) -> bool:
    if depth > DEEPEST_NESTING:
        return False
    reply = plain_answer(reply)
    if isinstance(reply, str):
        return bool(_SAYS_SO.search(_words(reply)))
    if isinstance(reply, Mapping):
        by_name = {plain_name(name): value for name, value in reply.items()}
        answers = [value for name, value in by_name.items() if "box" in name or name.endswith("answer")]
        others = [value for name, value in by_name.items() if value and not re.search("think|thought|reasoning", name)]
        return not reply or any(_says_no(value, depth + 1) for value in answers or others)
    if isinstance(reply, list | tuple):
        return all(_says_no(item, depth + 1) for item in reply)
    return reply is None


def declines(reply: Any) -> bool:
    """True for None, an empty list, a box of zeros, a status such as "no match", and words to that effect.

    Words beside a box do not decline: the model has still pointed at something.
    """
    if declining_status(reply):
        return True
    if numbers := four_numbers(reply):
        return set(numbers) in ({0}, {-1})
    return _says_no(reply, 0)
