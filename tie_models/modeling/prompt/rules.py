"""A prompt designer that needs no training."""

import re
from collections.abc import Sequence

from clevr_implicit_builder.scenes.schema import CLEVR, Schema
from clevr_implicit_builder.scenes.vocabulary import MASK


class RuleDesigner:
    """Masks the schema's attributes that directly follow "same" or "different". Other text stays as it is."""

    name = "rules"

    def __init__(self, schema: Schema = CLEVR) -> None:
        longest_first = sorted(schema.attributes, key=len, reverse=True)
        self._attribute = f"(?:{'|'.join(map(re.escape, longest_first))})"
        listed = f"{self._attribute}(?:(?:, and |, | and ){self._attribute})*"
        self._comparison = re.compile(rf"\b(same|different) ({listed})(?!\w)")

    def __call__(self, texts: Sequence[str]) -> list[str]:
        def masked(match: re.Match[str]) -> str:
            masks = f"{MASK} " * (1 if match[1] == "same" else 2)
            return f"{match[1]} " + re.sub(self._attribute, lambda name: masks + name[0], match[2])

        return [self._comparison.sub(masked, text) for text in texts]
