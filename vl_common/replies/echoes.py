"""Removes the prompt that a stored reply repeats. Decoding all of `generate`'s tokens leaves it at the start."""

from __future__ import annotations

import re

# Tokens that may stand before the first turn, such as `<s>`, `<image>` or `<|begin_of_text|>`.
_LEADING_TOKENS = r"(?:\s{0,9}<[^<>]{1,30}>){0,9}\s{0,9}"
_END_OF_ROLE = r"(?: ?:|\n|\|>|<\|end_header_id\|>|<\|header_end\|>)"

# How a conversation opens, and what then marks the start of the model's own turn.
_CONVERSATIONS = [
    (re.compile(_LEADING_TOKENS + opening, re.IGNORECASE), re.compile(models_turn, re.IGNORECASE))
    for opening, models_turn in (
        (
            rf"(?:(?:<\||#{{1,3}} ?)?(?:system|user|human){_END_OF_ROLE}|a chat between a curious)",
            rf"(?<![a-z])(?:assistant{_END_OF_ROLE}|(?:(?<=\n)|(?<=<start_of_turn>))model\n)",
        ),
        (r"\[inst\]", r"\[/inst\]"),
        (r"question:", r"(?<![a-z])answer:"),
    )
]


def without_echoed_prompt(text: str) -> str:
    """Return the model's last turn, if the text opens as a conversation does. Any other text comes back unchanged.

    >>> without_echoed_prompt("User: Describe the image.\\nAssistant: A cat on a mat.")
    'A cat on a mat.'
    >>> without_echoed_prompt("A sign says User: admin")
    'A sign says User: admin'
    """
    for opening, models_turn in _CONVERSATIONS:
        if opening.match(text):
            starts = [mark.end() for mark in models_turn.finditer(text)]
            return text[starts[-1] :].strip() if starts else text
    return text
