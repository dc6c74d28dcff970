"""Confidence intervals that respect shared images."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np


class Interval(NamedTuple):
    mean: float
    low: float
    high: float


def clustered_interval(
    values: Sequence[float], clusters: Sequence[Hashable], resamples: int = 2000, seed: int = 0
) -> Interval:
    """The mean of `values` and its 95% percentile interval, resampling whole clusters.

    Rows on one image succeed and fail together, so resampling rows would give too narrow an interval.
    """
    if len(values) == 0 or len(values) != len(clusters):
        raise ValueError("an interval needs at least one value, and one cluster for each")
    numbers = {cluster: number for number, cluster in enumerate(sorted(set(clusters), key=str))}
    index = np.array([numbers[cluster] for cluster in clusters])
    sums, counts = np.bincount(index, np.asarray(values, dtype=float)), np.bincount(index)
    generator = np.random.default_rng(seed)
    draws = (generator.integers(len(sums), size=len(sums)) for _ in range(resamples))
    low, high = np.percentile([sums[draw].sum() / counts[draw].sum() for draw in draws], [2.5, 97.5])
    return Interval(float(sums.sum() / counts.sum()), float(low), float(high))
