"""The kinds of comparison that an expression can make, with one entry for each.

To add a kind, add an entry to `COMPARISON_KINDS`, and teach it to the verifier in `checks/solver.py`, which shares no
code with this file. A build or a stream then makes its rows when `kinds` names it.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Literal

from clevr_implicit_builder.scenes.schema import Thing
from vl_common.errors import UserError


@dataclass(frozen=True, eq=False)
class ComparisonKind:
    """One way to single out a pair of objects: its test of a pair, its masks and its wording."""

    name: str
    """The value of a row's `kind` column, which also names the config that holds those rows."""
    holds: Callable[[str, str, str], bool]
    """The test of a pair on one attribute. It takes the attribute's name and the two values, in either order."""
    masks: Literal[1, 2]
    """The masks before each attribute in a prompt: one for a value that the pair shares, or one for each object."""
    cue: str
    """The words before the attributes, as in "the only two objects with *the same* color"."""
    verb: str
    """The words that say it of a pair, as in "they *match in* color"."""
    paraphrases: tuple[str, ...] = ()
    """Other wordings, for the `paraphrased` config. Nothing in this project trains on them."""
    fewest_attributes: int = 1
    """The fewest attributes on which one pair can stand out among three objects or more."""
    why_impossible: Callable[[Mapping[str, Sequence[str]], str, int], str | None] | None = None
    """The proof that no scene has exactly one such pair, or None where a scene has. It takes the compared attributes'
    values, their names in words, and the number of objects. Without it, the builder finds out by trying."""

    @property
    def template(self) -> str:
        """The dataset's own sentence, with the fields `side` and `attributes`."""
        return f"The {{side}} one of the only two objects with {self.cue} {{attributes}}"

    def fits(self, first: Thing, second: Thing, attributes: Iterable[str]) -> bool:
        """Say whether two objects pass the test on every one of these attributes."""
        return all(self.holds(name, first[name], second[name]) for name in attributes)


def _why_no_same_pair(values: Mapping[str, Sequence[str]], names: str, objects: int) -> str | None:
    looks = prod(map(len, values.values()))
    if objects > looks + 1:
        return f"there are {looks} choices of {names}, so more than {looks + 1} objects hold a second pair"
    return None


def _why_no_different_pair(values: Mapping[str, Sequence[str]], names: str, _objects: int) -> str | None:
    if len(values) == 1:
        return f"if two objects differ in {names}, any third differs from one of them"
    return None


_ENTRIES = (
    ComparisonKind(
        name="same",
        holds=lambda _attribute, first, second: first == second,
        masks=1,
        cue="the same",
        verb="match in",
        paraphrases=(
            "The {side} object that is the same {attributes} as the other one",
            "Of the only two objects that share their {attributes}, the {side} one",
            "Exactly one pair has matching {attributes}; pick its {side} member",
            "Just two things here are identical in {attributes}: locate the {side} one",
        ),
        why_impossible=_why_no_same_pair,
    ),
    ComparisonKind(
        name="different",
        holds=lambda _attribute, first, second: first != second,
        masks=2,
        cue="different",
        verb="differ in",
        paraphrases=(
            "The {side} object that is different {attributes} from the other one",
            "Of the only two objects that differ in {attributes}, the {side} one",
            "Exactly one pair has unlike {attributes}; pick its {side} member",
            "Just two things here are dissimilar in {attributes}: locate the {side} one",
        ),
        fewest_attributes=2,
        why_impossible=_why_no_different_pair,
    ),
)
COMPARISON_KINDS = {kind.name: kind for kind in _ENTRIES}
"""Every kind of comparison, by name, in the order in which tables list them."""
PAPER_KINDS = ("same", "different")
"""The paper's two kinds. A dataset has these unless it asks for others, so a new entry changes no seed's rows."""


def comparison_kind(name: str) -> ComparisonKind:
    """Look up a kind of comparison by its name, and refuse a name that has no entry.

    Example:
        >>> comparison_kind("different").masks
        2
    """
    if name not in COMPARISON_KINDS:
        raise UserError(f"{name!r} is not a kind of comparison; the kinds are {', '.join(COMPARISON_KINDS)}")
    return COMPARISON_KINDS[name]
