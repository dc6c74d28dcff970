import json
import shutil

import pytest
from PIL import Image, ImageColor

from clevr_implicit_builder.sources.selection import select_scenes
from tie_models import TiePipeline
from tie_models.cli import main
from tie_models.data.leakage import rows_trained_on
from tie_models.runs import BUNDLED, TrainingRun
from vl_common.boxes import iou
from vl_common.errors import UserError
from vl_common.outputs.drawing import ANSWER_COLOR


@pytest.fixture(scope="module")
def rows(all_rows):
    return [row for rows in all_rows for row in rows]


def test_the_bundled_models_find_most_referents(pipeline, rows):
    results = pipeline([row["image"] for row in rows], [row["expression"] for row in rows])
    assert [result.prompt for result in results] == [row["prompt"] for row in rows]
    assert sum(iou(result.bbox, row["bbox"]) >= 0.5 for result, row in zip(results, rows, strict=True)) >= 0.75 * len(
        rows
    )


def test_the_bundle_knows_its_training_scenes(rows):
    first, _ = next(select_scenes(0, range(50)))
    assert rows_trained_on(TrainingRun.open(None), [*rows, *first.rows()]) == len(first.expressions)


def test_a_model_that_is_not_bundled_is_refused():
    with pytest.raises(UserError, match="bundled models include no vltvg-tie"):
        TiePipeline.from_pretrained(grounder="vltvg")


def test_the_bundle_stays_small():
    assert 0 < sum(path.stat().st_size for path in BUNDLED.rglob("*.*")) <= 15e6


def test_a_batch_equals_single_calls(pipeline, rows):
    batched = pipeline([row["image"] for row in rows], [row["expression"] for row in rows])
    assert batched == [pipeline(row["image"], row["expression"]) for row in rows]


def test_the_box_is_in_the_pixels_of_the_given_image(pipeline, rows):
    image, text = rows[-1]["image"], rows[-1]["expression"]
    doubled = [2 * value for value in pipeline(image, text).bbox]
    assert iou(pipeline(image.resize((960, 640)), text).bbox, doubled) > 0.85


@pytest.mark.parametrize("size", [(1, 1), (3000, 20)])
def test_an_empty_image_gets_a_box_inside_it(pipeline, rows, size):
    x, y, width, height = pipeline(Image.new("L", size), rows[0]["expression"]).bbox
    assert 0 <= x <= x + width <= size[0] + 0.01
    assert 0 <= y <= y + height <= size[1] + 0.01


def test_a_text_that_is_not_understood_gets_a_guess_with_no_confidence(pipeline, rows):
    result = pipeline(rows[0]["image"], "The left one of two persons with the same posture")
    assert (result.status, result.confidence, result.understood, len(result.bbox)) == ("not understood", 0, "", 4)
    assert result.warnings == ['Not understood: "persons", "posture".']


def test_batches_of_different_lengths_are_refused(pipeline, rows):
    with pytest.raises(UserError, match="2 images and 1 texts"):
        pipeline([rows[0]["image"]] * 2, ["The left one"])


def test_a_run_without_its_t5_is_not_given_the_rules_silently(smoke_run, tmp_path):
    shutil.copytree(smoke_run, tmp_path / "run", ignore=shutil.ignore_patterns("prompt"))
    with pytest.raises(UserError, match="no trained prompt"):
        TiePipeline.from_pretrained(tmp_path / "run")
    assert TiePipeline.from_pretrained(tmp_path / "run", designer="rules").designer.name == "rules"


def test_a_saved_pipeline_loads_again_and_gives_the_same_answers(pipeline, rows, tmp_path):
    pipeline.save_pretrained(tmp_path / "saved")
    assert (tmp_path / "saved" / "config.json").is_file()
    asked = rows[0]["image"], rows[0]["expression"]
    assert TiePipeline.from_pretrained(tmp_path / "saved")(*asked) == pipeline(*asked)


def test_a_run_with_a_grounder_alone_answers_with_no_masks(rows, tmp_path, command):
    TiePipeline.from_pretrained(grounder="mdetr-implicit").save_pretrained(tmp_path / "alone")
    assert not (tmp_path / "alone" / "cloze").exists()
    rows[0]["image"].save(tmp_path / "in.png")
    arguments = tmp_path / "in.png", rows[0]["expression"], "--model", tmp_path / "alone", "--json"
    result = json.loads(command(main, "predict", *arguments)[1])
    assert (result["status"], result["designer"], "[MASK]" in result["prompt"]) == ("ok", "none", False)
    assert iou(result["bbox"], rows[0]["bbox"]) >= 0.5


def test_predict_prints_json_and_draws(pipeline, rows, tmp_path, command):
    rows[0]["image"].save(tmp_path / "in.png")
    shouted = rows[0]["expression"].upper() + " ."
    status, output, errors = command(
        main, "predict", tmp_path / "in.png", shouted, "--json", "--draw", tmp_path / "out.png"
    )
    expected = pipeline(rows[0]["image"], rows[0]["expression"])
    assert (status, errors) == (0, "")
    assert json.loads(output) == {**vars(expected), "model": "bundled", "designer": "word tagger"}
    x, y, width, _ = expected.bbox
    assert Image.open(tmp_path / "out.png").getpixel((int(x + width / 2), int(y) + 1)) == ImageColor.getrgb(
        ANSWER_COLOR
    )
