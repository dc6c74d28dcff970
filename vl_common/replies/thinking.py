"""Separates a reply's answer from the thinking that leads to it."""

from __future__ import annotations

import re

from .echoes import without_echoed_prompt

_THOUGHT = r"(?:seed:)?(?:think|thinking|thought|thoughts|reason|reasoning|analysis|scratchpad)"
_OPENS_THOUGHT = re.compile(
    rf"<{_THOUGHT}>|◁think▷|\[think\]|<\|(?:begin_of_thought|start_thinking)\|>|<\|channel\|>analysis|<\|channel>thought",
    re.IGNORECASE,
)
_CLOSES_THOUGHT = re.compile(
    rf"</{_THOUGHT}>|◁/think▷|\[/think\]|<\|(?:end_of_thought|end_thinking)\|>"
    r"|<\|channel\|>final(?:<\|message\|>)?|assistantfinal|<channel\|>",
    re.IGNORECASE,
)
_TAGGED_ANSWER = re.compile(r"<(?:answer|final_answer|conclusion)>(?!\s{0,9}</)|<\|begin_of_solution\|>", re.IGNORECASE)
_CLOSES_ANSWER = re.compile(r"</(?:answer|final_answer|conclusion)>|<\|end_of_solution\|>", re.IGNORECASE)
# Markdown may stand around the words, as in "**Answer**:" or a heading.
_MARKS_ANSWER = re.compile(
    r"(?:(?<![a-z])answer|答案)[*_ ]{0,4}[:\uff1a]|(?:# answer|\bfinal answer|最终答案)[*_ ]{0,4}\n|\bfinal answer is\b"
    r"|\bthe answer is(?=[\s:*`$]{0,9}[\[({<\d])|(?=\\boxed\{|<\|begin_of_box\|>)",
    re.IGNORECASE,
)
_THE_ANSWER_IS = re.compile(r"\bthe answer is\b", re.IGNORECASE)


def _after_last(mark: re.Pattern[str], text: str) -> str | None:
    ends = [found.end() for found in mark.finditer(text)]
    return text[ends[-1] :] if ends else None


def _before_first(mark: re.Pattern[str], text: str) -> str:
    return mark.split(text, maxsplit=1)[0]


def without_thinking(reply: str) -> str:
    """Return the part of a reply that follows its last thought.

    The thought's opening tag may be absent, since some chat templates put that in the prompt. A thought that never
    closes holds no answer. An answer that is explained only afterwards still counts.
    """
    following = _after_last(_CLOSES_THOUGHT, reply)
    if following is None:
        return _before_first(_OPENS_THOUGHT, reply)
    if following.strip():
        return _before_first(_OPENS_THOUGHT, following)
    preceding = _before_first(_OPENS_THOUGHT, reply)
    return "" if _CLOSES_THOUGHT.search(preceding) else preceding


def marked_answer(text: str) -> str | None:
    """Return what the last `<answer>`, "Answer:" or `\\boxed{}` marks, or None if the text marks no answer."""
    tagged = _after_last(_TAGGED_ANSWER, text)
    if tagged is not None:
        text = _before_first(_CLOSES_ANSWER, tagged)
    marked = _after_last(_MARKS_ANSWER, text)
    return text if marked is None and tagged is not None else marked


def answer_of(reply: str) -> str:
    """Return what a reply calls its answer, without its thinking and without an echoed prompt.

    >>> answer_of("<think>Red or blue?</think> The answer is blue")
    'blue'
    """
    text = without_thinking(without_echoed_prompt(reply))
    answer = marked_answer(text)
    if answer is None:
        answer = _after_last(_THE_ANSWER_IS, text) or text
    return answer.strip()
