"""From a photograph and a sentence to a box. The values that pair up fill the masks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from clevr_implicit_builder.expressions.wording import masks_per_attribute, texts
from clevr_implicit_builder.scenes.vocabulary import MASK
from tie_models.predictor.language.text import checked_text
from tie_models.predictor.photographs.reader import QUESTION, Reader
from tie_models.predictor.photographs.sentences import EXAMPLE, NotAComparison, Sentence, read_sentence
from tie_models.predictor.result import AMBIGUOUS, NO_MATCH, NOT_UNDERSTOOD, OK, TieResult
from vl_common.boxes import centre
from vl_common.images import ImageSource, load_image
from vl_common.models.naming import open_model
from vl_common.models.processes import checked_device, process_group
from vl_common.models.revisions import find_model

if TYPE_CHECKING:
    from tie_models.predictor.photographs.detectors import AnyNounDetector, LabelDetector, Proposal

DEFAULT_DETECTOR, DEFAULT_READER = "facebook/detr-resnet-50", "HuggingFaceTB/SmolVLM-500M-Instruct"
MAX_CANDIDATES = 24
"""Each costs a question for every attribute. Among more, one pair alone is hardly ever alike."""
_LABEL_ATTRIBUTES = ("type", "types", "kind", "kinds", "category", "class", "species")
_LOCAL_TOKENS, _SERVED_TOKENS = 16, 1024  # a served model may think first


@dataclass(frozen=True)
class Candidate:
    label: str
    bbox: list[float]
    score: float
    """The detector's."""
    values: dict[str, str | None]
    """By attribute. None where the reader gave no value, or was not asked."""


@dataclass(frozen=True)
class PhotographResult(TieResult):
    """Its `confidence` is the product of the pair's detector scores, or 0 unless "ok". It is not calibrated."""

    candidates: list[Candidate] = field(default_factory=list)
    """From left to right."""


Pair = tuple[Candidate, Candidate]


def _towards(side: str, box: Sequence[float]) -> float:
    """A photograph has no depth, so what meets the ground lower in it counts as nearer."""
    extent = centre(box)[0] if side in ("left", "right") else box[1] + box[3]
    return extent if side in ("right", "front") else -extent


def fitting_pairs(candidates: Sequence[Candidate], sentence: Sentence) -> list[Pair]:
    """The pairs that meet the comparison, each with its referent first, and the best detected pair first."""
    known = [each for each in candidates if None not in each.values.values()]
    known.sort(key=lambda each: -_towards(sentence.side, each.bbox))
    same = sentence.kind == "same"
    pairs = [
        (first, second)
        for first, second in combinations(known, 2)
        if all((first.values[name] == second.values[name]) == same for name in sentence.attributes)
    ]
    return sorted(pairs, key=lambda pair: -pair[0].score * pair[1].score)


def _doubts(sentence: Sentence, candidates: Sequence[Candidate]) -> list[str]:
    doubts = []
    if sentence.left_out:
        doubts.append(f"These words played no part: {', '.join(sentence.left_out)}.")
    if sentence.side in ("front", "behind"):
        doubts.append("Front and rear are judged by how low each box ends in the picture.")
    unread = sum(None in each.values.values() for each in candidates)
    if unread and 2 <= len(candidates) <= MAX_CANDIDATES:
        doubts.append(
            f"The reader gave no value for {unread} of the {len(candidates)} candidates, so they are in no pair."
        )
    return doubts


def _status(sentence: Sentence, candidates: int, pairs: int) -> tuple[str, list[str]]:
    if candidates < 2:
        return NO_MATCH, [f"The detector found {candidates} of the two {sentence.noun} that the text needs."]
    if candidates > MAX_CANDIDATES:
        return AMBIGUOUS, [f"The detector found {candidates} {sentence.noun}; at most {MAX_CANDIDATES} are read."]
    if pairs == 1:
        return OK, []
    if pairs == 0:
        return NO_MATCH, [f"No two of the {candidates} {sentence.noun} fit the text."]
    return AMBIGUOUS, [f"{pairs} pairs among the {candidates} {sentence.noun} fit the text."]


@dataclass
class PhotographPipeline:
    detector: LabelDetector | AnyNounDetector
    reader: Reader
    settings: dict[str, Any] = field(default_factory=dict)
    """The models that answer, for results."""

    @classmethod
    def from_pretrained(
        cls,
        detector: str | None = None,
        reader: str | None = None,
        *,
        endpoint: str | None = None,
        device: str | None = None,
        trust_remote_code: bool = False,
        max_new_tokens: int | None = None,
        concurrency: int | None = None,
        timeout: float | None = None,
        cache: str | Path | None = None,
        keep_replies: bool = True,
    ) -> PhotographPipeline:
        """Load the detector now, and the reader at its first question.

        Args:
            detector: A `transformers` object detector or zero-shot detector; by default DETR.
            reader: A chat model, or the name under which `endpoint` serves one; by default SmolVLM-500M.
            cache, keep_replies: The folder of the reply cache, and whether to use it.
        """
        from tie_models.modeling.checkpoints import quiet_transformers
        from tie_models.predictor.photographs.detectors import load_detector

        detector, device = detector or DEFAULT_DETECTOR, checked_device(device or process_group().own_device())
        model = open_model(
            reader or DEFAULT_READER,
            endpoint=endpoint,
            max_new_tokens=max_new_tokens or (_SERVED_TOKENS if endpoint else _LOCAL_TOKENS),
            concurrency=concurrency,
            timeout=timeout,
            device=device,
            trust_remote_code=trust_remote_code,
        )
        quiet_transformers()
        finder = load_detector(detector, device, trust_remote_code)
        settings = {
            "detector": {"name": detector, "revision": find_model(detector).revision, "threshold": finder.threshold},
            "reader": {"name": model.name, "question": QUESTION, **model.settings},
        }
        return cls(finder, Reader(model, Path(cache) if cache else None, keep_replies), settings)

    def __call__(self, image: ImageSource, text: str) -> PhotographResult:
        from tie_models.predictor.photographs.detectors import UnknownNoun

        picture = load_image(image)
        whole = [0.0, 0.0, float(picture.width), float(picture.height)]
        try:
            sentence = read_sentence(checked_text(text))
            proposals = self.detector(picture, sentence.noun)
        except NotAComparison as lack:
            reason = f'The text is not a comparison like "{EXAMPLE}": {lack}.'
            return PhotographResult(text, text, whole, 0.0, NOT_UNDERSTOOD, [reason])
        except UnknownNoun as unknown:
            return PhotographResult(text, text, whole, 0.0, NOT_UNDERSTOOD, [str(unknown)])
        found = [each for each in proposals if each.score >= self.detector.threshold]
        candidates = self._candidates(picture, sorted(found, key=lambda each: centre(each.bbox)), sentence)
        pairs = fitting_pairs(candidates, sentence)
        status, reasons = _status(sentence, len(candidates), len(pairs))
        members = pairs[0][: masks_per_attribute(sentence.kind)] if pairs else ()
        values = [str(each.values[name]) for name in sentence.attributes for each in members]
        blanks = [MASK] * (len(sentence.attributes) * masks_per_attribute(sentence.kind))
        worded = texts(sentence.kind, sentence.side, sentence.attributes, values or blanks, noun=sentence.noun)
        guesses = [pairs[0][0].bbox] if pairs else [each.bbox for each in found or proposals[:1]]
        return PhotographResult(
            prompt=worded.prompt,
            explicit=worded.explicit,
            bbox=max(guesses, key=lambda box: _towards(sentence.side, box), default=whole),
            confidence=round(pairs[0][0].score * pairs[0][1].score, 4) if status == OK else 0.0,
            status=status,
            warnings=[*reasons, *_doubts(sentence, candidates)],
            understood=worded.expression,
            pair=[each.bbox for each in pairs[0]] if pairs else [],
            candidates=candidates,
        )

    def _candidates(self, picture: Image.Image, found: Sequence[Proposal], sentence: Sentence) -> list[Candidate]:
        """Among "vehicles", the detector's label is the type. The reader is asked for everything else."""
        covers_several = self.detector.covers_several_labels(sentence.noun)
        by_label = [name for name in sentence.attributes if name in _LABEL_ATTRIBUTES and covers_several]
        to_read = [name for name in sentence.attributes if name not in by_label]
        if not 2 <= len(found) <= MAX_CANDIDATES:
            return [Candidate(*each, dict.fromkeys(sentence.attributes)) for each in found]
        asked = [(each.bbox, each.label, name) for each in found for name in to_read]
        answers = iter(self.reader(picture, asked) if asked else ())
        return [
            Candidate(*each, {name: each.label if name in by_label else next(answers) for name in sentence.attributes})
            for each in found
        ]
