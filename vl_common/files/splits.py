"""The one rule by which a split of any dataset is chosen."""

import re
import unicodedata
from collections.abc import Collection
from pathlib import Path

from vl_common.console import note
from vl_common.errors import UserError

EVERY_SPLIT = "all"
SPLIT_NAME = re.compile(r"(?:train|val|valid|validation|dev|test)[_-]?[ab]?", re.IGNORECASE)
"""Matches the usual names of splits, such as `val` and `testA`."""
_NAMES_OF_VALIDATION = ("validation", "val", "valid", "dev")
"""The names of one split. `datasets` calls it `validation` whichever its files have, so each of them finds it."""


def split_key(name: str) -> str:
    """Return a split's name without its letter case and punctuation, so that `Test A` and `testA` are one split."""
    return re.sub(r"[\s_.,;-]+", "", unicodedata.normalize("NFKC", name)).casefold()


def chosen_split(splits: Collection[str], asked: str | None, source: str | Path) -> str:
    """Return the name of the split to use, as the dataset spells it, or `all`.

    >>> chosen_split(["train", "Test"], None, "refs.csv")
    'Test'

    Args:
        splits: The names of the dataset's splits.
        asked: The split that the user named, in any letter case. By default it is the test split, or else the
            validation split, or else the only one.
        source: What messages call the dataset.

    Raises:
        UserError: the dataset has no such split, or no default is safe, as with RefCOCO's `testA` and `testB`.
    """
    if asked in splits:
        return str(asked)
    by_key = {split_key(name): name for name in splits}
    validation = [by_key[key] for key in _NAMES_OF_VALIDATION if key in by_key][:1]
    choices = f"{', '.join(splits)} or {EVERY_SPLIT}"
    if asked:
        if validation and split_key(asked) in _NAMES_OF_VALIDATION:
            return by_key.get(split_key(asked), validation[0])
        if split_key(asked) not in (EVERY_SPLIT, *by_key):
            raise UserError(f"{source} has no split {asked!r}; choose from {choices}")
        return by_key.get(split_key(asked), EVERY_SPLIT)
    if len(by_key) > 1 and by_key.keys() & {"testa", "testb"}:
        raise UserError(
            f"{source} has the splits of RefCOCO, where papers report val, testA and testB, and not test: choose one "
            f"of {choices} with `split`"
        )
    if "test" in by_key:
        return by_key["test"]
    others = validation or list(splits)
    if len(others) != 1:
        raise UserError(f"{source} has no test split: choose one of {choices} with `split`")
    if others != [EVERY_SPLIT]:
        note(f"{source} has no test split, so its {others[0]} split is used.")
    return others[0]
