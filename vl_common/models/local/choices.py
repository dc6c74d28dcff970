"""Finds how likely a chat model is to begin its reply with each of a few choices, without generating anything."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from vl_common.models.local.generation import thought_opened_by

Tokens = tuple[int, ...]


def choice_probabilities(
    model: Any,
    tokenizer: Any,
    encode: Callable[[str], Mapping[str, Any]],
    texts: Sequence[str],
    choices: Sequence[Sequence[str]],
    rows_at_a_time: int,
) -> list[list[float]]:
    """Compute the probability of each text's choices. All the texts are about one image.

    A choice may take several tokens, and "1" gets no credit for a reply that goes on to be "12".

    Args:
        encode: gives the model's inputs for the image and a text.
        texts: whole prompts, with the chat template applied.
        rows_at_a_time: how many questions go on together from one pass over the image. With 0, each has its own pass.
    """

    def tokens_of(text: str) -> Tokens:
        return tuple(tokenizer(text, add_special_tokens=False)["input_ids"])

    texts = [_ready_to_answer(text) for text in texts]
    answers = [
        [tokens_of(text + " " * (not text[-1].isspace()) + choice) for choice in some]
        for text, some in zip(texts, choices, strict=True)
    ]
    # A row is all that comes before an answer's last token. One that starts another needs no pass of its own.
    starts = {answer[:-1] for some in answers for answer in some}
    rows = sorted(row for row in starts if not any(other != row and other[: len(row)] == row for other in starts))
    # Each answer is scored from where it parts from its rivals, and the token before that is in no shared part.
    first, inputs = tokens_of(texts[0]), encode(texts[0])
    forks = [_common_length([answer[:-1] for answer in some]) for some in answers]
    shared = min(_common_length([first, *rows]), min(forks) - 1)
    encoded = inputs["input_ids"][0].tolist()  # `first`, with the image's place filled by its many tokens
    head = encoded[: len(encoded) - len(first) + shared]
    if len(texts) > 1 and tuple(encoded[len(head) :]) != first[shared:]:  # the template puts the image last
        alone = (
            (model, tokenizer, encode, [text], [some], rows_at_a_time)
            for text, some in zip(texts, choices, strict=True)
        )
        return [choice_probabilities(*each)[0] for each in alone]

    following: dict[Tokens, torch.Tensor] = {}  # the next token's probabilities, after each start of an answer
    wanted = {
        answer[:end]
        for some, fork in zip(answers, forks, strict=True)
        for answer in some
        for end in range(fork, len(answer))
    }
    tails = [row[shared:] for row in rows]
    for row, states in zip(rows, _logits(model, inputs, head, tails, rows_at_a_time), strict=True):
        for end in range(shared + 1, len(row) + 1):
            if row[:end] in wanted:
                following[row[:end]] = states[end - shared - 1].float().softmax(0)
    return [_chances(some, fork, following) for some, fork in zip(answers, forks, strict=True)]


def _common_length(rows: Sequence[Tokens]) -> int:
    """Count the tokens that all the rows start with."""
    return sum(1 for _ in takewhile(lambda column: len(set(column)) == 1, zip(*rows, strict=False)))


def _ready_to_answer(text: str) -> str:
    """Close any thought that the prompt's template opens, so that the answer comes next."""
    _, closing = thought_opened_by(text)
    return f"{text}{closing}\n\n" if closing else text


def _chances(answers: Sequence[Tokens], fork: int, following: Mapping[Tokens, torch.Tensor]) -> list[float]:
    """Multiply each answer's tokens' probabilities from `fork` on, and take off the longer answers that it starts."""
    chances: dict[Tokens, float] = {}
    for answer in sorted(answers, key=len, reverse=True):
        steps = torch.stack([following[answer[:end]][answer[end]] for end in range(fork, len(answer))])
        longer = sum(chance for other, chance in chances.items() if other != answer and other[: len(answer)] == answer)
        chances[answer] = steps.double().prod().item() - longer
    return [chances[answer] for answer in answers]


def _logits(
    model: Any, inputs: Mapping[str, Any], head: list[int], tails: Sequence[Tokens], rows_at_a_time: int
) -> Iterator[torch.Tensor]:
    """Yield each tail's logits, (tokens, vocabulary), where it follows `head`. The tails share one pass over that."""
    if len(tails) == 1 or not rows_at_a_time:
        for tail in tails:
            output = model(**_with_tokens(inputs, [*head, *tail]), use_cache=False, logits_to_keep=len(tail))
            yield output.logits[0, -len(tail) :]
        return
    after_head = model(**_with_tokens(inputs, head), use_cache=True, logits_to_keep=1).cache
    for start in range(0, len(tails), rows_at_a_time):
        some = [torch.tensor(tail, device=model.device) for tail in tails[start : start + rows_at_a_time]]
        cache = copy.deepcopy(after_head)
        cache.batch_repeat_interleave(len(some))
        # No token sees those after it, so padding on the right needs no mask.
        yield from model(input_ids=pad_sequence(some, batch_first=True), cache=cache).logits


def _with_tokens(inputs: Mapping[str, Any], tokens: list[int]) -> dict[str, Any]:
    """Give the inputs another ending. In each mask, a new token gets the value of the last old one."""
    ids = inputs["input_ids"]
    places = torch.arange(len(tokens), device=ids.device).clamp(max=ids.shape[1] - 1)
    fitted = {
        key: value[:, places]
        for key, value in inputs.items()
        if key.endswith(("mask", "ids")) and value.shape[:2] == ids.shape
    }
    return {**inputs, **fitted, "input_ids": ids.new_tensor([tokens])}
