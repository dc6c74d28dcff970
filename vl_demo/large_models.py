"""Keeps the page's memory to that of the large model in use, and not of every one that a visitor has tried."""

import ctypes
import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock
from typing import TypeVar, cast

import torch

T = TypeVar("T")


class LargeModels:
    """Holds the pretrained models. Each stays loaded until another is needed while it is idle."""

    def __init__(self) -> None:
        self._loaded: dict[Callable[[], object], object] = {}
        self._in_use: list[Callable[[], object]] = []
        self._lock = Lock()

    @contextmanager
    def using(self, load: Callable[[], T]) -> Iterator[T]:
        """Lend what `load` returns. It is called only if its last result has been dropped."""
        with self._lock:
            self._in_use.append(load)
            if idle := self._loaded.keys() - self._in_use:
                self._loaded = {other: model for other, model in self._loaded.items() if other not in idle}
                gc.collect()  # a network's hooks and modules refer to each other
                _return_freed_memory()
        try:
            if load not in self._loaded:
                model = load()  # outside the lock, because a download can take minutes
                with self._lock:
                    self._loaded[load] = model
            yield cast(T, self._loaded[load])
        finally:
            with self._lock:
                self._in_use.remove(load)
            _return_freed_memory()


def _return_freed_memory() -> None:
    """Give freed memory back to the system.

    glibc keeps it in a pool for each thread, and Gradio runs each request on any of many threads.
    """
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
    torch.cuda.empty_cache()
