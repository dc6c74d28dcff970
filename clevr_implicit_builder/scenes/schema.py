"""A dataset's world: its attributes, their values, and the groups of objects that its nouns name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from pydantic import TypeAdapter, ValidationError

from clevr_implicit_builder.scenes.rows import DatasetRow
from clevr_implicit_builder.scenes.vocabulary import ATTRIBUTES, SIDES, VALUES
from vl_common.errors import UserError

EVERYTHING = "objects"
"""CLEVR's one noun. In a photograph it would be false, since most things there have no label."""
PLACE_FIELDS = ("bbox", "position", "segmentation")
"""The fields of an object that are no attributes."""


class Thing(Protocol):
    """A `SceneObject`, or an entry of a row's `objects`. An attribute is None where its value is unknown."""

    def __getitem__(self, name: str, /) -> Any: ...


@dataclass(frozen=True)
class Group:
    """The objects that one noun names, among which an expression compares."""

    noun: str
    """The plural, as it stands in an expression: "rooks", "white pieces"."""
    attributes: tuple[str, ...]
    """The attributes on which its members are compared."""
    where: Mapping[str, tuple[str, ...]] = field(default_factory=dict, hash=False)
    """The values that make an object a member. Empty for the group of all objects."""

    def may_hold(self, thing: Thing) -> bool:
        """Say whether `thing` is a member, or could be one for all that is known of it."""
        return all(thing[name] is None or thing[name] in values for name, values in self.where.items())

    def members(self, objects: Sequence[Thing]) -> list[int] | None:
        """List the members' indices in `objects`. It is None where an unknown value rules the group out."""
        members = [index for index, thing in enumerate(objects) if self.may_hold(thing)]
        needed = (*self.where, *self.attributes)
        if any(objects[index][name] is None for index in members for name in needed):
            return None
        return members


@dataclass(frozen=True)
class Schema:
    """A dataset's attributes and groups.

    Example:
        >>> Schema({"color": ("black", "white"), "type": ("pawn", "rook")}, (Group("pieces", ("color", "type")),)).sides
        ('left', 'right')
    """

    values: Mapping[str, tuple[str, ...]] = field(hash=False)
    """Each attribute's values, in a fixed order. Names and values are lower case, and may be several words."""
    groups: tuple[Group, ...]
    photographs: bool = True
    """Whether the images are photographs. These have no depth: objects have no `position`, and rows gain `noun` and
    `candidates`."""

    @property
    def attributes(self) -> tuple[str, ...]:
        return tuple(self.values)

    @property
    def sides(self) -> tuple[str, ...]:
        return ("left", "right") if self.photographs else SIDES

    def group(self, noun: str) -> Group:
        """Look up the group that a noun names."""
        return {group.noun: group for group in self.groups}[noun]

    def stored(self) -> dict[str, Any]:
        """Give the schema as plain JSON, for a manifest or a model's config."""
        return dict(_AS_JSON.dump_python(self, mode="json"))

    @classmethod
    def from_stored(cls, stored: Any, origin: object = "the manifest") -> "Schema":
        """Read what `stored` gave. Files that store no schema have CLEVR's, so None gives that."""
        if stored is None:
            return CLEVR
        try:
            schema = _AS_JSON.validate_python(stored)
        except ValidationError as error:
            raise UserError(f"{origin} is damaged: its 'schema' is malformed ({error.errors()[0]['msg']})") from None
        used = {name for group in schema.groups for name in (*group.attributes, *group.where)}
        if not used or not used <= set(schema.values):
            raise UserError(f"{origin} is damaged: the groups of its 'schema' do not fit its attributes")
        return schema


_AS_JSON = TypeAdapter(Schema)
CLEVR = Schema(VALUES, (Group(EVERYTHING, ATTRIBUTES),), photographs=False)


def candidates_of(row: DatasetRow) -> Sequence[int]:
    """Give the indices in a row's `objects` that its noun names. In a CLEVR row, that is all of them."""
    return row.get("candidates") or range(len(row["objects"]))
