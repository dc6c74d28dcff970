"""Time to make one masked image (640×480, block 4, 50%), against two loops that drop the same blocks, in one run."""

import time
from collections.abc import Callable, Iterator
from statistics import median

import numpy as np
from PIL import Image

from masking_bench.masks import Placement, paint, pixels_for
from vl_common.models.cache import image_digest
from vl_common.seeds import derive_seed

WIDTH, HEIGHT, BLOCK, RATIO = 640, 480, 4, 0.5
PIXELS = pixels_for(RATIO, WIDTH * HEIGHT)


def blocks(image: Image.Image) -> Iterator[tuple[slice, slice]]:
    bits = np.random.PCG64(derive_seed("placement", 0, image_digest(image), BLOCK, 0))
    columns, rows = WIDTH - BLOCK + 1, HEIGHT - BLOCK + 1
    while True:
        y, x = divmod(int(bits.random_raw()) % (columns * rows), columns)
        yield slice(y, y + BLOCK), slice(x, x + BLOCK)


def recounting(image: Image.Image) -> Image.Image:
    """The method of the paper's script: paint one block, then count a whole RGB canvas again."""
    pixels, canvas = np.array(image), np.full((HEIGHT, WIDTH, 3), 200, np.uint8)
    for block in blocks(image):
        pixels[block] = canvas[block] = 0
        if np.sum(canvas == 0) >= 3 * PIXELS:
            break
    return Image.fromarray(pixels)


def incremental(image: Image.Image) -> Image.Image:
    mask, covered = np.zeros((HEIGHT, WIDTH), bool), 0
    for block in blocks(image):
        covered += BLOCK**2 - int(np.count_nonzero(mask[block]))
        mask[block] = True
        if covered >= PIXELS:
            break
    return paint(image, mask, "black")


def ours(image: Image.Image) -> Image.Image:
    return paint(image, Placement(image.size, BLOCK, image_digest(image)).mask(PIXELS), "black")


def median_seconds(make: Callable[[Image.Image], Image.Image], image: Image.Image, runs: int) -> float:
    expected, seconds = ours(image), []
    for _ in range(runs):
        start = time.perf_counter()
        masked = make(image)
        seconds.append(time.perf_counter() - start)
        if masked != expected:
            raise SystemExit(f"{make.__name__} made a different image")
    return median(seconds)


def main() -> None:
    image = Image.fromarray(np.random.default_rng(0).integers(1, 256, (HEIGHT, WIDTH, 3), dtype=np.uint8))
    arms = {"recounting loop": (recounting, 1), "incremental loop": (incremental, 11), "masking-bench": (ours, 51)}
    seconds = {name: median_seconds(make, image, runs) for name, (make, runs) in arms.items()}
    for name, taken in seconds.items():
        print(f"{name:17}{taken * 1000:9.1f} ms {seconds['recounting loop'] / taken:7.0f}×")
    print("identical images; the target for masking-bench is 200×")


if __name__ == "__main__":
    main()
