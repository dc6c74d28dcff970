"""Stored replies never answer for weights that may have changed, and the same command asks only for what is missing."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from threading import Barrier, local

import pytest
from PIL import Image

from vl_common.errors import UserError
from vl_common.files.formats import Format
from vl_common.models.asking import Question, ask
from vl_common.models.cache import image_digest, open_cache
from vl_common.models.functions import open_function
from vl_common.models.naming import open_model
from vl_common.models.options import ModelOptions
from vl_common.models.processes import ProcessGroup
from vl_common.models.protocol import Reply
from vl_common.models.work import claim_output, differences

from endpoint_stand_in import Endpoint, completion, error

KIND = Format("test result", 1)
QUESTIONS = [
    Question(Image.new("RGB", (4, 3), (number, 0, 0)), f"q{number}", label=f"{number}.png") for number in range(6)
]
OLD, NEW, REUSED = ("old", False), ("new", False), ("old", True)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def server():
    with Endpoint(lambda request: "old") as endpoint:
        yield endpoint


@pytest.fixture
def served(server):
    return open_model("m", endpoint=server.url, concurrency=1)


def stored():
    return json.loads(Path("scores/answers.json").read_text())


def run(model, questions=QUESTIONS, out="scores", overwrite=False, repeatable=False, keep=True, group=None, **work):
    """Does what a command does, and returns each reply's text and whether it was reused."""
    with (
        claim_output(out, KIND, overwrite=overwrite, group=group) as output,
        open_cache(keep=keep, output=output) as cache,
    ):
        output.begin({"model": model.settings, **work}, repeatable=repeatable)
        outcomes = ask(model, questions, cache, name=work.get("name"), group=group)
        answers = {f"q{number}": each.text for number, each in enumerate(outcomes) if isinstance(each, Reply)}
        if output.protects_results:
            output.check_answers(stored(), answers)
        if out and output.group.is_main:
            with output.stage() as stage:
                (stage.result / "answers.json").write_text(json.dumps(answers))
    return [(each.text, each.reused) if isinstance(each, Reply) else None for each in outcomes]


def stop_after_two(server, model, **options):
    first = len(server.requests)
    server.answer = lambda request: "old" if request.number < first + 2 else error(402)
    with pytest.raises(UserError, match="credit"):
        run(model, **options)
    server.answer = lambda request: "new"


def refuse_the_first(server, status=403, others="old"):
    server.answer = lambda request: error(status) if request.prompt == "q0" else others


@pytest.mark.parametrize(("revision", "second"), [(None, NEW), ("epoch-3", REUSED)])
def test_a_finished_runs_replies_are_reused_only_if_the_weights_are_pinned(server, revision, second):
    model = open_model("m", endpoint=server.url, revision=revision)
    assert run(model) == [OLD] * 6
    server.answer = lambda request: "new"
    assert run(model, overwrite=True) == [second] * 6


def test_a_cache_that_stays_open_does_not_answer_for_new_weights_either(server, served):
    with open_cache() as cache:
        ask(served, QUESTIONS, cache)
        server.answer = lambda request: "new"
        assert ask(served, QUESTIONS, cache) == [Reply("new")] * 6


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_stopped_run_is_resumed_once_by_the_same_command(server, served, overwrite):
    stop_after_two(server, served, overwrite=overwrite)
    assert run(served, overwrite=overwrite) == [REUSED] * 2 + [NEW] * 4
    assert sorted(path.name for path in Path().rglob("*")) == ["answers.json", "manifest.json", "scores"]
    assert run(served, overwrite=True) == [NEW] * 6


@pytest.mark.parametrize(
    "change", [{"out": "elsewhere"}, {"out": None}, {"name": "B"}, {"limit": 5}, {"overwrite": True}, {"keep": False}]
)
def test_a_stopped_run_is_resumed_by_no_other_command(server, served, change):
    stop_after_two(server, served)
    assert run(served, **change) == [NEW] * 6


def test_a_run_with_no_output_folder_is_never_resumed(server, served):
    stop_after_two(server, served, out=None)
    assert run(served, out=None) == [NEW] * 6


def test_deleting_the_output_folder_deletes_its_replies(server, served):
    stop_after_two(server, served)
    shutil.rmtree("scores")
    assert run(served) == [NEW] * 6


def test_a_run_that_got_no_reply_leaves_nothing(server, served):
    server.answer = lambda request: error(402)
    with pytest.raises(UserError, match="credit"):
        run(served)
    assert not list(Path().iterdir())


def test_a_run_whose_results_were_not_written_is_unfinished(served):
    with (
        pytest.raises(OSError, match="full"),
        claim_output("scores", KIND) as output,
        open_cache(output=output) as cache,
    ):
        output.begin({"model": served.settings})
        ask(served, QUESTIONS, cache)
        raise OSError("the disk is full")
    assert run(served) == [REUSED] * 6


@pytest.mark.parametrize("status", [403, 503])
def test_a_lasting_refusal_is_all_that_each_retry_asks_for(server, served, status):
    refuse_the_first(server, status)
    assert run(served) == [None] + [OLD] * 5
    server.requests.clear()
    for _ in range(2):
        assert run(served) == [None] + [REUSED] * 5
    assert {request.prompt for request in server.requests} == {"q0"}
    server.answer = lambda request: "old"
    assert run(served) == [OLD] + [REUSED] * 5
    with pytest.raises(UserError, match="already holds a test result: pass `overwrite=True`"):
        run(served)


def test_a_reply_that_was_cut_short_is_all_that_a_retry_asks_for(server, served):
    server.answer = lambda request: completion("<think>", "length") if request.prompt == "q0" else "old"
    assert run(served)[0] is None
    server.answer = lambda request: "new"
    assert run(served) == [NEW] + [REUSED] * 5


def test_overwrite_asks_afresh_after_a_run_with_a_failed_request(server, served):
    refuse_the_first(server)
    run(served, overwrite=True)
    refuse_the_first(server, others="new")
    assert run(served, overwrite=True) == [None] + [NEW] * 5
    assert run(served) == [None] + [("new", True)] * 5


def test_a_failed_request_does_not_let_other_work_replace_the_results(server, served):
    refuse_the_first(server)
    run(served, prompt="Find {text}")
    server.requests.clear()
    with pytest.raises(
        UserError, match=r'differs in prompt \(it was "Find {text}", and is now "Box {text}"\).*overwrite'
    ):
        run(served, prompt="Box {text}")
    assert not server.requests


def test_the_same_work_is_repeated_only_while_its_answers_stay_the_same(server, served):
    run(served, repeatable=True)
    server.answer = lambda request: "new" if request.prompt == "q4" else "old"
    with pytest.raises(UserError, match="other answers, such as that for q4"):
        run(served, repeatable=True)
    refuse_the_first(server)
    with pytest.raises(UserError, match="other answers, such as that for q0"):
        run(served, repeatable=True)
    assert list(stored().values()) == ["old"] * 6
    server.answer = lambda request: "old"
    assert run(served, repeatable=True) == [OLD] * 6


def test_a_part_of_the_work_is_enough_to_refuse(served):
    run(served, grid={"ratios": (0.5,)}, images="abc")
    with claim_output("scores", KIND) as output:
        output.check_part({"grid": {"ratios": (0.5,)}})
        with pytest.raises(UserError, match=r"differs in grid\.ratios"):
            output.check_part({"grid": {"ratios": (0.9,)}})


def test_differences_are_found_in_both_directions_and_at_any_depth():
    @dataclass
    class Stage:
        steps: int
        sizes: tuple = (1, 2)
        seed: int | None = None

    found = differences({"cloze": {"steps": 8000, "sizes": [1, 2]}, "gone": 1}, {"cloze": Stage(4000), "new": 2})
    assert found == [("cloze.steps", 8000, 4000), ("new", None, 2), ("gone", 1, None)]


def test_a_second_command_is_refused_while_a_run_holds_the_folder(server, served):
    with claim_output("scores", KIND), pytest.raises(UserError, match=r"another command is writing to scores$"):
        run(served)
    assert not server.requests
    assert run(served) == [OLD] * 6


def test_a_killed_run_leaves_no_lock(served):
    script = (
        "import os; from vl_common.files.formats import Format; from vl_common.models.work import claim_output\n"
        "with claim_output('scores', Format('test result', 1)): os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 9
    assert run(served) == [OLD] * 6


@pytest.mark.parametrize("out", ["file/scores", "read-only", "read-only/scores"])
def test_a_folder_that_cannot_be_written_is_refused_before_anything_is_asked(server, served, out):
    Path("file").touch()
    Path("read-only").mkdir(0o555)
    if out != "file/scores" and os.access("read-only", os.W_OK):
        pytest.skip("this user can write anywhere")
    with pytest.raises(UserError, match="cannot write to"):
        run(served, out=out)
    assert not server.requests


def in_two_processes(function):
    """Calls `function` with each of two groups, on threads that stand in for a launcher's processes."""
    barrier, items, own = Barrier(2, timeout=20), [[], []], local()

    class Group(ProcessGroup):
        def gather(self, mine):
            items[own.index] = mine
            barrier.wait()
            gathered = [*items[0], *items[1]]
            barrier.wait()
            return gathered

    def call(index):
        own.index = index
        return function(Group(index, 2))

    with ThreadPoolExecutor(2) as pool:
        return [pool.submit(call, index) for index in range(2)]


def test_a_launchers_processes_share_one_run_and_one_refusal(server, served):
    refuse_the_first(server)
    assert [each.result() for each in in_two_processes(lambda group: run(served, group=group))] == [
        [None] + [OLD] * 5
    ] * 2
    assert run(served) == [None] + [REUSED] * 5
    for each in in_two_processes(lambda group: run(served, group=group, name="B")):
        assert "differs in name" in str(each.exception())


def loaded(weights):
    def caption(image):
        return weights[image.getpixel((0, 0))[0]]

    return caption


def test_a_function_that_raises_names_the_image_and_resumes_there():
    with pytest.raises(IndexError, match=r"3\.png"):
        run(open_function(loaded(["old"] * 3), ModelOptions()))
    model = open_function(loaded(["new"] * 6), ModelOptions())
    assert run(model) == [REUSED] * 3 + [NEW] * 3
    assert run(model, overwrite=True) == [NEW] * 6


def test_two_models_that_look_alike_share_no_reply_in_one_run():
    models = [open_function(loaded([weights] * 6), ModelOptions()) for weights in ("first", "second")]
    with claim_output("scores", KIND) as output, open_cache(output=output) as cache:
        output.begin({})
        assert [ask(model, QUESTIONS, cache)[0].text for model in models] == ["first", "second"]


def test_pinned_functions_are_told_apart_by_their_code():
    first = open_function(lambda image: "first", ModelOptions(revision="1"))
    second = open_function(lambda image: "second", ModelOptions(revision="1"))
    replies = [run(model, out=None)[0] for model in (first, second, first)]
    assert replies == [("first", False), ("second", False), ("first", True)]


def test_pinned_functions_with_one_source_are_told_apart_by_their_names():
    models = {name: open_function(loaded([name] * 6), ModelOptions(revision="1")) for name in "AB"}
    assert [run(models[name], out=None, name=name)[0] for name in "ABA"] == [("A", False), ("B", False), ("A", True)]


def test_an_image_whose_digest_is_given_is_not_loaded_once_it_is_answered():
    model, image = open_function(lambda image: "a", ModelOptions(revision="1")), QUESTIONS[0].image
    run(model, [Question(image, None)], out=None)
    assert run(model, [Question(pytest.fail, None, digest=image_digest(image))], out=None) == [("a", True)]
