import json
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from masking_bench import FunctionCaptioner, Grid, load_run, write_report
from masking_bench.measures.steadiness import floor_of
from vl_common.errors import UserError

from endpoint_stand_in import Endpoint, completion

GRID = Grid([0.25, 0.5], [8], ["black", "white"])

SCRIPT = """
import os, sys
import numpy as np
from masking_bench import FunctionCaptioner, Grid, run_benchmark

class Lengths:
    name, revision = "lengths", "1"
    def encode(self, texts):
        return np.array([[1, int(text) % 7] for text in texts])

calls = 0
def caption(image):
    global calls
    calls += 1
    if calls == int(os.environ.get("DIE_AT", 0)):
        os._exit(9)
    with open(f"calls-{os.environ.get('RANK', 0)}", "a") as log:
        log.write(".")
    return str(np.sum(image))

grid = Grid([0.25, 0.5], [8], ["black", "white"])
captioners = [FunctionCaptioner(caption, "sum", "1")]
run_benchmark("photos", "run", grid, captioners=captioners, embedder=Lengths(), judge=None, cache="cache")
"""


def counting(name="counting", revision="1"):
    def caption(image):
        caption.calls += 1
        return f"sum {np.sum(image)}"

    caption.calls = 0
    return FunctionCaptioner(caption, name, revision)


def launch(folder, *launcher, **environment):
    (folder / "script.py").write_text(SCRIPT)
    command = [sys.executable, *launcher, "script.py"]
    return subprocess.run(
        command, cwd=folder, env={**os.environ, **environment}, capture_output=True, text=True, timeout=300
    )


def test_similarity_is_to_the_same_models_caption_of_the_original(photos, run):
    (photos / "metadata.jsonl").write_text('{"file_name": "a.png", "captions": ["black square", "green"]}')

    def spots_black(image):
        return "black square" if (np.asarray(image) == 0).any() else "plain square"

    results = run(photos, GRID, captioners=[spots_black]).results
    assert len(results) == 4 * 5
    assert {(result.color, result.similarity) for result in results} == {("none", 1), ("white", 1), ("black", 0.5)}
    to_references = {result.color: result.reference_similarity for result in results if result.image_id == "a.png"}
    assert to_references == {"none": 0.25, "white": 0.25, "black": 0.5}
    assert results[0].reference_similarity is None


def test_the_floor_is_the_mean_over_pairs_of_different_originals(photos, run, words):
    results = run(photos, GRID).results
    vectors = words.encode([result.caption for result in results if result.ratio == 0]) / 2
    assert floor_of(results) == pytest.approx((vectors @ vectors.T)[np.triu_indices(4, 1)].mean(), abs=1e-5)


def test_a_copy_under_another_name_gets_the_same_masks_and_is_not_unrelated(photos, run):
    shutil.rmtree(photos / "pets")
    shutil.copy(photos / "a.png", photos / "z.png")
    model = counting()
    results = run(photos, GRID, captioners=[model]).results
    assert model.function.calls == 10
    assert [result.caption for result in results[:5]] == [result.caption for result in results[10:]]
    assert floor_of(results) == 0.5  # "sum N" against "sum M"


def test_only_what_is_new_is_captioned(photos, run, photo):
    first, second = counting("first"), counting("second")
    run(photos, Grid([0.5], [8]), captioners=[first])
    assert first.function.calls == 8
    run(photos, Grid([0.25, 0.5], [8]), captioners=[first, second])
    assert (first.function.calls, second.function.calls) == (12, 12)
    photo(99).save(photos / "a.png")
    run(photos, Grid([0.25, 0.5], [8]), captioners=[first])
    assert first.function.calls == 15
    retrained = counting("first", revision="2")
    assert run(photos, Grid([0.5], [8]), captioners=[retrained]).reused == {"first": 0}
    assert retrained.function.calls == 8
    assert run(photos, Grid([0.5], [8]), captioners=[retrained]).reused == {"first": 8}


def test_a_function_without_a_revision_never_gets_stale_captions(photos, run):
    run(photos, GRID, captioners=[lambda image: "before"])
    assert {result.caption for result in run(photos, GRID, captioners=[lambda image: "after"]).results} == {"after"}


def test_editing_a_captioners_file_brings_fresh_captions(photos, run, tmp_path):
    for word in ("one", "two"):
        (tmp_path / "mine.py").write_text(f"def caption(image): return {word!r}")
        assert run(photos, GRID, captioners=[f"{tmp_path / 'mine.py'}:caption"]).results[0].caption == word


@pytest.mark.slow
def test_a_killed_run_loses_no_caption(photos, tmp_path):
    assert launch(tmp_path, DIE_AT="12").returncode == 9
    assert not (tmp_path / "run/manifest.json").exists()
    finished = launch(tmp_path)
    assert finished.returncode == 0, finished.stderr
    assert len(load_run(tmp_path / "run").results) == 20
    assert (tmp_path / "calls-0").stat().st_size == 20


@pytest.mark.slow
def test_two_processes_share_the_work_and_match_one(photos, tmp_path, run):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = f"-m torch.distributed.run --nproc_per_node 2 --master_addr 127.0.0.1 --master_port {port}".split()
    loopback = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    finished = launch(tmp_path, *launcher, ACCELERATE_USE_CPU="true", **loopback)
    assert finished.returncode == 0, finished.stderr
    assert [(tmp_path / f"calls-{rank}").stat().st_size for rank in (0, 1)] == [10, 10]
    alone = run(photos, GRID, out="alone", captioners=[lambda image: str(np.sum(image))])
    assert [row.caption for row in load_run(tmp_path / "run").results] == [row.caption for row in alone.results]


def test_unreadable_files_and_oversized_blocks_are_named_and_the_run_goes_on(photos, run, photo, capsys):
    (photos / "text.jpg").write_text("not an image")
    (photos / "cut.png").write_bytes((photos / "a.png").read_bytes()[:2000])
    photo(7, (6, 6)).save(photos / "small.png")
    finished, said = run(photos, Grid([0.5], [4, 8])), capsys.readouterr().err
    assert sorted(finished.skipped) == ["cut.png", "text.jpg"]
    assert [result.block_size for result in finished.results if result.image_id == "small.png"] == [0, 4]
    assert said.count("cut.png") == said.count("text.jpg") == 1
    assert "small.png is 6×6: skipping blocks of 8" in said
    assert "2 unreadable file(s)" in said
    with pytest.raises(UserError, match="no mask fits"):
        run(photos, Grid([0.5], [256]))


def test_empty_captions_are_flagged(photos, run, capsys):
    finished = run(photos, GRID, captioners=[lambda image: " " if (np.asarray(image) == 0).any() else "fine"])
    assert [result.empty for result in finished.results] == [result.color == "black" for result in finished.results]
    assert "8 empty captions" in capsys.readouterr().err


def test_a_failed_run_keeps_the_last_one_and_a_new_one_keeps_the_users_files(photos, run):
    first = run(photos, GRID)
    write_report(first.folder, feature_model=None)
    (first.folder / "notes.txt").write_text("mine")
    with pytest.raises(UserError, match="must give one string"):
        run(photos, GRID, captioners=[FunctionCaptioner(lambda image: None, "broken")])
    assert load_run(first.folder).results == first.results
    run(photos, Grid([0.5], [8]))
    assert (first.folder / "notes.txt").read_text() == "mine"
    assert not (first.folder / "report.html").exists()
    with pytest.raises(UserError, match="choose a new or empty folder"):
        run(photos, GRID, out="photos")


def test_newer_or_damaged_stores_are_refused(photos, run, tmp_path):
    folder = run(photos, GRID).folder
    with closing(sqlite3.connect(tmp_path / "cache" / "captions.sqlite")) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(UserError, match="format version 2"):
        run(photos, GRID)
    (tmp_path / "cache" / "captions.sqlite").write_text("not a database")
    with pytest.raises(UserError, match="`cache`"):
        run(photos, GRID)
    lines = (folder / "results.jsonl").read_text().splitlines()
    for kept, message in (
        (lines[:-1], "has 19 rows"),
        ([lines[0][:-9]], "line 1 is not"),
        (["{}"], "no valid image_id"),
    ):
        (folder / "results.jsonl").write_text("\n".join(kept))
        with pytest.raises(UserError, match=message):
            load_run(folder)
    (folder / "manifest.json").write_text(json.dumps({"format": "masked-caption run", "format_version": 4}))
    with pytest.raises(UserError, match="format version 4"):
        load_run(folder)


def test_thinking_is_no_part_of_a_caption_and_rows_name_what_is_false(zoo, photos, run):
    def thinks(image):
        return "<think>A hot dog? A horse?</think> <answer>Two puppies and a cat.</answer>"

    rows = [row for row in run(zoo, Grid([0.5], [8]), captioners=[thinks]).results if row.ratio == 0]
    assert rows[0].caption == "Two puppies and a cat."
    assert [row.hallucinated for row in rows[:3]] == [["cat"], ["dog"], ["cat", "dog"]]
    assert {row.hallucinated for row in run(photos, GRID, captioners=[thinks]).results} == {None}


@pytest.mark.slow
def test_a_served_model_is_recorded_under_its_chosen_name_and_cut_captions_are_counted(photos, run, capsys):
    def reply(request):
        masked = (np.asarray(request.image) == 0).any()
        return completion("a black", "length") if masked else "a picture"

    with Endpoint(reply) as server:
        options = {
            "captioners": ["served"],
            "endpoint": server.url,
            "concurrency": 2,
            "prompt": "Say.",
            "names": ["mine"],
            "revision": "1",
            "max_new_tokens": 2,
        }
        finished = run(photos, GRID, **options)
        assert (len(server.requests), server.requests[0].prompt) == (20, "Say.")
        assert run(photos, GRID, **options).results == finished.results
        assert len(server.requests) == 20
        run(photos, GRID, no_cache=True, **options)
        assert len(server.requests) == 40
    assert (finished.captioners["mine"]["model"], finished.captioners["mine"]["prompt"]) == ("served", "Say.")
    assert [row.cut_short for row in finished.results] == [row.color == "black" for row in finished.results]
    assert "8 of 20 captions were cut short" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        ({"prompt": "Say."}, "`prompt` has no effect on describe, which is a function"),
        ({"max_new_tokens": 5}, "`max_new_tokens` has no effect"),
        ({"precision": "bfloat16", "captioners": [counting()]}, "`precision` has no effect on counting"),
        ({"concurrency": 2}, "`concurrency` has no effect"),
        ({"no_cache": True}, "`cache` has no effect with `no_cache=True`"),
        ({"prediction_column": "text"}, "`prediction_column` has no effect without `caption_files`"),
    ],
)
def test_an_option_without_effect_gets_a_warning(photos, run, capsys, options, warning):
    run(photos, Grid([0.5], [8]), **options)
    assert f"warning: {warning}" in capsys.readouterr().err


def test_images_without_boxes_are_counted_when_regions_are_asked_for(photos, run, capsys):
    (photos / "metadata.jsonl").write_text('{"file_name": "a.png", "boxes": [[8, 8, 20, 20]]}')
    run(photos, Grid([0.5], [8], regions=["objects"]))
    assert "warning: 3 of 4 images have no boxes, such as" in capsys.readouterr().err


def test_two_files_of_one_name_are_told_apart_by_their_folders(photos, run, tmp_path):
    for folder in ("first", "second"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "mine.py").write_text("def caption(image): return 'a'")
    given = [f"{tmp_path / folder / 'mine.py'}:caption" for folder in ("first", "second")]
    assert list(run(photos, GRID, captioners=given).captioners) == ["first/mine.py:caption", "second/mine.py:caption"]
