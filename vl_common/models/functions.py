"""A user's own function as a model: given from Python, or named as `file.py:function` or `module:function`."""

import importlib
import inspect
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

from PIL import Image

from vl_common.console import collect_garbage_at_exit
from vl_common.errors import UserError
from vl_common.models.cache import settings_key
from vl_common.models.hub import public_name
from vl_common.models.options import ModelOptions
from vl_common.models.protocol import ModelSettings, Reply
from vl_common.models.revisions import files_digest

_FUNCTION_NAME = re.compile(r"(.+\.py|[A-Za-z_][\w.]+):([A-Za-z_]\w*)")


def names_a_function(name: str, *, served: bool = False) -> bool:
    """Say whether `name` is a function's. Beside `served` names, such as `llava:latest`, only `file.py:f` is."""
    if served and ".py:" not in name:
        return False
    return bool(_FUNCTION_NAME.fullmatch(name)) and not Path(name).is_dir()


def _caption(function: Callable[..., Any], image: Image.Image, prompt: str | None) -> Any:
    return function(image)


class FunctionIdentity(ModelSettings):
    """A function's settings, with its name."""

    name: str


@dataclass(frozen=True)
class FunctionModel:
    """A user's function as a model. By default it takes one Pillow image and returns its caption.

    Give a `revision`, and change it whenever the function's behaviour changes, to have later runs reuse its replies.

    Example:
        FunctionModel(lambda image: my_model.describe(image), name="mine", revision="epoch-3")
    """

    function: Callable[..., Any]
    name: str
    revision: str | None = None
    code: str | None = None
    """A hash of its source. That is no revision: the same code may load other weights."""
    call: Callable[[Callable[..., Any], Image.Image, Any], Any] = _caption
    """What calls the function about an image and a prompt, and returns its answer as text."""

    batch_size: ClassVar[int] = 1  # so that an exception loses no other answer
    concurrency: ClassVar[int] = 1

    @property
    def settings(self) -> ModelSettings:
        """What results record about it."""
        settings = ModelSettings(revision=self.revision)
        if self.code:
            settings["code"] = self.code
        return settings

    @property
    def identity(self) -> FunctionIdentity:
        """What the cache knows it by. A revision may be just "1", so the name counts too."""
        return {**self.settings, "name": self.name}

    def replies(self, images: Sequence[Image.Image], prompts: Sequence[str | None]) -> list[Reply]:
        """Call the function about each image."""
        texts = [self.call(self.function, image, prompt) for image, prompt in zip(images, prompts, strict=True)]
        for text in texts:
            if not isinstance(text, str):
                raise UserError(f"{self.name} must give one string for each image; it gave {repr(text)[:100]}")
        return [Reply(text.strip(), None) for text in texts]


def open_function(
    given: str | Callable[..., Any], options: ModelOptions, call: Callable[..., Any] = _caption, argument: str = "model"
) -> FunctionModel:
    """Make a model of a function, or of the one named by `file.py:function` or `module:function`.

    `call` is that of `FunctionModel`, and `argument` is what messages call the argument that gave the name.
    """
    if isinstance(given, str):
        function, file = import_function(given, argument)
        return FunctionModel(
            function, public_name(given), options.revision, files_digest([file]) if file else None, call
        )
    code = None
    with suppress(OSError, TypeError):  # not every callable has a source
        code = settings_key({"source": inspect.getsource(given)})
    return FunctionModel(given, getattr(given, "__name__", type(given).__name__), options.revision, code, call)


def import_function(name: str, argument: str) -> tuple[Callable[..., Any], Path | None]:
    """Import the function called `name`, and return it with its file. Errors say that `argument` gave the name."""
    place, _, attribute = name.rpartition(":")
    file, given = Path(place) if place.endswith(".py") else None, f"`{argument}` {name}"
    if file and not file.is_file():
        raise UserError(f"{given}: {file} does not exist")
    collect_garbage_at_exit()
    folder = str(file.resolve().parent if file else Path.cwd())
    if folder not in sys.path:  # as for a script, so that it can import its neighbours
        sys.path.append(folder)
    try:
        members = vars(_import_file(file) if file else importlib.import_module(place))
    except (ImportError, SyntaxError) as error:
        raise UserError(f"{given}: {error}") from error
    if not callable(members.get(attribute)):
        raise UserError(f"{given}: {place} has no function {attribute}")
    return members[attribute], Path(members["__file__"]) if members.get("__file__") else None


def _import_file(file: Path) -> ModuleType:
    module = ModuleType(f"_user_{file.stem}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module  # dataclasses and pickle look a class's module up here
    exec(compile(file.read_bytes(), file, "exec"), vars(module))
    return module
