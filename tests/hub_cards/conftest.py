import shutil

import numpy as np
import pytest
from PIL import Image

from masking_bench import FunctionCaptioner, Grid, build_benchmark, run_benchmark, write_report


class Digits:
    name, revision = "digits", "1"

    def encode(self, texts):
        return np.array([[text.count(digit) for digit in "0123456789"] for text in texts], float)


def tone(image):
    return " ".join(str(round(level)) for level in np.asarray(image).mean((0, 1)))


@pytest.fixture(scope="session")
def masked_images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("masked")
    (folder / "photos").mkdir()
    for color in ("red", "teal", "olive"):
        Image.new("RGB", (64, 48), color).save(folder / "photos" / f"{color}.png")
    return build_benchmark(folder / "photos", folder / "masked", Grid([0.25, 0.5], [8]))


@pytest.fixture(scope="session")
def masking_run(masked_images):
    folder, captioner = masked_images.parent, FunctionCaptioner(tone, "<b>tone</b> | mean", "1")
    run_benchmark(
        masked_images, folder / "results", captioners=[captioner], embedder=Digits(), judge=None, cache=folder / "cache"
    )
    return write_report(folder / "results", feature_model=None).parent


@pytest.fixture(scope="session")
def tie_run(smoke_run, tmp_path_factory):
    from tie_models.runs import TrainingRun
    from tie_models.training.cards import write_cards

    folder = shutil.copytree(smoke_run, tmp_path_factory.mktemp("carded") / "tie")
    write_cards(TrainingRun.open(folder))
    return folder


@pytest.fixture
def digits():
    return Digits()
