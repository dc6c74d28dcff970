"""A recipe: the user's limits on a dataset's numbers of objects, and on the attributes that its rows compare."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NotRequired, TypedDict, cast

from clevr_implicit_builder.expressions.comparisons import MIN_OBJECTS
from clevr_implicit_builder.expressions.kinds import COMPARISON_KINDS, PAPER_KINDS, comparison_kind
from clevr_implicit_builder.scenes.rows import DatasetRow
from clevr_implicit_builder.scenes.schema import Schema, candidates_of
from vl_common.errors import UserError


class StoredRecipe(TypedDict):
    """A `Recipe` as a manifest holds it."""

    objects: Sequence[int]
    compare: Sequence[str]
    hold_out: Sequence[Sequence[str]]
    kinds: NotRequired[Sequence[str]]


@dataclass(frozen=True)
class Recipe:
    """The limits on the scenes and rows of a build or a stream. An empty field sets no limit.

    Example:
        >>> recipe = Recipe.parse(objects="4-8", hold_out="color+shape")
        >>> recipe.allows(["shape", "color"], 5), recipe.in_split("test").allows(["shape", "color"], 5)
        (False, True)
    """

    objects: tuple[int, ...] = ()
    """The fewest objects and the most. In a photograph, those of a row's group count."""
    compare: tuple[str, ...] = ()
    hold_out: tuple[tuple[str, ...], ...] = ()
    """Combinations of attributes. Only a test row may compare all the attributes of one."""
    kinds: tuple[str, ...] = ()
    """The kinds of comparison. If it is empty, they are the paper's two."""

    @classmethod
    def parse(
        cls,
        objects: int | str | Sequence[int] | None = None,
        compare: str | Sequence[str] | None = None,
        hold_out: str | Sequence[str] | None = None,
        kinds: str | Sequence[str] | None = None,
    ) -> "Recipe":
        """Read the arguments of `build_dataset`. Their order and letter case do not matter."""
        combinations = {_sorted_names(each.split("+")) for each in name_list(hold_out)}
        named_kinds = {comparison_kind(name.lower()).name for name in name_list(kinds)}
        recipe = cls(
            _object_range(objects),
            _sorted_names(name_list(compare)),
            tuple(sorted(combinations)),
            tuple(name for name in COMPARISON_KINDS if name in named_kinds),
        )
        for combination in recipe.hold_out:
            if not combination or not recipe.in_split("test").allows(combination):
                raise UserError(f"`hold_out` names {'+'.join(combination)!r}, which `compare` keeps out of every split")
        return recipe

    @classmethod
    def from_settings(cls, settings: Mapping[str, object]) -> "Recipe":
        """Read the recipe in a manifest's settings."""
        stored = cast(StoredRecipe, settings.get("recipe", cls().stored()))
        hold_out = tuple(map(tuple, stored["hold_out"]))
        return cls(tuple(stored["objects"]), tuple(stored["compare"]), hold_out, tuple(stored.get("kinds", ())))

    def stored(self) -> StoredRecipe:
        """Give the recipe as a manifest's settings hold it. They have `kinds` only if it was asked for."""
        stored = StoredRecipe(objects=self.objects, compare=self.compare, hold_out=self.hold_out)
        if self.kinds:
            stored["kinds"] = self.kinds
        return stored

    def __bool__(self) -> bool:
        return bool(self.objects or self.compare or self.hold_out or self.kinds)

    def check_attributes(self, schema: Schema) -> None:
        """Refuse a recipe that names an attribute which the schema lacks."""
        for argument, names in (("compare", self.compare), ("hold_out", sum(self.hold_out, ()))):
            if unknown := [name for name in names if name not in schema.attributes]:
                known = ", ".join(schema.attributes)
                raise UserError(f"`{argument}` takes attributes, and {unknown[0]!r} is not one of {known}")

    def in_split(self, split: str) -> "Recipe":
        """Give the limits on one split. Validation chooses among models, so it sees no held-out row either."""
        return self if split in ("train", "validation") else replace(self, hold_out=())

    def holds_out(self, attributes: Collection[str]) -> bool:
        """Say whether these attributes include a whole held-out combination."""
        return any(set(combination) <= set(attributes) for combination in self.hold_out)

    def allows(self, attributes: Collection[str] = (), objects: int | None = None) -> bool:
        """Say whether a row may compare these attributes among this many objects."""
        if self.objects and objects is not None and not self.objects[0] <= objects <= self.objects[-1]:
            return False
        return (not self.compare or set(attributes) <= set(self.compare)) and not self.holds_out(attributes)

    def allows_row(self, row: DatasetRow) -> bool:
        """Say whether a row's kind, attributes and number of objects are within the limits."""
        return row["kind"] in (self.kinds or PAPER_KINDS) and self.allows(row["attributes"], len(candidates_of(row)))


NO_LIMITS = Recipe()


def name_list(names: str | Sequence[str] | None) -> list[str]:
    """Read a list of names, or one string of them with commas between, as the command line gives it."""
    if isinstance(names, str):
        names = names.split(",")
    return [name.strip() for name in names or () if name.strip()]


def _sorted_names(names: Sequence[str]) -> tuple[str, ...]:
    return tuple(sorted({" ".join(name.replace("_", " ").lower().split()) for name in names} - {""}))


def _object_range(objects: int | str | Sequence[int] | None) -> tuple[int, ...]:
    if objects is None:
        return ()
    text = str(objects) if isinstance(objects, int | str) or not objects else f"{objects[0]}-{objects[-1]}"
    found = re.fullmatch(r"\s*(\d{1,6})\s*(?:[-–]\s*(\d{1,6})\s*)?", text)
    if not found or int(found[1]) > int(found[2] or found[1]):
        raise UserError(f"`objects` must be a number or a rising range, such as 6 or 4-8, not {text!r}")
    if int(found[1]) < MIN_OBJECTS:
        raise UserError(f"`objects` must be {MIN_OBJECTS} or more: with fewer, there is no pair to single out")
    return int(found[1]), int(found[2] or found[1])
