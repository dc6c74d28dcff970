"""Processor time and peak memory of finding near copies among 1,000 photographs, and among ten times as many.

A tenth of the made-up photographs are copies of others, halved in size and compressed again. A search that is linear
gives ratios near 10; one that compares every pair, near 100.
"""

import argparse
import io
import time
import tracemalloc
from collections.abc import Iterator

import numpy as np
from PIL import Image

from clevr_implicit_builder.scenes.rows import ObjectRecord
from clevr_implicit_builder.sources.photographs.near_copies import find_families
from clevr_implicit_builder.sources.photographs.sketches import Sketch

WIDTH, HEIGHT, OBJECTS, CLASSES, BOX_SIDE = 160, 120, 8, 8, 10
SETTINGS = ("every scene differs", "a fixed camera", "one scene")

Photograph = tuple[bytes, list[ObjectRecord]]


def photographs(count: int, setting: str) -> Iterator[Photograph]:
    """Yield each file and its objects. Every tenth is a copy of the one before."""
    for number in range(count):
        is_copy = number % 10 == 9
        scene = 0 if setting == "one scene" else number - is_copy
        background = np.random.default_rng(scene if setting == "every scene differs" else 0)
        picture = Image.fromarray(background.integers(0, 256, (6, 8, 3), np.uint8)).resize((WIDTH, HEIGHT))
        limits = CLASSES, WIDTH - BOX_SIDE, HEIGHT - BOX_SIDE
        objects, scale = [], 2 if is_copy else 1
        for kind, x, y in np.random.default_rng([1, scene]).integers(0, limits, (OBJECTS, 3)).tolist():
            picture.paste((36 * kind, 255, 0), (x, y, x + BOX_SIDE, y + BOX_SIDE))
            objects.append({"type": kind, "bbox": [side / scale for side in (x, y, BOX_SIDE, BOX_SIDE)]})
        file = io.BytesIO()
        picture.reduce(scale).save(file, "JPEG", quality=50 if is_copy else 85, comment=str(number))
        yield file.getvalue(), objects


def measure(count: int, setting: str) -> tuple[float, float, float]:
    """Print what was found, and return the seconds to sketch, the seconds to search, and the search's peak in MB."""
    files = list(photographs(count, setting))
    start = time.process_time()
    sketches = [Sketch.of(file, objects, "") for file, objects in files]
    sketched = time.process_time()
    families = find_families(sketches)
    searched = time.process_time()
    tracemalloc.start()
    find_families(sketches)
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    family_of = {member: number for number, family in enumerate(families) for member in family}
    found = sum(family_of[copy] == family_of[copy - 1] for copy in range(9, count, 10))
    print(f"  {count:,} photographs: {len(families):,} families, and {found:,} of {count // 10:,} copies found")
    return sketched - start, searched - sketched, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=1000, help="the smaller number")
    images = parser.parse_args().images
    for setting in SETTINGS:
        print(setting)
        figures = zip(measure(images, setting), measure(10 * images, setting), strict=True)
        for name, (small, large) in zip(("seconds to sketch", "seconds to search", "peak MB"), figures, strict=True):
            print(f"  {name:20}{small:8.2f}{large:8.2f}   ratio {large / small:.1f}", flush=True)


if __name__ == "__main__":
    main()
