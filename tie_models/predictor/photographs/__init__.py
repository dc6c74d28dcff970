"""TIE on any photograph, with no training (§5): a detector finds the candidates, and a chat model reads each one."""

from tie_models.predictor.photographs.pipeline import Candidate, PhotographPipeline, PhotographResult

__all__ = ["Candidate", "PhotographPipeline", "PhotographResult"]
