"""The one scoring engine, and what is built on it: the comparison of scored models and the diagnosis of one.

Follow a row through `engine`: `rows` opens it, `models` asks about it, `reading` turns the reply into an answer,
`measures.judging` judges that, and `folders` stores it.
"""

from vl_common import public_names

__getattr__, __dir__, __all__ = public_names(
    __name__,
    {
        "comparison.leaderboard": ["compare_models"],
        "comparison.report": ["comparison_markdown"],
        "diagnosis.report": ["diagnosis_markdown"],
        "diagnosis.steps": ["diagnose"],
        "engine": ["evaluate", "evaluate_model", "scoreboard_markdown"],
        "folders": ["read_evaluation"],
    },
)
