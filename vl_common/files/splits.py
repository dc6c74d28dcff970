"""The one rule by which a split of any dataset is chosen."""

import re
from collections.abc import Collection
from pathlib import Path

from vl_common.console import note
from vl_common.errors import UserError

EVERY_SPLIT = "all"


def split_key(name: str) -> str:
    """Return a split's name without its letter case and separators, so that `Test A` and `testA` are one split."""
    return re.sub(r"[\s_-]+", "", name).casefold()


def chosen_split(splits: Collection[str], asked: str | None, source: str | Path) -> str:
    """Return the name of the split to use, as the dataset spells it, or `all`.

    >>> chosen_split(["train", "Test"], None, "refs.csv")
    'Test'

    Args:
        splits: The names of the dataset's splits.
        asked: The split that the user named, in any letter case. By default it is the test split, or else the
            validation split, or else the only one.
        source: What messages call the dataset.
    """
    if asked in splits:
        return str(asked)
    by_key = {split_key(name): name for name in splits}
    choices = f"{', '.join(splits)} or {EVERY_SPLIT}"
    if asked:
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
    others = [by_key[key] for key in ("validation", "val") if key in by_key] or list(splits)
    if len(others) != 1:
        raise UserError(f"{source} has no test split: choose one of {choices} with `split`")
    if others != [EVERY_SPLIT]:
        note(f"{source} has no test split, so its {others[0]} split is used.")
    return others[0]
