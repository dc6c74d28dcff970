"""An `evaluate` module for grounding accuracy at IoU 0.5."""

from collections.abc import Sequence

import datasets
import evaluate

from vl_common.boxes import HIT_IOU, iou

_INPUTS = """
Args:
    predictions: Boxes as [x, y, width, height]. An empty list is no answer, and a miss.
    references: The dataset's `bbox`.
Returns:
    accuracy, mean_iou: From 0 to 1.
"""


class GroundingAccuracy(evaluate.Metric):
    """The share of boxes that are hits, and their mean IoU with the true ones."""

    def _info(self) -> evaluate.MetricInfo:
        box = datasets.List(datasets.Value("float64"))
        return evaluate.MetricInfo(
            description="The share of boxes whose IoU with the true one is 0.5 or more.",
            citation="",
            inputs_description=_INPUTS,
            features=datasets.Features(predictions=box, references=box),
        )

    def _compute(self, predictions: Sequence[list[float]], references: Sequence[list[float]]) -> dict[str, float]:
        pairs = [(box or [0.0] * 4, true) for box, true in zip(predictions, references, strict=True)]
        if any(len(box) != 4 for pair in pairs for box in pair):
            raise ValueError("a box must be four numbers: x, y, width and height")
        ious = [iou(*pair) for pair in pairs]
        return {"accuracy": sum(value >= HIT_IOU for value in ious) / len(ious), "mean_iou": sum(ious) / len(ious)}
