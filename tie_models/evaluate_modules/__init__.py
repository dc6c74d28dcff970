"""The metrics as `evaluate` modules, which load offline: `evaluate.load(path("cloze_accuracy"))`."""

from pathlib import Path

from vl_common.errors import UserError

NAMES = ("cloze_accuracy", "grounding_accuracy")


def path(name: str) -> str:
    """Return the file of the metric called `name`, for `evaluate.load`."""
    if name not in NAMES:
        raise UserError(f"`name` must be {' or '.join(NAMES)}, not {name!r}")
    return str(Path(__file__).with_name(f"{name}.py"))
