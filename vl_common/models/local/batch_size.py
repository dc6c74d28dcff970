"""Chooses how many images a local model takes at a time, by the memory that it has."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from vl_common.console import note
from vl_common.errors import UserError, is_out_of_memory

T = TypeVar("T")
R = TypeVar("R")

LARGEST_BATCH = 64
"""A batch waits for its longest reply, and a stopped run loses one batch, so more would gain little."""
_SHARE_OF_FREE_MEMORY = 0.7  # the rest is for larger images and longer replies than any so far


class BatchSize:
    """A batch size that is halved when memory runs out, and that follows a GPU's free memory unless the user set it.

    Args:
        model: What messages call the model.
        asked: The user's own size, if there is one.
        usual: The size on a CPU, and that of a GPU's first batch, by which the memory for one image is measured.
        device: The model's device, or `auto` if it may be spread over all the cards.
    """

    def __init__(self, model: str, asked: int | None, usual: int, device: str) -> None:
        self.size = asked or usual
        self._model, self._device = model, device
        self._follows_memory = asked is None and device.startswith(("cuda", "auto"))
        self._limit = LARGEST_BATCH
        self._bytes_an_item: dict[str, float] = {}

    def in_batches(self, compute: Callable[[Sequence[T]], Sequence[R]], items: Sequence[T]) -> list[R]:
        """Apply `compute` to the items, as many at a time as fit, and return a result for each."""
        results: list[R] = []
        while rest := items[len(results) :]:
            results.extend(self.retrying(lambda size: self._measured(compute, rest[:size]), len(rest)))
        return results

    def retrying(self, step: Callable[[int], R], items: int | None = None) -> R:
        """Call `step` with the batch size, and again with half of it for as long as memory runs out."""
        while True:
            size = min(self.size, items or self.size)
            try:
                return step(size)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
            # The error is gone by now, and so are the tensors that its traceback held.
            if size == 1:
                raise UserError(
                    f"{self._model} ran out of memory on a single image: lower `max_side` or `max_new_tokens`, "
                    "or spread it over several cards with `device=auto`"
                )
            self.size = self._limit = size // 2
            note(f"{self._model} ran out of memory, so it goes on with {self.size} at a time.")

    def _measured(self, compute: Callable[[Sequence[T]], Sequence[R]], batch: Sequence[T]) -> Sequence[R]:
        """Compute a batch, and set the next one's size by the most memory that an item has taken on each card."""
        if not self._follows_memory:
            return compute(batch)
        from torch import cuda

        cards = (
            [f"cuda:{number}" for number in range(cuda.device_count())] if self._device == "auto" else [self._device]
        )
        before = {card: cuda.memory_allocated(card) for card in cards}
        for card in filter(before.get, cards):
            cuda.reset_peak_memory_stats(card)
        results, fitting = compute(batch), []
        for card in filter(before.get, cards):  # a card that holds none of the weights is not in use
            taken = (cuda.max_memory_allocated(card) - before[card]) / len(batch)
            self._bytes_an_item[card] = max(self._bytes_an_item.get(card, 1), taken)
            free = cuda.mem_get_info(card)[0] + cuda.memory_reserved(card) - before[card]
            fitting.append(int(_SHARE_OF_FREE_MEMORY * free / self._bytes_an_item[card]))
        if fitting:
            self.size = max(1, min(self._limit, *fitting))
        return results
