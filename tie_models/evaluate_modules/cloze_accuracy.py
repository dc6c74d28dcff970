"""An `evaluate` module for the paper's cloze accuracy."""

from collections.abc import Sequence

import datasets
import evaluate

from clevr_implicit_builder.expressions.kinds import COMPARISON_KINDS
from tie_models.scoreboard.measures.metrics import values_match

_INPUTS = """
Args:
    predictions: For each prompt, the words that fill its masks.
    references: The dataset's `values`.
    kinds: The dataset's `kind`.
Returns:
    accuracy: From 0 to 1.
"""


class ClozeAccuracy(evaluate.Metric):
    """The share of prompts whose masks are all filled with the right words."""

    def _info(self) -> evaluate.MetricInfo:
        words = datasets.List(datasets.Value("string"))
        return evaluate.MetricInfo(
            description="The share of prompts with every word right. A `different` pair may come in either order.",
            citation="",
            inputs_description=_INPUTS,
            features=datasets.Features(predictions=words, references=words, kinds=datasets.Value("string")),
        )

    def _compute(
        self, predictions: Sequence[list[str]], references: Sequence[list[str]], kinds: Sequence[str]
    ) -> dict[str, float]:
        if unknown := set(kinds) - COMPARISON_KINDS.keys():
            raise ValueError(f"a kind must be {' or '.join(map(repr, COMPARISON_KINDS))}, not {unknown.pop()!r}")
        hits = [values_match(*row) for row in zip(predictions, references, kinds, strict=True)]
        return {"accuracy": sum(hits) / len(hits)}
