"""The options for asking a model: one object, and the command-line flags that make it."""

from __future__ import annotations

import functools
import inspect
import json
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import Field, dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from PIL import Image

from vl_common.console import warn
from vl_common.errors import UserError

if TYPE_CHECKING:
    from pydantic import JsonValue

TOWER_PRECISIONS = ("mixed", "int8")
"""The precisions that lower only a vision tower, to bfloat16 or to 8-bit integers. The rest stays in float32."""
PRECISIONS = ("float32", "bfloat16", "float16", *TOWER_PRECISIONS)
MOST_CONCURRENCY = 512
AUTO = "auto"
"""The `device` that spreads a model over all the cards."""
_DEVICE = re.compile(rf"{AUTO}|(cuda|mps|xla|mtia|mlu|musa|[a-z]pu)(?<!gpu)(:\d+)?")

ANY_MODEL, LOCAL, SERVED, CACHE = "Asking a model", "Local models", "Served models", "Reply cache"


def flag(panel: str, kind: type, text: str, metavar: str | None = None) -> Any:
    """Declare a field that is unset by default, with all that its flag needs. `kind` is the flag's type."""
    about = {"panel": panel, "kind": kind, "help": text, "metavar": metavar}
    return field(default=False if kind is bool else None, metadata=about)


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """How a model is loaded, asked and cached. Each field is also a flag, and None or False leaves it unset.

    >>> ModelOptions(endpoint="http://127.0.0.1:8000/v1", extra_body='{"top_k": 1}').given()
    {'endpoint': 'http://127.0.0.1:8000/v1', 'extra_body': {'top_k': 1}}
    """

    prompt: str | None = flag(ANY_MODEL, str, "Replaces the question. To score, it holds {text}, the expression.")
    max_new_tokens: int | None = flag(ANY_MODEL, int, "The longest reply, thinking included; 4,096 by default.")
    max_side: int | None = flag(ANY_MODEL, int, "Shrink each image until no side is longer than this.", "PIXELS")
    batch_size: int | None = flag(LOCAL, int, "Images at a time. On a GPU the default follows the free memory.")
    device: str | None = flag(
        LOCAL, str, "Such as cpu or cuda:1; by default the GPU, if any. auto spreads a model over all cards."
    )
    precision: str | None = flag(LOCAL, str, f"One of {', '.join(PRECISIONS)}. The default suits the device.")
    trust_remote_code: bool = flag(LOCAL, bool, "Run a model's own code.")
    endpoint: str | None = flag(SERVED, str, "The address of an OpenAI-compatible server.", "URL")
    api_key_env: str | None = flag(SERVED, str, "The environment variable that holds the server's key.", "NAME")
    extra_body: Any = flag(SERVED, str, 'Added to each request, such as {"reasoning_effort": "low"}.', "JSON")
    concurrency: int | None = flag(SERVED, int, "Requests at a time; 8 by default.")
    timeout: float | None = flag(SERVED, float, "Seconds for one request, with its retries; 300 by default.")
    cache: str | Path | None = flag(CACHE, Path, "The cache's folder; HF_HOME/masking-bench by default.")
    no_cache: bool = flag(CACHE, bool, "Reuse no reply, and keep none.")
    revision: str | None = flag(
        CACHE, str, "Names the weights of a served model or a function, so that later runs reuse its replies.", "LABEL"
    )

    def __post_init__(self) -> None:
        for name in ("max_new_tokens", "max_side", "batch_size"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise UserError(f"`{name}`: {value} is less than 1")
        for name in ("prompt", "api_key_env", "revision"):
            if (value := getattr(self, name)) is not None and not str(value).strip():
                raise UserError(f"`{name}` is empty")
        if self.concurrency is not None and not 1 <= self.concurrency <= MOST_CONCURRENCY:
            raise UserError(f"`concurrency` must be from 1 to {MOST_CONCURRENCY}, not {self.concurrency}")
        if self.timeout is not None and not self.timeout > 0:
            raise UserError(f"`timeout` must be above 0 seconds, not {self.timeout}")
        if self.device is not None:
            check_device_name(self.device)
        if self.precision not in (None, *PRECISIONS):
            raise UserError(f"`precision` must be one of {', '.join(PRECISIONS)}, not {self.precision!r}")
        if self.extra_body is not None:
            object.__setattr__(self, "extra_body", _request_fields(self.extra_body))

    def given(self) -> dict[str, Any]:
        """Return the options that are set, by name."""
        return {name: value for name, value in vars(self).items() if value is not None and value is not False}

    def warn_of_unused(self, where: str, used: Collection[str] = ()) -> None:
        """Warn of each option that is set, apart from those that are `used`."""
        warn_of_unused({name: value for name, value in self.given().items() if name not in used}, where)

    def shown_size(self, size: tuple[int, int]) -> tuple[int, int]:
        """Return the size at which a model sees an image. An answer in pixels refers to this size."""
        if self.max_side is None or max(size) <= self.max_side:
            return size
        width, height = (max(1, round(side * self.max_side / max(size))) for side in size)
        return width, height

    def shown(self, image: Image.Image) -> Image.Image:
        """Return the image at the size at which a model sees it."""
        size = self.shown_size(image.size)
        return image if size == image.size else image.resize(size, Image.Resampling.LANCZOS)


def check_device_name(device: object) -> None:
    """Refuse a name that is no device on any machine. Unlike `checked_device`, this needs no torch."""
    if not _DEVICE.fullmatch(str(device)):
        raise UserError(f"`device` {device} cannot be used here: name one such as cpu, cuda, cuda:1, mps or {AUTO}")


def _request_fields(given: object) -> dict[str, JsonValue]:
    """Read `extra_body`, which is a JSON object or its text."""
    try:
        body = json.loads(given) if isinstance(given, str) else given
        json.dumps(body, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise UserError(f"`extra_body` is not JSON: {error}") from None
    if not isinstance(body, dict):
        raise UserError('`extra_body` must be a JSON object, such as {"reasoning_effort": "low"}')
    if taken := sorted(body.keys() & {"model", "messages", "stream"}):
        raise UserError(f"`extra_body` cannot set {taken[0]!r}")
    return dict(body)


def options_in(*panels: str) -> list[str]:
    """Name the options in some of the groups `ANY_MODEL`, `LOCAL`, `SERVED` and `CACHE`."""
    return [each.name for each in fields(ModelOptions) if each.metadata["panel"] in panels]


def warn_of_unused(arguments: Mapping[str, object], where: str) -> None:
    """Warn of each argument that was given, which is any whose value is neither None nor False."""
    for name, value in arguments.items():
        if value is not None and value is not False:
            warn(f"`{name}` has no effect {where}")


def with_model_options(command: Callable[..., None]) -> Callable[..., None]:
    """Decorate a Typer command, so that a parameter such as `options: ModelOptions` becomes a flag for each field.

    That holds for any parameter whose type is a dataclass of `flag` fields.
    """
    own = inspect.signature(command, eval_str=True).parameters
    groups: dict[str, Any] = {name: each.annotation for name, each in own.items() if is_dataclass(each.annotation)}

    @functools.wraps(command)
    def with_flags(*positional: Any, **arguments: Any) -> None:
        made = {
            name: group(**{each.name: arguments.pop(each.name) for each in fields(group)})
            for name, group in groups.items()
        }
        command(*positional, **arguments, **made)

    parameters = [parameter for name, parameter in own.items() if name not in groups]
    parameters += [_as_parameter(each) for group in groups.values() for each in fields(group)]
    vars(with_flags)["__signature__"] = inspect.Signature(parameters)
    with_flags.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_flags


def _as_parameter(option: Field[Any]) -> inspect.Parameter:
    import typer

    about, name = option.metadata, "--" + option.name.replace("_", "-")
    kind = about["kind"]
    declared = typer.Option(name, help=about["help"], metavar=about["metavar"], rich_help_panel=about["panel"])
    return inspect.Parameter(
        option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=option.default,
        annotation=Annotated[kind, declared],
    )
