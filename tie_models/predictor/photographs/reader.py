"""Asks a chat model for each candidate's values, from a crop of that candidate alone."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from vl_common.errors import UserError
from vl_common.models.asking import Question, ask
from vl_common.models.cache import open_cache
from vl_common.models.protocol import Failure, ImageModel
from vl_common.replies import answer_of

QUESTION = "What is the {attribute} of the {label} in the middle of this picture? Answer with one word."
MARGIN = 0.1
"""Of a box's sides, all around it."""
MIN_SIDE = 56
"""In pixels. Some models refuse a smaller image."""
MAX_WORDS = 3

_NO_VALUE = re.compile(r"\b(?:unknown|unclear|none|n/a|not|no|cannot|can't|sorry|unable)\b")


def crop_of(image: Image.Image, box: Sequence[float]) -> Image.Image:
    x, y, width, height = box
    left, top = max(0, x - MARGIN * width), max(0, y - MARGIN * height)
    right, bottom = min(image.width, x + (1 + MARGIN) * width), min(image.height, y + (1 + MARGIN) * height)
    crop = image.crop((math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom)))
    scale = max(1.0, MIN_SIDE / min(crop.size))
    return crop.resize((round(crop.width * scale), round(crop.height * scale)), Image.Resampling.BICUBIC)


def value_in(reply: str) -> str | None:
    """The value in a form that can be compared: "The shirt is Grey." gives "gray". None where there is none."""
    answer = re.split(r"[.\n]", answer_of(reply).strip().lower())[0]
    if _NO_VALUE.search(answer):
        return None
    predicate = re.split(r"\b(?:is|are|it's)\b|:", answer)[-1]
    words = [word for word in re.findall(r"[^\W_]+", predicate) if word not in ("a", "an", "the")]
    return " ".join(words).replace("grey", "gray") if 1 <= len(words) <= MAX_WORDS else None


@dataclass
class Reader:
    model: ImageModel
    cache: Path | None = None
    keep_replies: bool = True

    def __call__(self, image: Image.Image, asked: Sequence[tuple[Sequence[float], str, str]]) -> list[str | None]:
        """The value for each box, label and attribute. A request that fails is an error, never an unknown value."""
        questions = [
            Question(crop_of(image, box), QUESTION.format(attribute=attribute, label=label))
            for box, label, attribute in asked
        ]
        with open_cache(self.cache, keep=self.keep_replies) as cache:
            outcomes = ask(self.model, questions, cache, quiet=True)
        values = []
        for outcome in outcomes:
            if isinstance(outcome, Failure):
                raise UserError(f"the reader {self.model.name} gave no reply: {outcome.reason}")
            values.append(value_in(outcome.text))
        return values
