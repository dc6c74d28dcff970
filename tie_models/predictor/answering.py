"""Puts TIE's answer, the sentence's meaning and the detections together into a result, with a calibrated confidence."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache

from clevr_implicit_builder.expressions.kinds import comparison_kind
from clevr_implicit_builder.expressions.wording import texts
from clevr_implicit_builder.scenes.schema import Schema
from tie_models.modeling.tie import TieAnswer
from tie_models.modeling.tokens import BOX, SCORE
from tie_models.predictor.language.meaning import Meaning, Reading
from tie_models.predictor.matching import CLEAR_LEAD, DetectedObjects, Match, match
from tie_models.predictor.pictures.search import DetectedScene
from tie_models.predictor.result import NO_MATCH, NOT_UNDERSTOOD, OK, TieResult
from tie_models.runs import BUNDLED
from vl_common.boxes import HIT_IOU, iou
from vl_common.files.formats import Format

CALIBRATION = Format("TIE calibration", 1)
BUNDLED_CALIBRATION = BUNDLED / "calibration.json"

NO_SCENE = "The picture does not seem to show a CLEVR scene: cubes, spheres and cylinders on a gray ground."
OVERRULED = "The grounder chose an object that does not fit the text, so the box is the detector's."
DISPUTED = "The grounder's box is not on the object that the detections single out."
DOUBTFUL = "Some of the objects are hard to make out, so the answer may be wrong."
NEARLY_LEVEL = "Two objects are nearly level, so they may have been taken in the wrong order."

Calibration = Callable[[Mapping[str, float]], float]
"""A function from the evidence for an answer to the chance that it is right."""


@dataclass(frozen=True)
class _LogisticRegression:
    weights: Mapping[str, float]
    intercept: float

    def __call__(self, evidence: Mapping[str, float]) -> float:
        logit = self.intercept + sum(self.weights[name] * value for name, value in evidence.items())
        return 1 / (1 + math.exp(-logit))


@cache
def bundled_calibration() -> Calibration:
    """Return the calibration that was fitted for the bundled models."""
    stored = CALIBRATION.read(BUNDLED_CALIBRATION)
    return _LogisticRegression(stored["weights"], stored["intercept"])


def _evidence(found: Match, scene: DetectedScene) -> dict[str, float]:
    chance = min(max(found.chance, 1e-4), 0.995)
    return {
        "match": math.log(chance / (1 - chance)),
        "level": 1 - min(found.lead / CLEAR_LEAD, 1.0),
        "referent score": float(scene.objects[found.referent, SCORE]),
        "perspective": scene.fit,
        "reframed": float(not scene.view.is_whole(scene.size)),
    }


def trained_wording(meaning: Meaning, schema: Schema) -> str | None:
    """Return the meaning as the cloze model and the grounders learnt it, or None if they learnt no such text."""
    if not (row := meaning.as_row()):
        return None
    kind, side, names, noun = row
    if side not in schema.sides or not any(g.noun == noun and set(names) <= set(g.attributes) for g in schema.groups):
        return None
    return texts(kind, side, names, [""] * (len(names) * comparison_kind(kind).masks), noun=noun).expression


def doubts(found: Match) -> list[str]:
    """Return why a match is not "ok" or, if it is, why it may still be wrong."""
    if found.status != OK:
        return [found.reason]
    warnings = []
    if found.chance < 0.5:
        warnings.append(DOUBTFUL)
    if found.lead < CLEAR_LEAD:
        warnings.append(NEARLY_LEVEL)
    return warnings


def answer(
    reading: Reading, scene: DetectedScene, tie: TieAnswer | None, schema: Schema, calibration: Calibration
) -> TieResult:
    """Return the result for one text and picture. Where `tie` is None, the detections answer alone."""
    meaning, warnings = reading.meaning, [*reading.warnings, *([] if scene.is_clevr_like else [NO_SCENE])]
    if meaning is None:
        assert tie is not None
        return TieResult(tie.prompt, tie.explicit, scene.to_picture(tie.box), 0.0, NOT_UNDERSTOOD, warnings)

    understood, found = meaning.wording(), match(meaning, DetectedObjects.from_tokens(scene.objects, schema))
    prompt, explicit = (tie.prompt, tie.explicit) if tie else (understood, understood)
    detected = scene.to_picture(scene.objects[found.referent, BOX])
    bbox = scene.to_picture(tie.box) if tie else detected
    if not scene.is_clevr_like:
        return TieResult(prompt, explicit, bbox, 0.0, NO_MATCH, warnings, understood)

    warnings += doubts(found)
    confidence = reading.certainty * calibration(_evidence(found, scene))
    if found.status != OK:
        confidence = min(confidence, found.chance)
    elif iou(bbox, detected) < HIT_IOU and schema.photographs:  # there the detector is no surer than the grounder
        confidence, warnings = min(confidence, 0.5), [*warnings, DISPUTED]
    elif iou(bbox, detected) < HIT_IOU:
        bbox, warnings = detected, [*warnings, OVERRULED]
    pair = [scene.to_picture(scene.objects[index, BOX]) for index in found.pair]
    return TieResult(prompt, explicit, bbox, round(confidence, 4), found.status, warnings, understood, pair)
