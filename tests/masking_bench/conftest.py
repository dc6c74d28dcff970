import re
import zlib

import numpy as np
import pytest
from PIL import Image

from masking_bench import load_run, run_benchmark


class WordEmbedder:
    """Counts words, so that a test can work out any cosine by hand."""

    name, revision = "words", "1"

    def encode(self, texts):
        vectors = np.zeros((len(texts), 4096))
        for row, text in enumerate(texts):
            for word in re.findall(r"\w+", text):
                vectors[row, zlib.crc32(word.encode()) % 4096] += 1
        return vectors


def describe(image):
    """Names the mean tone of each quarter, so that masks change the caption by degrees."""
    quarters = np.asarray(image.resize((2, 2), Image.Resampling.BOX)).reshape(4, 3) // 48
    return " ".join(f"q{number}r{red}g{green}" for number, (red, green, _) in enumerate(quarters))


@pytest.fixture
def words():
    return WordEmbedder()


@pytest.fixture
def photo():
    """Makes a noisy picture in which no pixel has a mask's colour."""

    def make(seed=0, size=(64, 48)):
        generator = np.random.default_rng(seed)
        pixels = generator.integers(1, 200, 3) + generator.integers(0, 50, (size[1], size[0], 3))
        pixels[..., 2] = 200
        return Image.fromarray(pixels.astype(np.uint8))

    return make


@pytest.fixture
def photos(tmp_path, photo):
    folder = tmp_path / "photos"
    for seed, name in enumerate(["a.png", "b.png", "pets/c.png", "pets/old/d.png"]):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        photo(seed).save(folder / name)
    return folder


@pytest.fixture
def run(tmp_path, words):
    """Runs the benchmark with scripted models and a private cache, and returns what it stored."""

    def run(source, grid=None, out="run", **options):
        options = {"captioners": [describe], "embedder": words, "cache": tmp_path / "cache", **options}
        return load_run(run_benchmark(source, tmp_path / out, grid, **options))

    return run
