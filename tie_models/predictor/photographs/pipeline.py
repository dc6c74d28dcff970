"""From a photograph and a sentence to a box, with no training. The values that pair up fill the masks."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import NotRequired, TypedDict

import numpy as np
from inflection import singularize
from PIL import Image

from clevr_implicit_builder.expressions.kinds import comparison_kind
from clevr_implicit_builder.expressions.wording import texts
from clevr_implicit_builder.scenes.schema import EVERYTHING, Schema
from clevr_implicit_builder.scenes.vocabulary import MASK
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
from tie_models.predictor.photographs.readers import ChatReader, ContrastiveReader, Crops, ReaderSettings, UnknownValues
from tie_models.predictor.result import AMBIGUOUS, NO_MATCH, NOT_UNDERSTOOD, OK, TRUTH, TieResult
from vl_common.boxes import centre
from vl_common.errors import UserError
from vl_common.images import ImageSource, load_image
from vl_common.models import contrastive
from vl_common.models.cache import ReplyCache
from vl_common.models.hub import public_name
from vl_common.models.naming import open_model
from vl_common.models.options import ModelOptions, warn_of_unused
from vl_common.models.processes import checked_device, process_group
from vl_common.models.revisions import find_model

DEFAULT_DETECTOR, DEFAULT_READER = "facebook/detr-resnet-50", "HuggingFaceTB/SmolVLM-500M-Instruct"
MAX_CANDIDATES = 24
"""The most candidates that are read. Each costs a crop, and among more, one pair alone is hardly ever alike."""
EVERYDAY_VALUES = {
    "color": ("black", "white", "gray", "red", "orange", "yellow", "green", "blue", "purple", "pink", "brown"),
    "material": ("metal", "wood", "plastic", "glass", "ceramic", "cloth", "leather", "paper", "stone"),
    "gender": ("male", "female"),
    "age": ("child", "adult"),
}
"""The values of attributes that no schema lists. "Shirt color" has those of "color"."""
_LABEL_ATTRIBUTES = ("type", "types", "kind", "kinds", "category", "class", "species")
_DEPTH = "Front and rear are judged by how low each box lies in the picture."

Boxes = Sequence[Sequence[float]]


class DetectorSettings(TypedDict):
    """What a result records of the detector. With true boxes, there is only the name."""

    name: str
    revision: NotRequired[str]
    threshold: NotRequired[float]


class PipelineSettings(TypedDict):
    """What a result records of both models."""

    detector: DetectorSettings
    reader: ReaderSettings


@dataclass(frozen=True)
class Candidate:
    """An object that the detector found, with what the reader took it to be."""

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
    """An answer about a photograph.

    Its `confidence` comes from the detector's scores and the reader's probabilities, and is not calibrated.
    """

    candidates: list[Candidate] = field(default_factory=list)
    """The objects that the text's nouns name, from left to right."""


@dataclass
class PhotographPipeline:
    """Finds the object that a sentence means, with pretrained models: one detects, and one reads attributes.

    Example:
        pipeline = PhotographPipeline.from_pretrained()
        result = pipeline("desk.jpg", "The left one of the two keyboards with the same color")
        print(result.status, result.bbox, result.candidates)
    """

    detector: LabelDetector | AnyNounDetector | None
    """The model that proposes candidates, or None where each call brings the true boxes."""
    reader: ChatReader | ContrastiveReader
    schema: Schema | None = None
    detector_settings: DetectorSettings = field(default_factory=lambda: DetectorSettings(name=TRUTH))

    @classmethod
    def from_pretrained(
        cls,
        detector: str | None = None,
        reader: str | None = None,
        *,
        schema: Schema | None = None,
        endpoint: str | None = None,
        api_key_env: str | None = None,
        device: str | None = None,
        options: ModelOptions | None = None,
        replies: Callable[[], ReplyCache] | None = None,
    ) -> PhotographPipeline:
        """Load the detector now, and the reader when it is first needed.

        Args:
            detector: A `transformers` object detector or zero-shot detector, by default DETR; or "truth".
            reader: A contrastive model, a chat model, or the name under which `endpoint` serves one.
            schema: A dataset's schema. Its values are those that the reader chooses from.
            endpoint: The address of an OpenAI-compatible server that serves the reader.
            api_key_env: The environment variable that holds that server's key.
            device: Where the local models run. The default is the GPU, if there is one.
            options: Any other way of asking the reader, such as `ModelOptions(timeout=60)`.
            replies: A function that gives the cache of a scoring run, so that a chat reader's replies are kept there.

        Returns:
            The pipeline, ready to be called.

        Example:
            pipeline = PhotographPipeline.from_pretrained(reader="google/siglip-base-patch16-224")
        """
        options, reader = options or ModelOptions(), reader or DEFAULT_READER
        options = replace(
            options,
            endpoint=endpoint or options.endpoint,
            api_key_env=api_key_env or options.api_key_env,
            device=device or options.device,
        )
        warn_of_unused({"prompt": options.prompt}, "on a reader")
        reads: ChatReader | ContrastiveReader
        if not options.endpoint and contrastive.is_contrastive(reader):
            options.warn_of_unused("on a contrastive reader", used=(*contrastive.OPTIONS, "prompt"))
            reads = ContrastiveReader(contrastive.ContrastiveModel(reader, options), _is_clevr(schema))
        else:
            reads = ChatReader(open_model(reader, options), options, replies)
        if detector == TRUTH:
            return cls(None, reads, schema)
        name, device = detector or DEFAULT_DETECTOR, checked_device(options.device or process_group().own_device())
        finds = load_detector(name, device, options.trust_remote_code)
        settings = DetectorSettings(
            name=public_name(name), revision=find_model(name).revision, threshold=finds.threshold
        )
        return cls(finds, reads, schema, settings)

    @property
    def settings(self) -> PipelineSettings:
        """The names and versions of the two models, as results record them."""
        return {"detector": self.detector_settings, "reader": self.reader.settings}

    @cached_property
    def _values(self) -> Mapping[str, Sequence[str]]:
        own = dict(self.schema.values) if self.schema else {}
        return own | {name: values for name, values in EVERYDAY_VALUES.items() if name not in own}

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        if self.schema and _is_clevr(self.schema):
            return Vocabulary.of(self.schema)
        groups = [group.noun for group in self.schema.groups] if self.schema else []
        return Vocabulary(self._values, [*groups, *(self.detector.nouns if self.detector else ()), "people"], True)

    def __call__(self, image: ImageSource, text: str, boxes: Boxes | None = None) -> PhotographResult:
        """Find the object that a sentence means.

        Args:
            image: A path, encoded bytes or a Pillow image.
            text: The sentence, of up to 300 characters.
            boxes: Only for the detector "truth": `[x, y, width, height]` for each object that the text's noun names.

        Returns:
            The box, the status, and every candidate with the values that the reader gave it.
        """
        if (boxes is None) == (self.detector is None):
            raise UserError("the detector 'truth' needs a dataset's true boxes, and no other detector takes any")
        picture, text = load_image(image), checked_text(text)
        reading = read_sentence(text, self._vocabulary)
        refusal = PhotographResult(text, text, _whole(picture), 0.0, NOT_UNDERSTOOD, list(reading.warnings))
        if reading.meaning is None:
            return refusal
        try:
            result = self._answer(picture, reading.meaning, boxes or ())
        except (UnknownNoun, UnknownValues) as unknown:
            return replace(refusal, warnings=[str(unknown)])
        confidence = round(reading.certainty * result.confidence, 4)
        return replace(result, confidence=confidence, warnings=[*reading.warnings, *result.warnings])

    def _answer(self, picture: Image.Image, meaning: Meaning, boxes: Boxes) -> PhotographResult:
        nouns = _nouns_to_find(meaning)
        if self.detector:
            labels = {noun: self.detector.labels_of(noun) for noun in nouns}
            proposals = self.detector(picture, list(dict.fromkeys(chain(*labels.values()))))
            found = [each for each in proposals if each.score >= self.detector.threshold]
        else:
            labels = {noun: [singularize(nouns[0])] for noun in nouns}
            found = proposals = [Proposal(singularize(nouns[0]), list(box), 1.0) for box in boxes]
        if found and (len(found) <= MAX_CANDIDATES or not meaning.attributes()):
            found.sort(key=lambda each: centre(each.bbox))
            guessed = [name for name in meaning.attributes() if not _is_the_label(name, labels)]
            return _result(meaning, found, self._read(picture, found, meaning, labels), guessed)
        limit = f"; at most {MAX_CANDIDATES} are read" if found else ""
        reason = f"The detector found {len(found) or 'no'} {' and '.join(nouns)}{limit}."
        guess = proposals[0].bbox if proposals else _whole(picture)
        status = AMBIGUOUS if found else NO_MATCH
        return PhotographResult(*_masked_and_filled(meaning, []), guess, 0.0, status, [reason], meaning.wording())

    def _read(
        self, picture: Image.Image, found: Sequence[Proposal], meaning: Meaning, labels: Mapping[str, list[str]]
    ) -> DetectedObjects:
        """Give the candidates the values that the meaning needs. `labels` holds those that each noun covers."""
        own = [each.label for each in found]
        groups = {each.noun: each.where for each in (self.schema.groups if self.schema else ()) if each.noun in labels}
        # A row's candidates are all of its group, which narrows the values. Other true boxes must be told apart.
        row = meaning.as_row()
        values = {**self._values, **groups.get(row.noun, {})} if row else self._values
        unlabelled = {} if row or self.detector else groups
        names = list(dict.fromkeys(chain(meaning.attributes(), *unlabelled.values())))
        by_label = {label: np.isin(own, label).astype(float) for label in own}
        chances = {name: by_label for name in names if _is_the_label(name, labels)}
        if to_read := [name for name in names if name not in chances]:
            listed = {name: values.get(name) or values.get(name.rpartition(" ")[2], ()) for name in to_read}
            chances |= self.reader(Crops(picture, [each.bbox for each in found], own, self._vocabulary), listed)

        shares = from_pixels([each.bbox for each in found], picture.size).double().numpy()
        objects = DetectedObjects(shares, np.full(len(found), SURE), chances, _is_clevr(self.schema))
        named = {noun: np.isin(own, covered).astype(float) for noun, covered in labels.items()}
        named |= {noun: objects.having(where) for noun, where in unlabelled.items()}
        return replace(objects, values={**chances, NOUN: named})


def _is_the_label(attribute: str, labels: Mapping[str, list[str]]) -> bool:
    """Say whether the detector's label gives an attribute, as it gives the type among "vehicles"."""
    return attribute in _LABEL_ATTRIBUTES and any(len(covered) > 1 for covered in labels.values())


def _is_clevr(schema: Schema | None) -> bool:
    return schema is not None and not schema.photographs


def _whole(picture: Image.Image) -> list[float]:
    return [0.0, 0.0, float(picture.width), float(picture.height)]


def _guesses(attribute: str, candidates: Sequence[Candidate], answer: Candidate | None) -> str:
    """Return the warning that shows the reader's guess at one attribute of every candidate."""
    guesses = []
    for candidate in candidates:
        value, probability = candidate.values[attribute], candidate.probabilities[attribute]
        notes = ["the answer"] if candidate is answer else []
        if value and round(probability, 2) < 1:
            notes.append(f"{probability:.0%} sure")
        guesses.append(f"{value} ({', '.join(notes)})" if value and notes else value or "unknown")
    return f"This rests on the reader's guess at each candidate's {attribute}. From the left: {', '.join(guesses)}."


def _result(
    meaning: Meaning, found: Sequence[Proposal], objects: DetectedObjects, guessed: Sequence[str]
) -> PhotographResult:
    """Match the meaning against the candidates. `guessed` names the attributes whose values the reader gave."""
    matched = match(meaning, objects)
    candidates = [_candidate(each, index, objects, meaning.attributes()) for index, each in enumerate(found)]
    referent, pair = candidates[matched.referent], [candidates[index] for index in matched.pair]
    warnings = doubts(matched)
    warnings += [_guesses(name, candidates, referent if matched.status == OK else None) for name in guessed]
    if unread := sum(None in each.values.values() for each in candidates):
        warnings.append(f"The reader gave no value for {unread} of the {len(found)} candidates.")
    if not objects.on_clevr_ground and any({"front", "behind"} & set(part.sides) for part in meaning.parts()):
        warnings.append(_DEPTH)
    confidence = 0.0
    if matched.status == OK:
        confidence = matched.chance * math.prod(each.score for each in pair or [referent])
    return PhotographResult(
        *_masked_and_filled(meaning, pair),
        referent.bbox,
        confidence,
        matched.status,
        warnings,
        meaning.wording(),
        [each.bbox for each in pair],
        candidates,
    )


def _nouns_to_find(meaning: Meaning) -> list[str]:
    """Return the text's nouns, and "objects" if a referent or landmark has none, as in "the thing behind the dog"."""
    landmarks = [each.landmark for part in meaning.parts() for each in part.relations]
    for described in (meaning, *(each for each in landmarks if each.quantifier != "any")):
        while described.among and NOUN not in dict(described.values):
            described = described.among
        if NOUN not in dict(described.values) and not described.members:
            return [EVERYTHING, *meaning.nouns()]
    return meaning.nouns() or [EVERYTHING]


def _candidate(proposal: Proposal, index: int, objects: DetectedObjects, names: Sequence[str]) -> Candidate:
    candidate = Candidate(*proposal, {}, {})
    for name in names:
        chances = {value: float(each[index]) for value, each in objects.values[name].items() if each[index]}
        candidate.values[name] = max(chances, key=chances.__getitem__, default=None)
        candidate.probabilities[name] = round(max(chances.values(), default=0.0), 4)
    return candidate


def _masked_and_filled(meaning: Meaning, pair: Sequence[Candidate]) -> tuple[str, str]:
    """Return TIE's prompt and explicit text. Only a meaning that a dataset's row could have gets masks."""
    if not (row := meaning.as_row()):
        return meaning.wording(), meaning.wording()
    kind, side, names, noun = row
    masks = comparison_kind(kind).masks
    values = [str(each.values[name]) for name in names for each in pair[:masks]] or [MASK] * (len(names) * masks)
    worded = texts(kind, side, names, values, noun=noun)
    return worded.prompt, worded.explicit
