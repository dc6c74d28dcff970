import json
import shutil
from pathlib import Path

import pytest

from hub_cards.outputs.cards import write_card
from hub_cards.publish import push
from hub_cards.storage.integrity import check_folder, damaged_files
from vl_common.errors import UserError
from vl_common.files import kinds
from vl_common.files.folders import update_folder, write_manifest

STORED = Path(__file__).parents[2] / "stored" / "v1"
FOLDERS = {
    "clevr-implicit": kinds.DATASET,
    "masked-images": kinds.MASKED_IMAGES,
    "masking-run": kinds.CAPTION_RUN,
    "scoreboard": kinds.SCOREBOARD,
    "tie-run": kinds.TRAINING_RUN,
}


def copy_of(name, tmp_path, with_checksums):
    folder = shutil.copytree(STORED / name, tmp_path / "study [v2]" / name)
    if with_checksums and name == "tie-run":
        for curve in folder.glob("*/curve.json"):
            write_manifest(curve.parent, kinds.TRAINED_STAGE, {})
        write_manifest(folder / "results/test", kinds.SCOREBOARD, {"settings": {}})
    elif with_checksums:
        write_manifest(folder, FOLDERS[name], FOLDERS[name].read_manifest(folder))
    if not (folder / "README.md").exists():
        write_card(folder, "# A card\n")
    return folder


def published(folder):
    paths = [path for path in sorted(folder.rglob("*")) if path.is_file()]
    at_home = {"cache", ".vltvg-explicit.partial", "README.md", "manifest.json"}
    return [path for path in paths if at_home.isdisjoint(path.relative_to(folder).parts)]


def flipped(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


def halved(content):
    return content[: len(content) // 2 + 1]


def check_each_is_named(folder, kind, paths, spoil):
    assert paths
    assert damaged_files(folder, kind) == []
    for path in paths:
        content = path.read_bytes()
        path.write_bytes(spoil(content))
        (problem,) = damaged_files(folder, kind)
        assert str(path) in problem
        with pytest.raises(UserError, match="damaged"):
            push(folder, "owner/name", dry_run=True)
        path.write_bytes(content)


@pytest.mark.parametrize("name", FOLDERS)
def test_a_checksum_finds_one_flipped_bit_in_any_file(name, tmp_path):
    folder = copy_of(name, tmp_path, with_checksums=True)
    check_each_is_named(folder, FOLDERS[name], published(folder), flipped)


@pytest.mark.parametrize("name", FOLDERS)
def test_a_folder_without_checksums_still_shows_a_file_that_was_cut_short(name, tmp_path):
    folder = copy_of(name, tmp_path, with_checksums=False)
    check_each_is_named(folder, FOLDERS[name], [path for path in published(folder) if path.suffix != ".md"], halved)


@pytest.mark.parametrize("name", ["clevr-implicit", "masked-images"])
def test_a_cards_content_hashes_find_a_flipped_bit_without_checksums(name, tmp_path):
    folder = copy_of(name, tmp_path, with_checksums=False)
    check_each_is_named(folder, FOLDERS[name], sorted(folder.rglob("*.parquet")), flipped)


def test_predictions_that_end_early_at_a_line_are_noticed(tmp_path):
    folder = copy_of("scoreboard", tmp_path, with_checksums=False)
    paths = [folder / "predictions.jsonl"]
    check_each_is_named(folder, kinds.SCOREBOARD, paths, lambda content: content.splitlines(keepends=True)[0])


@pytest.mark.parametrize("with_checksums", [False, True])
@pytest.mark.parametrize(
    "lost", ["cloze/model.safetensors", "cloze/config.json", "cloze/curve.json", "results/test/results.json"]
)
def test_a_run_that_lost_a_file_is_not_whole(lost, with_checksums, tmp_path):
    folder = copy_of("tie-run", tmp_path, with_checksums)
    (folder / lost).unlink()
    assert damaged_files(folder, kinds.TRAINING_RUN) == [f"{folder / lost} is missing"]


@pytest.mark.parametrize("with_checksums", [False, True])
def test_an_edited_card_and_a_rewritten_report_are_not_damage(with_checksums, tmp_path):
    folder = copy_of("masking-run", tmp_path, with_checksums)
    for text in ("first", "second"):
        update_folder(folder, kinds.CAPTION_RUN, {"report.html": text})
        (folder / "README.md").write_text(f"---\nconfigs: {text}\n---\n")
        assert check_folder(folder, kinds.CAPTION_RUN) == json.loads((folder / "manifest.json").read_text())
    (folder / "report.html").write_text("third")
    with pytest.raises(UserError, match=r"report\.html is damaged"):
        check_folder(folder, kinds.CAPTION_RUN)
