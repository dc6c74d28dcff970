"""Scores any model that turns an image and a text into a box."""

from tie_models.scoreboard.evaluation import evaluate_model
from tie_models.scoreboard.report import scoreboard_markdown

__all__ = ["evaluate_model", "scoreboard_markdown"]
