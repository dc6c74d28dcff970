"""Shares work between the cores that a process may use."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def usable_cores() -> int:
    """Count the cores that this process may use, by its affinity and by its container's CPU quota."""
    from loky import cpu_count

    return int(cpu_count())


def cores_per_process() -> int:
    """Return the number of threads that this process should compute on.

    That is the user's OMP_NUM_THREADS, within `usable_cores`. Without it, the processes that a launcher started on this
    machine get even shares of those cores.
    """
    if asked := _users_threads():
        return min(asked, usable_cores())
    return max(1, usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))


def _users_threads() -> int:
    """Read OMP_NUM_THREADS, and return 0 if the user did not set it.

    `accelerate launch` and `torchrun` set it to 1 where it is unset. So under them a 1 is the user's only if the
    launcher itself was started with it.
    """
    first_level = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    asked = int(first_level) if first_level.isdecimal() else 0
    if asked == 1 and ("ACCELERATE_MIXED_PRECISION" in os.environ or "LOCAL_WORLD_SIZE" in os.environ):
        import psutil

        with suppress(psutil.Error):
            return 1 if "OMP_NUM_THREADS" in psutil.Process(os.getppid()).environ() else 0
    return asked


def in_threads(function: Callable[[T], R], items: Iterable[T], workers: int | None = None) -> Iterator[R]:
    """Apply `function` to `items` on threads, and yield the results in order.

    By default there are `cores_per_process` threads. Only a few items are in flight, so memory stays flat and Ctrl-C
    acts soon.
    """
    workers = workers or cores_per_process()
    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
