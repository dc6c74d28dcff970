"""Puts TIE's answer, the sentence's meaning and the detections together into a result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from clevr_implicit_builder.scenes.schema import Schema
from clevr_implicit_builder.scenes.vocabulary import SIDE_WORDS
from tie_models.modeling.tokens import BOX
from tie_models.predictor.calibration import CLEAR_LEAD, evidence
from tie_models.predictor.language.meaning import Meaning, Reading
from tie_models.predictor.matching import Match, match
from tie_models.predictor.pictures.sight import Sight
from tie_models.predictor.result import AMBIGUOUS, NO_MATCH, NOT_UNDERSTOOD, OK, TieResult
from vl_common.boxes import HIT_IOU, iou

NO_SCENE = "The picture does not seem to show a CLEVR scene: cubes, spheres and cylinders on a gray ground."
OVERRULED = "The grounder chose an object that does not fit the text, so the box is the detector's."
DISPUTED = "The grounder's box is not on the object that the detections single out."
DOUBTFUL = "Some of the objects are hard to make out, so the answer may be wrong."


@dataclass(frozen=True)
class Question:
    reading: Reading
    sight: Sight
    wording: str
    """The dataset's wording for the meaning or, without a meaning, the text itself."""
    among: Sequence[int] | None = None
    """In a photograph, the objects that the text's noun names."""

    @property
    def needs_tie(self) -> bool:
        """The detections answer the rest. Where nothing was understood, TIE's box is still the best guess."""
        return self.reading.meaning is None or self.reading.meaning.suits_tie


class TieAnswer(NamedTuple):
    prompt: str
    explicit: str
    box: torch.Tensor
    confidence: float
    """The cloze model's probability of its words, times the grounder's confidence. It is not calibrated."""


def _reasons(meaning: Meaning, found: Match) -> list[str]:
    what = f"with {meaning.comparison()}" if meaning.compares else f'"{meaning.wording().lower()}"'
    if found.status == NO_MATCH:
        return [f"No pair {what} was found." if meaning.compares else f"No object fits {what}."]
    if found.status == AMBIGUOUS:
        if meaning.compares and meaning.side is None and found.count == 1:
            return ["One pair fits, but the text does not say which of the two: left, right, front or rear."]
        count = found.count if found.count > 1 else "Several"
        return [f"{count} pairs {what} were found." if meaning.compares else f"{count} objects fit {what}."]
    reasons = [DOUBTFUL] if found.chance < 0.5 else []
    if meaning.side and found.lead < CLEAR_LEAD:
        reasons.append(f"Two objects are nearly level, so it is unclear which is the {SIDE_WORDS[meaning.side]} one.")
    return reasons


def answer(
    question: Question, tie: TieAnswer | None, schema: Schema, calibration: Callable[[Mapping[str, float]], float]
) -> TieResult:
    """`tie` is None unless the question needs it."""
    reading, sight = question.reading, question.sight
    meaning, warnings = reading.meaning, [*reading.warnings, *([] if sight.is_scene else [NO_SCENE])]
    prompt, explicit = (tie.prompt, tie.explicit) if tie else (question.wording, question.wording)
    if meaning is None:
        assert tie is not None
        return TieResult(prompt, explicit, sight.to_picture(tie.box), 0.0, NOT_UNDERSTOOD, warnings)

    found = match(meaning, sight.objects, schema, question.among)
    boxes = [sight.to_picture(sight.objects[index, BOX]) for index in found.members]
    bbox = sight.to_picture(tie.box) if tie else boxes[0]
    if not sight.is_scene:
        return TieResult(prompt, explicit, bbox, 0.0, NO_MATCH, warnings, question.wording)

    warnings += _reasons(meaning, found)
    confidence = calibration(evidence(found, sight, reading.certainty))
    if found.status == OK and iou(bbox, boxes[0]) < HIT_IOU:
        if schema.photographs:  # there the detector is no surer than the grounder
            confidence = min(confidence, 0.5)
            warnings.append(DISPUTED)
        else:
            bbox = boxes[0]
            warnings.append(OVERRULED)
    shows_pair = meaning.compares and found.status != NO_MATCH and (found.status == OK or found.count == 1)
    pair = boxes if shows_pair else []
    return TieResult(prompt, explicit, bbox, round(confidence, 4), found.status, warnings, question.wording, pair)
