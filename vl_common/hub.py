"""Explains why a model could not be loaded."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from vl_common.errors import UserError


@contextmanager
def loading_model(name: str | Path) -> Iterator[None]:
    """Wrap `from_pretrained` calls, so that a missing, gated, damaged or unreachable model is a `UserError`."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        # The HTTP client's and safetensors' errors share no base class with OSError.
        origin = type(error).__module__
        if not isinstance(error, ImportError | OSError | ValueError) and not origin.startswith(
            ("http", "hugging", "safetensors")
        ):
            raise
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0][:300]
        advice = "" if Path(name).is_dir() else " Check its name, your connection and your access, or give a folder."
        raise UserError(f"cannot load the model {name}: {cause.rstrip('.')}.{advice}") from error
