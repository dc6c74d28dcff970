"""Masking runs and datasets as releases stored them. Never regenerate one."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import datasets
import numpy as np
import pytest

from masking_bench import Grid, load_run, merge_runs, run_benchmark, summarize, write_report
from tie_models import evaluate_model
from vl_common.models.protocol import Failure, Reply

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


class Picky:
    """The captioner of the stored runs with failed requests."""

    name, settings, batch_size, concurrency = "picky", {"revision": "1"}, 1, 1

    def replies(self, images, prompts):
        return [Reply(str(total)) if total % 5 else Failure("flagged") for total in map(np.sum, images)]


@pytest.mark.parametrize("sample", ["v2/masking-run-with-failures", "v3/masking-run"])
def test_a_run_with_failed_requests_and_masks_on_regions_opens_as_a_new_run_would(old_study, sample):
    stored = load_run(shutil.copytree(Path(__file__).parent / sample, "stored"))
    lines = (json.dumps({"file_name": f"{number}.png", "boxes": [[1, 1, 5, 4]]}) for number in range(6))
    Path("photos/metadata.jsonl").write_text("\n".join(lines))
    again = run_now("photos", "again", stored.grid, captioners=[Picky()])
    assert len(stored.failures) >= len(again.failures) > 0
    for row, fresh in zip(stored.results, again.results, strict=True):
        lost_its_caption = row.failure and "earlier release" in row.failure
        assert row == fresh or (lost_its_caption and (row.mask_id, fresh.similarity) == (fresh.mask_id, 0))
    assert summarize(stored)[0].resilience.mean == summarize(again)[0].resilience.mean
    assert load_run(merge_runs(["stored", "again"], "merged")).results == again.results
    assert "requests failed" in write_report("stored", feature_model=None, embedder=EMBEDDER).read_text("utf-8")


def test_a_version_3_masked_referring_set_keeps_its_texts_and_boxes():
    folder = Path(__file__).parent / "v3/masked-images"
    boxes = {row["expression"]: row["bbox"] for row in datasets.load_dataset(str(folder), split="test")}
    results = evaluate_model(folder, lambda image, text: boxes[text])
    assert (results["rows"], results["scores"]["accuracy"]["all"]["mean"]) == (4, 100)
