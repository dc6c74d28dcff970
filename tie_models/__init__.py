"""TIE: T5 adds masks to an implicit expression, ViLT fills them from the image, and a grounder finds the box."""

from typing import TYPE_CHECKING

from tie_models.auto_classes import register_when_imported
from vl_common import public_names

if TYPE_CHECKING:
    from tie_models.predictor.pipeline import TiePipeline as TiePipeline
    from tie_models.predictor.result import TieResult as TieResult

__getattr__, __dir__, __all__ = public_names(
    __name__,
    {
        "measures.reward": ["box_reward"],
        "outputs.drawing": ["draw_box"],
        "outputs.report": ["results_markdown"],
        "predictor.photographs": ["PhotographPipeline"],
        "predictor.pipeline": ["TiePipeline"],
        "predictor.requests": ["predict_requests", "read_requests"],
        "predictor.result": ["TieResult"],
        "reproduction.study": ["reproduce"],
        "scoreboard": [
            "compare_models",
            "comparison_markdown",
            "diagnose",
            "diagnosis_markdown",
            "evaluate",
            "evaluate_model",
            "read_evaluation",
            "scoreboard_markdown",
        ],
        "training.run": ["train_tie"],
    },
    modules=["evaluate_modules"],
)

register_when_imported()
