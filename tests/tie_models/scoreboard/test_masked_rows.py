"""Opening the referring sets that `masking-bench build` makes."""

from collections import Counter

import pytest

from masking_bench import Grid, Selection, build_benchmark
from tie_models.scoreboard.options import RowOptions
from tie_models.scoreboard.rows import open_rows
from vl_common.errors import UserError


@pytest.fixture(scope="module")
def masked(tiny_dataset, tmp_path_factory):
    grid = Grid(ratios=[1.0], regions=["referent", "partner"])
    return build_benchmark(tiny_dataset, tmp_path_factory.mktemp("masked") / "set", grid)


def test_a_sample_keeps_every_mask_of_its_source_rows(masked):
    rows = open_rows(masked, RowOptions(limit=2)).rows
    assert list(Counter(row.cells["source_id"] for row in rows).values()) == [3, 3]


def test_a_masked_row_has_its_own_pixels_and_its_sources_label(masked, tiny_dataset):
    opened = open_rows(masked)
    first = opened.rows[0].cells["source_id"]
    source = next(row for row in open_rows(tiny_dataset).rows if row.id == first)
    copies = [row for row in opened.rows if row.cells["source_id"] == first]
    assert len({row.image_id for row in copies}) == len({row.image().tobytes() for row in copies}) == 3
    assert {row.label.masking.source_image_id for row in copies} == {source.image_id}
    assert all(row.label.model_copy(update={"masking": None}) == source.label for row in copies)
    assert "tie" in opened.texts


def test_a_masked_row_knows_the_source_image_of_its_twin(tiny_dataset, tmp_path):
    grid, twins = Grid(ratios=[1.0], regions=["referent"]), Selection(config="diagnostic", sample=4)
    rows = open_rows(build_benchmark(tiny_dataset, tmp_path / "twins", grid, selection=twins)).rows
    labels = {row.id: row.label for row in rows}
    for label in labels.values():
        assert (
            label.masking.twin_image_id == labels[label.twin].masking.source_image_id != label.masking.source_image_id
        )


def test_masked_images_with_no_expressions_are_refused_with_advice(tiny_dataset, tmp_path):
    (tmp_path / "photos").mkdir()
    open_rows(tiny_dataset).rows[0].image().save(tmp_path / "photos/a.png")
    with pytest.raises(UserError, match="Build it from a referring set"):
        open_rows(build_benchmark(tmp_path / "photos", tmp_path / "masked", Grid(ratios=[0.5])))
