"""The texts that ask for a row's referent by describing it, so that nothing has to be compared.

They are worked out from a row's columns, so every dataset has them, whenever it was built.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import inflection

from clevr_implicit_builder.expressions.annotation import referents
from clevr_implicit_builder.expressions.wording import listed
from clevr_implicit_builder.scenes.rows import ObjectRecord
from clevr_implicit_builder.scenes.schema import CLEVR, EVERYTHING, Group, Schema, Thing
from clevr_implicit_builder.scenes.vocabulary import SIDE_WORDS
from vl_common.errors import UserError

TEXTS = ("plain", "named", "explicit", "implicit")
"""The four texts of a row. Each asks for the same referent as the one before it, and adds one demand."""
WORD_ORDER = ("size", "color", "material", "shape")
NOUN_ATTRIBUTES = ("category", "class", "type", "shape", "kind", "species", "breed", "name", "object")
"""The attributes whose values are nouns ("rooks"). Any other value needs a noun after it ("white pieces")."""

# These have no plural that counts things. Most are COCO's supercategories.
_UNCOUNTED = {"outdoor", "indoor", "sports", "kitchen", "food", "furniture", "electronic", "clothing", "equipment"}
# The library gets these wrong: "kine", for one.
_PLURALS = {"cow": "cows", "leaf": "leaves", "die": "dice", "tooth": "teeth", "cactus": "cacti", "lens": "lenses"}
_SINGULARS = {many: one for one, many in _PLURALS.items()}
_UNCLEAR_ALONE = {"yes", "no", "true", "false", *SIDE_WORDS.values()}


def plural(noun: str) -> str:
    """Give a noun's plural. A noun that is plural already stays as it is."""
    if noun in _UNCOUNTED:
        return f"{noun} items"
    first, space, last = noun.rpartition(" ")
    return first + space + (_PLURALS.get(last) or inflection.pluralize(last))


def _one_member(group: Group) -> str:
    """Give the group's noun in the singular, as the labels spell it where they do."""
    spelled = [values[0] for values in group.where.values() if plural(values[0]) == group.noun]
    first, space, last = group.noun.rpartition(" ")
    return spelled[0] if spelled else first + space + (_SINGULARS.get(last) or inflection.singularize(last))


def _is_clear_alone(value: str, schema: Schema) -> bool:
    """Say whether a value needs no attribute's name: "red" does not, unless two attributes can be red; "4" does."""
    is_word = len(value) > 2 and value[-1].isalpha() and value not in _UNCLEAR_ALONE
    return is_word and sum(value in values for values in schema.values.values()) == 1


def _phrase(thing: Thing, names: Sequence[str], group: Group, schema: Schema, many: bool = False) -> str:
    """Describe the group's members that have `thing`'s values of `names`: "red cubes", "white car with 4 doors"."""
    nouns = [name for name in NOUN_ATTRIBUTES if name in names and _is_clear_alone(thing[name], schema)]
    unsaid = [name for name in group.where if name not in names]
    # A value may replace the group's noun where adjectives can say the rest: "white pieces" become "white rooks".
    if nouns and all(len(group.where[name]) == 1 and name not in NOUN_ATTRIBUTES for name in unsaid):
        noun = plural(thing[nouns[0]]) if many else thing[nouns[0]]
        names = [name for name in (*unsaid, *names) if name != nouns[0]]
    else:
        noun = group.noun if many else _one_member(group)
    ordered = [name for name in dict.fromkeys((*WORD_ORDER, *schema.attributes)) if name in names]
    adjectives = [thing[name] for name in ordered if _is_clear_alone(thing[name], schema)]
    others = [f"{thing[name]} {name}" for name in ordered if not _is_clear_alone(thing[name], schema)]
    return " ".join([*adjectives, noun, *(["with", listed(others)] if others else [])])


def row_text(row: Mapping[str, Any], text: str, schema: Schema = CLEVR) -> str:
    """Ask for a row's referent in one of four texts.

    Args:
        row: A row of a dataset or a stream.
        text: `plain` describes the referent, `named` describes its pair, `explicit` is the expression with its values,
            and `implicit` is the expression itself.
        schema: The dataset's, from `read_schema`. Only photographs need it.

    Returns:
        The sentence.

    Example:
        >>> [row_text(row, text) for text in ("plain", "named", "implicit")]
        ['The small red rubber cylinder',
         'The left one of the two red objects',
         'The left one of the only two objects with the same color']

    A plain text names a side only between identical objects: "The left small red rubber cylinder". For a `different`
    row, the named text is such as "The left one of the red cube and the blue sphere", in the order of `objects`.
    """
    if text not in TEXTS:
        raise UserError(f"`text` must be one of {', '.join(TEXTS)}, not {text!r}")
    needed = {"implicit": "expression", "explicit": "explicit"}.get(text, "partner")
    if row.get(needed) is None:
        raise UserError(f"these rows have no {text} text, which needs the column '{needed}'")
    if text in ("implicit", "explicit"):
        return str(row[needed])

    group, side = schema.group(row.get("noun", EVERYTHING)), SIDE_WORDS[row["side"]]
    pair = [row["objects"][index] for index in sorted((row["target"], row["partner"]))]
    if text == "plain":
        # A third object with the referent's values would have made a second pair, so only the partner can match.
        identical = all(pair[0][name] == pair[1][name] for name in group.attributes)
        described = _phrase(row["objects"][row["target"]], group.attributes, group, schema)
        return f"The {side} {described}" if identical else f"The {described}"
    if all(pair[0][name] == pair[1][name] for name in row["attributes"]):
        return f"The {side} one of the two {_phrase(pair[0], row['attributes'], group, schema, many=True)}"
    first, second = (_phrase(thing, row["attributes"], group, schema) for thing in pair)
    return f"The {side} one of the {first} and the {second}"


def object_text(objects: Sequence[ObjectRecord], index: int, width: int) -> str | None:
    """Ask for any object of a CLEVR scene by its four values, as a row's plain text does.

    Between two identical objects, the text names a side. The result is None if no text singles the object out, as among
    three identical ones. `width` is the image's.

    Example:
        >>> object_text(row["objects"], 0, 480)
        'The small red rubber cylinder'
    """
    group, boxes = CLEVR.group(EVERYTHING), [thing["bbox"] for thing in objects]
    index = range(len(objects))[index]
    described = _phrase(objects[index], group.attributes, group, CLEVR)
    identical = [
        other
        for other, thing in enumerate(objects)
        if other != index and all(thing[name] == objects[index][name] for name in group.attributes)
    ]
    if not identical:
        return f"The {described}"
    if len(identical) == 1:
        for side, (target, _) in referents(objects, boxes, (index, identical[0]), width).items():
            if target == index:
                return f"The {SIDE_WORDS[side]} {described}"
    return None
