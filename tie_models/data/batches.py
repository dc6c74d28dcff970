"""Shares inference between the processes that `accelerate` started."""

import sys
from collections.abc import Callable, Sequence
from typing import TypeVar

from vl_common.console import track
from vl_common.models.processes import process_group
from vl_common.threads import cores_per_process

T = TypeVar("T")
R = TypeVar("R")
_MOST_DATA_WORKERS = 8


def use_all_cores() -> int:
    """Give torch as many threads as this process may use, and return their number."""
    import torch  # the rest of this module serves commands that need none

    torch.set_num_threads(cores_per_process())
    return torch.get_num_threads()


def gpu_data_workers() -> int:
    """Return the number of processes that prepare a GPU's batches. They are forked, so only Linux has any."""
    return min(_MOST_DATA_WORKERS, cores_per_process()) if sys.platform == "linux" else 0


def in_batches(function: Callable[[Sequence[T]], list[R]], items: Sequence[T], batch_size: int = 128) -> list[R]:
    """Apply `function` to `items` a batch at a time, in this process alone."""
    return [
        result for start in range(0, len(items), batch_size) for result in function(items[start : start + batch_size])
    ]


def shared_batches(
    function: Callable[[Sequence[T]], list[R]], items: Sequence[T], description: str, batch_size: int = 128
) -> list[R]:
    """Apply `function` to `items`. Each batch goes to one process, and every process gets all results, in order."""
    team = process_group()
    starts = range(0, len(items), batch_size)[team.index :: team.size]
    shown = track(starts, description, len(starts)) if team.is_main else starts
    mine = [(start, function(items[start : start + batch_size])) for start in shown]
    return [result for _, results in sorted(team.gather(mine), key=lambda pair: pair[0]) for result in results]
