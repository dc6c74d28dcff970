"""Peak memory of `build`, and of `run` with its report, at ten times the images.

The models are scripted, because real weights would add a constant that hides any growth.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import psutil
from PIL import Image

import masking_bench

STEPS = ("build", "run", "run-built")
GRID = masking_bench.Grid(regions=["anywhere"])


class Letters:
    """Stands in for both the embedder and the judge, with vectors as wide as theirs."""

    name, revision = "letters", "1"

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        return np.array([np.bincount(list(text.encode()), minlength=384) for text in texts])

    def embed_texts(self, texts: Iterable[str]) -> np.ndarray:
        return np.tile(self.encode(list(texts)), 2) / 100

    def embed_images(self, images: Iterable[Image.Image]) -> np.ndarray:
        return np.array([image.histogram() for image in images]) / 1e5


def perform(step: str, folder: Path) -> None:
    if step == "build":
        masking_bench.build_benchmark(folder / "images", folder / "built", GRID)
        return
    out = masking_bench.run_benchmark(
        folder / ("images" if step == "run" else "built"),
        folder / step,
        GRID,
        captioners=[lambda image: f"a dog and a cat at {image.resize((1, 1)).getpixel((0, 0))}"],
        embedder=Letters(),
        judge=Letters(),
        cache=folder / "cache",
    )
    assert out
    masking_bench.write_report(out, feature_model=None)
    if not (out / "recall.csv").exists():
        raise SystemExit("the annotations were not read")


def peak_megabytes(step: str, folder: Path) -> float:
    child, peak = psutil.Popen([sys.executable, __file__, "--step", step, str(folder)], stderr=subprocess.DEVNULL), 0
    while child.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, child.memory_info().rss)
        time.sleep(0.01)
    if child.returncode:
        raise SystemExit(f"{step} failed with status {child.returncode}")
    return peak / 1e6


def annotations(count: int) -> dict[str, Any]:
    """In COCO's format, so that every measure runs: five references and five outlined objects an image."""
    images = [{"id": number, "file_name": f"{number}.jpg", "width": 640, "height": 480} for number in range(count)]
    rows: list[dict[str, Any]] = []
    for number, part in product(range(count), range(5)):
        left = 100 * part
        outline = [[left, 50, left + 90, 50, left + 45, 300]]
        rows.append({"image_id": number, "caption": f"Reference {part} of a dog in picture {number}."})
        rows.append({"image_id": number, "category_id": 1, "bbox": [left, 50, 90, 250], "segmentation": outline})
    categories = [{"id": 1, "name": "dog"}, {"id": 2, "name": "cat"}]
    return {"images": images, "annotations": rows, "categories": categories}


def measure(count: int) -> list[float]:
    with TemporaryDirectory() as scratch:
        images = Path(scratch, "images")
        images.mkdir()
        for number in range(count):
            coarse = np.random.default_rng(number).integers(0, 256, (30, 40, 3), dtype=np.uint8)
            Image.fromarray(coarse).resize((640, 480)).save(images / f"{number}.jpg")
        (images / "annotations.json").write_text(json.dumps(annotations(count)), "utf-8")
        return [peak_megabytes(step, Path(scratch)) for step in STEPS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=15)
    parser.add_argument("--step", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.step:
        perform(options.step[0], Path(options.step[1]))
        return
    print(f"peak resident MB for {options.images} and {10 * options.images} images of 640×480, three ratios")
    for step, small, large in zip(STEPS, measure(options.images), measure(10 * options.images), strict=True):
        print(f"{step:10}{small:7.0f}{large:7.0f}   ratio {large / small:.2f}")


if __name__ == "__main__":
    main()
