"""The errors that a user can put right."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# safetensors, SQLite, Arrow and worker processes pass on the system's words, and not its error number.
_SAYS_DISK_IS_FULL = re.compile(
    r"no space left on device|disk quota exceeded|disk is full|not enough (disk )?space", re.I
)
_SAYS_MEMORY_RAN_OUT = re.compile(r"out of memory|can(no|')t allocate memory|not enough memory", re.I)


class UserError(Exception):
    """Bad input or a missing resource. Commands print the message and exit with status 2."""


def is_disk_full(error: BaseException | None) -> bool:
    """Say whether a full disk caused this error, whichever library reported it."""
    while error is not None:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or _SAYS_DISK_IS_FULL.search(str(error)):
            return True
        error = error.__cause__ or error.__context__
    return False


def is_out_of_memory(error: BaseException) -> bool:
    """Say whether this error means that a GPU or the computer ran out of memory. torch has several ways to say so."""
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    return isinstance(error, RuntimeError | OSError) and bool(_SAYS_MEMORY_RAN_OUT.search(str(error)))


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Report a failure to write (no permission, a full disk, a file in the way) as a `UserError`."""
    try:
        yield
    except UserError:
        raise
    except OSError as error:
        raise UserError(f"cannot write to {path}: {error.strerror or error}") from error
    except Exception as error:
        if not is_disk_full(error):
            raise
        raise UserError(f"cannot write to {path}: No space left on device") from error
