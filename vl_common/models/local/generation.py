"""Runs a model on its encoded inputs, and reads the new tokens as replies."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from vl_common.models.local.smolvlm import greedy_tokens, is_plainly_greedy
from vl_common.models.protocol import Decoding, Reply
from vl_common.replies.thinking import without_thinking

_THINKING_MARK = re.compile("think|thought|channel", re.IGNORECASE)
_CLOSING_MARKS = {"<think>": "</think>", "<thinking>": "</thinking>", "◁think▷": "◁/think▷", "[THINK]": "[/THINK]"}
_LOOP_TOKENS, _LONGEST_PERIOD = 256, 64


def generate_replies(
    model: Any, tokenizer: Any, inputs: Mapping[str, torch.Tensor], decoding: Decoding, keep_special_tokens: bool
) -> list[Reply]:
    """Generate a reply for each row of `inputs`. `decoding` goes to `generate`.

    A reply that only repeats itself is ended early. More tokens would not help it, so it does not count as cut short,
    unless it is still thinking.
    """
    prompts, limit = None if model.config.is_encoder_decoder else inputs.get("input_ids"), decoding["max_new_tokens"]
    start = 1 if prompts is None else prompts.shape[1]  # after the start token, or the prompt

    def stops(tokens: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        latest = tokens[:, start:][:, -_LOOP_TOKENS:].tolist()
        return torch.tensor([is_looping(row) for row in latest], device=tokens.device)

    if is_plainly_greedy(model, decoding):
        rows = greedy_tokens(model, inputs, limit, is_looping)
    else:
        rows = model.generate(**inputs, **decoding, stopping_criteria=[stops])[:, start:].tolist()
    ends = _end_tokens(model, tokenizer)
    dropped = ends | {tokenizer.bos_token_id} if keep_special_tokens else _special_tokens(tokenizer)
    # Where the last token is forced to be an end, the one before tells whether the model had finished.
    last = -2 if model.generation_config.forced_eos_token_id is not None and len(rows[0]) > 1 else -1
    opening = "" if prompts is None else thought_opened_by(tokenizer.decode(prompts[0, -8:]))[0]
    replies = []
    for row in rows:
        text = opening + tokenizer.decode([token for token in row if token not in dropped]).strip()
        reached_limit = len(row) >= limit and row[last] not in ends
        is_thinking = bool(text) and not without_thinking(text)
        replies.append(
            Reply(text, reached_limit or (is_thinking and is_looping([each for each in row if each not in ends])))
        )
    return replies


def is_looping(tokens: Sequence[int]) -> bool:
    """Say whether the last `_LOOP_TOKENS` tokens are one short run of them, over and over."""
    tail = tokens[-_LOOP_TOKENS:]
    periods = range(1, _LONGEST_PERIOD + 1)
    return len(tail) == _LOOP_TOKENS and any(tail[period:] == tail[:-period] for period in periods)


def _end_tokens(model: Any, tokenizer: Any) -> set[int]:
    """Find the tokens that end a reply, or pad one that has ended. BLIP ends with its separator."""
    config = model.generation_config
    named = config.eos_token_id if isinstance(config.eos_token_id, list) else [config.eos_token_id]
    separator = getattr(model.config.get_text_config(), "sep_token_id", None)
    others = [config.pad_token_id, tokenizer.pad_token_id, tokenizer.eos_token_id, separator]
    return {token for token in [*named, *others] if token is not None}


def _special_tokens(tokenizer: Any) -> set[int]:
    """Find the special tokens, but for the marks around thinking: without those it would pass for the answer."""
    added = {number for number, token in tokenizer.added_tokens_decoder.items() if token.special}
    special = added | set(tokenizer.all_special_ids)
    return {number for number in special if not _THINKING_MARK.search(tokenizer.convert_ids_to_tokens(number))}


def thought_opened_by(prompt: str) -> tuple[str, str]:
    """Return the mark of a thought that the prompt's end leaves open, and the mark that would close it."""
    return next((marks for marks in _CLOSING_MARKS.items() if prompt.rstrip().endswith(marks[0])), ("", ""))
