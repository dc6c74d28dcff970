"""The orders in which masks are filled (§3.2.3)."""

from collections.abc import Callable

import torch

Scorer = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
"""From ids (some rows, tokens) and those rows' numbers to log-probabilities (some rows, tokens, vocabulary)."""


def base(score: Scorer, ids: torch.Tensor, mask_id: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Fill every mask at once. Returns the filled ids, and each row's log-probability."""
    masks = ids == mask_id
    best, words = score(ids, torch.arange(len(ids), device=ids.device)).max(-1)
    return torch.where(masks, words, ids), best.masked_fill(~masks, 0).sum(1)


def multi_step(score: Scorer, ids: torch.Tensor, mask_id: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Fill the masks from left to right, each with the earlier answers in place."""
    ids, total = ids.clone(), torch.zeros(len(ids), dtype=torch.float64)
    for _ in range(int((ids == mask_id).sum(1).max())):
        rows = (ids == mask_id).any(1).nonzero()[:, 0]
        slots = (ids[rows] == mask_id).int().argmax(1)
        best, words = score(ids[rows], rows)[torch.arange(len(rows)), slots].max(-1)
        ids[rows, slots] = words
        total[rows] += best
    return ids, total


STRATEGIES = {"base": base, "multi-step": multi_step}
