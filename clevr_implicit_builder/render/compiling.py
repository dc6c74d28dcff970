"""Compiles the renderer's kernels with numba, and tells the user when that makes them wait."""

import gc
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np
from numba import njit
from numba.core import event

from vl_common.console import note

Kernel = Any
"""A compiled function. Both Python and other kernels can call it, unless it was compiled as a part."""


def _with_float32_literals(function: Callable[..., Any]) -> Callable[..., Any]:
    """Copy a function, with each of its float literals as a float32.

    To numba, `0.5 * x` is a float64 even if `x` is a float32, and a vector register holds only half as many of those.
    """
    code = function.__code__
    literals = tuple(np.float32(value) if type(value) is float else value for value in code.co_consts)
    return FunctionType(code.replace(co_consts=literals), function.__globals__)


def compiler(*, fastmath: bool, part: bool = False) -> Callable[[Callable[..., Any]], Kernel]:
    """Make a decorator that compiles kernels, and caches them beside the source or in the user's cache if it can.

    Args:
        fastmath: Whether to work in float32 and let the compiler reorder arithmetic. Otherwise it is strict IEEE.
        part: Whether only other kernels call it, which makes it quicker to compile. Its callers' caches hold it.
    """
    # Kernels allocate nothing, so they need no reference counting, which would be slow to compile and to run.
    # Nor have they expressions on whole arrays for numba to rewrite.
    options = {"nogil": True, "fastmath": fastmath, "error_model": "numpy", "_nrt": False, "no_rewrites": True}
    options.update(no_cfunc_wrapper=True, no_cpython_wrapper=part)

    def compile_kernel(function: Callable[..., Any]) -> Kernel:
        if fastmath:
            function = _with_float32_literals(function)
        try:
            return njit(cache=not part, **options)(function)
        except RuntimeError:  # numba found no folder that it can write to
            return njit(**options)(function)

    return compile_kernel


exact, exact_part = compiler(fastmath=False), compiler(fastmath=False, part=True)
fast, fast_part = compiler(fastmath=True), compiler(fastmath=True, part=True)


class _FirstCompile(event.Listener):
    """Tells the user that kernels are being compiled, and pauses the garbage collector, which would slow that down.

    Loading a kernel from the cache is no such event. Numba compiles under one lock, so events nest and never overlap.
    """

    def __init__(self) -> None:
        self.has_told = False
        self._was_collecting: list[bool] = []

    def on_start(self, started: event.Event) -> None:
        self._was_collecting.append(gc.isenabled())
        if (started.data["dispatcher"].py_func.__module__ or "").startswith(__package__):
            gc.disable()
            if not self.has_told:
                self.has_told = True
                note("Compiling the renderer for this machine. It takes about 10 seconds, and is kept for later runs.")

    def on_end(self, ended: event.Event) -> None:
        if self._was_collecting and self._was_collecting.pop():
            gc.enable()


FIRST_COMPILE = _FirstCompile()
event.register("numba:compile", FIRST_COMPILE)
