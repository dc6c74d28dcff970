"""Gives the memory of a model that is no longer needed back to the system."""

import ctypes
import gc
import sys


def return_freed_memory(collect: bool = True) -> None:
    """Empty the pools in which glibc and a GPU keep freed memory.

    Args:
        collect: Whether to look for a dropped network first. Its hooks and modules refer to each other, so only the
            garbage collector frees it, which takes a moment.
    """
    import torch

    if collect:
        gc.collect()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
    torch.cuda.empty_cache()
