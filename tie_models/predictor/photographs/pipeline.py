"""From a photograph and a sentence to a box, with no training. The values that pair up fill the masks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from inflection import singularize
from PIL import Image

from clevr_implicit_builder.expressions.wording import masks_per_attribute, texts
from clevr_implicit_builder.scenes.schema import EVERYTHING, Schema
from clevr_implicit_builder.scenes.vocabulary import MASK
from tie_models.modeling.checkpoints import quiet_transformers
from tie_models.modeling.tokens import from_pixels
from tie_models.predictor.answering import doubts
from tie_models.predictor.language.meaning import NOUN, Meaning
from tie_models.predictor.language.reader import read_sentence
from tie_models.predictor.language.text import checked_text
from tie_models.predictor.language.words import Vocabulary
from tie_models.predictor.matching import SURE, DetectedObjects, match
from tie_models.predictor.photographs.detectors import (
    AnyNounDetector,
    LabelDetector,
    Proposal,
    UnknownNoun,
    load_detector,
)
from tie_models.predictor.photographs.readers import Chances, ChatReader, ContrastiveReader, Crops, UnknownValues
from tie_models.predictor.result import AMBIGUOUS, NO_MATCH, NOT_UNDERSTOOD, OK, TieResult
from vl_common.boxes import centre
from vl_common.errors import UserError
from vl_common.images import ImageSource, load_image
from vl_common.models import contrastive
from vl_common.models.hub import public_name
from vl_common.models.naming import open_model
from vl_common.models.options import ModelOptions, warn_of_unused
from vl_common.models.processes import checked_device, process_group
from vl_common.models.revisions import find_model

DEFAULT_DETECTOR, DEFAULT_READER = "facebook/detr-resnet-50", "HuggingFaceTB/SmolVLM-500M-Instruct"
TRUTH = "truth"
"""As a detector's name, it says that each call brings the true boxes."""
MAX_CANDIDATES = 24
"""The most that are read. Each costs a crop, and among more, one pair alone is hardly ever alike."""
EVERYDAY_VALUES = {
    "color": ("black", "white", "gray", "red", "orange", "yellow", "green", "blue", "purple", "pink", "brown"),
    "material": ("metal", "wood", "plastic", "glass", "ceramic", "cloth", "leather", "paper", "stone"),
    "gender": ("male", "female"),
    "age": ("child", "adult"),
}
"""The values of attributes that no schema lists. "Shirt color" has those of "color"."""
_LABEL_ATTRIBUTES = ("type", "types", "kind", "kinds", "category", "class", "species")
_DEPTH = "Front and rear are judged by how low each box lies in the picture."


@dataclass(frozen=True)
class Candidate:
    label: str
    bbox: list[float]
    score: float
    """The detector's score."""
    values: dict[str, str | None]
    """The likeliest value of each attribute that the text needs, or None where the reader gave none."""
    probabilities: dict[str, float]
    """The reader's probability of each of those values."""


@dataclass(frozen=True)
class PhotographResult(TieResult):
    """Its `confidence` comes from the detector's scores and the reader's probabilities, and is not calibrated."""

    candidates: list[Candidate] = field(default_factory=list)
    """From left to right."""


@dataclass
class PhotographPipeline:
    """Finds the object that a sentence means, with pretrained models: one detects, and one reads attributes.

    Example:
        pipeline = PhotographPipeline.from_pretrained()
        result = pipeline("desk.jpg", "The left one of the two keyboards with the same color")
        print(result.status, result.bbox, result.candidates)
    """

    detector: LabelDetector | AnyNounDetector | None
    """None where each call brings the true boxes."""
    reader: ChatReader | ContrastiveReader
    schema: Schema | None = None
    detector_settings: dict[str, Any] = field(default_factory=lambda: {"name": TRUTH})

    @classmethod
    def from_pretrained(
        cls,
        detector: str | None = None,
        reader: str | None = None,
        *,
        schema: Schema | None = None,
        **model_options: Any,
    ) -> PhotographPipeline:
        """Load the detector now, and the reader when it is first needed.

        Args:
            detector: A `transformers` object detector or zero-shot detector, by default DETR; or "truth".
            reader: A contrastive model, a chat model, or the name under which `endpoint` serves one.
            schema: A dataset's. Its values are those that the reader chooses from.
            model_options: For the reader, such as `endpoint` and `device`, which the detector uses too.
        """
        options, reader = ModelOptions(**model_options), reader or DEFAULT_READER
        warn_of_unused({"prompt": options.prompt}, "on a reader")
        quiet_transformers()
        reads: ChatReader | ContrastiveReader
        if not options.endpoint and contrastive.is_contrastive(reader):
            options.warn_of_unused("on a contrastive reader", used=(*contrastive.OPTIONS, "prompt"))
            reads = ContrastiveReader(
                contrastive.ContrastiveModel(reader, options), bool(schema and not schema.photographs)
            )
        else:
            reads = ChatReader(open_model(reader, options), options)
        if detector == TRUTH:
            return cls(None, reads, schema)
        name, device = detector or DEFAULT_DETECTOR, checked_device(options.device or process_group().own_device())
        finds = load_detector(name, device, options.trust_remote_code)
        settings = {"name": public_name(name), "revision": find_model(name).revision, "threshold": finds.threshold}
        return cls(finds, reads, schema, settings)

    @property
    def settings(self) -> dict[str, Any]:
        """The models that answer, for results."""
        return {"detector": self.detector_settings, "reader": self.reader.settings}

    @cached_property
    def _values(self) -> Mapping[str, Sequence[str]]:
        own = dict(self.schema.values) if self.schema else {}
        return own | {name: values for name, values in EVERYDAY_VALUES.items() if name not in own}

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        if self.schema and not self.schema.photographs:
            return Vocabulary.of(self.schema)
        groups = [group.noun for group in self.schema.groups] if self.schema else []
        return Vocabulary(self._values, [*groups, *(self.detector.nouns if self.detector else ()), "people"], True)

    def __call__(
        self, image: ImageSource, text: str, boxes: Sequence[Sequence[float]] | None = None
    ) -> PhotographResult:
        """The detector "truth" needs `boxes`: `[x, y, width, height]` for each object that the text's noun names."""
        if (boxes is None) == (self.detector is None):
            raise UserError("the detector 'truth' needs a dataset's true boxes, and no other detector takes any")
        picture, text = load_image(image), checked_text(text)
        whole, reading = [0.0, 0.0, float(picture.width), float(picture.height)], read_sentence(text, self._vocabulary)
        if reading.meaning is None:
            return PhotographResult(text, text, whole, 0.0, NOT_UNDERSTOOD, list(reading.warnings))
        try:
            result = self._answer(picture, reading.meaning, boxes or (), whole)
        except (UnknownNoun, UnknownValues) as unknown:
            return PhotographResult(text, text, whole, 0.0, NOT_UNDERSTOOD, [str(unknown)])
        confidence = round(reading.certainty * result.confidence, 4)
        return replace(result, confidence=confidence, warnings=[*reading.warnings, *result.warnings])

    def _answer(
        self, picture: Image.Image, meaning: Meaning, boxes: Sequence[Sequence[float]], whole: list[float]
    ) -> PhotographResult:
        understood, nouns = meaning.wording(), _nouns_to_find(meaning)
        labels = {noun: self.detector.labels_of(noun) if self.detector else [singularize(nouns[0])] for noun in nouns}
        if self.detector:
            proposals = self.detector(picture, list(dict.fromkeys(label for each in labels.values() for label in each)))
            found = [each for each in proposals if each.score >= self.detector.threshold]
        else:
            found = proposals = [Proposal(singularize(nouns[0]), list(box), 1.0) for box in boxes]
        found.sort(key=lambda each: centre(each.bbox))
        if not found or (len(found) > MAX_CANDIDATES and meaning.attributes()):
            limit = f"; at most {MAX_CANDIDATES} are read" if found else ""
            reason = f"The detector found {len(found) or 'no'} {' and '.join(nouns)}{limit}."
            guess, status = proposals[0].bbox if proposals else whole, AMBIGUOUS if found else NO_MATCH
            return PhotographResult(understood, understood, guess, 0.0, status, [reason], understood)

        # True boxes come with no labels. Those of a row's comparison are all of its noun, and any other noun is read.
        groups = self.schema.groups if self.schema and not self.detector and not meaning.as_row() else ()
        read_nouns = {group.noun: group.where for group in groups if group.noun in nouns}
        names = list(dict.fromkeys([*meaning.attributes(), *(name for where in read_nouns.values() for name in where)]))
        chances = self._read(picture, found, names, labels if meaning.as_row() or self.detector else {})
        named = {noun: np.array([each.label in labels[noun] for each in found], float) for noun in nouns}
        shares = from_pixels([each.bbox for each in found], picture.size).double().numpy()
        is_clevr = bool(self.schema and not self.schema.photographs)
        objects = DetectedObjects(shares, np.full(len(found), SURE), {**chances, NOUN: named}, is_clevr)
        named |= {noun: objects.having(where) for noun, where in read_nouns.items()}
        matched = match(meaning, objects)
        candidates = [_candidate(each, index, chances, names) for index, each in enumerate(found)]
        pair, warnings = [candidates[index] for index in matched.pair], doubts(matched)
        if unread := sum(None in each.values.values() for each in candidates):
            warnings.append(f"The reader gave no value for {unread} of the {len(found)} candidates.")
        if not is_clevr and any(side in ("front", "behind") for part in meaning.parts() for side in part.sides):
            warnings.append(_DEPTH)
        scores = np.prod([each.score for each in pair or [candidates[matched.referent]]])
        confidence = float(matched.chance * scores) if matched.status == OK else 0.0
        prompt, explicit = _masked_and_filled(meaning, pair)
        bbox, boxes_of_pair = found[matched.referent].bbox, [each.bbox for each in pair]
        return PhotographResult(
            prompt, explicit, bbox, confidence, matched.status, warnings, understood, boxes_of_pair, candidates
        )

    def _read(
        self, picture: Image.Image, found: Sequence[Proposal], names: Sequence[str], labels: Mapping[str, list[str]]
    ) -> Chances:
        """Among "vehicles", the detector's label is the type. The reader is asked for everything else."""
        own = [each.label for each in found]
        by_label = {label: np.array([label == each for each in own], float) for label in own}
        covers_several = any(len(covered) > 1 for covered in labels.values())
        chances = {name: by_label for name in names if name in _LABEL_ATTRIBUTES and covers_several}
        to_read = {name: self._values_of(name, labels) for name in names if name not in chances}
        crops = Crops(picture, [each.bbox for each in found], own, self._vocabulary)
        return chances | (self.reader(crops, to_read) if to_read else {})

    def _values_of(self, name: str, nouns: Mapping[str, list[str]]) -> Sequence[str]:
        """The values that the reader chooses from, if they are known. A schema's group may narrow them."""
        for group in self.schema.groups if self.schema else ():
            if [group.noun] == list(nouns) and name in group.where:
                return group.where[name]
        return self._values.get(name) or self._values.get(name.rpartition(" ")[2], ())


def _nouns_to_find(meaning: Meaning) -> list[str]:
    """The text's nouns, and "objects" if the referent or a landmark has none, as in "the thing left of the dog"."""
    landmarks = [each.landmark for part in meaning.parts() for each in part.relations]
    for described in (meaning, *(each for each in landmarks if each.quantifier != "any")):
        while described.among and NOUN not in dict(described.values):
            described = described.among
        if NOUN not in dict(described.values) and not described.members:
            return [EVERYTHING, *meaning.nouns()]
    return meaning.nouns() or [EVERYTHING]


def _candidate(proposal: Proposal, index: int, chances: Chances, names: Sequence[str]) -> Candidate:
    values: dict[str, str | None] = {}
    probabilities = {}
    for name in names:
        probability, value = max(
            ((float(each[index]), value) for value, each in chances[name].items()), default=(0, "")
        )
        values[name], probabilities[name] = value if probability else None, round(probability, 4)
    return Candidate(*proposal, values, probabilities)


def _masked_and_filled(meaning: Meaning, pair: Sequence[Candidate]) -> tuple[str, str]:
    """TIE's prompt and explicit text. Only a meaning that a dataset's row could have gets masks."""
    if not (row := meaning.as_row()):
        return meaning.wording(), meaning.wording()
    kind, side, names, noun = row
    masks = masks_per_attribute(kind)
    values = [str(each.values[name]) for name in names for each in pair[:masks]] or [MASK] * (len(names) * masks)
    worded = texts(kind, side, names, values, noun=noun)
    return worded.prompt, worded.explicit
