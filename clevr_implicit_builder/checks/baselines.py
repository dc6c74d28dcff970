"""Baselines that do no comparing. They get the candidates' true boxes and the text, but no object's attributes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from clevr_implicit_builder.expressions.kinds import COMPARISON_KINDS
from clevr_implicit_builder.scenes.rows import DatasetRow
from clevr_implicit_builder.scenes.schema import PLACE_FIELDS, candidates_of
from clevr_implicit_builder.scenes.vocabulary import SIDES
from vl_common.boxes import HIT_IOU, centre, iou

RANKS = range(1, 11)
MAX_FITTING_ROWS = 12_000
OUTERMOST = "object 1 from the named side"


def _boxes(row: DatasetRow) -> list[list[int]]:
    return [row["objects"][index]["bbox"] for index in candidates_of(row)]


def _depths(row: DatasetRow) -> list[float]:
    """Measure how far each candidate lies from the named side of the picture."""
    axis, sign = {"left": (0, 1), "right": (0, -1), "front": (1, -1), "behind": (1, 1)}[row["side"]]
    return [sign * centre(box)[axis] for box in _boxes(row)]


def from_named_side(row: DatasetRow) -> list[list[int]]:
    """List the candidates' boxes from the side that the text names, outermost first."""
    boxes, depths = _boxes(row), _depths(row)
    return [boxes[index] for index in sorted(range(len(depths)), key=depths.__getitem__)]


def _text_group(row: DatasetRow) -> tuple[str, int, str]:
    return row["kind"], len(row["attributes"]), row["side"]


def _features(row: DatasetRow) -> NDArray[np.float32]:
    """Describe where each object is, alone and among the others, and what the text says, as (objects, features)."""
    depths = _depths(row)
    ordered = sorted(depths)
    named = [name in row["attributes"] for name in row["objects"][0] if name not in PLACE_FIELDS]
    kind = -list(COMPARISON_KINDS).index(row["kind"])
    text = [kind, SIDES.index(row["side"]), *named]
    table = []
    for box, depth in zip(_boxes(row), depths, strict=True):
        rank = ordered.index(depth)
        gaps = depth - ordered[max(rank - 1, 0)], ordered[min(rank + 1, len(ordered) - 1)] - depth
        place = *centre(box), *box[2:], rank, len(ordered) - rank, len(ordered), *gaps
        table.append([*place, len(row["attributes"]), *text])
    return np.array(table, np.float32)


class _LearnedChoice:
    """Boosted trees that choose among a row's candidates by their `_features`."""

    def __init__(self, features: Sequence[NDArray[np.float32]], is_referent: Sequence[NDArray[np.bool_]]) -> None:
        from sklearn.ensemble import HistGradientBoostingClassifier

        self._model = HistGradientBoostingClassifier(max_iter=60, max_depth=4, early_stopping=False, random_state=0)
        # The model is tiny, and OpenMP's threads spin for minutes when another program holds a core.
        self._threads = ThreadpoolController().select(user_api="openmp")
        with self._threads.limit(limits=1):
            self._model.fit(np.concatenate(features), np.concatenate(is_referent))

    def choices(self, rows: Sequence[DatasetRow]) -> list[int]:
        """Choose one candidate of each row, by its place among them."""
        ends = np.cumsum([len(candidates_of(row)) for row in rows])[:-1]
        with self._threads.limit(limits=1):
            scores = self._model.decision_function(np.concatenate([_features(row) for row in rows]))
        return [int(row_scores.argmax()) for row_scores in np.split(scores, ends)]


class Baselines:
    """The baselines, of which the position prior and the learned model are fitted on some training rows.

    Args:
        rows: The rows to fit on. At most `MAX_FITTING_ROWS` are read.
        fewest_to_learn: With fewer rows than this, there is no learned model.
    """

    def __init__(self, rows: Iterable[DatasetRow], fewest_to_learn: int = 0) -> None:
        boxes, features, labels = defaultdict(list), [], []
        for row in islice(rows, MAX_FITTING_ROWS):
            boxes[_text_group(row)].append(row["bbox"])
            features.append(_features(row))
            labels.append(np.array(candidates_of(row)) == row["target"])
        self.fitted_on = len(features)
        self._usual_box = {group: np.mean(members, axis=0).tolist() for group, members in boxes.items()}
        self._overall_box = np.mean([box for members in boxes.values() for box in members], axis=0).tolist()
        self._learned = _LearnedChoice(features, labels) if self.fitted_on >= fewest_to_learn else None

    def hits(self, rows: Sequence[DatasetRow]) -> list[dict[str, float]]:
        """Give for each row each baseline's hit at IoU 0.5. Chance is the expected hit of a random object."""
        hits = [self._rule_hits(row) for row in rows]
        if self._learned:
            for row, row_hits, choice in zip(rows, hits, self._learned.choices(rows), strict=True):
                row_hits["learned from positions and text"] = float(iou(_boxes(row)[choice], row["bbox"]) >= HIT_IOU)
        return hits

    def _rule_hits(self, row: DatasetRow) -> dict[str, float]:
        def hit(box: Sequence[float]) -> float:
            return float(iou(box, row["bbox"]) >= HIT_IOU)

        ranked = from_named_side(row)
        usual = self._usual_box.get(_text_group(row), self._overall_box)
        nearest = min(ranked, key=lambda box: np.hypot(*np.subtract(centre(box), centre(usual))))
        return {
            "chance": sum(map(hit, ranked)) / len(ranked),
            **{f"object {k} from the named side": hit(ranked[k - 1]) if k <= len(ranked) else 0.0 for k in RANKS},
            "largest object": hit(max(ranked, key=lambda box: box[2] * box[3])),
            "text-only prior: the usual box": hit(usual),
            "text-only prior: the object nearest that box": hit(nearest),
        }
