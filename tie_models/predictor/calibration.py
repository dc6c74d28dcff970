"""Turns the evidence for an answer into the chance that it is right."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from tie_models.modeling.tokens import SCORE
from tie_models.predictor.matching import Match
from tie_models.predictor.pictures.sight import Sight
from tie_models.runs import BUNDLED
from vl_common.files.formats import Format

CALIBRATION = Format("TIE calibration", 1)
BUNDLED_CALIBRATION = BUNDLED / "calibration.json"
CLEAR_LEAD = 0.01
"""As a share of the picture. Objects closer than this on the named side may be taken in either order."""


def _logit(chance: float) -> float:
    chance = min(max(chance, 1e-4), 0.995)
    return math.log(chance / (1 - chance))


def evidence(found: Match, sight: Sight, certainty: float) -> dict[str, float]:
    """`certainty` is the reader's."""
    return {
        "match": _logit(found.chance),
        "reading": math.log(certainty),
        "level": 1 - min(found.lead / CLEAR_LEAD, 1.0),
        "referent score": float(sight.objects[found.members[0], SCORE]),
        "perspective": sight.fit,
        "reframed": float(not sight.view.is_whole(sight.size)),
    }


@dataclass(frozen=True)
class Calibration:
    """A logistic regression."""

    weights: Mapping[str, float]
    intercept: float

    def __call__(self, evidence: Mapping[str, float]) -> float:
        logit = self.intercept + sum(self.weights[name] * value for name, value in evidence.items())
        return 1 / (1 + math.exp(-logit))


@cache
def bundled_calibration() -> Calibration:
    stored = CALIBRATION.read(BUNDLED_CALIBRATION)
    return Calibration(stored["weights"], stored["intercept"])
