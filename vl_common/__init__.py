"""What every package shares: errors, files, images, seeds, intervals, pages, and the way to ask a model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import lazy_loader

__version__ = "0.2.0"


def public_names(
    package: str, homes: Mapping[str, list[str]], modules: Sequence[str] = ()
) -> tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]:
    """A package's `__getattr__`, `__dir__` and `__all__`. Each module of `homes` is imported on a name's first use."""
    return lazy_loader.attach(package, submodules=modules, submod_attrs=homes)


__getattr__, __dir__, __all__ = public_names(
    __name__,
    {
        "bootstrap": ["Interval", "clustered_interval"],
        "boxes": ["iou"],
        "errors": ["UserError"],
        "images": ["load_image"],
    },
)
