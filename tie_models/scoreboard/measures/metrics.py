"""Says when a stage's output counts as right. Training and scoring share these rules."""

from collections.abc import Sequence

from clevr_implicit_builder.expressions.kinds import comparison_kind
from clevr_implicit_builder.scenes.rows import ObjectRecord
from clevr_implicit_builder.scenes.schema import PLACE_FIELDS
from vl_common.boxes import HIT_IOU, iou


def values_match(predicted: Sequence[str], true: Sequence[str], kind: str) -> bool:
    """Say whether every word that fills a prompt's masks is right.

    Where an attribute has a mask for each object of the pair, its two values may come in either order (§4.2).
    """
    step = comparison_kind(kind).masks
    return len(predicted) == len(true) and all(
        sorted(predicted[start : start + step]) == sorted(true[start : start + step])
        for start in range(0, len(true), step)
    )


def box_hits(predicted: Sequence[float], true: Sequence[float]) -> bool:
    """Say whether a box overlaps the true one at an IoU of 0.5 or more."""
    return iou(predicted, true) >= HIT_IOU


def scene_matches(found: Sequence[ObjectRecord], true: Sequence[ObjectRecord]) -> bool:
    """Say whether a detector found each object once, with every known attribute right, and nothing else."""
    unmatched = list(found)
    for thing in true:
        known = {name: value for name, value in thing.items() if value is not None and name not in PLACE_FIELDS}
        alike = [other for other in unmatched if all(other.get(name, value) == value for name, value in known.items())]
        best = max(alike, key=lambda other: iou(other["bbox"], thing["bbox"]), default=None)
        if best is None or not box_hits(best["bbox"], thing["bbox"]):
            return False
        unmatched.remove(best)
    return not unmatched


def percent(hits: Sequence[bool]) -> float:
    """Return the share of hits, from 0 to 100."""
    return 100 * sum(hits) / len(hits)
