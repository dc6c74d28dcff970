"""Gives each family of near copies one split."""

from collections import Counter
from collections.abc import Sequence

from clevr_implicit_builder.scenes.vocabulary import SPLITS
from vl_common.console import note, warn

_SHARES = {"test": 1, "train": 3, "validation": 1}


def split_by_family(
    families: Sequence[Sequence[int]], stated: Sequence[str | None], has_row: Sequence[bool]
) -> tuple[list[str], bool]:
    """Return each photograph's split, and whether the splits were drawn here and not taken from the source.

    A family goes to the most held-out split that the source gives any member, so that a test split stays whole.
    Where that would take most of the training rows, the source was not split by scene, and the splits are drawn.
    """
    if len(set(stated) - {None}) < 2:
        note("The source has no splits, or only one, so its scenes are split 60/20/20.")
        return _drawn(families, has_row), True
    own = [split or "train" for split in stated]
    splits = list(own)
    for family in families:
        home = max((own[member] for member in family), key=SPLITS.index)
        for member in family:
            splits[member] = home
    moved = sum(before != after for before, after in zip(own, splits, strict=True))
    before, after = (
        sum(split == "train" and row for split, row in zip(each, has_row, strict=True)) for each in (own, splits)
    )
    if 2 * after < before:
        warn(
            f"{before - after:,} of the source's {before:,} training photographs with rows repeat a held-out scene, "
            "so its splits are not used: its scenes are split 60/20/20."
        )
        return _drawn(families, has_row), True
    if unsplit := stated.count(None):
        note(f"{unsplit:,} photograph(s) are in none of the source's splits, and count as training photographs.")
    if moved:
        warn(f"{moved:,} photograph(s) show the same scene as one in a more held-out split, and were moved there.")
    return splits, False


def _drawn(families: Sequence[Sequence[int]], has_row: Sequence[bool]) -> list[str]:
    """Give each family, largest first, to the split that it leaves furthest below its share.

    Families with rows are balanced by their number of photographs with rows, separately from the other families.
    """
    splits, filled = [""] * len(has_row), Counter[tuple[bool, str]]()
    with_rows = [sum(has_row[member] for member in family) for family in families]
    for rows, family in sorted(zip(with_rows, families, strict=True), key=lambda pair: (-pair[0], -len(pair[1]))):
        size = rows or len(family)
        fullness = {split: (filled[rows > 0, split] + size - 1) / share for split, share in _SHARES.items()}
        home = min(fullness, key=fullness.__getitem__)
        filled[rows > 0, home] += size
        for member in family:
            splits[member] = home
    return splits
