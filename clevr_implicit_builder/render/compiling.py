"""Compiles the renderer's kernels with numba."""

from collections.abc import Callable
from typing import Any

from numba import njit


def compiler(*, fastmath: bool) -> Any:
    """A decorator. Machine code is cached beside the source, or else in the user's cache folder, or else not at all."""
    options = {"nogil": True, "fastmath": fastmath, "error_model": "numpy"}

    def compile_kernel(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:  # numba found no folder that it can write to
            return njit(**options)(function)

    return compile_kernel
