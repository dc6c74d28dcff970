import json
import os
import shutil
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from labelled_folders import CHESS, write_yolo

from clevr_implicit_builder import build
from clevr_implicit_builder.build import build_dataset, merge_shards
from clevr_implicit_builder.checks.verify import verify_dataset
from clevr_implicit_builder.cli import main
from clevr_implicit_builder.scenes.schema import CLEVR
from clevr_implicit_builder.storage.dataset import DATASET, load_split, read_schema
from hub_cards.publish import push
from vl_common.errors import UserError

RELEASED = Path(__file__).parents[1] / "stored/v1"


def stored(folder):
    return {path.relative_to(folder): pq.read_table(path).to_pylist() for path in folder.rglob("*.parquet")}


def flip_a_byte(path):
    """Keeps the file's length and its time of modification, and returns its former bytes."""
    before, whole = path.stat(), path.read_bytes()
    middle = len(whole) // 2
    path.write_bytes(whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    return whole


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small") / "small"
    build_dataset(folder, images=6, workers=1)
    return folder


def test_the_annotations_are_the_same_on_every_machine(tiny_dataset):
    assert DATASET.read_manifest(tiny_dataset)["fingerprint"] == "5bd984265d9b2ad7"


def test_the_bare_name_loads_rows_with_images(tiny_dataset, monkeypatch):
    monkeypatch.chdir(tiny_dataset.parent)
    loaded = datasets.load_dataset("tiny")
    assert {split: len(set(rows["image_id"])) for split, rows in loaded.items()} == {
        "train": 18,
        "validation": 6,
        "test": 6,
    }
    assert sum(map(len, loaded.values())) == 58
    assert loaded["train"][0]["image"].size == (480, 320)


def test_subsets_share_the_default_configs_files(tiny_dataset):
    configs = DATASET.read_manifest(tiny_dataset)["configs"]
    assert configs["default"]["train"] == configs["same"]["train"] + configs["different"]["train"]
    assert set(datasets.load_dataset(str(tiny_dataset), "different", split="train")["kind"]) == {"different"}
    assert "image" not in datasets.load_dataset(str(tiny_dataset), "cloze", split="train").column_names


def test_paraphrases_are_unseen_and_hard_scenes_are_crowded(tiny_dataset):
    assert not any(
        "one of the only two" in text for text in load_split(tiny_dataset, "test", "paraphrased")["expression"]
    )
    assert min(map(len, load_split(tiny_dataset, "test", "hard")["objects"])) >= 7


def test_workers_and_extra_configs_change_no_row_or_pixel(small, tmp_path):
    build_dataset(tmp_path / "out", images=6, workers=3, configs=["paraphrased"])
    assert {name: rows for name, rows in stored(tmp_path / "out").items() if "paraphrased" not in name.parts} == stored(
        small
    )


def test_merged_shards_equal_one_build(small, tmp_path):
    shards = [tmp_path / f"shard-{index}" for index in range(4)]  # one more than there are blocks
    for index, folder in enumerate(shards):
        build_dataset(folder, images=6, shard=f"{index}/4")
    with pytest.raises(UserError, match="missing shards: 1/4"):
        merge_shards([shards[0], *shards[2:]], tmp_path / "small")
    build_dataset(tmp_path / "other", images=6, seed=1, shard="3/4")
    with pytest.raises(UserError, match="different settings"):
        merge_shards([*shards[:3], tmp_path / "other"], tmp_path / "small")
    block = shards[1] / "validation-000000.zip"
    whole = flip_a_byte(block)
    with pytest.raises(UserError, match=r"validation-000000\.zip is damaged"):
        merge_shards(shards, tmp_path / "small")
    block.write_bytes(whole)
    merge_shards(shards[::-1], tmp_path / "small")
    assert stored(tmp_path / "small") == stored(small)
    assert (tmp_path / "small/README.md").read_text("utf-8") == (small / "README.md").read_text("utf-8")


def test_an_interrupted_build_resumes_and_never_loads_as_complete(small, tmp_path, monkeypatch):
    write_block, written = build.write_block, []

    def flaky(path, images):
        if path.name.startswith("test") and "failed" not in written:
            written.append("failed")
            raise KeyboardInterrupt
        write_block(path, images)
        written.append(path.name)

    monkeypatch.setattr(build, "write_block", flaky)
    with pytest.raises(KeyboardInterrupt):
        build_dataset(tmp_path / "out", images=6, workers=1)
    assert not (tmp_path / "out").exists()
    with pytest.raises(FileNotFoundError):
        datasets.load_dataset(str(tmp_path / ".out.partial"))
    build_dataset(tmp_path / "out", images=6, workers=1)
    assert written == ["train-000000.zip", "validation-000000.zip", "failed", "test-000000.zip"]
    assert stored(tmp_path / "out") == stored(small)


def test_rebuilt_folder_loads_fresh_rows(small, tmp_path):
    shutil.copytree(small, tmp_path / "out")
    before = datasets.load_dataset(str(tmp_path / "out"), split="train")[0]["objects"]
    build_dataset(tmp_path / "out", images=6, seed=1, overwrite=True)
    assert datasets.load_dataset(str(tmp_path / "out"), split="train")[0]["objects"] != before


def test_verify_passes_every_config(tiny_dataset):
    result = verify_dataset(tiny_dataset)
    assert result.problems == []
    optional = {"explicit", "hard", "paraphrased", "unanswerable", "diagnostic", "segmentation"}
    assert set(result.rows) == {"default", "same", "different", "prompts", "cloze", *optional}


@pytest.mark.parametrize(
    ("table", "change", "message"),
    [
        ("same", lambda row: {"target": row["partner"], "partner": row["target"]}, "'target' is"),
        ("same", lambda row: {"objects": row["objects"] + [row["objects"][row["target"]]]}, "one pair that fits"),
        ("different", lambda row: {"values": row["values"][::-1]}, "'values' is"),
        ("different", lambda row: {"bbox": [0, 0, 5, 5]}, "not the target's box"),
        ("cloze", lambda row: {"explicit": row["prompt"]}, "'explicit'"),
    ],
)
def test_verify_catches_a_wrong_row_even_after_the_folder_was_loaded(small, tmp_path, command, table, change, message):
    shutil.copytree(small, tmp_path / "out")
    load_split(tmp_path / "out", "train")
    path = tmp_path / f"out/data/{table}/train-00000.parquet"
    rows = pq.read_table(path).to_pylist()
    rows[0].update(change(rows[0]))
    pq.write_table(pa.Table.from_pylist(rows, pq.read_schema(path)), path)
    status, _, errors = command(main, "verify", tmp_path / "out")
    assert status == 1
    assert f"{rows[0]['id']}: " in errors
    assert message in errors


def test_a_newer_dataset_is_refused(small, tmp_path, command):
    shutil.copytree(small, tmp_path / "out")
    (tmp_path / "out/manifest.json").write_text(json.dumps({**DATASET.read_manifest(small), "format_version": 99}))
    status, _, errors = command(main, "show", tmp_path / "out")
    assert (status, "format version 99" in errors) == (2, True)


def test_a_dataset_with_the_wrong_columns_is_named(tmp_path, command):
    pq.write_table(pa.table({"id": ["a"], "caption": ["b"]}), tmp_path / "train.parquet")
    status, _, errors = command(main, "verify", tmp_path)
    assert (status, "lacks the columns image_id, image, expression" in errors) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--images", "2"], "--images must be between 3"),
        (["--images", "2000000"], "--images must be between 3"),
        (["--shard", "2/2"], "--shard must be I/N"),
        (["--configs", "easy"], "unknown config 'easy'"),
        (["--source", "nowhere"], "nowhere does not exist"),
    ],
)
def test_bad_options_exit_2_and_write_nothing(tmp_path, command, arguments, message):
    status, _, errors = command(main, "build", "--out", tmp_path / "out", *arguments)
    assert (status, message in errors, list(tmp_path.iterdir())) == (2, True, [])


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize("damage", [flip_a_byte, lambda path: path.write_bytes(path.read_bytes()[:-20]), Path.unlink])
def test_verify_names_a_damaged_file_that_the_cache_still_holds(small, tmp_path, command, released, damage):
    shutil.copytree(RELEASED / "clevr-implicit" if released else small, tmp_path / "out")
    load_split(tmp_path / "out", "train")
    damage(tmp_path / "out/data/same/train-00000.parquet")
    status, _, errors = command(main, "verify", tmp_path / "out")
    assert status == 1
    assert "data/same/train-00000.parquet" in errors.splitlines()[0]


def test_a_released_folder_is_checked_against_its_fingerprint(tmp_path):
    folder = shutil.copytree(RELEASED / "clevr-implicit", tmp_path / "out")
    assert (verify_dataset(folder).problems, read_schema(folder)) == ([], CLEVR)
    (folder / "README.md").write_text("My own card, with no content hashes.")
    path = folder / "data/different/test-00000.parquet"
    rows = pq.read_table(path).to_pylist()
    rows[0]["objects"][0]["position"][2] += 1  # no expression depends on a height
    pq.write_table(pa.Table.from_pylist(rows, pq.read_schema(path)), path)
    (problem,) = verify_dataset(folder).problems
    assert "fingerprint" in problem


@pytest.mark.parametrize(
    "change",
    [
        lambda manifest: manifest.pop("files"),
        lambda manifest: manifest["configs"].pop("default"),
        lambda manifest: manifest["configs"]["same"].update(train=[]),
        lambda manifest: manifest["schema"].pop("groups"),
        lambda manifest: manifest["schema"]["values"].pop("size"),
    ],
)
@pytest.mark.parametrize("name", ["verify", "audit"])
def test_a_damaged_manifest_is_named(small, tmp_path, command, change, name):
    shutil.copytree(small, tmp_path / "out")
    manifest = DATASET.read_manifest(small)
    change(manifest)
    (tmp_path / "out/manifest.json").write_text(json.dumps(manifest))
    status, _, errors = command(main, name, tmp_path / "out")
    assert (status, "manifest.json is damaged" in errors) == (2, True)


@pytest.mark.slow
def test_a_path_with_brackets_is_no_pattern(small, tmp_path):
    shutil.copytree(small, tmp_path / "study v/data")  # what the pattern would match
    folder = tmp_path / "study [v2]/data"
    build_dataset(folder, images=3, seed=7)
    assert {name.split("_")[2] for name in load_split(folder, "all")["image_id"]} == {"7"}
    assert load_split(folder, "test")[0]["image"].size == (480, 320)
    assert "negative" in load_split(folder, "train", "cloze").column_names
    assert verify_dataset(folder).problems == []
    bare = tmp_path / "study [v2]/bare"
    bare.mkdir()
    shutil.copy(folder / "data/same/test-00000.parquet", bare / "test.parquet")
    assert set(load_split(bare, "test")["kind"]) == {"same"}


def test_options_with_no_effect_are_warned_of(tmp_path, command):
    options = ["--hard-rows", 2400, "--attributes", "color", "--noun", "piece"]
    status, _, errors = command(main, "build", "--images", 3, "--out", tmp_path / "out", *options)
    assert status == 0
    assert [flag for flag in options[::2] if f"warning: {flag} has no effect" not in errors] == []


def test_unanswerable_rows_are_of_both_kinds_and_are_twins_of_the_test_rows(tiny_dataset):
    rows = load_split(tiny_dataset, "test", "unanswerable")
    answerable = load_split(tiny_dataset, "test")
    assert dict(zip(rows["twin_of"], rows["expression"], strict=True)) == dict(
        zip(answerable["id"], answerable["expression"], strict=True)
    )
    assert not set(rows["image_id"]) & set(answerable["image_id"])
    assert {(status, min(pairs, 2)) for status, pairs in zip(rows["status"], rows["pairs"], strict=True)} == {
        ("no match", 0),
        ("ambiguous", 2),
    }
    assert "unanswerable" in (tiny_dataset / "README.md").read_text("utf-8")
    assert "grounding_default_test" in (tiny_dataset / "eval.yaml").read_text("utf-8")


def test_the_schema_of_a_dataset_on_the_hub_is_read_from_its_manifest(hub, tmp_path):
    manifest = build_dataset(tmp_path / "out", source=write_yolo(tmp_path / "source"), **CHESS)
    push(tmp_path / "out", "owner/chess")
    assert read_schema("owner/chess").stored() == manifest["schema"]
