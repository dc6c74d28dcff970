"""What a captioner is, and how a name or a Python function becomes one."""

from __future__ import annotations

import importlib
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol, runtime_checkable

from PIL import Image

from masking_bench.hub_captioner import HubCaptioner
from masking_bench.revisions import files_digest
from vl_common.errors import UserError

_FUNCTION_NAME = re.compile(r"(.+\.py|[A-Za-z_][\w.]+):([A-Za-z_]\w*)")


@runtime_checkable
class Captioner(Protocol):
    @property
    def name(self) -> str:
        """What results call it."""

    @property
    def settings(self) -> Mapping[str, Any]:
        """All that can change a caption, as JSON. Captions outlive the run only if it has a `revision`."""

    def caption(self, images: Sequence[Image.Image]) -> list[str]:
        """One caption for each RGB image."""


@dataclass(frozen=True)
class FunctionCaptioner:
    """A function from one Pillow image to its caption.

    Give a `revision`, and change it whenever the function's behaviour changes, to have captions cached.
    """

    function: Callable[[Image.Image], str]
    name: str
    revision: str | None = None

    @property
    def settings(self) -> dict[str, Any]:
        return {"revision": self.revision}

    def caption(self, images: Sequence[Image.Image]) -> list[str]:
        return [self.function(image) for image in images]


CaptionerLike = str | Path | Captioner | Callable[[Image.Image], str]


def as_captioner(given: CaptionerLike, **hub_options: Any) -> Captioner:
    """Accept a captioner, a function, `file.py:function`, `module:function`, or what `HubCaptioner` accepts."""
    if isinstance(given, str | Path):
        if (match := _FUNCTION_NAME.fullmatch(str(given))) and not Path(given).is_dir():
            return _import_function(*match.groups())
        return HubCaptioner(str(given), **hub_options)
    if isinstance(given, Captioner):
        return given
    return FunctionCaptioner(given, getattr(given, "__name__", type(given).__name__))


def _import_function(place: str, attribute: str) -> FunctionCaptioner:
    """The revision is a hash of the file, so editing it brings fresh captions."""
    name, file = f"{place}:{attribute}", Path(place) if place.endswith(".py") else None
    if file and not file.is_file():
        raise UserError(f"--captioner {name}: {file} does not exist")
    folder = str(file.resolve().parent if file else Path.cwd())
    if folder not in sys.path:  # as for a script, so that it can import its neighbours
        sys.path.append(folder)
    try:
        members = vars(_import_file(file) if file else importlib.import_module(place))
    except (ImportError, SyntaxError) as error:
        raise UserError(f"--captioner {name}: {error}") from error
    if not callable(members.get(attribute)):
        raise UserError(f"--captioner {name}: {place} has no function {attribute}")
    code = members.get("__file__")
    return FunctionCaptioner(members[attribute], name, files_digest([Path(code)]) if code else None)


def _import_file(file: Path) -> ModuleType:
    module = ModuleType(f"_captioner_{file.stem}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module  # dataclasses and pickle look a class's module up here
    exec(compile(file.read_bytes(), file, "exec"), vars(module))
    return module
