"""Comparisons and diagnoses that were stored in version 1 of their formats. Never regenerate them."""

import json
from pathlib import Path

from hub_cards import push
from tie_models import compare_models, comparison_markdown, diagnosis_markdown

V1 = Path(__file__).with_name("v1")


def test_a_comparison_from_before_the_ranking_is_still_shown_and_published(capsys):
    assert "MDETR, after TIE" in comparison_markdown(json.loads((V1 / "comparison/comparison.json").read_text()))
    push(V1 / "comparison", "owner/name", dry_run=True)
    assert "comparison.html" in capsys.readouterr().out


def test_a_version_1_diagnosis_is_shown_and_compared():
    stored = json.loads((V1 / "diagnosis/diagnosis.json").read_text())
    assert stored["sentence"] in diagnosis_markdown(stored)
    assert compare_models(V1 / "diagnosis")["models"][0]["diagnosis"]["steps"] == stored["steps"]
