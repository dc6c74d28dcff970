"""Scored folders of every version. Never regenerate one: a new format version gets a new sample beside it."""

import json
import shutil
from pathlib import Path

import pytest

from tie_models import evaluate, read_evaluation, results_markdown
from tie_models.scoreboard.curves import masking_curves
from tie_models.scoreboard.measures.scoring import gain, score

STORED = Path(__file__).parent
DATA = STORED / "v1/clevr-implicit"


@pytest.mark.parametrize(
    ("folder", "causes", "said"),
    [
        ("v1/scoreboard", ["elsewhere", "elsewhere"], "Parse failures: 0"),
        ("v1/tie-run", ["elsewhere", "elsewhere"], "Preset: smoke"),
        ("v2/scoreboard", [None, "not declined", "no object", "request failed"], "1 request(s) failed"),
        ("v3/scoreboard", [None, "elsewhere", "not declined"], "which answers with a point"),
        ("v3/tie-results", [None, None], "Preset: cpu"),
        ("v4/scoreboard", [None, None, "request failed"], "after its own TIE, base"),
    ],
)
def test_stored_scores_follow_from_their_rows(folder, causes, said):
    stored = read_evaluation(STORED / folder)
    assert sorted(map(str, causes)) == sorted(str(row.cause) for row in stored.rows)
    scores = score(stored.rows)
    assert "accuracy" in stored.results.scores
    for measure, groups in stored.results.scores.items():
        for group, then in groups.items():
            now = scores[measure][group]
            assert (now["mean"], now["rows"]) == (pytest.approx(then["mean"]), then["rows"])
    assert said in results_markdown(json.loads((stored.folder / "results.json").read_text()))


def test_a_version_4_folder_keeps_its_masks_its_curves_and_its_own_tie():
    stored = read_evaluation(STORED / "v4/scoreboard")
    assert sorted(row.label.masking.ratio for row in stored.rows) == [0, 1, 1]
    assert masking_curves({stored.results.credited_name: stored.rows}) == stored.results.curves
    assert gain(stored.rows, before="self/implicit") == stored.results.tie_gain


def test_a_version_1_run_gives_its_stored_predictions_and_replaces_its_results(tmp_path):
    run = shutil.copytree(STORED / "v1/tie-run", tmp_path / "run")
    evaluate(DATA, run, out=run / "results/test", overwrite=True)
    for new, old in zip(read_evaluation(run).rows, read_evaluation(STORED / "v1/tie-run").rows, strict=True):
        assert new.predicted.values == old.predicted.values
        for name in ("mdetr/tie", "vltvg/tie"):
            assert new.answers[name].bbox == pytest.approx(old.answers[name].bbox, abs=0.1)


@pytest.mark.parametrize("folder", ["v1/scoreboard", "v1/tie-run/results/test"])
def test_stored_predictions_can_be_scored_again(folder):
    results = evaluate(DATA, STORED / folder / "predictions.jsonl")
    assert (results["rows"], results["missing"], results["causes"]) == (2, 0, {"no object": 2})
