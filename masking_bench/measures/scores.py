"""Each measure's score for one captioner, and the paired differences between captioners."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from masking_bench.measures.analysis import SHARE, masked_anywhere
from masking_bench.measures.catalogue import MEASURES, Evidence, Measure, Sample
from masking_bench.records import Result
from vl_common.bootstrap import Bounds, Interval, clustered_interval, clustered_p_value

UNMASKED, MASKED = "unmasked", "masked"
Captions = str | float
"""Which captions a score is of: `UNMASKED`, `MASKED`, or those at one ratio."""

_Observed = tuple[str, Sequence[float]]
"""An image id, and the values of one of its captions."""


@dataclass(frozen=True)
class Score:
    interval: Interval
    count: int
    """How many captions or objects it is of."""
    pulls: Mapping[str, float]
    """How far each image's values move the mean. They sum to 0, and pair one score with another."""


def mean_score(values: Sequence[float], images: Sequence[str], bounds: Bounds | None = None) -> Score:
    interval, pulls = clustered_interval(values, images, bounds=bounds), defaultdict[str, float](float)
    for value, image_id in zip(values, images, strict=True):
        pulls[image_id] += (value - interval.mean) / len(values)
    return Score(interval, len(values), dict(pulls))


def score_measures(results: Sequence[Result], evidence: Evidence) -> dict[tuple[str, Captions], Score]:
    """One captioner's scores, by measure and captions. Masks on a region count only where there are no others."""
    unmasked = {row.image_id: row for row in results if row.ratio == 0}
    masked = masked_anywhere(results) or [row for row in results if row.ratio > 0]
    observed: dict[tuple[str, Captions], list[_Observed]] = defaultdict(list)
    for row in (*unmasked.values(), *masked):
        sample = Sample(row, unmasked[row.image_id], evidence)
        groups: Sequence[Captions] = (MASKED, row.ratio) if row.ratio else (UNMASKED,)
        for key, measure in MEASURES.items():
            if values := measure.values(sample):
                for captions in groups:
                    observed[key, captions].append((row.image_id, values))
    return {(key, captions): _score(MEASURES[key], each) for (key, captions), each in observed.items()}


def _score(measure: Measure, observed: Sequence[_Observed]) -> Score:
    if measure.pool:
        pooled = measure.pool([values for _, values in observed])
        return Score(Interval(pooled, math.nan, math.nan), len(observed), {image: 0.0 for image, _ in observed})
    images = [image_id for image_id, values in observed for _ in values]
    flat = [float(value) for _, values in observed for value in values]
    return mean_score(flat, images, SHARE if measure.is_share else None)


@dataclass(frozen=True)
class Comparison:
    """Captioner `a` less captioner `b`, on the same images under the same masks."""

    a: str
    b: str
    measure: str
    captions: Captions
    a_mean: float
    b_mean: float
    difference: Interval
    p: float | None
    images: int

    @property
    def is_clear(self) -> bool:
        """Whether the interval leaves out 0."""
        return self.difference.low > 0 or self.difference.high < 0

    @property
    def better(self) -> str | None:
        lower_is_better = self.measure in MEASURES and MEASURES[self.measure].lower_is_better
        if not self.is_clear:
            return None
        return self.a if (self.difference.mean < 0) == lower_is_better else self.b


def compare_scores(
    a: str, b: str, of_a: Mapping[tuple[str, Captions], Score], of_b: Mapping[tuple[str, Captions], Score]
) -> Iterator[Comparison]:
    """A comparison for each measure that both have, unmasked and over all masks."""
    for key in ("resilience", *MEASURES):
        for captions in (UNMASKED, MASKED):
            if (one := of_a.get((key, captions))) and (other := of_b.get((key, captions))):
                difference, p = _paired_difference(one, other, key in MEASURES and MEASURES[key].is_share)
                means, images = (one.interval.mean, other.interval.mean), len(one.pulls.keys() | other.pulls.keys())
                yield Comparison(a, b, key, captions, *means, difference, p, images)


def _paired_difference(one: Score, other: Score, is_share: bool) -> tuple[Interval, float | None]:
    """Each image's own difference, where both have as many values on every image.

    Where they do not, as when one names more objects, it is the image's first-order effect on the difference.
    """
    gap = one.interval.mean - other.interval.mean
    if not (one.interval.has_ends and other.interval.has_ends):
        return Interval(gap, math.nan, math.nan), None
    images = sorted(one.pulls.keys() | other.pulls.keys())
    gaps = [round(gap + len(images) * (one.pulls.get(each, 0) - other.pulls.get(each, 0)), 12) for each in images]
    bounds = (-1, 1) if is_share or min(gaps) == max(gaps) else None
    interval = clustered_interval(gaps, images, bounds=bounds)
    if is_share:
        interval = interval._replace(low=max(interval.low, -1), high=min(interval.high, 1))
    return interval, clustered_p_value(gaps, images, bounds=bounds)
