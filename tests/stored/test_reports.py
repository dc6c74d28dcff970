"""Comparisons and diagnoses as releases stored them. Never regenerate them."""

import json
from pathlib import Path

from hub_cards import push
from tie_models import compare_models, comparison_markdown, diagnosis_markdown

V1, V2 = map(Path(__file__).with_name, ("v1", "v2"))


def test_a_comparison_from_before_the_ranking_is_still_shown_and_published(capsys):
    assert "MDETR, after TIE" in comparison_markdown(json.loads((V1 / "comparison/comparison.json").read_text()))
    push(V1 / "comparison", "owner/name", dry_run=True)
    assert "comparison.html" in capsys.readouterr().out


def test_a_version_1_diagnosis_is_shown_and_compared():
    stored = json.loads((V1 / "diagnosis/diagnosis.json").read_text())
    assert stored["sentence"] in diagnosis_markdown(stored)
    assert compare_models(V1 / "diagnosis")["models"][0]["diagnosis"]["steps"] == stored["steps"]


def test_a_version_2_diagnosis_gives_the_stored_comparison(capsys):
    stored = (V2 / name / f"{name}.json" for name in ("diagnosis", "comparison"))
    diagnosis, comparison = (json.loads(path.read_text("utf-8")) for path in stored)
    assert diagnosis["sentence"] in diagnosis_markdown(diagnosis)
    assert "centre scores" in comparison_markdown(comparison)
    assert compare_models(V2 / "diagnosis")["models"][0]["steps"] == comparison["models"][0]["steps"]
    push(V2 / "comparison", "owner/name", dry_run=True)
    assert "comparison.html" in capsys.readouterr().out
