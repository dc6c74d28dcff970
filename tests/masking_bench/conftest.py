import csv
import io
import json
import re
import sys
import zlib

import numpy as np
import pytest
from PIL import Image

from masking_bench import cli, load_run, run_benchmark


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
def real_figures():
    """Has a report's figures drawn in earnest. That takes most of its time, so only tests of figures ask for it."""


@pytest.fixture(autouse=True)
def blank_figures(request, monkeypatch):
    if "real_figures" not in request.fixturenames:
        Image.new("RGB", (8, 8)).save(blank := io.BytesIO(), "PNG")
        monkeypatch.setattr("masking_bench.report.page.figure_bytes", lambda figure, kind: blank.getvalue())
        monkeypatch.setattr("masking_bench.measures.positions.COVERAGE_DRAWS", 4)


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
        options = {"judge": None, "overwrite": True, **options}
        return load_run(run_benchmark(source, tmp_path / out, grid, **options))

    return run


ANIMALS = ("dog", "cat", "horse")


@pytest.fixture
def zoo(tmp_path, photo):
    """Twelve pictures in COCO's layout. Picture n has one of `ANIMALS` in its left half, and n in its blue channel."""
    folder, images, objects, captions = tmp_path / "zoo", [], [], []
    (folder / "val2017").mkdir(parents=True)
    (folder / "annotations").mkdir()
    for number in range(12):
        pixels = np.array(photo(number))
        pixels[..., 2] = 200 + number
        Image.fromarray(pixels).save(folder / "val2017" / f"{number:02}.png")
        images.append({"id": number, "file_name": f"{number:02}.png", "width": 64, "height": 48})
        objects.append({"id": number, "image_id": number, "category_id": number % 3 + 1, "bbox": [0, 0, 32, 48]})
        captions.append({"id": number, "image_id": number, "caption": f"a {ANIMALS[number % 3]} in pen {number}"})
    categories = [{"id": number, "name": name} for number, name in enumerate([*ANIMALS, "hot dog"], 1)]
    instances = {"images": images, "annotations": objects, "categories": categories}
    (folder / "annotations/instances_val2017.json").write_text(json.dumps(instances))
    (folder / "annotations/captions_val2017.json").write_text(json.dumps({"images": images, "annotations": captions}))
    return folder


@pytest.fixture
def keepers():
    """Captioners of the zoo. Once half of the animal is hidden, one names nothing and the other a hot dog."""

    def look(image):
        blue = np.asarray(image)[..., 2]
        number = int(blue.max()) - 200
        return f"a {ANIMALS[number % 3]} in pen {number}", number, (blue[:, :32] == 127).mean() >= 0.5

    def honest(image):
        caption, number, hidden = look(image)
        return f"a shape in pen {number}" if hidden else caption

    def liar(image):
        caption, _, hidden = look(image)
        return "two hot dogs" if hidden else caption

    return honest, liar


@pytest.fixture
def read_csv():
    def read(path):
        with path.open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    return read


@pytest.fixture
def command(monkeypatch, capsys, tmp_path, words):
    """Runs `masking-bench` in this process with a scripted embedder, and gives its exit status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("os.environ", {**cli.os.environ})
    monkeypatch.setattr(
        "masking_bench.measures.scoring.SentenceEmbedder", lambda name, **_: setattr(words, "name", name) or words
    )
    (tmp_path / "mine.py").write_text("def caption(image): return str(image.getpixel((9, 9)))")

    def command(line, *more):
        monkeypatch.setattr(sys, "argv", ["masking-bench", *line.split(), *more])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capsys.readouterr()

    return command
