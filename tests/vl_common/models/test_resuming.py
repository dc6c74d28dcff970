"""Stored replies never answer for weights that may have changed."""

import pytest
from PIL import Image

from vl_common.errors import UserError
from vl_common.models.asking import Question, ask
from vl_common.models.cache import image_digest, open_cache
from vl_common.models.functions import open_function
from vl_common.models.naming import open_model
from vl_common.models.options import ModelOptions
from vl_common.models.protocol import Reply

from endpoint_stand_in import Endpoint, completion, error

QUESTIONS = [
    Question(Image.new("RGB", (4, 3), (number, 0, 0)), f"q{number}", label=f"{number}.png") for number in range(6)
]


@pytest.fixture
def server():
    with Endpoint(lambda request: "old") as endpoint:
        yield endpoint


def run(model, questions=QUESTIONS, out="scores"):
    with open_cache(run=out) as cache:
        return [(each.text, each.reused) if isinstance(each, Reply) else None for each in ask(model, questions, cache)]


@pytest.mark.parametrize(("revision", "second"), [(None, ("new", False)), ("epoch-3", ("old", True))])
def test_a_finished_runs_replies_are_reused_only_if_the_weights_are_pinned(server, revision, second):
    model = open_model("m", endpoint=server.url, revision=revision)
    assert run(model) == [("old", False)] * 6
    server.answer = lambda request: "new"
    assert run(model) == [second] * 6


def test_a_cache_that_stays_open_does_not_answer_for_new_weights_either(server):
    model = open_model("m", endpoint=server.url)
    with open_cache() as cache:
        ask(model, QUESTIONS, cache)
        server.answer = lambda request: "new"
        assert ask(model, QUESTIONS, cache) == [Reply("new")] * 6


def test_a_stopped_run_is_resumed_once_and_by_no_other_run(server):
    model = open_model("m", endpoint=server.url, concurrency=1)
    server.answer = lambda request: "old" if request.number < 2 else error(402)
    with pytest.raises(UserError, match="credit"):
        run(model)
    server.answer = lambda request: "new"
    assert set(run(model, out="elsewhere") + run(model, QUESTIONS[:5])) == {("new", False)}
    assert run(model) == [("old", True)] * 2 + [("new", False)] * 4
    assert run(model) == [("new", False)] * 6


def test_a_run_whose_results_were_not_written_is_unfinished(server):
    model = open_model("m", endpoint=server.url)

    def ask_and_fail_to_write():
        with open_cache(run="scores") as cache:
            ask(model, QUESTIONS, cache)
            raise OSError("the disk is full")

    with pytest.raises(OSError, match="full"):
        ask_and_fail_to_write()
    assert run(model) == [("old", True)] * 6


@pytest.mark.parametrize("status", [403, 503])
def test_a_run_with_a_failed_request_is_resumed_only_if_that_can_be_filled_in(server, status):
    model = open_model("m", endpoint=server.url)
    for weights in ("older", "old"):
        server.answer = lambda request, weights=weights: error(status) if request.prompt == "q0" else weights
        assert run(model) == [None] + [(weights, False)] * 5
    server.answer = lambda request: "old"
    assert run(model) == [("old", False)] + [("old", True)] * 5


def test_a_reply_that_was_cut_short_does_not_keep_its_run_open(server):
    model = open_model("m", endpoint=server.url)
    server.answer = lambda request: completion("<think>", "length") if request.prompt == "q0" else "old"
    assert run(model)[0] is None
    server.answer = lambda request: "new"
    assert run(model) == [("new", False)] * 6


def test_a_function_that_raises_names_the_image_and_resumes_there():
    weights = ["old"] * 3

    def caption(image):
        return weights[image.getpixel((0, 0))[0]]

    model = open_function(caption, ModelOptions())
    with pytest.raises(IndexError, match=r"3\.png"):
        run(model)
    weights[:] = ["new"] * 6
    assert run(model) == [("old", True)] * 3 + [("new", False)] * 3
    assert run(model) == [("new", False)] * 6


def test_pinned_functions_are_told_apart_by_their_code():
    first = open_function(lambda image: "first", ModelOptions(revision="1"))
    second = open_function(lambda image: "second", ModelOptions(revision="1"))
    assert [run(model)[0] for model in (first, second, first)] == [("first", False), ("second", False), ("first", True)]


def test_an_image_whose_digest_is_given_is_not_loaded_once_it_is_answered():
    model, image = open_function(lambda image: "a", ModelOptions(revision="1")), QUESTIONS[0].image
    run(model, [Question(image, None)])
    assert run(model, [Question(pytest.fail, None, digest=image_digest(image))]) == [("a", True)]
