import json
import shutil

import datasets
import numpy as np
import pytest

from masking_bench import FunctionCaptioner, Grid, build_benchmark
from vl_common.errors import UserError

GRID = Grid([0.25, 0.5], [4, 16], ["black", "white"])


def test_the_dataset_is_lossless_and_outlives_its_source(photos, photo, tmp_path, capsys):
    build_benchmark(photos, tmp_path / "built", GRID)
    assert "Building 36 images: about" in capsys.readouterr().err
    shutil.rmtree(photos)
    rows = datasets.load_dataset(str(tmp_path / "built"), split="test")
    assert len(rows) == 36
    assert list(rows["ratio"]).count(0) == 4
    for row in (row for row in rows if row["image_id"] == "a.png"):
        pixels = np.asarray(row["image"])
        changed = (pixels != np.asarray(photo(0))).any(axis=2)
        assert changed.mean() == row["achieved_ratio"] >= row["ratio"]
        assert (pixels[changed] == (255 if row["color"] == "white" else 0)).all()


def test_stored_and_live_masks_give_the_same_results_from_the_same_cache(photos, tmp_path, run):
    (photos / "metadata.jsonl").write_text('{"file_name": "a.png", "caption": "tone", "boxes": [[8, 8, 20, 20]]}')
    live = run(photos, GRID, captioners=[FunctionCaptioner(lambda image: f"tone {np.sum(image)}", "sum", "1")])
    build_benchmark(photos, tmp_path / "built", GRID)
    stored = run(tmp_path / "built", out="second", captioners=[FunctionCaptioner(pytest.fail, "sum", "1")])
    assert {result.region for result in live.results} == {"anywhere", "objects", "background"}
    assert stored.results == live.results
    with pytest.raises(UserError, match=r"built with --ratios 0\.25,0\.5"):
        run(tmp_path / "built", Grid())


def test_a_rebuilt_folder_loads_fresh_rows_and_needs_overwrite(photos, tmp_path):
    out = build_benchmark(photos, tmp_path / "built", Grid([0.25], [8]))
    assert max(datasets.load_dataset(str(out), split="test")["ratio"]) == 0.25
    with pytest.raises(UserError, match="`overwrite=True`"):
        build_benchmark(photos, out, Grid([0.5], [8]))
    build_benchmark(photos, out, Grid([0.5], [8]), overwrite=True)
    assert max(datasets.load_dataset(str(out), split="test")["ratio"]) == 0.5


def test_the_card_keeps_licences_as_text(photos, tmp_path):
    (photos / "metadata.jsonl").write_text(json.dumps({"file_name": "a.png", "license": "<script>|CC0"}))
    card = (build_benchmark(photos, tmp_path / "built", GRID) / "README.md").read_text("utf-8")
    assert "CC0" in card
    assert "<script>" not in card


def test_a_damaged_or_newer_dataset_is_refused(photos, tmp_path, run):
    out = build_benchmark(photos, tmp_path / "built", GRID)
    next(out.glob("data/*.parquet")).write_bytes(b"cut short")
    with pytest.raises(UserError, match="missing or damaged"):
        run(out)
    (out / "manifest.json").write_text('{"format": "masked-image dataset", "format_version": 4}')
    with pytest.raises(UserError, match="format version 4"):
        run(out)


def test_one_flipped_byte_names_its_shard_in_a_folder_whose_name_looks_like_a_pattern(photos, tmp_path, run):
    out = build_benchmark(photos, tmp_path / "study [v2]" / "built", GRID)
    assert [len(run(out, out="study [v2]/run", shard=shard).results) for shard in (None, "1/3")] == [36, 9]
    shard = out / "data" / "test-00000.parquet"
    content = bytearray(shard.read_bytes())
    content[len(content) // 2] ^= 1
    shard.write_bytes(content)
    with pytest.raises(UserError, match=r"test-00000\.parquet is damaged"):
        run(out)
