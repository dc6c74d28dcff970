"""Masking runs and datasets as releases stored them. Never regenerate one."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import datasets
import numpy as np
import pytest

from masking_bench import Grid, load_run, merge_runs, run_benchmark, summarize, write_report

EMBEDDER = SimpleNamespace(
    name="letters",
    revision="1",
    encode=lambda texts: np.array([[text.count(digit) for digit in "0123456789"] for text in texts], float),
)


@pytest.fixture
def old_study(tmp_path, monkeypatch):
    """Six pictures, a captioner that fails on the first, and shard 0/2 of their run in format version 1."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "v1/masking-shard", tmp_path / "study"))


def run_now(source, out, grid=None, **options):
    options = {"captioners": ["tone.py:caption"], "embedder": EMBEDDER, "judge": None, "no_cache": True, **options}
    return load_run(run_benchmark(source, out, grid, **options))


def test_an_old_runs_empty_captions_earn_nothing_when_it_is_read_again(old_study):
    old = load_run("shard-0")
    assert [row.similarity for row in old.results if row.empty] == [0, 0]
    assert old.results == run_now("photos", "again", old.grid, shard="0/2").results
    assert "2 empty captions, earning nothing" in write_report("shard-0", feature_model=None).read_text("utf-8")
    assert len(datasets.load_dataset("shard-0", split="test")) == 6


def test_an_old_shard_merges_with_a_new_one(old_study):
    grid = Grid([0.5], [4], exact=False, placement="squares")
    run_now("photos", "shard-1", grid, shard="1/2")
    assert load_run(merge_runs(["shard-0", "shard-1"], "merged")).results == run_now("photos", "whole", grid).results


def test_a_version_2_dataset_and_run_open_whole(old_study):
    for name in ("masked-images", "masking-run"):
        shutil.copytree(Path(__file__).parent / "v2" / name, name)
    stored, again = load_run("masking-run"), run_now("masked-images", "again")
    assert [(row.mask_id, row.caption) for row in stored.results] == [
        (row.mask_id, row.caption) for row in again.results
    ]
    (summary,) = summarize(stored)
    assert all(summary.score(measure) for measure in ("image_match", "length"))
    assert "__main__:inverted" in write_report("masking-run", feature_model=None).read_text("utf-8")
