"""Folders that earlier releases wrote. Never regenerate one: a new format version gets a new sample beside it."""

import shutil
from pathlib import Path

import datasets
import numpy as np
import pytest

from clevr_implicit_builder import verify_dataset
from hub_cards.publish import push
from masking_bench import FunctionCaptioner, load_run, run_benchmark, summarize, write_report
from tie_models.runs import TrainingRun
from tie_models.training.run import train_tie


@pytest.fixture
def v1(tmp_path):
    return shutil.copytree(Path(__file__).with_name("v1"), tmp_path / "v1")


class Characters:
    """The embedder that scored the stored run."""

    name, revision = "letters", "1"

    def encode(self, texts):
        return np.array([[text.count(character) for character in "0123456789 "] for text in texts], float)


def test_a_version_1_dataset_loads_and_verifies(v1):
    loaded = datasets.load_dataset(str(v1 / "clevr-implicit"))
    assert {split: rows[0]["image"].size for split, rows in loaded.items()} == dict.fromkeys(
        ("train", "validation", "test"), (480, 320)
    )
    checked = verify_dataset(v1 / "clevr-implicit")
    assert (checked.rows["default"], checked.problems) == (6, [])


def test_a_version_1_masked_dataset_and_cache_give_the_stored_results_without_a_new_caption(v1):
    captioner = FunctionCaptioner(pytest.fail, "tone", "1")
    out = run_benchmark(
        v1 / "masked-images",
        v1 / "again",
        captioners=[captioner],
        embedder=Characters(),
        judge=None,
        cache=v1 / "caption-cache",
    )
    assert load_run(out).results == load_run(v1 / "masking-run").results
    assert len(datasets.load_dataset(str(v1 / "masked-images"), split="test")) == 10


def test_version_1_results_give_a_report(v1):
    (summary,) = summarize(load_run(v1 / "masking-run"))
    assert f"{summary.resilience.mean:.3f}" in write_report(v1 / "masking-run", feature_model=None).read_text("utf-8")


def test_a_version_1_dataset_can_be_published(v1, hub):
    push(v1 / "clevr-implicit", "owner/name")
    assert 'load_dataset("owner/name")' in hub.repos["dataset", "owner/name"].files["README.md"].decode()


@pytest.mark.slow
def test_a_version_1_run_resumes_from_its_cache_and_training_state(v1, monkeypatch, capsys):
    monkeypatch.setattr("tie_models.data.examples.Examples.detect", pytest.fail)
    train_tie(v1 / "clevr-implicit", v1 / "tie-run", preset="smoke", stage="vltvg-explicit")
    assert "Resuming vltvg-explicit at step 3" in capsys.readouterr().err
    assert TrainingRun.open(v1 / "tie-run").curve("vltvg-explicit")[-1]["step"] == 6
