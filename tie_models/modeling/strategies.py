"""The orders in which masks are filled (§3.2.3).

They work on slots, (rows, slots): each holds a word's number, MASKED, or ABSENT where a row has fewer masks.
"""

import heapq
from collections.abc import Callable, Generator

import torch

MASKED, ABSENT = -1, -2
MAX_DEAD_ENDS = 12

Scorer = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
"""A function from some rows' slots and their numbers to logits (rows, slots, words). The last word is `[NONE]`."""
Path = tuple[list[int], float]


def base(score: Scorer, slots: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Fill every mask at once. Returns the filled slots, and each row's log-probability."""
    masks = slots == MASKED
    best, words = score(slots, torch.arange(len(slots)))[..., :-1].log_softmax(-1).max(-1)
    return torch.where(masks, words, slots), best.masked_fill(~masks, 0).sum(1)


def multi_step(score: Scorer, slots: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Fill the masks from left to right, each with the earlier answers in place."""
    slots, total = slots.clone(), torch.zeros(len(slots), dtype=torch.float64)
    for slot in range(slots.shape[1]):
        rows = (slots[:, slot] == MASKED).nonzero()[:, 0]
        if len(rows):
            best, slots[rows, slot] = score(slots[rows], rows)[:, slot, :-1].log_softmax(-1).max(-1)
            total[rows] += best
    return slots, total


def multi_step_ahead(score: Scorer, slots: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Give Multi-step's answer for one row in fewer calls: each call also tries the later steps, on guessed words.

    It pays where a call costs about the same for a few rows as for one.
    """
    count = int((slots == MASKED).sum())
    if count < 3:
        return multi_step(score, slots)
    chances = score(slots, torch.tensor([0]))[0, :, :-1].log_softmax(-1)
    guesses, total, settled = chances.argmax(-1), chances[0].max(), 1
    while settled < count:
        steps = torch.arange(settled, count)
        asked = torch.where(torch.arange(slots.shape[1]) < steps[:, None], guesses, slots)
        tried = guesses.clone()
        for chances in score(asked, torch.zeros_like(steps))[..., :-1].log_softmax(-1):
            guesses[settled:] = chances[settled:].argmax(-1)
            total, settled = total + chances[settled].max(), settled + 1
            if guesses[settled - 1] != tried[settled - 1]:  # the later steps rested on a wrong word
                break
    return torch.where(slots == MASKED, guesses, slots), total[None]


def _search(count: int) -> Generator[list[int], list[float], Path | None]:
    """Search one row's `count` words. It yields the words so far, and is sent the next slot's log-probabilities."""
    words: list[int] = []
    total, dead_ends = 0.0, 0
    untried: list[tuple[float, list[int]]] = []
    while len(words) < count:
        *values, none = yield words
        if words and none > max(values):
            dead_ends += 1
            if dead_ends > MAX_DEAD_ENDS or not untried:
                return None
            cost, words = heapq.heappop(untried)
        else:
            (cost, words), *others = sorted((-total - value, [*words, word]) for word, value in enumerate(values))
            for other in others:
                heapq.heappush(untried, other)
        total = -cost
    return words, total


def path_select(score: Scorer, slots: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Fill the masks as Multi-step does, but when `[NONE]` comes next, go back to the likeliest untried choice.

    A row that keeps meeting dead ends gets Multi-step's answer.
    """
    filled, totals = slots.clone(), torch.zeros(len(slots), dtype=torch.float64)
    searches = {row: _search(count) for row, count in enumerate((slots == MASKED).sum(1).tolist()) if count}
    waiting, lost = {row: next(search) for row, search in searches.items()}, []
    while waiting:
        rows = torch.tensor(list(waiting))
        asked = slots[rows]
        for line, words in zip(asked, waiting.values(), strict=True):
            line[: len(words)] = torch.tensor(words)
        for (row, words), scores in zip(list(waiting.items()), score(asked, rows).log_softmax(-1), strict=True):
            try:
                waiting[row] = searches[row].send(scores[len(words)].tolist())
            except StopIteration as end:
                del waiting[row]
                if end.value is None:
                    lost.append(row)
                else:
                    filled[row, : len(end.value[0])], totals[row] = torch.tensor(end.value[0]), end.value[1]
    if lost:
        rows = torch.tensor(lost)
        filled[rows], totals[rows] = multi_step(lambda some, numbers: score(some, rows[numbers]), slots[rows])
    return filled, totals


STRATEGIES = {"base": base, "multi-step": multi_step, "path-select": path_select}
