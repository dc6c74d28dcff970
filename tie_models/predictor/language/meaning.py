"""What a sentence asks for, and the dataset's wording for it."""

import re
from dataclasses import dataclass

from clevr_implicit_builder.expressions.descriptions import WORD_ORDER
from clevr_implicit_builder.expressions.wording import listed
from clevr_implicit_builder.scenes.vocabulary import ATTRIBUTES, SIDE_WORDS

_SIDES = {word: side for side, word in SIDE_WORDS.items()}
_NAME = f"(?:{'|'.join(ATTRIBUTES)})"
_DATASET_WORDING = re.compile(
    rf"The ({'|'.join(_SIDES)}) one of the only two objects with (the same|different) ({_NAME}(?:(?:,| and) {_NAME})*)"
)


@dataclass(frozen=True)
class Meaning:
    """A comparison of two objects or, with no attribute to compare, a description of one."""

    same: tuple[str, ...] = ()
    different: tuple[str, ...] = ()
    side: str | None = None
    values: tuple[tuple[str, str], ...] = ()
    """Each attribute that the text fixes, with its value. In a comparison they hold for both objects."""

    @property
    def compares(self) -> bool:
        return bool(self.same or self.different)

    @property
    def suits_tie(self) -> bool:
        """Whether its wording is one that the cloze model and the grounders were trained on."""
        return bool(self.same) != bool(self.different) and self.side is not None and not self.values

    def noun(self) -> str:
        """Such as "large red cube" or "object"."""
        values = {"shape": "object", **dict(self.values)}
        return " ".join(values[name] for name in WORD_ORDER if name in values)

    def comparison(self) -> str:
        """Such as "the same color and size"."""
        kinds = ("the same", self.same), ("different", self.different)
        return " but ".join(f"{words} {listed(names)}" for words, names in kinds if names)

    def wording(self) -> str:
        if not self.compares:
            return f"The {SIDE_WORDS[self.side]}most {self.noun()}" if self.side else f"The {self.noun()}"
        which = f"The {SIDE_WORDS[self.side]} one" if self.side else "One"
        return f"{which} of the only two {self.noun()}s with {self.comparison()}"


@dataclass(frozen=True)
class Reading:
    meaning: Meaning | None
    """None if the text was not understood."""
    certainty: float = 1.0
    """The probability that `meaning` is what the text says."""
    warnings: tuple[str, ...] = ()


def from_dataset_wording(text: str) -> Meaning | None:
    """The meaning of a normalised text in the dataset's own wording, which takes no model to read."""
    match = _DATASET_WORDING.fullmatch(text)
    if not match:
        return None
    side, names = _SIDES[match[1]], tuple(dict.fromkeys(re.findall(_NAME, match[3])))
    return Meaning(same=names, side=side) if match[2] == "the same" else Meaning(different=names, side=side)
