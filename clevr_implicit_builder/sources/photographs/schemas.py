"""Finds a schema for labelled photographs: from annotations' attributes, class names' parts, or supercategories."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from clevr_implicit_builder.expressions.descriptions import NOUN_ATTRIBUTES, plural
from clevr_implicit_builder.expressions.kinds import COMPARISON_KINDS
from clevr_implicit_builder.scenes.schema import EVERYTHING, PLACE_FIELDS, Group, Schema
from clevr_implicit_builder.sources.photographs.class_names import are_compounds, known_value, name_parts, tidy
from vl_common.console import note, warn
from vl_common.errors import UserError
from vl_common.labels import Label, LabelledFolder

MAX_ATTRIBUTES = 8
MAX_VALUES = 5000
CATEGORY = "category"
_BOOKKEEPING = {"occluded", "rotation", "track id", "keyframe", "outside", "truncated", "difficult", "score", "id"}
_RESERVED = {*PLACE_FIELDS, "and", "with", "the", *COMPARISON_KINDS}

Values = dict[str, str | None]


class Labelling(NamedTuple):
    """A schema, and how a label becomes one of its objects."""

    schema: Schema
    values_of: Callable[[Label], Values]
    """The function that gives a label's values. A class that no photograph has gets unknown ones."""


def _labels(folder: LabelledFolder) -> Iterator[Label]:
    return (label for image in folder.images for label in image.labels or ())


def _examples(names: Iterable[str]) -> str:
    return ", ".join(map(repr, sorted(names)[:5]))


def _is_usable(name: str) -> bool:
    return bool(re.fullmatch(r"\w+([ -]\w+)*", name)) and name not in _RESERVED


def _checked_attributes(names: Sequence[str]) -> list[str]:
    names = [tidy(name) for name in names]
    for name in names:
        if not _is_usable(name) or names.count(name) > 1:
            raise UserError(f"`attributes`: {name!r} is repeated, or cannot be an attribute's name")
    if len(names) > MAX_ATTRIBUTES:
        raise UserError(f"{len(names)} attributes are too many: name at most {MAX_ATTRIBUTES} with `attributes`")
    return names


def _schema(objects: Iterable[Values], groups: Iterable[Group]) -> Schema:
    """Collect each attribute's values. Of two groups with one noun, the later is kept."""
    values: dict[str, set[str]] = defaultdict(set)
    for thing in objects:
        for name, value in thing.items():
            values[name].update([value] if value else [])
    for name, found in values.items():
        if len(found) > MAX_VALUES:
            raise UserError(f"the attribute {name!r} has {len(found):,} values; the limit is {MAX_VALUES:,}")
    by_noun = {group.noun: group for group in groups}
    return Schema({name: tuple(sorted(found)) for name, found in values.items()}, tuple(by_noun.values()))


def _chosen(groups: Sequence[Group], noun: str | None) -> Sequence[Group]:
    """Return the group that `noun` picks from those that the source names, or else all of them."""
    if noun is None:
        return groups
    if named := [group for group in groups if group.noun == plural(noun)]:
        return named
    warn(
        f"`noun={noun!r}` has no effect: this source names its own groups, such as {_examples(g.noun for g in groups)}"
    )
    return groups


def _annotated_attributes(folder: LabelledFolder) -> dict[str, bool]:
    """Return the attributes that annotations carry, and whether each one's values are words."""
    found: dict[str, bool] = defaultdict(bool)
    for label in _labels(folder):
        for name, value in (label.attributes or {}).items():
            if known := known_value(value):
                found[tidy(name)] |= isinstance(value, str) and not re.fullmatch(r"true|false|[-\d.]+", known)
    return found


def _from_annotations(folder: LabelledFolder, attributes: Sequence[str], noun: str | None) -> Labelling:
    """Make each category a group, compared on the attributes that its annotations have, as in CVAT's exports."""
    if CATEGORY in attributes:
        raise UserError(f"the attribute {CATEGORY!r} would hide each object's own: name the others with `attributes`")

    def values_of(label: Label) -> Values:
        written = {tidy(name): value for name, value in (label.attributes or {}).items()}
        return {CATEGORY: known_value(label.name), **{name: known_value(written.get(name)) for name in attributes}}

    carried: dict[str | None, set[str]] = defaultdict(set)
    for thing in map(values_of, _labels(folder)):
        carried[thing[CATEGORY]].update(name for name in attributes if thing[name])
    members = defaultdict(list)  # "car" and "cars" are one group
    for category in sorted(filter(None, carried)):
        members[plural(category)].append(category)
    groups = []
    for name, categories in members.items():
        compared = tuple(each for each in attributes if any(each in carried[category] for category in categories))
        if compared:
            groups.append(Group(name, compared, {CATEGORY: tuple(categories)}))
    if noun and len(members) == 1:
        groups = [Group(plural(noun), group.attributes, group.where) for group in groups]
    return Labelling(_schema(map(values_of, _labels(folder)), _chosen(groups, noun)), values_of)


def _by_class(folder: LabelledFolder, attributes: Sequence[str]) -> dict[str, Values]:
    """Return the values in the name of each class that is in use."""
    names = sorted({label.name for label in _labels(folder)})
    parts = name_parts(names, len(attributes))
    strays = [name for name in names if None in parts[name]]
    if len(strays) == len(names):
        raise UserError(
            f"`attributes`: the class names in {folder.root} do not have {len(attributes)} "
            f"part(s), and no annotation has those attributes. Its classes include {_examples(names)}"
        )
    if strays:
        warn(
            f"{len(strays):,} class name(s) in {folder.root} do not give every attribute, such as {_examples(strays)}. "
            "A group that may hold such an object gives no row."
        )
    return {name: dict(zip(attributes, parts[name], strict=True)) for name in names}


def _class_values(classes: Mapping[str, Values], label: Label) -> Values:
    return classes.get(label.name) or dict.fromkeys(next(iter(classes.values())))


def _value_groups(values: Mapping[str, Sequence[str]], noun: str | None) -> Iterator[Group]:
    for name, words in values.items():
        others = tuple(other for other in values if other != name)
        for word in words:
            is_noun = (name in NOUN_ATTRIBUTES or name == noun) and len(word) > 2 and word[-1].isalpha()
            if is_noun:
                yield Group(plural(word), others, {name: (word,)})
            elif noun and len(words) > 1:
                yield Group(f"{word} {plural(noun)}", others, {name: (word,)})


def _from_name_parts(folder: LabelledFolder, attributes: Sequence[str], noun: str | None) -> Labelling:
    """Take the attributes from names such as `black-rook`. The groups are all objects, and all with one value."""
    classes = _by_class(folder, attributes)
    groups = [Group(plural(noun), tuple(attributes))] if noun else []
    groups += _value_groups(_schema(classes.values(), ()).values, noun)
    if groups and not noun:
        note(f"Without `noun`, the only groups are those such as {groups[0].noun!r}.")
    return Labelling(_schema(classes.values(), groups), partial(_class_values, classes))


def _from_categories(folder: LabelledFolder, attribute: str, noun: str | None) -> Labelling:
    """Make the class the one attribute. The groups are the supercategories, or else all objects."""
    classes = _by_class(folder, [attribute])
    if are_compounds(classes):
        advice = (
            f"class names such as {_examples(classes)} have several parts: name each, as in `attributes='color,type'`"
        )
        if attribute not in NOUN_ATTRIBUTES:
            raise UserError(f"`attributes`: {advice}")
        if noun:
            warn(f"each whole name counts as one {attribute}, but {advice}")
    members = defaultdict(set)
    for name, thing in classes.items():
        parent = known_value(folder.classes.get(name))
        if value := thing[attribute]:
            members[plural(parent) if parent else ""].add(value)
    groups = [
        Group(name, (attribute,), {attribute: tuple(sorted(values))})
        for name, values in sorted(members.items())
        if name and len(values) > 1
    ]
    if noun and (not groups or len(members) == 1):
        groups = [Group(plural(noun), (attribute,))]
    return Labelling(_schema(classes.values(), _chosen(groups, noun)), partial(_class_values, classes))


def find_labelling(folder: LabelledFolder, attributes: Sequence[str], noun: str | None) -> Labelling:
    """Decide what the photographs' objects are compared on, and in which groups, given the user's two options."""
    if noun is not None:
        noun = tidy(noun)
        if not re.fullmatch(r"\w+([ '-]\w+)*", noun):
            raise UserError(f"`noun` must be a word or a few, such as piece, not {noun!r}")
        if plural(noun) == EVERYTHING:
            warn(f'`noun={noun!r}`: "the only two objects" is false of a photograph that shows anything unlabelled')
    annotated = _annotated_attributes(folder)
    usual = [name for name, in_words in annotated.items() if in_words and name not in _BOOKKEEPING and _is_usable(name)]
    attributes = _checked_attributes(attributes or sorted(usual))
    lacking = [name for name in attributes if name not in annotated]
    if attributes and not lacking:
        labelling = _from_annotations(folder, attributes, noun)
    elif len(lacking) < len(attributes) or (usual and attributes != ["type"] and len(attributes) == 1):
        raise UserError(
            f"`attributes`: no annotation in {folder.root} has {lacking[0]!r}; they have {_examples(usual)}"
        )
    elif len(attributes) > 1:
        labelling = _from_name_parts(folder, attributes, noun)
    else:
        labelling = _from_categories(folder, attributes[0] if attributes else "type", noun)
    if not labelling.schema.groups:
        raise UserError(
            f"say what the labelled things in {folder.root} are, as in `noun='piece'`. Its classes include "
            f"{_examples({label.name for label in _labels(folder)})}; if they have parts, as black-rook has, name "
            "those too, as in `attributes='color,type'`"
        )
    for name, values in labelling.schema.values.items():
        note(f"{name}: {len(values):,} value(s), such as {_examples(values)}")
    return labelling
