"""Lets a public function take the fields of some options as keywords, and shows them to an editor and to `help()`.

An editor reads `**options: Unpack[ModelKeywords]`, and `help()` reads the signature that `shows_options` writes.
"""

import inspect
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, TypedDict, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])
Options = TypeVar("Options")


class ModelKeywords(TypedDict, total=False):
    """The fields of `ModelOptions`, as keywords."""

    prompt: str | None
    max_new_tokens: int | None
    max_side: int | None
    batch_size: int | None
    device: str | None
    precision: str | None
    trust_remote_code: bool
    endpoint: str | None
    api_key_env: str | None
    extra_body: str | Mapping[str, Any] | None
    concurrency: int | None
    timeout: float | None
    cache: str | Path | None
    no_cache: bool
    revision: str | None


def options_from(group: type[Options], keywords: Mapping[str, Any]) -> Options:
    """Build a dataclass of options from those of the keywords that are its fields."""
    names = {field.name for field in fields(group)}  # type: ignore[arg-type]
    return group(**{name: value for name, value in keywords.items() if name in names})


def shows_options(*groups: type) -> Callable[[Function], Function]:
    """Make a decorator that lists each field of the `groups` in a function's signature and in its docstring.

    Args:
        groups: Dataclasses of `flag` fields, which the function takes as `**options`.
    """

    def show(function: Function) -> Function:
        signature = inspect.signature(function)
        own = [parameter for parameter in signature.parameters.values() if parameter.kind != parameter.VAR_KEYWORD]
        options = [field for group in groups for field in fields(group) if field.name not in signature.parameters]
        keywords = [
            inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=field.type)
            for field in options
        ]
        described = "\n".join(f"{field.name}: {field.metadata['help']}" for field in options)
        function.__doc__ = f"{inspect.getdoc(function)}\n\nKeyword Args:\n{textwrap.indent(described, '    ')}"
        vars(function)["__signature__"] = signature.replace(parameters=[*own, *keywords])
        return function

    return show
