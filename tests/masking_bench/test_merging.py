import json
import shutil
from pathlib import Path

import pytest

from masking_bench import FunctionCaptioner, Grid, load_run, merge_runs, write_report
from vl_common.errors import UserError

GRID = Grid([0.5], [8])


def test_shards_of_two_captioners_merge_into_the_run_that_did_it_all(zoo, keepers, run, tmp_path, capsys):
    whole = run(zoo, GRID, captioners=keepers)
    parts = [
        run(zoo, GRID, out=f"{keeper.__name__} [{number}]", captioners=[keeper], shard=f"{number}/2").folder
        for keeper in keepers
        for number in (1, 0)
    ]
    merged = load_run(merge_runs(parts, tmp_path / "merged"))
    assert (merged.results, merged.originals, merged.shards) == (whole.results, whole.originals, whole.shards)
    assert merged.preview("val2017/00.png") == whole.preview("val2017/00.png")
    assert "warning" not in capsys.readouterr().err
    with pytest.raises(UserError, match="`overwrite=True`"):
        merge_runs(parts[:2], tmp_path / "merged")


def test_a_missing_shard_is_said_and_can_be_merged_in_later_and_a_repeated_one_counts_once(
    photos, run, tmp_path, capsys
):
    parts = [run(photos, GRID, out=f"part{number}", shard=f"{number}/3").folder for number in range(3)]
    some = merge_runs(parts[:2], tmp_path / "some")
    assert "only the shards 0/3, 1/3" in capsys.readouterr().err
    merged = load_run(merge_runs([some, *parts[1:]], tmp_path / "all"))
    assert "repeats 2 captions" in capsys.readouterr().err
    assert set(merged.results) == set(run(photos, GRID).results)


def test_runs_that_are_not_comparable_are_refused(photos, photo, run, words, tmp_path):
    def other(revision="1", caption="same", name="mine", grid=GRID, **options):
        captioner = FunctionCaptioner(lambda image: caption, name, revision)
        return run(photos, grid, out="other", captioners=[captioner], no_cache=True, cache=None, **options).folder

    def refused(second, reason):
        with pytest.raises(UserError, match=reason):
            merge_runs([first, second], tmp_path / "merged")
        assert not (tmp_path / "merged").exists()

    first = other().rename(tmp_path / "first")
    refused(other(grid=Grid([0.5], [8], placement="grid")), "grids differ.*--placement grid")
    refused(other(grid=Grid([0.5], [8], seed=1)), "grids differ")
    refused(other(revision="2"), "differ in the revision of mine")
    refused(other(caption="changed"), "other captions by mine")
    refused(other(name="yours", shard="0/2"), "yours lacks 2 of 4")
    words.revision = "2"
    refused(other(name="yours"), "words at 1 and words at 2")
    assert (
        load_run(merge_runs([first, other(name="yours")], tmp_path / "again", embedder=words)).embedder["revision"]
        == "2"
    )
    words.revision = "1"
    (photos / "metadata.jsonl").write_text('{"file_name": "a.png", "caption": "new"}')
    refused(other(name="yours"), "differ in the references of a.png")
    photo(9).save(photos / "a.png")
    refused(other(name="yours"), "differ in the pixels, references of a.png")
    damaged = other(name="yours")
    (damaged / "originals.jsonl").write_text((damaged / "originals.jsonl").read_text().replace("new", "old"))
    refused(damaged, r"originals\.jsonl is damaged")


def test_shards_from_two_kinds_of_cpu_merge_and_name_both_precisions(photos, run, tmp_path):
    def shard(number, dtype):
        folder = run(photos, GRID, out=f"{dtype}{number}", shard=f"{number}/3").folder
        manifest = json.loads((folder / "manifest.json").read_text())
        for settings in manifest["captioners"].values():
            settings["dtype"] = dtype
        (folder / "manifest.json").write_text(json.dumps(manifest))
        return folder

    def precisions(folder):
        return [settings["dtype"] for settings in load_run(folder).captioners.values()]

    first, last = shard(0, "mixed"), shard(2, "mixed")
    assert precisions(merge_runs([first, last], tmp_path / "alike")) == ["mixed"]
    some = merge_runs([first, shard(1, "float32")], tmp_path / "some")
    assert precisions(some) == precisions(merge_runs([last, some], tmp_path / "all")) == ["float32 and mixed"]
    with pytest.raises(UserError, match="differ in the dtype"):
        merge_runs([first, shard(1, "int8")], tmp_path / "refused")


def test_runs_of_the_first_release_merge_without_their_embedder(tmp_path):
    stored = Path(__file__).parents[1] / "stored/v1/masking-run"
    renamed = shutil.copytree(stored, tmp_path / "renamed")
    for name in ("manifest.json", "results.jsonl"):
        (renamed / name).write_text((renamed / name).read_text().replace('"tone"', '"hue"'))
    merged = merge_runs([stored, renamed], tmp_path / "merged")
    assert load_run(merged).results == [*load_run(stored).results, *load_run(renamed).results]
    assert list(json.loads((merged / "manifest.json").read_text())["captioners"]) == ["tone", "hue"]


def test_shards_with_a_share_of_the_grid_merge_into_the_whole(zoo, run, tmp_path):
    grid = Grid([0.2, 0.4, 0.6], [4, 8], ["gray", "blur"], masks_per_image=4)
    parts = [run(zoo, grid, out=f"part{number}", shard=f"{number}/2").folder for number in (0, 1)]
    merged = load_run(merge_runs(parts, tmp_path / "merged"))
    assert (merged.results, len(merged.results)) == (run(zoo, grid).results, 12 * 5)
    assert "blur, 20% covered" in write_report(merged.folder, feature_model=None).read_text("utf-8")
