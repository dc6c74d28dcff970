"""TIE on any photograph, with no training: a detector finds the candidates, and a reader gives their attributes."""

from tie_models.predictor.photographs.pipeline import TRUTH, Candidate, PhotographPipeline, PhotographResult

__all__ = ["TRUTH", "Candidate", "PhotographPipeline", "PhotographResult"]
