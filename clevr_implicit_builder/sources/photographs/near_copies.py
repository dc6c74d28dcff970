"""Finds families of photographs that show one scene, so that no scene is in two splits.

Two photographs are near copies when any of these holds, also with one of them mirrored:

1. They have the same pixels.
2. They look alike, and most of their objects have the same class in the same place.
3. They look alike down to fine detail, whatever their labels say.
4. Roboflow named them as variants of one file, and both their colours and most of their classes agree.
5. One is a crop of the other, or both are crops of one picture. `crops.py` has that test.

A family is whatever such links join.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial.distance import cdist

from clevr_implicit_builder.sources.photographs.crops import is_crop, possible_crops
from clevr_implicit_builder.sources.photographs.sketches import Sketch, overlaps
from vl_common.boxes import HIT_IOU

# Tolerances are in gray levels, out of 255.
LOOK_TOLERANCE = 8
"""The largest mean difference between two thumbnails of 8×8 colours, at equal brightness."""
DETAIL_TOLERANCE = 8
"""The largest difference at any pixel between two thumbnails of 32×32 grays."""
PALETTE_TOLERANCE = 25
"""The largest mean difference between two thumbnails' sorted colours, which turning and cropping change little."""
BATCH = 128
"""The number of similar photographs that are compared at once. The time then grows in line with their number."""
_ROUNDS = 4


def find_families(sketches: Sequence[Sketch]) -> list[list[int]]:
    """Return the indices of each family's members. The families do not depend on the order of `sketches`."""
    order = sorted(range(len(sketches)), key=lambda index: (sketches[index].digest, sketches[index].boxes.tobytes()))
    joined = DisjointSet(range(len(sketches)))
    firsts, namesakes = dict[bytes, int](), defaultdict(list)
    for index in order:
        joined.merge(firsts.setdefault(sketches[index].digest, index), index)
        if sketches[index].original:
            namesakes[sketches[index].original].append(index)
    for indices in namesakes.values():
        for start in range(0, len(indices), BATCH // 2):
            for one, other in combinations(indices[start : start + BATCH], 2):
                if not joined.connected(one, other) and _are_variants(sketches[one], sketches[other]):
                    joined.merge(one, other)
    # A blank picture looks like every other blank one, which shows nothing about its scene.
    if detailed := [index for index in order if np.ptp(sketches[index].grays) > DETAIL_TOLERANCE]:
        views = [view for index in detailed for view in (sketches[index], sketches[index].mirrored())]
        _join_look_alikes(views, np.repeat(detailed, 2), joined)
        for first, second in possible_crops([sketches[index] for index in detailed]):
            one, other = detailed[first.photograph], detailed[second.photograph]
            if not joined.connected(one, other) and is_crop(
                sketches[one], first.objects, sketches[other], second.objects
            ):
                joined.merge(one, other)
    return sorted(sorted(family) for family in joined.subsets())


def _join_look_alikes(views: Sequence[Sketch], owners: np.ndarray, joined: DisjointSet) -> None:
    """Apply the second and third rules. `owners` gives each view's photograph."""
    looks, layouts = np.stack([view.look() for view in views]), np.stack([view.layout() for view in views])
    generator = np.random.default_rng(0)
    # Under a fixed camera all pictures look alike, and only the layouts bring a scene's copies together.
    for features in (looks, layouts) * _ROUNDS:
        for batch in _batches(features, np.arange(len(views)), generator):
            families = np.array([joined[owner] for owner in owners[batch].tolist()])
            alike = cdist(looks[batch], looks[batch], "cityblock") <= LOOK_TOLERANCE * looks.shape[1]
            alike = np.triu(alike & (families[:, None] != families))  # (batch, batch)
            may_share_objects = layouts[batch] @ layouts[batch].T >= 0.25
            grays = np.stack([views[index].grays.ravel() for index in batch]).astype(np.int16)
            for row in np.flatnonzero(alike.any(1)):
                columns = np.flatnonzero(alike[row])
                same_detail = np.abs(grays[columns] - grays[row]).max(1) <= DETAIL_TOLERANCE
                likely = same_detail | may_share_objects[row, columns]
                for column, is_same in zip(columns[likely], same_detail[likely], strict=True):
                    one, other = batch[row], batch[column]
                    pair = int(owners[one]), int(owners[other])
                    if not joined.connected(*pair) and (is_same or _share_objects(views[one], views[other])):
                        joined.merge(*pair)


def _batches(features: np.ndarray, indices: np.ndarray, generator: np.random.Generator) -> Iterator[np.ndarray]:
    """Halve `indices` along random directions until each part is a batch. Similar features tend to stay together."""
    if len(indices) <= BATCH:
        yield indices
        return
    ends = features[generator.choice(indices, (2, 4))].mean(1)  # (2, features)
    positions = (features[indices] * (ends[0] - ends[1])).sum(1)
    for half in np.array_split(indices[np.argsort(positions, kind="stable")], 2):
        yield from _batches(features, half, generator)


def _share_objects(one: Sketch, other: Sketch) -> bool:
    matches = (overlaps(one.boxes, other.boxes) >= HIT_IOU) & (one.classes[:, None] == other.classes)
    return bool(2 * min(matches.any(0).sum(), matches.any(1).sum()) > max(matches.shape))


def _are_variants(one: Sketch, other: Sketch) -> bool:
    shared = (Counter(one.classes.tolist()) & Counter(other.classes.tolist())).total()
    if 2 * shared < max(len(one.classes), len(other.classes)):
        return False
    first, second = (np.sort(each.look().reshape(-1, 3), axis=0) for each in (one, other))
    return bool(np.abs(first - second).mean() <= PALETTE_TOLERANCE)
