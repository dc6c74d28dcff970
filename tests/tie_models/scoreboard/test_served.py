import json
import os
import socket
import subprocess
import sys

import pytest

from clevr_implicit_builder.storage.dataset import load_split
from tie_models import evaluate_model, read_evaluation
from tie_models.cli import main
from vl_common.errors import UserError

from endpoint_stand_in import Endpoint, completion, error


@pytest.fixture(scope="module")
def oracle(tiny_dataset):
    """Answers an ordinary row with its box, and anything else by declining."""
    known = [(row["image"].convert("RGB").tobytes(), row) for row in load_split(tiny_dataset, "test")]

    def answer(request):
        pixels = request.image.tobytes()
        boxes = (row["bbox"] for image, row in known if image == pixels and f"{row['expression']}." in request.prompt)
        return str(next(boxes, "No match."))

    return answer


def all_but_one(rows):
    return pytest.approx(100 - 100 / len(rows))


def served(data, server, cache, **options):
    return evaluate_model(data, "org/model:7b", endpoint=server.url, box_format="xywh", cache=cache, **options)


@pytest.mark.slow
def test_results_record_the_prompt_and_settings_and_replies_are_reused(tiny_dataset, rows, oracle, tmp_path):
    options = {"prompt": 'Find {text}. As {"box": …}', "max_new_tokens": 9, "name": "Mine", "revision": "1"}
    options |= {"extra_body": {"top_k": 1}}
    with Endpoint(oracle) as server:
        results = served(tiny_dataset, server, tmp_path, **options)
        assert served(tiny_dataset, server, tmp_path, **options) == {**results, "replies_reused": len(rows)}
        assert len(server.requests) == len(rows)
        served(tiny_dataset, server, None, no_cache=True, **options)
        assert len(server.requests) == 2 * len(rows)
    assert (results["name"], results["model"], results["scores"]["accuracy"]["all"]["mean"]) == (
        "Mine",
        "org/model:7b",
        100,
    )
    assert results["settings"]["question"] == options["prompt"]
    assert results["settings"]["decoding"]["max_new_tokens"] == server.requests[0].body["max_tokens"] == 9
    assert results["settings"]["extra_body"] == {"top_k": 1}


def test_a_failed_request_is_a_miss_and_the_same_command_fills_it_in(tiny_dataset, rows, oracle, tmp_path, command):
    with Endpoint(lambda request: error(400, "too large") if request.number == 1 else oracle(request)) as server:
        flags = ["--endpoint", server.url, "--box-format", "xywh", "--cache", tmp_path, "--out", tmp_path / "out"]
        status, output, _ = command(main, "evaluate", tiny_dataset, "--model", "m", *flags)
        results = json.loads((tmp_path / "out/results.json").read_text())
        assert (status, results["failed_requests"], "1 request(s) failed" in output) == (2, 1, True)
        accuracy = results["scores"]["accuracy"]["all"]
        assert (accuracy["mean"], accuracy["rows"], results["missing"]) == (all_but_one(rows), len(rows), 0)
        assert command(main, "evaluate", tiny_dataset, "--model", "m", *flags)[0] == 0
        assert len(server.requests) == len(rows) + 1
        assert command(main, "evaluate", tiny_dataset, "--model", "m", *flags)[0] == 2  # now it needs --overwrite


def test_replies_cut_short_are_counted_and_do_not_decline(tiny_dataset, tmp_path):
    with Endpoint(lambda _: completion("There are no red ones, so", "length")) as server:
        results = served(tiny_dataset, server, tmp_path, limit=3, max_new_tokens=9)
    assert (results["replies_cut_short"], results["parse_failures"], results["declined"]) == (3, 3, 0)


def test_a_model_that_thinks_and_names_the_pair_gets_its_true_score_and_a_swapped_one_its_own(
    tiny_dataset, rows, oracle, command, tmp_path
):
    partners = {str(row["bbox"]): str(row["objects"][row["partner"]]["bbox"]) for row in rows}
    weights = {"are_right": True}

    def thinker(request):
        right = oracle(request)
        if request.body["max_tokens"] < 2000:
            return completion("<think>Let me look at each object in turn", "length")
        pair = f"The pair is {partners[right]} and {right}."
        chosen = right if weights["are_right"] else partners[right]
        return f"<think>{'Not [0, 0, 9, 9]. ' * 400}</think>\n\n{pair} So the one that you mean is {chosen}."

    with Endpoint(thinker) as server:
        for name, accuracy in (("first", 100), ("swapped", 0)):
            flags = ["--endpoint", server.url, "--box-format", "xywh", "--out", tmp_path / name]
            assert command(main, "evaluate", tiny_dataset, "--model", "/srv/private/thinker", *flags)[0] == 0
            results = read_evaluation(tmp_path / name).results
            assert (results.scores["accuracy"]["all"]["mean"], results.replies_reused) == (accuracy, 0)
            assert results.replies_with_several_boxes == len(rows)
            assert not any("/srv/private" in file.read_text() for file in (tmp_path / name).iterdir())
            weights["are_right"] = False


def test_under_the_default_limit_a_reply_cut_short_before_its_answer_is_a_failed_request_and_a_miss(
    tiny_dataset, rows, oracle, tmp_path
):
    with Endpoint(lambda asked: completion("<think>Hmm", "length") if asked.number == 1 else oracle(asked)) as server:
        results = served(tiny_dataset, server, tmp_path)
    accuracy = results["scores"]["accuracy"]["all"]
    assert (results["failed_requests"], accuracy["rows"], accuracy["mean"]) == (1, len(rows), all_but_one(rows))
    assert (results["causes"], results["scores"]["iou"]["all"]["mean"]) == ({"request failed": 1}, all_but_one(rows))


def test_pixels_of_a_shrunk_image_are_scaled_back(tiny_dataset, tmp_path):
    with Endpoint(lambda request: f"[0, 0, {request.image.width}, 80]") as server:
        results = served(tiny_dataset, server, tmp_path, max_side=240, limit=1, out=tmp_path / "out")
    assert ("from 0 to 240" in server.requests[0].prompt, results["settings"]["max_side"]) == (True, 240)
    assert read_evaluation(tmp_path / "out").rows[0].bbox == [0, 0, 480, 160]


def test_a_prompt_needs_the_text(tiny_dataset, tmp_path):
    with Endpoint() as server, pytest.raises(UserError, match=r"`prompt` must hold \{text\}"):
        served(tiny_dataset, server, tmp_path, prompt="Find it")


def test_a_chat_model_is_told_that_it_may_decline_on_every_row(tiny_dataset, oracle, tmp_path):
    with Endpoint(oracle) as server:
        scores = served(tiny_dataset, server, tmp_path, config="unanswerable", limit=4)["scores"]
    assert ['"no match"' in request.prompt for request in server.requests] == [True] * 8
    assert [scores[name]["all"]["mean"] for name in ("declined/rightly", "declined/wrongly")] == [100, 0]


LOGS_ITS_ROWS = """
import os

def find(image, text):
    with open(__file__ + ".log", "a") as log:
        print(os.environ.get("RANK"), file=log)
    return [4 * len(text), 60, 90, 90]
"""


@pytest.mark.slow
def test_two_processes_ask_each_row_once_and_give_one_processs_scores(tiny_dataset, rows, tmp_path):
    (tmp_path / "mine.py").write_text(LOGS_ITS_ROWS)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = f"-m torch.distributed.run --nproc_per_node 2 --master_addr 127.0.0.1 --master_port {port}".split()
    evaluate = ["-m", "tie_models", "evaluate", tiny_dataset, "--model", f"{tmp_path}/mine.py:find"]
    environment = {**os.environ, "ACCELERATE_USE_CPU": "true"} | (
        {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    )
    arguments = [sys.executable, *torchrun, *evaluate, "--out", tmp_path / "two"]
    done = subprocess.run(arguments, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-3000:]
    ranks = (tmp_path / "mine.py.log").read_text().split()
    assert (len(ranks), set(ranks), done.stdout.count("# mine.py:find")) == (len(rows), {"0", "1"}, 1)
    alone = evaluate_model(tiny_dataset, f"{tmp_path}/mine.py:find", out=tmp_path / "one")
    assert read_evaluation(tmp_path / "two").results.scores == alone["scores"]
    two, one = (read_evaluation(tmp_path / name).rows for name in ("two", "one"))
    assert (two, alone["scores"]["iou"]["all"]["mean"] > 0) == (one, True)
