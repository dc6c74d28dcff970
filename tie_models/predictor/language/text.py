"""Brings a user's expression into the form that the models were trained on."""

import re

from clevr_implicit_builder.scenes.vocabulary import SYNONYMS
from vl_common.errors import UserError

MAX_CHARACTERS = 300
_SPELLINGS = {**SYNONYMS, "colour": "color", "colours": "color", "colors": "color"}
_SPELLINGS |= {"shapes": "shape", "sizes": "size", "materials": "material"}


def checked_text(text: str) -> str:
    """Return the text with its spacing collapsed. Refuse one that is no string, has no word, or is too long."""
    if not isinstance(text, str):
        raise UserError(f"the text must be a string, not {type(text).__name__}")
    if len(text) > 100 * MAX_CHARACTERS or len(" ".join(text.split())) > MAX_CHARACTERS:
        raise UserError(f"the text has {len(text):,} characters; the limit is {MAX_CHARACTERS}")
    if not re.search(r"\w", text):
        raise UserError("the text is empty")
    return " ".join(text.split())


def tidied(text: str) -> str:
    """Return the text with the dataset's letter case and spacing, and no final full stop or comma before "and"."""
    cleaned = re.sub(r" ?, ?", ", ", checked_text(text).lower()).rstrip(". ").replace(", and ", " and ")
    return cleaned[0].upper() + cleaned[1:]


def normalise(text: str) -> str:
    """Return the `tidied` text, with the dataset's own words in place of "colour" and of CLEVR's synonyms."""
    respelled = re.sub(r"\w+", lambda word: _SPELLINGS.get(word[0], word[0]), tidied(text).lower())
    return respelled[0].upper() + respelled[1:]
