"""A comparison's figures. Scores and differences are in percent, as in results.json."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

from clevr_implicit_builder.expressions.annotation import Row
from tie_models.measures.answers import (
    ANOTHER_OBJECT,
    CAUSES,
    NO_OBJECT,
    NOT_THE_PARTNER,
    RIGHTLY_DECLINED,
    WRONGLY_DECLINED,
    cause_of_miss,
    measured,
)
from tie_models.measures.metrics import box_hits
from tie_models.measures.scoring import Scores, cells, score, shortcut_outcomes
from tie_models.scoreboard.comparison.entrants import Entrant
from vl_common.bootstrap import clustered_interval, clustered_p_value, holm

RESAMPLES = 2000
_BOUNDS = (-100, 100)


def hits(entrant: Entrant, records: Sequence[Row]) -> list[bool]:
    boxes = (entrant.boxes[record["id"]] for record in records)
    return [bool(box and box_hits(box, record["label"]["bbox"])) for box, record in zip(boxes, records, strict=True)]


def _groups(record: Row) -> Sequence[str]:
    return [*cells(record), f"attributes-{len(record['label']['attributes'])}"]


def _errors(entrant: Entrant, records: Sequence[Row]) -> dict[str, int]:
    found = Counter(cause_of_miss(entrant.boxes[record["id"]], record["label"]) for record in records)
    if all("boxes" in record["label"] for record in records):
        return {cause: found[cause] for cause in CAUSES}
    merged = (ANOTHER_OBJECT, NO_OBJECT, NOT_THE_PARTNER)
    apart = {cause: found[cause] for cause in CAUSES if cause not in merged}
    return {**apart, NOT_THE_PARTNER: sum(found[cause] for cause in merged)}


def model_figures(entrant: Entrant, records: Sequence[Row]) -> dict[str, Any]:
    """Its scores on `records`, and its errors by cause. How often it declines is on all of its own rows."""
    scores = score(records, lambda record: measured(entrant.boxes[record["id"]], record["label"]), _groups)
    own = entrant.results["scores"]
    if RIGHTLY_DECLINED in own:
        scores |= {metric: own[metric] for metric in (RIGHTLY_DECLINED, WRONGLY_DECLINED)}
    return {
        "name": entrant.name,
        "description": entrant.description,
        "settings": entrant.results.get("settings", {}),
        "scores": scores,
        "errors": _errors(entrant, records),
    }


def shortcut_figures(records: Sequence[Row]) -> Scores:
    """The shortcuts that can be scored on every row."""
    scores = score(records, lambda record: shortcut_outcomes(record["label"]), _groups)
    return {metric: groups for metric, groups in scores.items() if groups["all"]["rows"] == len(records)}


def paired_differences(hits_by_name: Mapping[str, Sequence[bool]], images: Sequence[str]) -> list[dict[str, Any]]:
    """For every two models, a's accuracy at IoU 0.5 minus b's. Too few images give no interval and no p-value."""
    pairs: list[dict[str, Any]] = []
    for a, b in combinations(hits_by_name, 2):
        differences = [100 * (x - y) for x, y in zip(hits_by_name[a], hits_by_name[b], strict=True)]
        interval = clustered_interval(differences, images, RESAMPLES, bounds=_BOUNDS).stored()
        p_value = clustered_p_value(differences, images, RESAMPLES, bounds=_BOUNDS)
        wins = {"only_a_right": differences.count(100), "only_b_right": differences.count(-100)}
        pairs.append({"a": a, "b": b, "difference": interval.pop("mean"), **interval, "p": p_value, **wins})
    p_values = [pair["p"] for pair in pairs]
    adjusted = holm(p_values)
    return [{**pair, "p_holm": p_value} for pair, p_value in zip(pairs, adjusted, strict=True)]
