"""The three texts of a row: the implicit expression, its prompt, and the explicit text."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from clevr_implicit_builder.expressions.kinds import comparison_kind
from clevr_implicit_builder.scenes.schema import EVERYTHING
from clevr_implicit_builder.scenes.vocabulary import MASK, SIDE_WORDS

_GROUP = re.compile(r"(?<=two )(objects|things)\b")


class Texts(NamedTuple):
    """The wording of one comparison: with no values, with a mask for each, and with the values."""

    expression: str
    prompt: str
    explicit: str


def listed(phrases: Sequence[str]) -> str:
    """Join phrases as in "shape, color and size"."""
    return " and ".join(filter(None, [", ".join(phrases[:-1]), phrases[-1]]))


def fill(prompt: str, values: Sequence[str]) -> str:
    """Put `values` in place of the prompt's masks, in order."""
    first, *rest = prompt.split(MASK)
    return first + "".join(value + part for value, part in zip(values, rest, strict=True))


def paraphrases(kind: str, noun: str = EVERYTHING) -> list[str]:
    """List the wordings of the `paraphrased` config that can name this group."""
    return [template for template in comparison_kind(kind).paraphrases if noun == EVERYTHING or _GROUP.search(template)]


def texts(
    kind: str,
    side: str,
    attributes: Sequence[str],
    values: Sequence[str],
    template: str | None = None,
    noun: str = EVERYTHING,
) -> Texts:
    """Word a comparison. `noun` is its group's, such as "white pieces", and replaces the template's "objects"."""

    def worded(phrases: Sequence[str]) -> str:
        text = (template or comparison_kind(kind).template).format(side=SIDE_WORDS[side], attributes=listed(phrases))
        return text if noun == EVERYTHING else _GROUP.sub(lambda _: noun, text, count=1)

    masks = f"{MASK} " * comparison_kind(kind).masks
    prompt = worded([masks + name for name in attributes])
    return Texts(worded(attributes), prompt, fill(prompt, values))
