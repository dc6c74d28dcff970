"""Reads a text against a picture: with the sentence reader for CLEVR, and by a dataset's own words for photographs."""

import re

from clevr_implicit_builder.checks.solver import Unsolvable, read_expression
from clevr_implicit_builder.expressions.wording import masks_per_attribute, texts
from clevr_implicit_builder.scenes.schema import Schema
from tie_models.modeling.tokens import describe
from tie_models.predictor.answering import Question
from tie_models.predictor.language.meaning import Meaning, Reading
from tie_models.predictor.language.reader import read_sentence
from tie_models.predictor.language.text import normalise, tidied
from tie_models.predictor.pictures.sight import Sight


def clevr_question(text: str, sight: Sight) -> Question:
    reading = read_sentence(text)
    return Question(reading, sight, reading.meaning.wording() if reading.meaning else normalise(text))


def _wording(kind: str, side: str, noun: str, attributes: list[str]) -> str:
    blanks = [""] * (len(attributes) * masks_per_attribute(kind))
    return texts(kind, side, attributes, blanks, noun=noun).expression


def photograph_question(text: str, sight: Sight, schema: Schema) -> Question:
    """The text must name a side, "two" and a group's noun, "same" or "different", and some of its attributes."""
    text = re.sub(r"(?i)\b(left|right)-?most\b", r"\1", tidied(text))
    for name in schema.attributes:
        text = re.sub(rf"\b{re.sub('colou?r', 'colou?r', re.escape(name))}s?\b", name.replace("\\", r"\\"), text)
    try:
        read = read_expression(text, describe(sight.objects, sight.size, schema), schema.stored())
    except Unsolvable:
        read = None
    if read is None or not read.attributes or read.side not in schema.sides:
        example = _wording("same", "left", schema.groups[0].noun, [schema.groups[0].attributes[0]])
        return Question(Reading(None, 0.0, (f'This run reads only comparisons such as "{example}".',)), sight, text)
    names = tuple(dict.fromkeys(read.attributes))
    meaning = Meaning(same=names, side=read.side) if read.kind == "same" else Meaning(different=names, side=read.side)
    return Question(Reading(meaning), sight, _wording(read.kind, read.side, read.noun, list(names)), read.candidates)
