"""The error that a user can put right."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class UserError(Exception):
    """Bad input or a missing resource. Commands print the message and exit with status 2."""


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Report a failure to write (no permission, a full disk, a file in the way) as a `UserError`."""
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot write to {path}: {error.strerror or error}") from error
