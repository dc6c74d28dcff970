"""Scores, computed from saved predictions and nothing else."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from clevr_implicit_builder.annotation import Row
from clevr_implicit_builder.comparisons import cell_name
from tie_models.metrics import box_hits, values_match
from vl_common.bootstrap import clustered_interval
from vl_common.boxes import iou
from vl_common.errors import UserError
from vl_common.formats import Format
from vl_common.textfiles import read_text

PREDICTION = Format("TIE prediction", 1)
OUTERMOST = "grounding/outermost"


def _outcomes(record: Row) -> Iterator[tuple[str, float]]:
    predicted, label = record["predicted"], record["label"]
    yield "detector", label["scene_detected"]
    yield "prompt", predicted["prompt"] == label["prompt"]
    for strategy, values in predicted["values"].items():
        yield f"cloze/{strategy}", values_match(values, label["values"], label["kind"])
    for model, boxes in predicted["boxes"].items():
        for arm, box in boxes.items():
            yield f"grounding/{model}/{arm}", box_hits(box, label["bbox"])
            yield f"iou/{model}/{arm}", iou(box, label["bbox"])
    yield OUTERMOST, box_hits(label["outermost"], label["bbox"])


def score(records: Sequence[Row]) -> dict[str, dict[str, dict[str, float]]]:
    """By metric and group (`all`, each kind, each cell): the mean in percent, with a 95% interval by image."""
    outcomes: dict[tuple[str, str], list[tuple[float, str]]] = defaultdict(list)
    for record in records:
        kind = record["label"]["kind"]
        for metric, outcome in _outcomes(record):
            for group in ("all", kind, cell_name(kind, len(record["label"]["attributes"]))):
                outcomes[metric, group].append((100 * outcome, record["image_id"]))
    scores: dict[str, dict[str, dict[str, float]]] = defaultdict(dict)
    for (metric, group), pairs in sorted(outcomes.items()):
        values, images = zip(*pairs, strict=True)
        scores[metric][group] = {**clustered_interval(values, images, resamples=1000)._asdict(), "rows": len(pairs)}
    return dict(scores)


def read_predictions(path: str | Path) -> list[dict[str, Any]]:
    """The lines of a predictions.jsonl, ready for `score`."""
    path, records = Path(path), []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            try:
                records.append(PREDICTION.check(json.loads(line), path))
            except json.JSONDecodeError as error:
                raise UserError(f"{path}, line {number}, is not valid JSON: {error.msg}") from None
    return records
