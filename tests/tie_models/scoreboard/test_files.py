import json
import subprocess
import sys
from pathlib import Path

import pytest

from tie_models import evaluate_model, read_evaluation, scoreboard_markdown
from tie_models.cli import main
from vl_common.errors import UserError

TRUE, CORNERS, WRONG, OTHER = [48, 64, 96, 32], [48, 64, 144, 96], [1, 2, 3, 4], [5, 6, 7, 8]
TEXT = "The left one of the only two objects with the same color"


def four(names, values):
    return dict(zip(names.split(), values, strict=True))


@pytest.fixture
def scored(lines_file, tmp_path):
    """Scores a file, or one row's cells, against a dataset of one row. Gives the column that was read, and the box."""
    data = lines_file([{"id": "a", "expression": TEXT, "bbox": TRUE, "width": 480, "height": 320}], "data.jsonl")

    def run(cells, **options):
        path = lines_file([{"id": "a", **cells}]) if isinstance(cells, dict) else cells
        evaluate_model(
            data, path, truth_format="xywh", box_format="xywh", out=tmp_path / "o", overwrite=True, **options
        )
        found = read_evaluation(tmp_path / "o")
        return found.results.settings["column"], found.rows[0].bbox

    return run


@pytest.mark.parametrize(
    ("cells", "column", "box"),
    [
        ({"bbox": TRUE, "pred_bbox": WRONG}, "pred_bbox", WRONG),
        ({"bbox": TRUE, "Qwen 7B": f"It is at {WRONG}.", "score": 0.5, "file_name": "a.png"}, "qwen_7b", WRONG),
        ({"bbox": TRUE, "prediction": "A red cube."}, "prediction", None),
        ({"bbox": TRUE, "prediction": None}, "prediction", None),
        ({"bbox": TRUE, "text": "I cannot tell."}, "text", None),
        ({"bbox": TRUE, "target": WRONG, "objects": [{"bbox": OTHER}], "expression": TEXT}, "target", WRONG),
        ({"bbox": TRUE, "corners": CORNERS, "answer": "a cube"}, "answer", None),
        ({"box": [0.1, 0.2, 0.3, 0.3], "mine": WRONG}, "mine", WRONG),
        ({"bbox": TRUE, **four("x y w h", WRONG), "width": 480, "height": 320}, "x,y,w,h", WRONG),
        ({**four("x y w h", TRUE), **four("pred_x pred_y pred_w pred_h", WRONG)}, "pred_x,pred_y,pred_w,pred_h", WRONG),
        ({"bbox": WRONG, "reply": f"It is at {WRONG}.", "output_tokens": 12}, "bbox", WRONG),
        ({"prediction": TRUE, "bbox": TRUE, "remark": "fine"}, "prediction", TRUE),
        ({"bbox": TRUE, "confidence": 0.9, "expression": TEXT}, "bbox", TRUE),
    ],
)
def test_the_answers_are_scored_and_not_a_copy_of_the_truth(scored, cells, column, box):
    assert scored(cells) == (column, box)


@pytest.mark.parametrize(
    ("cells", "named"),
    [
        ({"bbox": TRUE, "first": WRONG, "second": OTHER}, "'first' or 'second'"),
        ({"bbox": WRONG, "pred_bbox": OTHER}, "'bbox' or 'pred_bbox'"),
        ({"bbox": TRUE, "gpt": "A red cube."}, "'gpt' or 'bbox'"),
        ({"bbox": TRUE, "gpt": None}, "'gpt' or 'bbox'"),
        ({"prediction": TRUE, "baseline": WRONG}, "'baseline' or 'prediction'"),
        ({"bbox": TRUE, **four("a b c d", WRONG)}, "'a,b,c,d'"),
        ({"remark": "fine"}, "no box can be read"),
    ],
)
def test_unclear_columns_are_named(scored, cells, named):
    with pytest.raises(UserError, match=f"{named}.*`prediction_column`"):
        scored(cells)


def test_an_object_that_holds_the_truth_beside_a_guess_is_not_scored_as_perfect(scored):
    assert scored({"result": {"bbox": TRUE, "guess": WRONG}}) == ("result.guess", WRONG)


@pytest.mark.parametrize("column", ["Second", "a,b,c,d", "result.mine"])
def test_a_named_column_is_read(scored, column):
    cells = {"bbox": TRUE, "first": OTHER, "second": WRONG, "result": {"other": OTHER, "mine": WRONG}}
    assert scored(cells | four("a b c d", WRONG), prediction_column=column)[1] == WRONG
    with pytest.raises(UserError, match="no column 'third'; it has id, bbox, first"):
        scored(cells, prediction_column="third")


@pytest.mark.parametrize(("cells", "first"), [("1,200;5;6.5;7", 1200), ("1,200;5;6,5;7", 1.2)])
def test_other_cells_show_what_a_mark_means(scored, tmp_path, cells, first):
    (tmp_path / "p.csv").write_text(f"id;x;y;w;h\na;{cells}\n")
    assert scored(tmp_path / "p.csv")[1][0] == first


def test_an_ambiguous_cell_is_named(scored, tmp_path):
    (tmp_path / "p.csv").write_text('id,x,y,w,h\na,5,"1,200",6,7\n')
    with pytest.raises(UserError, match=r"line 2, column y: '1,200' could be 1200 or 1\.2"):
        scored(tmp_path / "p.csv")


def test_a_likelier_format_is_named_and_not_used(tiny_dataset, rows, lines_file, command):
    fractions = [[value / side for value, side in zip(row["bbox"], (480, 320) * 2, strict=True)] for row in rows]
    path = lines_file({"id": row["id"], "mine": box} for row, box in zip(rows, fractions, strict=True))
    status, output, errors = command(main, "evaluate", tiny_dataset, "--model", path, "--box-format", "xywh")
    assert (status, "as xywh-1, 100%" in errors, "as xywh-1, 100%" in output) == (0, True, True)
    assert f"| all | {len(rows)} | 0.0" in " ".join(output.split())
    results = evaluate_model(tiny_dataset, path, box_format="xywh-1")
    assert (results["scores"]["accuracy"]["all"]["mean"], results["likelier_box_format"]) == (100, None)


def test_a_perfect_qwen_behind_ollama_is_told_its_format(tiny_dataset, rows, lines_file):
    def as_enlarged(x, y, width, height):
        """Ollama enlarges 480 by 320 pixels to 1,120 by 756."""
        return [
            round(x * 1120 / 480),
            round(y * 756 / 320),
            round((x + width) * 1120 / 480),
            round((y + height) * 756 / 320),
        ]

    path = lines_file({"id": row["id"], "reply": json.dumps([{"bbox_2d": as_enlarged(*row["bbox"])}])} for row in rows)
    results = evaluate_model(tiny_dataset, path, box_format="xyxy-resized")
    hint = results["likelier_box_format"]
    assert (hint["box_format"], hint["accuracy"]) == ("xyxy-resized,min_pixels=802816", 100)
    assert "Ollama" in scoreboard_markdown(results)


def test_a_scored_folders_own_lines_score_the_same_again_or_anew_in_another_format(
    tiny_dataset, rows, lines_file, tmp_path
):
    corners = [[x, y, x + width, y + height] for x, y, width, height in (row["bbox"] for row in rows)]
    path = lines_file({"id": row["id"], "reply": f"At {box}"} for row, box in zip(rows, corners, strict=True))
    first, own = evaluate_model(tiny_dataset, path, box_format="yxyx", out=tmp_path / "out"), "out/predictions.jsonl"
    assert evaluate_model(tiny_dataset, tmp_path / own)["scores"] == first["scores"]
    anew = evaluate_model(tiny_dataset, tmp_path / own, box_format="xyxy")
    assert (first["scores"]["iou"]["all"]["mean"] < 50, anew["scores"]["iou"]["all"]["mean"]) == (True, 100)


def test_options_without_effect_get_a_warning(tiny_dataset, rows, lines_file, command):
    path = lines_file([{"id": rows[0]["id"], "bbox": WRONG}])
    flags = ["--prompt", "{text}", "--no-cache", "--overwrite", "--text", "tie", "--designer", "rules"]
    status, _, errors = command(main, "evaluate", tiny_dataset, "--model", path, "--box-format", "xywh", *flags)
    warned = {line.split()[1] for line in errors.splitlines() if "has no effect" in line}
    assert (status, warned) == (0, {"--prompt", "--no-cache", "--overwrite", "--designer"})


def test_the_shared_cases_score_nothing(shared_data):
    data, cases = Path(__file__).parents[2] / "stored/v1/clevr-implicit", shared_data / "cases/predictions"
    for path in cases.glob("truth-beside-*"):
        assert evaluate_model(data, path, box_format="xywh")["scores"]["accuracy"]["all"]["mean"] == 0
    results = evaluate_model(data, cases / "thousandths.jsonl", box_format="xyxy-1")
    assert (results["scores"]["accuracy"]["all"]["mean"], "as xyxy-1000," in scoreboard_markdown(results)) == (0, True)


@pytest.mark.slow
def test_scoring_a_file_imports_no_torch(tiny_dataset, rows, lines_file):
    path = lines_file([{"id": rows[0]["id"], "bbox": WRONG}])
    arguments = json.dumps(["evaluate", str(tiny_dataset), "--model", str(path), "--box-format", "xywh"])
    program = (
        f"import sys, tie_models.cli as c; c.app({arguments}, standalone_mode=False); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
