"""Simulates --masks-per-image on the paper's grid: whether intervals still cover, and how many captions it saves.

A similarity is a curve over the ratio, plus the effects of its block and colour, plus noise: of the image, of the
image's own slope and its own response to each block, and of the single mask.
"""

import argparse
from dataclasses import replace
from functools import cache

import numpy as np

from masking_bench.grid import PRESETS, Mask
from masking_bench.measures.steadiness import adjusted_effect, paired_effect, resilience_by_image
from masking_bench.records import Result
from vl_common.bootstrap import Interval, clustered_interval

GRID, FLOOR = PRESETS["paper"].grid, 0.1
BLOCK_EFFECTS = dict(zip(GRID.block_sizes, (-0.06, -0.06, -0.05, 0.06, 0.04, 0.07), strict=True))
COLOR_EFFECTS = {"black": -0.02, "gray": 0.0, "white": 0.02}
SLOPE_NOISE, BLOCK_NOISE = 0.2, 0.05


def curve(ratio: float) -> float:
    return 0.2 + 0.6 * (1 - ratio) ** 1.5


@cache
def masks_of(count: int | None, seed: int, position: int) -> list[Mask]:
    return replace(GRID, masks_per_image=count, seed=seed).masks((640, 480), False, position)


def study(images: int, count: int | None, trial: int, image_noise: float, mask_noise: float) -> list[Interval]:
    """Give one simulated study's resilience, its effect of block 64 less 16, and that of black less white."""
    generator, rows = np.random.default_rng([images, count or 0, trial]), []
    for image in range(images):
        masks = masks_of(count, trial if count else 0, image if count else 0)
        level, slope = generator.normal(0, (image_noise, SLOPE_NOISE))
        blocks = {block: generator.normal(effect, BLOCK_NOISE) for block, effect in BLOCK_EFFECTS.items()}
        for mask, noise in zip(masks, generator.normal(0, mask_noise, len(masks)), strict=True):
            mean = curve(mask.ratio) + level + slope * (mask.ratio - 0.5) + blocks[mask.block_size]
            similarity = float(mean + COLOR_EFFECTS[mask.color] + noise)
            rows.append(
                Result(
                    image_id=str(image), source="", captioner="", caption="", similarity=similarity, **mask._asdict()
                )
            )
    scores, effect = resilience_by_image(rows, FLOOR), adjusted_effect if count else paired_effect
    effects = effect(rows, "block_size", 64, 16), effect(rows, "color", "black", "white")
    return [clustered_interval([*scores.values()], [*scores]), *(each.difference for each in effects if each)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=400)
    parser.add_argument("--image-noise", type=float, default=0.12, help="the standard deviation between images")
    parser.add_argument("--mask-noise", type=float, default=0.14, help="and between one image's masks")
    options = parser.parse_args()
    mean = np.trapezoid([curve(ratio) for ratio in GRID.ratios], GRID.ratios) / np.ptp(GRID.ratios)
    truths = (
        (mean - FLOOR) / (1 - FLOOR),
        BLOCK_EFFECTS[64] - BLOCK_EFFECTS[16],
        COLOR_EFFECTS["black"] - COLOR_EFFECTS["white"],
    )
    print("masks  images  captions   coverage and mean width of: resilience, block 64 - 16, black - white")
    for count, images in ((None, 20), (19, 10), (19, 24), (19, 60), (6, 30)):
        trials = options.trials if count else options.trials // 4  # the whole grid is only the yardstick for width
        found = np.array([study(images, count, n, options.image_noise, options.mask_noise) for n in range(trials)])
        low, high = found[..., 1], found[..., 2]  # (trials, estimates)
        covers, widths = ((low <= truths) & (truths <= high)).mean(axis=0), (high - low).mean(axis=0)
        masks = count or GRID.masks_per_region
        figures = "".join(f"{cover:8.0%} {width:.3f}" for cover, width in zip(covers, widths, strict=True))
        print(f"{masks:5}{images:8}{images * (masks + 1):10,}{figures}", flush=True)


if __name__ == "__main__":
    main()
