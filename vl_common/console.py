"""What commands say to the user. Messages go to stderr, so that stdout holds only results."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from vl_common.errors import UserError

if TYPE_CHECKING:
    import typer

T = TypeVar("T")

SECONDS_BETWEEN_LOG_LINES = 20.0


def note(message: str) -> None:
    """Tell the user something. The text is never read as markup."""
    print(message, file=sys.stderr, flush=True)


def warn(message: str) -> None:
    note(f"warning: {message}")


def track(items: Iterable[T], description: str, total: int, done: int = 0) -> Iterator[T]:
    """Yield `items` and show progress: a bar on a terminal, an occasional line in a log file.

    `done` counts the part of `total` that an earlier run finished.
    """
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


def run_app(app: "typer.Typer") -> None:
    """Run a command line. A user's mistake ends in one message and exit status 2."""
    app.pretty_exceptions_enable = False
    try:
        app()
    except UserError as error:
        note(f"error: {error}")
        raise SystemExit(2) from None
