"""Accuracy against the masked ratio, and the verdict on whether a model needs the partner."""

import pytest

from masking_bench import Grid, Selection, build_benchmark
from tie_models import evaluate, read_evaluation
from tie_models.cli import main
from tie_models.scoreboard.curves import curve_blocks, masking_curves
from tie_models.scoreboard.measures.records import REQUEST_FAILED, Label, Masking, ScoredRow
from tie_models.scoreboard.rows import open_rows
from vl_common.outputs.documents import to_markdown

REGIONS = ("referent", "partner", "others")


def scored(is_hit, images=20, copies=1):
    """Rows whose hits `is_hit(image, region, ratio)` decides. Each masked image is there `copies` times."""
    masks = [("referent", 0.0), *((region, ratio) for region in REGIONS for ratio in (0.5, 1.0))]
    return [
        ScoredRow(
            id=f"{image} {region} {ratio} {copy}",
            image_id=f"{image} {region} {ratio} {copy}",
            expression="it",
            label=Label(bbox=[0, 0, 9, 9], masking=Masking(source_image_id=str(image), region=region, ratio=ratio)),
            hit=is_hit(image, region, ratio),
        )
        for image in range(images)
        for region, ratio in masks
        for copy in range(copies)
    ]


def needs_the_partner(image, region, ratio):
    return ratio == 0 or region == "others"


def test_each_curve_starts_from_the_unmasked_rows():
    curves = masking_curves({"m": scored(needs_the_partner)})["m"]["regions"]
    assert [(point["ratio"], point["mean"]) for point in curves["partner"]] == [(0, 100), (0.5, 0), (1, 0)]
    assert [point["mean"] for point in curves["others"]] == [100, 100, 100]


@pytest.mark.parametrize(
    ("is_hit", "images", "verdict"),
    [
        (needs_the_partner, 20, "m needs the partner"),
        (lambda image, region, ratio: ratio == 0 or region != "referent", 20, "no clear sign"),
        (lambda image, region, ratio: ratio == 0, 20, "no clear sign"),  # any mask disturbs it
        (needs_the_partner, 5, "no verdict"),
    ],
)
def test_a_model_needs_the_partner_only_if_that_mask_costs_more_than_the_others(is_hit, images, verdict):
    assert verdict in to_markdown(curve_blocks(masking_curves({"m": scored(is_hit, images)})))


def test_failed_requests_do_not_make_a_model_seem_to_need_the_partner():
    rows = scored(lambda image, region, ratio: (region, ratio) != ("partner", 1))
    rows = [row if row.hit else row.model_copy(update={"status": REQUEST_FAILED}) for row in rows]
    assert masking_curves({"m": rows})["m"]["costs"]["partner"]["mean"] == 0


def test_more_copies_of_the_same_images_do_not_narrow_an_interval():
    one, five = (
        masking_curves({"m": scored(lambda image, *_: image % 2 == 0, copies=copies)})["m"]["regions"]["partner"][1]
        for copies in (1, 5)
    )
    assert (five["rows"], five["low"], five["high"]) == (5 * one["rows"], one["low"], one["high"])


@pytest.fixture(scope="module")
def masked(tiny_dataset, tmp_path_factory):
    grid = Grid(ratios=[1.0], regions=REGIONS)
    return build_benchmark(tiny_dataset, tmp_path_factory.mktemp("masked") / "set", grid, selection=Selection(2))


def test_the_command_shows_and_stores_the_curves_of_a_masked_set(masked, lines_file, tmp_path, command):
    rows = open_rows(masked).rows
    is_hidden = {row.id: row.cells["ratio"] > 0 and row.cells["region"] == "partner" for row in rows}
    answers = lines_file({"id": row.id, "reply": "?" if is_hidden[row.id] else str(row.label.bbox)} for row in rows)
    flags = ["--model", answers, "--box-format", "xywh", "--name", "mine", "--out", tmp_path / "o"]
    status, output, _ = command(main, "evaluate", masked, *flags)
    assert (status, "| partner | 100.0 | 0.0 | +100.0 |" in " ".join(output.split())) == (0, True)
    curves = read_evaluation(tmp_path / "o").results.curves["mine"]["regions"]
    assert {region: points[-1]["mean"] for region, points in curves.items()} == dict(
        zip(REGIONS, (100, 0, 100), strict=True)
    )
    assert {path.suffix for path in (tmp_path / "o/figures").iterdir()} == {".svg", ".pdf"}


def test_each_grounder_of_a_run_gets_curves_of_its_own(masked):
    names = evaluate(masked, limit=1)["curves"]
    assert [name.rpartition(", ")[2] for name in names] == ["before TIE", "after TIE"]
