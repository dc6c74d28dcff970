import errno
import json
import re
import subprocess
import sys

import datasets
import pytest

from masking_bench import cli

RUN = "--captioner mine.py:caption --cache cache --judge none --feature-model none"


@pytest.mark.slow
def test_help_imports_no_heavy_library():
    finished = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "masking_bench", "run", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}
    assert "--captioner" in finished.stdout
    assert "typer" in imported
    assert not imported & {"torch", "transformers", "datasets", "matplotlib"}


REFUSE_EACH = """
import sys
from masking_bench import cli
for line in sys.argv[1:]:
    sys.argv = ["masking-bench", *line.split()]
    try:
        cli.main()
    except SystemExit as stop:
        print(stop.code, *sorted({"torch", "transformers"} & set(sys.modules)))
"""


@pytest.mark.slow
def test_bad_options_are_refused_before_torch_or_transformers_is_imported(photos, tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text('{"model_type": "blip"}')
    run = "run photos --out x --blocks 8 --captioner ./model --embedder ./model --judge none"
    mistakes = ["--ratios 25", "--embedder ./absent", "--judge ./absent", "--feature-model ./absent", "--shard 2/2"]
    mistakes += ["--measure absent.py:f", "--name a --name b", "--captions absent.csv", "--out photos", "--precision 8"]
    lines = [*(f"{run} {each}" for each in mistakes), "build absent --out x", "merge a b --out x", "report photos"]
    finished = subprocess.run([sys.executable, "-c", REFUSE_EACH, *lines], cwd=tmp_path, capture_output=True, text=True)
    assert finished.stdout.splitlines() == ["2"] * len(lines), finished.stderr


@pytest.mark.slow
@pytest.mark.usefixtures("real_figures")
def test_build_run_and_report(photos, command, tmp_path):
    assert command("build photos --out built --ratios 0.5 --blocks 8 --colors black,white --exact --seed 3")[0] == 0
    status, printed, _ = command(f"run built --out run {RUN}")
    assert (status, printed.split()) == (0, [str(cli.Path("run/report.html"))])
    rows = [json.loads(line) for line in (tmp_path / "run/results.jsonl").read_text().splitlines()]
    assert [row["achieved_ratio"] for row in rows] == [0, 0.5, 0.5] * 4
    fields = "image_id source ratio achieved_ratio block_size color repeat region captioner caption similarity"
    assert set(fields.split()) <= rows[0].keys()
    page = (tmp_path / "run/report.html").read_bytes()
    (tmp_path / "run/report.html").unlink()
    assert command("report run --feature-model none")[0] == 0
    assert (tmp_path / "run/report.html").read_bytes() == page


def test_the_paper_preset_asks_for_gte_and_a_changed_grid_is_not_called_the_papers(photos, command, tmp_path):
    assert command(f"run photos --out run --preset paper --ratios 0.5 --blocks 8 {RUN}")[0] == 0
    manifest = json.loads((tmp_path / "run/manifest.json").read_text())
    assert (manifest["embedder"]["name"], manifest["preset"]) == ("thenlper/gte-base", "custom")
    assert manifest["grid"]["colors"] == ["black", "gray", "white"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("build nowhere --out x", "nowhere does not exist"),
        ("build photos --out x --ratios half", "--ratios: 'half'"),
        ("build photos --out x --preset huge", "--preset"),
        ("build photos --out x --sample 0", "--sample"),
        ("build photos --out mine.py --blocks 8", "it is a file"),
        ("run photos --out x --blocks 8 --judge none --captioner ./nowhere", "no such folder"),
        ("run photos --out x --blocks 8 --judge none --captioner photos", "no config.json"),
        ("run photos --out x --blocks 8 --judge none --captioner mine.py:other", "no function other"),
        (f"run photos --out x --blocks 8 --batch-size 0 {RUN}", "--batch-size"),
        (f"run photos --out x --blocks 8 {RUN} --captioner mine.py:caption", "given twice"),
        (f"run photos --out x --blocks 8 --shard 2/2 {RUN}", "--shard must be I/N"),
        (f"run photos --out x --blocks 8 --shard 7/9 {RUN}", "--shard 7/9 is empty"),
        (f"run photos --out x --blocks 8 --name a --name b {RUN}", "--name: give one for each"),
        ("run photos --out x --blocks 8 --judge none --captions absent.csv", "absent.csv does not exist"),
        ("build photos --out x --blocks 0", "--blocks: 0"),
        ("build photos --out x --masks-per-image 0", "--masks-per-image: 0"),
        ("build photos --out x --blocks 8 --colors mine.py:caption", "mine.py:caption(image, mask) failed on"),
        (f"run photos --out x --blocks 8 --measure mine.py:absent {RUN}", "no function absent"),
        (f"run photos --out x --blocks 8 {RUN} --judge ./nowhere", "no such folder"),
        (f"run photos --out x --blocks 8 {RUN} --feature-model ./nowhere", "no such folder"),
        (f"run photos --out x --blocks 8 {RUN} --regions partner", "--regions: partner is for grounding"),
        ("merge photos --out x", "two runs or more"),
        ("report photos", "not a masked-caption run"),
    ],
)
def test_a_mistake_gets_one_message_and_status_two(photos, command, tmp_path, line, cause):
    status, printed, said = command(line)
    assert (status, printed) == (2, "")
    assert cause in said
    assert not (tmp_path / "x").exists()


@pytest.mark.slow
def test_shards_are_merged_and_their_captions_scored_from_a_file(photos, command, tmp_path):
    grid = "--ratios 0.5 --blocks 8 --placement grid"
    for number in (0, 1):
        assert command(f"run photos --out part{number} --shard {number}/2 {grid} {RUN}")[0] == 0
    assert "only a part of its source: shard 1/2" in (tmp_path / "part1/report.html").read_text("utf-8")
    assert command("merge part0 part1 --out whole --feature-model none")[0] == 0
    assert (
        command(f"run photos --out again --captions whole/results.csv {grid} --judge none --feature-model none")[0] == 0
    )
    whole, again = ((tmp_path / name / "scores.csv").read_text("utf-8") for name in ("whole", "again"))
    assert whole == again
    assert "placement grid" in whole


def test_the_same_study_may_run_again_and_any_other_needs_overwrite(photos, photo, command, tmp_path):
    line, card = f"run photos --out run --ratios 0.5 --blocks 8 {RUN}", tmp_path / "run/README.md"
    assert command(line)[0] == 0
    card.write_text(edited := card.read_text("utf-8") + "My findings.", "utf-8")
    assert command(line)[0] == 0
    assert (tmp_path / "run/README.md.old").read_text("utf-8") == edited
    finished = (tmp_path / "run/results.jsonl").read_bytes()
    for change, cause in (("--seed 1", "grid.seed"), ("--name other", "captioners"), ("--sample 1", "images")):
        status, _, said = command(f"{line} {change}")
        assert (status, f"differs in {cause}" in said, "--overwrite" in said) == (2, True, True)
    assert (tmp_path / "run/results.jsonl").read_bytes() == finished
    assert [path.name for path in tmp_path.glob(".run*")] == []
    assert command(f"{line} --seed 1 --overwrite")[0] == 0
    assert [path.name for path in tmp_path.glob("run/README*.old")] == ["README.md.old"]


def test_a_result_folder_records_its_command_its_datasets_recipe_and_the_libraries(photos, command, tmp_path):
    command(built := "build photos --out built --ratios 0.5 --blocks 8 --sample 2")
    command(f"run {tmp_path / 'built'} --out run {RUN}")
    manifest = json.loads((tmp_path / "run/manifest.json").read_text())
    assert manifest["command"] == f"masking-bench run built --out run {RUN}"
    recipe = manifest["sources"][0]["recipe"]
    assert (recipe["command"], recipe["sources"][0]["selection"]) == (f"masking-bench {built}", {"sample": 2})
    assert {"clevr-implicit", "torch", "sentence-transformers"} <= manifest["versions"].keys()


def test_a_merge_that_stopped_in_its_report_resumes(photos, command, tmp_path, monkeypatch):
    for number in (0, 1):
        command(f"run photos --out part{number} --shard {number}/2 --ratios 0.5 --blocks 8 {RUN}")
    replace = cli.Path.replace

    def fill_the_disk(path, target):
        if target.name == "scores.csv":
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(cli.Path, "replace", fill_the_disk)
        status, _, said = command(line := "merge part0 part1 --out whole --feature-model none")
    assert (status, "No space left" in said, (tmp_path / "whole/report.html").exists()) == (2, True, False)
    assert command(line)[0] == 0
    assert "4 images" in (tmp_path / "whole/report.html").read_text("utf-8")


def test_nothing_that_is_stored_holds_a_local_path_or_a_secret(photos, command, tmp_path, monkeypatch):
    (photos / "broken.png").write_text("not an image")
    credits = {"a.png": "https://me:SECRET@example.com/a?id=7&signature=SECRET", "b.png": f"{tmp_path}/b.png"}
    lines = (json.dumps({"file_name": name, "url": url}) for name, url in credits.items())
    (photos / "metadata.jsonl").write_text("\n".join(lines))
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    assert command(f"build {photos} --out built --ratios 0.5 --blocks 8")[0] == 0
    rows = datasets.load_dataset("built", split="test").remove_columns("image").to_list()
    assert {row["source_url"] for row in rows} == {"https://example.com/a?id=7", "b.png", ""}
    rows[1]["failure"] = f"cannot open '{tmp_path}/weights.bin' from https://example.com/v1?key=SECRET"
    (tmp_path / "mine.json").write_text(
        json.dumps([{**row, "captioner": f"{tmp_path}/a", "text": "x"} for row in rows])
    )
    mine = f"--captioner {tmp_path}/mine.py:caption --captions {tmp_path}/mine.json --cache {tmp_path}/cache"
    assert command(f"run {tmp_path}/elsewhere/built --out run {mine} --judge none --feature-model none")[0] == 0
    stored = [path for name in ("built", "run") for path in cli.Path(name).rglob("*") if path.is_file()]
    assert {"manifest.json", "README.md", "report.html", "results.csv"} <= {path.name for path in stored}
    assert [path for path in stored if re.search(rb"SECRET|" + re.escape(bytes(tmp_path)), path.read_bytes())] == []
