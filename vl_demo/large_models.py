"""Keeps the page's memory to that of the large model in use, and not of every one that a visitor has tried."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock
from typing import TypeVar, cast

from vl_common.models.memory import return_freed_memory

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
                return_freed_memory()
        try:
            if load not in self._loaded:
                model = load()  # outside the lock, because a download can take minutes
                with self._lock:
                    self._loaded[load] = model
            yield cast(T, self._loaded[load])
        finally:
            with self._lock:
                self._in_use.remove(load)
            return_freed_memory(collect=False)  # each of Gradio's many threads has a pool of its own
