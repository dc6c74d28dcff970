"""Runs a command line, and prints its messages and progress. Those go to stderr, so that stdout holds only results.

A message names a Python argument in backticks, as in "`max_tokens` is too low" or "pass `overwrite=True`". While a
command runs, the user reads its flags there instead: "--max-tokens is too low", "pass --overwrite".
"""

import atexit
import gc
import io
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from vl_common.errors import UserError, is_disk_full, is_out_of_memory

if TYPE_CHECKING:
    import typer

T = TypeVar("T")

SECONDS_BETWEEN_LOG_LINES = 20.0
_NEW_OBJECTS_BETWEEN_COLLECTIONS = 20_000
_ARGUMENT = re.compile(r"""`(\w+)(?:=(?:True|["']?([^`"']*)["']?))?`""")


@dataclass(frozen=True)
class Command:
    """The command line that is running."""

    words: list[str]
    flags: dict[str, str]
    """Each option's flag, by the name of the Python argument that it stands for."""


_running: list[Command] = []


def running_command() -> Command | None:
    """Return the command that the user typed, or None when the package is called from Python."""
    return _running[-1] if _running else None


def with_flags(message: str) -> str:
    """Return the message with the running command's flags in place of the arguments that it names."""
    flags = command.flags if (command := running_command()) else {}

    def spelled(argument: re.Match[str]) -> str:
        return " ".join(filter(None, (flags[argument[1]], argument[2]))) if argument[1] in flags else argument[0]

    return _ARGUMENT.sub(spelled, message)


def note(message: str) -> None:
    """Tell the user something. The text is never read as markup."""
    print(with_flags(message), file=sys.stderr, flush=True)


def warn(message: str) -> None:
    """Tell the user of something that may be a mistake, and go on."""
    note(f"warning: {message}")


def track(items: Iterable[T], description: str, total: int, done: int = 0) -> Iterator[T]:
    """Yield `items` and show progress: a bar on a terminal, an occasional line in a log file.

    `done` counts the part of `total` that an earlier run finished.
    """
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    console = Console(stderr=True)
    if console.is_terminal:
        columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
        with Progress(*columns, TimeRemainingColumn(elapsed_when_finished=True), console=console) as bar:
            task = bar.add_task(description, total=total, completed=done)
            for item in items:
                yield item
                bar.advance(task)
        return
    start = last = 0.0
    for count, item in enumerate(items, 1):
        yield item
        now = time.monotonic()
        if count == 1:  # the first item often pays for compiling or loading, so it would mislead the estimate
            start = last = now
        elif now - last >= SECONDS_BETWEEN_LOG_LINES:
            last = now
            left = (now - start) / (count - 1) * max(total - done - count, 0)
            note(f"{description}: {done + count:,}/{total:,}, about {duration(left)} left")


def duration(seconds: float) -> str:
    """Write a length of time in the unit that suits it, such as "45 s" or "2.5 min"."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def parse_list(text: str, convert: Callable[[str], T], flag: str) -> list[T]:
    """Read a comma-separated option, such as `--blocks 16,64`."""
    values = []
    for part in filter(None, (part.strip() for part in text.split(","))):
        try:
            values.append(convert(part))
        except ValueError:
            raise UserError(f"{flag}: {part!r} is not a valid value") from None
    if not values:
        raise UserError(f"{flag} needs at least one value")
    return values


def parse_shard(text: str) -> tuple[int, int]:
    """Read one machine's part of a job, such as "0/4", as its number and the number of parts."""
    found = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
    if not found or int(found[1]) >= int(found[2]):
        raise UserError(f"`shard` must be I/N with I from 0 to N-1, such as 0/4, not {text!r}")
    return int(found[1]), int(found[2])


def _flags(command: Any, arguments: list[str]) -> dict[str, str]:
    """Find the flags of the subcommand that `arguments` name, by their names in Python."""
    if arguments:
        command = getattr(command, "commands", {}).get(arguments[0], command)
    named = [(each.name or "", flag) for each in command.params for flag in each.opts if flag.startswith("--")]
    return dict(reversed(named)) | {flag[2:].replace("-", "_"): flag for _, flag in named}


def _keep_loopback_from_proxies() -> None:
    """Make every library reach this computer directly, as for a local mirror of the Hub or for the demo's own page."""
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    if exempt != "*" and any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in os.environ):
        hosts = dict.fromkeys([*filter(None, exempt.split(",")), "localhost", "127.0.0.1", "::1"])
        os.environ.update(dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(hosts)))


@contextmanager
def _fewer_collections() -> Iterator[None]:
    """Run Python's garbage collector less often, and not at the exit.

    Importing our libraries makes hundreds of thousands of objects that are never garbage, and the collector would walk
    them again and again.
    """
    usual = gc.get_threshold()
    gc.set_threshold(_NEW_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def collect_garbage_at_exit() -> None:
    """Give a command its last garbage collection back. A user's own code may count on it to close its files."""
    atexit.unregister(gc.freeze)


@_fewer_collections()
def run_app(app: "typer.Typer", name: str) -> None:
    """Run the command line called `name`.

    A user's mistake, a full disk or a lack of memory ends in one message and exit status 2.
    """
    from typer.main import get_command

    _keep_loopback_from_proxies()
    command = get_command(app)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # on Windows a pipe gets a code page, which has no "−"
    _running.append(Command([*name.split(), *sys.argv[1:]], _flags(command, sys.argv[1:])))
    try:
        command()
    except UserError as error:
        note(f"error: {error}")
        raise SystemExit(2) from None
    except Exception as error:
        if is_disk_full(error):
            note(f"error: the disk is full. Free some space and run the command again ({error})")
        elif is_out_of_memory(error):
            note(f"error: memory ran out. Free some, or choose a smaller model or batch ({str(error)[:200]})")
        else:
            raise
        raise SystemExit(2) from None
    finally:
        _running.pop()
