"""Finds how likely a chat model is to begin its reply with each of a few choices, without generating anything."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from vl_common.models.local.generation import thought_opened_by

Tokens = tuple[int, ...]


def choice_probabilities(
    model: Any,
    tokenizer: Any,
    encode: Callable[[str], Mapping[str, torch.Tensor]],
    questions: Sequence[tuple[str, Sequence[str]]],
    rows_at_a_time: int,
) -> list[list[float]]:
    """Compute the probability of each question's choices. A choice may take several tokens.

    Args:
        encode: gives the model's inputs for a text and the one image that all the questions are about.
        questions: each one's text, with the chat template applied, and its choices. If there are several, the image
            must come before the place where their texts differ.
        rows_at_a_time: how many rows go on together from one pass over the image. With 0, each has its own pass.
    """

    def tokens_of(text: str) -> Tokens:
        return tuple(tokenizer(text, add_special_tokens=False)["input_ids"])

    # An answer is a whole text with one of its choices. It is scored from its fork, where it may part from its rivals.
    answers = [[tokens_of(_answered(text, choice)) for choice in choices] for text, choices in questions]
    forks = {answer: _common_length(each[:-1] for each in rivals) for rivals in answers for answer in rivals}
    # The model reads all but an answer's last token. A row that starts a longer one needs no pass of its own.
    rows = {answer[:-1] for answer in forks}
    longest_rows = sorted(row for row in rows if not any(_extends(other, row) for other in rows))

    first, inputs = tokens_of(questions[0][0]), encode(questions[0][0])
    shared = min(_common_length([first, *rows]), min(forks.values()) - 1)
    encoded = inputs["input_ids"][0].tolist()  # `first`, with the image's place filled by its many tokens
    head, tails = encoded[: len(encoded) - len(first) + shared], [row[shared:] for row in longest_rows]

    chances: dict[Tokens, float] = {}
    for row, logits in zip(longest_rows, _logits(model, inputs, head, tails, rows_at_a_time), strict=True):
        for answer, fork in forks.items():
            if row[: len(answer) - 1] == answer[:-1]:
                steps = logits[fork - shared - 1 : len(answer) - shared - 1].float().softmax(1)
                chances[answer] = steps[range(len(steps)), list(answer[fork:])].prod().item()
    # "1" gets no credit for a reply that goes on to be "12".
    return [
        [chances[answer] - sum(chances[rival] for rival in rivals if _extends(rival, answer)) for answer in rivals]
        for rivals in answers
    ]


def _answered(text: str, choice: str) -> str:
    """Write a choice where the reply begins, after closing any thought that the chat template opens."""
    if closing := thought_opened_by(text)[1]:
        return f"{text}{closing}\n\n{choice}"
    return text + choice if text[-1].isspace() else f"{text} {choice}"


def _extends(longer: Tokens, start: Tokens) -> bool:
    return len(longer) > len(start) and longer[: len(start)] == start


def _common_length(rows: Iterable[Tokens]) -> int:
    return sum(1 for _ in takewhile(lambda column: len(set(column)) == 1, zip(*rows, strict=False)))


def _logits(
    model: Any, inputs: Mapping[str, torch.Tensor], head: list[int], tails: Sequence[Tokens], rows_at_a_time: int
) -> Iterator[torch.Tensor]:
    """Yield each tail's logits, (tokens, vocabulary), where it follows `head`. The tails share one pass over that."""
    if len(tails) == 1 or not rows_at_a_time:
        for tail in tails:
            output = model(**_with_tokens(inputs, [*head, *tail]), use_cache=False, logits_to_keep=len(tail))
            yield output.logits[0, -len(tail) :]
        return
    after_head = model(**_with_tokens(inputs, head), use_cache=True, logits_to_keep=1).cache
    for start in range(0, len(tails), rows_at_a_time):
        some = [torch.tensor(tail, device=inputs["input_ids"].device) for tail in tails[start : start + rows_at_a_time]]
        cache = copy.deepcopy(after_head)
        cache.batch_repeat_interleave(len(some))
        # No token sees those after it, so padding on the right needs no mask.
        yield from model(input_ids=pad_sequence(some, batch_first=True), cache=cache).logits


def _with_tokens(inputs: Mapping[str, torch.Tensor], tokens: list[int]) -> dict[str, torch.Tensor]:
    """Give the inputs another ending. In each mask, a new token gets the value of the last old one."""
    ids = inputs["input_ids"]
    places = torch.arange(len(tokens), device=ids.device).clamp(max=ids.shape[1] - 1)
    fitted = {
        key: value[:, places]
        for key, value in inputs.items()
        if key.endswith(("mask", "ids")) and value.shape[:2] == ids.shape
    }
    return {**inputs, **fitted, "input_ids": ids.new_tensor([tokens])}
