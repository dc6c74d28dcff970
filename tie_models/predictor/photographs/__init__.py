"""TIE on any photograph, with no training: a detector finds the candidates, and a reader gives their attributes."""

from tie_models.predictor.photographs.pipeline import Candidate, PhotographPipeline, PhotographResult
from tie_models.predictor.result import TRUTH

__all__ = ["TRUTH", "Candidate", "PhotographPipeline", "PhotographResult"]
