"""Writes the manual's pages on the commands' flags and on the Python API, from the code.

python scripts/write_reference.py

The pages are kept in the repository, so that they can be read without the site. A test fails when they are out of date.
"""

import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import griffe
import typer

REFERENCE = Path(__file__).resolve().parents[1] / "docs" / "reference"
PROGRAMS = {
    "clevr-implicit": "clevr_implicit_builder",
    "tie": "tie_models",
    "masking-bench": "masking_bench",
    "hub-cards": "hub_cards",
}
PACKAGES = (*PROGRAMS.values(), "vl_demo", "vl_common")
NOTICE = "<!-- scripts/write_reference.py writes this page. Change the code's own text, and run `make docs`. -->"


def _prose(text: str) -> str:
    """Return text in which Markdown changes nothing outside the code spans."""
    parts = re.split(r"(`[^`]*`)", text)
    return "".join(part if part.startswith("`") else re.sub(r"([<*\[])", r"\\\1", part) for part in parts)


def _table(heading: str, rows: Iterable[tuple[str, str]]) -> str:
    lines = [f"| `{name}` | {' '.join(_prose(meaning).split())} |" for name, meaning in rows]
    return "\n".join([f"| {heading} | Meaning |", "|---|---|", *lines])


def _command(name: str, command: Any) -> Iterator[str]:
    """Describe one command, with its flags in the groups of its `--help`."""
    context = typer.Context(command, info_name=name)
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    yield f"### {name}"
    yield _prose(inspect.cleandoc(command.help))
    yield f"```sh\n{' '.join([name, *command.collect_usage_pieces(context)])}\n```"
    groups: dict[str, list[tuple[str, str]]] = {}
    for parameter in command.params:
        if record := parameter.get_help_record(context):
            group = "Arguments" if parameter in arguments else parameter.rich_help_panel or "Options"
            groups.setdefault(group, []).append((record[0].replace("|", " or "), record[1].replace("|", "\\|")))
    yield from (_table(group, rows) for group, rows in groups.items())


def commands_page() -> Iterator[str]:
    """Give the paragraphs of the page on commands."""
    yield "# Commands"
    yield "This page holds what `--help` prints. `accelerate launch train_tie.py` takes the flags of `tie train`."
    for program, package in PROGRAMS.items():
        group: Any = typer.main.get_command(import_module(f"{package}.cli").app)
        yield f"## {program}"
        yield _prose(inspect.cleandoc(group.help))
        for name, command in group.commands.items():
            yield from _command(f"{program} {name}", command)


def _bare(parameter: inspect.Parameter) -> inspect.Parameter:
    """Return a parameter without its type, and with `...` for a default that is no plain value."""
    is_plain = parameter.default is parameter.empty or isinstance(parameter.default, str | float | int | tuple | None)
    return parameter.replace(annotation=parameter.empty, default=parameter.default if is_plain else ...)


def _signature(name: str, function: Any) -> str:
    """Return a call with each parameter's name and default. Types are left to an editor."""
    signature = inspect.signature(function)
    parameters = [_bare(each) for each in signature.parameters.values() if each.name != "self"]
    call = f"{name}{signature.replace(parameters=parameters, return_annotation=signature.empty)}"
    call = call.replace(repr(...), "...")
    return "```\n" + textwrap.fill(call, 100, subsequent_indent="    ", break_on_hyphens=False) + "\n```"


def _docstring(thing: Any) -> Iterator[str]:
    for section in griffe.Docstring(inspect.getdoc(thing) or "").parse("google", warnings=False):
        if section.kind == "text":
            yield _prose(section.value)
        elif section.kind == "admonition":
            yield f"{section.title}:\n\n```\n{section.value.description}\n```"
        elif section.kind in ("parameters", "other parameters", "attributes"):
            heading = "Field" if section.kind == "attributes" else "Argument"
            yield _table(heading, ((each.name, each.description.replace("|", "\\|")) for each in section.value))
        else:
            said = " ".join(each.description for each in section.value)
            yield f"**{section.kind.value.capitalize()}:** {_prose(said)}"


def _public_name(name: str, thing: Any) -> Iterator[str]:
    """Describe a module, a function, or a class with its own documented methods."""
    yield f"### {name}"
    if inspect.isclass(thing) and issubclass(thing, dict):
        yield "Keys: " + ", ".join(f"`{key}`" for key in thing.__annotations__) + "."
    elif inspect.isfunction(thing) or {"__init__", "__new__"} & vars(thing).keys():
        yield _signature(name, thing)
    yield from _docstring(thing)
    for member in vars(thing) if inspect.isclass(thing) else ():
        method = getattr(thing, member, None)
        is_public = member == "__call__" or not member.startswith("_")
        if is_public and inspect.isroutine(method) and method.__doc__:
            yield _signature(f"{name}.{member}", method)
            yield from _docstring(method)


def api_page() -> Iterator[str]:
    """Give the paragraphs of the page on the Python API."""
    yield "# Python API"
    yield (
        "Import these names from each package's top level, as in `from tie_models import diagnose`. "
        "A function takes its command's flags as keywords, so `--box-format` becomes `box_format=`."
    )
    for package in map(import_module, PACKAGES):
        yield f"## {package.__name__}"
        yield from _docstring(package)
        for name in sorted(package.__all__, key=str.casefold):
            yield from _public_name(name, getattr(package, name))


def pages() -> dict[Path, str]:
    """Return the text of each page, by its path."""
    paragraphs = {"commands.md": commands_page(), "api.md": api_page()}
    return {REFERENCE / name: "\n\n".join([*each, NOTICE]) + "\n" for name, each in paragraphs.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8", newline="\n")
