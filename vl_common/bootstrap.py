"""Intervals, p-values, and the project's one definition of "beats".

All of them count images and not rows, and they hold at the extremes and with few images.
"""

import math
import sys
from bisect import bisect_left
from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from typing_extensions import TypedDict

MIN_IMAGES = 10
"""The fewest images that give an interval. With fewer, there is only a mean."""
SIGNIFICANCE = 0.05
"""The p-value below which a difference is claimed."""
METHOD = f"95% intervals, by a Bayesian bootstrap over images; there is none for fewer than {MIN_IMAGES} images"

_WEIGHTS_AT_A_TIME = 100_000
_WEIGHTS_KEPT = 2**20
"""The number of random weights that stay in memory, because a report needs the same ones for hundreds of intervals."""
_FEWEST_DRAWS = 20
"""The fewest draws that must cross 0 for their share to serve as a p-value. With fewer, a formula gives it."""
_SADDLE_STEPS = 2**48

Bounds = tuple[float, float]


class StoredInterval(TypedDict):
    """An `Interval` as JSON holds it. The ends are None when there are too few images."""

    mean: float
    low: float | None
    high: float | None


class Interval(NamedTuple):
    """A mean with its 95% interval."""

    mean: float
    low: float
    """The lower end. Both ends are NaN when there are too few images."""
    high: float

    @property
    def has_ends(self) -> bool:
        return not math.isnan(self.low)

    def stored(self) -> StoredInterval:
        """Give the fields for JSON and CSV, which have no NaN."""
        low, high = (self.low, self.high) if self.has_ends else (None, None)
        return StoredInterval(mean=self.mean, low=low, high=high)

    @classmethod
    def of(cls, stored: StoredInterval) -> "Interval":
        """Read an interval from the form that `stored` gives."""
        low, high = stored["low"], stored["high"]
        return cls(stored["mean"], math.nan if low is None else low, math.nan if high is None else high)


class StoredDifference(StoredInterval):
    """A `Difference` as JSON holds it."""

    p: float | None
    p_holm: float | None


class Difference(NamedTuple):
    """One score minus another on the same images, with the test that says whether either beats the other.

    The first beats the second where its mean is higher and Holm's p is below `SIGNIFICANCE`. Every verdict in the
    project comes from `beats` and `is_beaten`.

    >>> gap = paired_difference([100] * 12 + [0] * 8, range(20), bounds=(-100, 100))
    >>> gap.beats, gap.is_beaten, gap.swapped().is_beaten
    (True, False, True)
    """

    interval: Interval
    p: float | None
    """The two-sided p-value against no difference, or None when there are too few images."""
    p_holm: float | None
    """The p-value that allows for the other differences of its family. For a difference alone, it equals `p`."""

    @property
    def is_clear(self) -> bool:
        """Whether one of the two beats the other."""
        return self.beats or self.is_beaten

    @property
    def beats(self) -> bool:
        """Whether the first beats the second."""
        return self.p_holm is not None and self.p_holm < SIGNIFICANCE and self.interval.low > 0

    @property
    def is_beaten(self) -> bool:
        """Whether the second beats the first."""
        return self.swapped().beats

    def swapped(self) -> "Difference":
        """Return the second score minus the first."""
        mean, low, high = self.interval
        return self._replace(interval=Interval(0 - mean, 0 - high, 0 - low))  # `-mean` would turn 0.0 into -0.0

    def stored(self) -> StoredDifference:
        """Give the fields for JSON."""
        return {**self.interval.stored(), "p": self.p, "p_holm": self.p_holm}

    @classmethod
    def of(cls, stored: StoredDifference) -> "Difference":
        """Read a difference from the form that `stored` gives."""
        return cls(Interval.of(stored), stored["p"], stored["p_holm"])

    def as_best_of(self, count: int) -> "Difference":
        """Allow for this being the clearest of `count` differences that were searched, as Holm's method does."""
        return self._replace(p_holm=None if self.p is None else min(1.0, count * self.p))


class _Images(NamedTuple):
    """The values, summed up by image."""

    sums: np.ndarray
    sizes: np.ndarray
    """The number of rows on each image."""
    ends: np.ndarray
    """The worst and the best value that an unseen image could have."""


def _by_image(values: Sequence[float], clusters: Sequence[Hashable], bounds: Bounds | None) -> _Images | None:
    """Sum the values by image, or return None if there are too few images."""
    if len(values) == 0 or len(values) != len(clusters):
        raise ValueError("an interval needs at least one value, and one cluster for each")
    numbers = {cluster: number for number, cluster in enumerate(sorted(set(clusters), key=str))}
    if len(numbers) < MIN_IMAGES:
        return None
    index = np.array([numbers[cluster] for cluster in clusters])
    lowest, highest = min(values), max(values)
    if bounds is None and lowest == highest:
        bounds = 0, 1
    ends = np.array([min(lowest, bounds[0]), max(highest, bounds[1])] if bounds else [lowest, highest])
    return _Images(np.bincount(index, np.asarray(values, dtype=float)), np.bincount(index), ends)


@lru_cache(maxsize=1)
def _kept_weights(seed: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_exponential(_WEIGHTS_KEPT)


def _weights(images: int, resamples: int, seed: int) -> tuple[np.ndarray, Iterable[np.ndarray]]:
    """Give the random weights of the unseen image, (resamples,), and those of the others in batches, (some, images)."""
    if (needed := resamples * (1 + images)) <= _WEIGHTS_KEPT:
        kept = _kept_weights(seed)
        return kept[:resamples], [kept[resamples:needed].reshape(resamples, images)]
    generator, step = np.random.default_rng(seed), max(1, _WEIGHTS_AT_A_TIME // images)
    sizes = [min(step, resamples - start) for start in range(0, resamples, step)]
    return generator.standard_exponential(resamples), (generator.standard_exponential((size, images)) for size in sizes)


def _redrawn_means(images: _Images, resamples: int, seed: int) -> np.ndarray:
    """Draw the mean under random weights on the images, with one unseen image at either end: (resamples, 2)."""
    unseen, batches = _weights(len(images.sums), resamples, seed)
    columns = np.column_stack([images.sums, images.sizes])
    sums, rows = np.concatenate([batch @ columns for batch in batches]).T
    unseen_rows = images.sizes.mean() * unseen
    return (sums[:, None] + unseen_rows[:, None] * images.ends) / (rows + unseen_rows)[:, None]


def _interval(mean: float, redrawn: np.ndarray) -> Interval:
    low, high = np.percentile(redrawn[:, 0], 2.5), np.percentile(redrawn[:, 1], 97.5)
    return Interval(mean, min(mean, round(float(low), 12)), max(mean, round(float(high), 12)))


def clustered_interval(
    values: Sequence[float],
    clusters: Sequence[Hashable],
    resamples: int = 2000,
    seed: int = 0,
    bounds: Bounds | None = None,
) -> Interval:
    """Give the mean of `values` and its 95% interval. Rows on one image succeed and fail together, so count as one.

    The lower end allows for one unseen image that is as bad as can be, and the upper for one that is as good. For
    independent hits and misses this is Clopper and Pearson's exact interval, so 0 of 30 gives 0 to 11.6%.

    Args:
        bounds: The lowest and highest value that can occur. Give them for hits and for differences of hits. The
            default is the range that did occur, or 0 to 1 where all values are equal.

    >>> round(clustered_interval([0] * 30, range(30), bounds=(0, 100)).high)
    12
    """
    images = _by_image(values, clusters, bounds)
    mean = math.fsum(values) / len(values)
    if images is None:
        return Interval(mean, math.nan, math.nan)
    return _interval(mean, _redrawn_means(images, resamples, seed))


def _chance_below_zero(terms: np.ndarray) -> float:
    """Give the chance that the terms sum to less than 0 under exponential weights, where that chance is small.

    This is Lugannani and Rice's saddlepoint formula, which stays within a tenth of the true value however small it is.
    """
    if terms.min() >= 0:
        return 0.0
    terms = terms / -terms.min()
    # The sum falls from 0 to 1, so bisection finds its root. Importing scipy for that would take longer than a report.
    grid = range(1, _SADDLE_STEPS)
    step = bisect_left(grid, 0, key=lambda step: -np.sum(terms / (1 + step / _SADDLE_STEPS * terms)))
    saddle = (step + 0.5) / _SADDLE_STEPS
    distance = math.sqrt(2 * np.log1p(saddle * terms).sum())
    spread = saddle * float(np.linalg.norm(terms / (1 + saddle * terms)))
    return math.erfc(distance / math.sqrt(2)) / 2 + NormalDist().pdf(distance) * (1 / spread - 1 / distance)


def _p_value(images: _Images, redrawn: np.ndarray) -> float:
    """Give the level at which the interval would just reach 0.

    Where too few draws cross 0 to count, their chance is computed, so the number of draws sets no floor. The only
    floor is the sign test's, for a difference in one direction on every image.
    """
    below, above = int(np.count_nonzero(redrawn[:, 0] <= 0)), int(np.count_nonzero(redrawn[:, 1] >= 0))
    if min(below, above) >= _FEWEST_DRAWS:
        return min(1.0, 2 * (min(below, above) + 1) / (len(redrawn) + 1))
    sign, unseen = (1, images.ends[0]) if below < above else (-1, images.ends[1])
    chance = _chance_below_zero(sign * np.append(images.sums, unseen * images.sizes.mean()))
    return 2 * max(chance, 0.5 ** len(images.sums), sys.float_info.min)


def paired_difference(
    differences: Sequence[float],
    clusters: Sequence[Hashable],
    resamples: int = 2000,
    seed: int = 0,
    bounds: Bounds | None = None,
) -> Difference:
    """Test one score against another on the same rows. Pass several results to `as_one_family` to judge them together.

    Args:
        differences: For each row, the first score minus the second.
        clusters: For each row, the image that it is about.
        bounds: The lowest and highest difference that can occur, as for `clustered_interval`.

    Returns:
        The mean difference with its interval and its p-value. With too few images, neither score beats the other.

    >>> paired_difference([1, 0, 0, -1] * 5, range(20), bounds=(-1, 1)).is_clear
    False
    """
    images = _by_image(differences, clusters, bounds)
    mean = math.fsum(differences) / len(differences)
    if images is None:
        return Difference(Interval(mean, math.nan, math.nan), None, None)
    redrawn = _redrawn_means(images, resamples, seed)
    p = _p_value(images, redrawn)
    return Difference(_interval(mean, redrawn), p, p)


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Adjust p-values by Holm's method, so that all these tests together risk a false finding no more than one does.

    >>> holm([0.04, 0.01, None, 0.03])
    [0.06, 0.03, None, 0.06]
    """
    tests = sorted((p, place) for place, p in enumerate(p_values) if p is not None)
    adjusted, highest = list(p_values), 0.0
    for rank, (p, place) in enumerate(tests):
        adjusted[place] = highest = max(highest, min(1.0, (len(tests) - rank) * p))
    return adjusted


def as_one_family(differences: Sequence[Difference]) -> list[Difference]:
    """Give each difference the p-value that allows for all of them, such as every pair of models on one page.

    >>> close = paired_difference([1] * 6 + [0] * 34, range(40), bounds=(-1, 1))
    >>> close.beats, as_one_family([close] * 10)[0].beats
    (True, False)
    """
    adjusted = holm([difference.p for difference in differences])
    return [difference._replace(p_holm=p) for difference, p in zip(differences, adjusted, strict=True)]
