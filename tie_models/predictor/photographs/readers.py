"""Reads each candidate's attributes from a crop of that candidate alone, with a chat model or a contrastive one."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import product
from typing import TypedDict, cast

import numpy as np
from PIL import Image
from scipy.special import softmax

from clevr_implicit_builder.scenes.vocabulary import COLORS, MATERIALS, SHAPES, SIZES
from tie_models.predictor.language.words import Vocabulary
from tie_models.predictor.pictures.perspective import Array, size_chances
from vl_common.errors import UserError
from vl_common.models.asking import Question, ask
from vl_common.models.cache import ReplyCache, open_cache
from vl_common.models.contrastive import ContrastiveModel, crop
from vl_common.models.options import ModelOptions
from vl_common.models.protocol import Failure, ImageModel
from vl_common.replies import answer_of

QUESTION = "What is the {attribute} of the {label} in the middle of this picture? Answer with one word."
CAPTION, CLEVR_CAPTION = "a photo of a {}.", "a 3d render of a {}."
MIN_SIDE = 56
"""The least side of a crop, in pixels. Some chat models refuse a smaller image."""
MAX_WORDS, MOST_LISTED_VALUES = 3, 8
"""The longest reply that counts as a value, and the most values that a question offers."""

_CLEVR_WORDS = {"metal": "shiny metallic", "rubber": "matte rubber"}
_NO_VALUE = re.compile(r"\b(?:unknown|unclear|none|n/a|not|no|cannot|can't|sorry|unable)\b")

Chances = dict[str, dict[str, Array]]
"""Each candidate's chance of having a value, by attribute and value."""


class ReaderSettings(TypedDict, total=False):
    """What a result records of the reader. A chat model adds its own settings to these."""

    name: str
    revision: str
    question: str
    """What a chat model is asked."""
    caption: str
    """The pattern of the captions that a contrastive model scores."""


@dataclass(frozen=True)
class Crops:
    """The candidates that a reader is asked about."""

    image: Image.Image
    boxes: Sequence[Sequence[float]]
    labels: Sequence[str]
    vocabulary: Vocabulary

    def images(self) -> list[Image.Image]:
        return [crop(self.image, box) for box in self.boxes]


class UnknownValues(ValueError):
    """The error for an attribute that the reader cannot read. Its message names the attribute."""


def value_in(reply: str) -> str | None:
    """Return the value in a reply, such as "gray" in "The shirt is Grey.", or None where there is none."""
    answer = re.split(r"[.\n]", answer_of(reply).strip().lower())[0]
    if _NO_VALUE.search(answer):
        return None
    predicate = re.split(r"\b(?:is|are|it's)\b|:", answer)[-1]
    words = [word for word in re.findall(r"[^\W_]+", predicate) if word not in ("a", "an", "the")]
    return " ".join(words).replace("grey", "gray") if 1 <= len(words) <= MAX_WORDS else None


def _enlarged(image: Image.Image) -> Image.Image:
    scale = max(1.0, MIN_SIDE / min(image.size))
    return image.resize((round(image.width * scale), round(image.height * scale)), Image.Resampling.BICUBIC)


@dataclass
class ChatReader:
    """A reader that asks a chat model for each value in words. It can read any attribute, but gives no doubts."""

    model: ImageModel
    options: ModelOptions = field(default_factory=ModelOptions)
    replies: Callable[[], ReplyCache] | None = None
    """The function that gives a scoring run's cache. Without it, the cache is the one that `options` names."""

    @property
    def settings(self) -> ReaderSettings:
        return cast(ReaderSettings, {"name": self.model.name, "question": QUESTION, **self.model.settings})

    def __call__(self, crops: Crops, attributes: Mapping[str, Sequence[str]]) -> Chances:
        """Read each crop. `attributes` holds each one's values, if they are known. A failed request is an error."""
        images, questions = [_enlarged(image) for image in crops.images()], list[Question]()
        for name, values in attributes.items():
            offer = f" Choose from: {', '.join(values)}." if 0 < len(values) <= MOST_LISTED_VALUES else ""
            prompts = [QUESTION.format(attribute=name, label=label) + offer for label in crops.labels]
            questions += map(Question, images, prompts)
        own_cache = open_cache(self.options.cache, keep=not self.options.no_cache)
        with nullcontext(self.replies()) if self.replies else own_cache as cache:
            outcomes = iter(ask(self.model, questions, cache, quiet=True))
        chances: Chances = {name: {} for name in attributes}
        for name, index in product(attributes, range(len(images))):
            if isinstance(outcome := next(outcomes), Failure):
                raise UserError(f"the reader {self.model.name} gave no reply: {outcome.reason}")
            if words := value_in(outcome.text):
                kind = name if name in crops.vocabulary.attributes else name.rpartition(" ")[2]  # "shirt color"
                value = crops.vocabulary.value_of(kind, words) or words
                chances[name].setdefault(value, np.zeros(len(images)))[index] = 1
        return chances


@dataclass
class ContrastiveReader:
    """A reader that scores each crop against a caption for each value. It gives probabilities, and needs the values."""

    model: ContrastiveModel
    reads_clevr: bool = False

    @property
    def settings(self) -> ReaderSettings:
        caption = CLEVR_CAPTION if self.reads_clevr else CAPTION
        return {"name": self.model.name, "revision": self.model.revision, "caption": caption}

    def __call__(self, crops: Crops, attributes: Mapping[str, Sequence[str]]) -> Chances:
        if unlisted := [name for name, values in attributes.items() if not values]:
            raise UnknownValues(
                f'A contrastive reader needs the values of "{unlisted[0]}" from a schema; a chat model reads any.'
            )
        vectors = self.model.embed_images(crops.images())
        if self.reads_clevr:
            return self._clevr(crops, vectors)
        chances = {}
        for name, values in attributes.items():
            table = [
                self._probabilities(vector[None], [_caption(label, name, value) for value in values])[0]
                for vector, label in zip(vectors, crops.labels, strict=True)
            ]
            chances[name] = dict(zip(values, np.transpose(table), strict=True))
        return chances

    def _probabilities(self, vectors: Array, captions: Sequence[str]) -> Array:
        return softmax(self.model.logits(vectors, self.model.embed_texts(captions)).astype(float), 1)

    def _clevr(self, crops: Crops, vectors: Array) -> Chances:
        """Read CLEVR's objects. A caption names color, material and shape. The box gives the size, which crops hide."""
        names = product(COLORS, map(_CLEVR_WORDS.get, MATERIALS, MATERIALS), SHAPES)
        joint = self._probabilities(vectors, [CLEVR_CAPTION.format(" ".join(words)) for words in names])
        joint = joint.reshape(len(vectors), len(COLORS), len(MATERIALS), len(SHAPES))
        shapes = joint.sum((1, 2))
        tables = {
            "color": (COLORS, joint.sum((2, 3))),
            "material": (MATERIALS, joint.sum((1, 3))),
            "shape": (SHAPES, shapes),
            "size": (SIZES, size_chances(np.array(crops.boxes), crops.image.size, shapes)),
        }
        return {name: dict(zip(values, table.T, strict=True)) for name, (values, table) in tables.items()}


def _caption(label: str, attribute: str, value: str) -> str:
    """Return a caption such as "a photo of a red car." or "a photo of a person with a red shirt."."""
    part = attribute.rpartition(" ")[0]
    return CAPTION.format(f"{label} with a {value} {part}" if part else f"{value} {label}")
