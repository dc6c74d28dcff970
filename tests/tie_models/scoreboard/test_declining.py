import json
from types import SimpleNamespace

import pytest

from clevr_implicit_builder.storage.dataset import annotations, load_split
from tie_models import evaluate_model, scoreboard_markdown
from tie_models.cli import main


@pytest.fixture(scope="module")
def unanswerable(tiny_dataset):
    return list(annotations(load_split(tiny_dataset, "test", "unanswerable")))


def declined(results):
    return [results["scores"][f"declined/{how}"]["all"]["mean"] for how in ("rightly", "wrongly")]


@pytest.mark.parametrize(
    ("answer", "share"),
    [(None, 100), (SimpleNamespace(bbox=[1, 2, 3, 4], status="ambiguous"), 100), ([1, 2, 3, 4], 0), ("a cube", 0)],
)
def test_a_model_that_ignores_its_input_declines_as_often_wrongly_as_rightly(tiny_dataset, answer, share):
    results = evaluate_model(tiny_dataset, lambda image, text: answer, config="unanswerable", limit=3)
    assert (declined(results), results["rows"], results["unanswerable_rows"]) == ([share, share], 6, 3)


def test_a_withdrawn_box_is_no_hit_and_an_absent_row_does_not_decline(tiny_dataset, rows, unanswerable, lines_file):
    lines = [{"id": row["id"], "bbox": row["bbox"], "status": "ok"} for row in rows]
    lines[0]["status"] = "no match"
    lines += [{"id": row["id"], "bbox": [1, 2, 3, 4], "status": row["status"]} for row in unanswerable[1:]]
    results = evaluate_model(tiny_dataset, lines_file(lines), config="unanswerable", box_format="xywh")
    assert declined(results) == pytest.approx([100 - 100 / len(unanswerable), 100 / len(rows)])
    assert results["scores"]["accuracy"]["all"]["mean"] == pytest.approx(100 - 100 / len(rows))


def test_the_datasets_own_status_is_not_taken_for_the_models(tiny_dataset, unanswerable, lines_file):
    path = lines_file({**row, "mine": [1, 2, 3, 4]} for row in unanswerable)
    results = evaluate_model(tiny_dataset, path, config="unanswerable", box_format="xywh")
    assert (results["scores"]["declined/rightly"]["all"]["mean"], list(results["scores"])) == (0, ["declined/rightly"])
    assert "wrongly declines is not known" in scoreboard_markdown(results)


@pytest.mark.slow
def test_the_bundled_predictor_is_scored_by_its_status(tiny_dataset, command, tmp_path):
    status, output, _ = command(main, "evaluate", tiny_dataset, "--config", "unanswerable", "--out", tmp_path / "out")
    results = json.loads((tmp_path / "out/results.json").read_text())
    assert (status, results["kind"], "Rightly declines" in output) == (0, "TIE predictor", True)
    assert results["scores"]["accuracy"]["all"]["mean"] > 70
    rightly, wrongly = declined(results)
    assert rightly > 70 > 30 > wrongly
