import pytest
from PIL import Image

from clevr_implicit_builder.sources.selection import select_scenes
from tie_models import TiePipeline


@pytest.fixture(scope="package")
def pipeline():
    return TiePipeline.from_pretrained()


@pytest.fixture(scope="package")
def scenes():
    """From a seed that the bundled models never trained on."""
    return list(select_scenes(99, range(6)))


@pytest.fixture(scope="package")
def all_rows(scenes):
    """Every row of those scenes, as a list for each."""
    images = [Image.fromarray(picture.pixels()) for _, picture in scenes]
    return [[{**row, "image": image} for row in found.rows()] for (found, _), image in zip(scenes, images, strict=True)]


@pytest.fixture(scope="package")
def rows(all_rows):
    return [first for first, *_ in all_rows]
