"""Brings a user's expression into the form that the models were trained on."""

import re

from clevr_implicit_builder.scenes.vocabulary import SYNONYMS
from vl_common.errors import UserError

MAX_CHARACTERS = 300
_SPELLINGS = {**SYNONYMS, "colour": "color", "colours": "color", "colors": "color"}
_SPELLINGS |= {"shapes": "shape", "sizes": "size", "materials": "material"}


def checked_text(text: str) -> str:
    """The text with its spacing collapsed, if it is a string with a word in it and is not too long."""
    if not isinstance(text, str):
        raise UserError(f"the text must be a string, not {type(text).__name__}")
    if len(text) > 100 * MAX_CHARACTERS or len(" ".join(text.split())) > MAX_CHARACTERS:
        raise UserError(f"the text has {len(text):,} characters; the limit is {MAX_CHARACTERS}")
    if not re.search(r"\w", text):
        raise UserError("the text is empty")
    return " ".join(text.split())


def tidied(text: str) -> str:
    """Letter case, spacing, a final full stop and a comma before "and" make no difference."""
    cleaned = re.sub(r" ?, ?", ", ", checked_text(text).lower()).rstrip(". ").replace(", and ", " and ")
    return cleaned[0].upper() + cleaned[1:]


def normalise(text: str) -> str:
    """As `tidied`, and "colour" and CLEVR's synonyms make no difference either."""
    respelled = re.sub(r"\w+", lambda word: _SPELLINGS.get(word[0], word[0]), tidied(text).lower())
    return respelled[0].upper() + respelled[1:]
