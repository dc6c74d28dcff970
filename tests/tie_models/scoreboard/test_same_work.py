"""A score belongs to the model, the rows and the answers that its folder names."""

import json

import pytest

from tie_models import evaluate, read_evaluation
from vl_common.errors import UserError

from endpoint_stand_in import Endpoint, error


def accuracy(results):
    return results["scores"]["accuracy"]["all"]["mean"]


def loaded(answer, stops_after=None):
    """Every model that this returns has one source and one name, as the checkpoints of one network have."""

    def find(image, text):
        if len(find.asked) == stops_after:
            raise KeyboardInterrupt
        find.asked.append(text)
        return answer

    find.asked = []
    return find


@pytest.mark.parametrize("second_out", ["A", "B", None])
def test_a_model_gets_none_of_the_replies_of_another_that_was_interrupted(tiny_dataset, rows, tmp_path, second_out):
    with pytest.raises(KeyboardInterrupt):
        evaluate(tiny_dataset, loaded(rows[0]["bbox"], stops_after=5), name="A", out=second_out and tmp_path / "A")
    results = evaluate(tiny_dataset, loaded([0, 0, 1, 1]), name="B", out=second_out and tmp_path / second_out)
    assert (accuracy(results), results["replies_reused"]) == (0, 0)


def test_a_folder_that_is_being_written_refuses_a_second_command(tiny_dataset, tmp_path):
    def find(image, text):
        with pytest.raises(UserError, match="another"):
            evaluate(tiny_dataset, pytest.fail, limit=1, out=tmp_path / "out", overwrite=True)
        return [0, 0, 1, 1]

    assert evaluate(tiny_dataset, find, limit=1, out=tmp_path / "out")["rows"] == 1


def test_a_folder_that_cannot_be_written_is_refused_before_anything_is_asked(tiny_dataset, tmp_path):
    (tmp_path / "file").write_text("")
    with pytest.raises(UserError, match="file"):
        evaluate(tiny_dataset, lambda image, text: pytest.fail("it was asked"), out=tmp_path / "file/out")


@pytest.fixture
def refuses_one_row(rows):
    def answer(request):
        return error(400, "flagged") if f"{rows[0]['expression']}." in request.prompt else "[1, 2, 3, 4]"

    with Endpoint(answer) as server:
        yield server


@pytest.mark.parametrize(
    ("changed", "named"),
    [
        ({"prompt": "Where is {text}?"}, "question"),
        ({"box_format": "xyxy"}, "box_format"),
        ({"max_new_tokens": 9}, "max_new_tokens"),
        ({"limit": 3}, "limit"),
        ({"text": "plain"}, "texts"),
        ({"tie": "self"}, "tie"),
    ],
)
def test_a_folder_with_a_failed_request_is_not_replaced_by_other_work(
    tiny_dataset, refuses_one_row, tmp_path, changed, named
):
    options = {"endpoint": refuses_one_row.url, "box_format": "xywh", "out": tmp_path / "out"}
    first, asked = evaluate(tiny_dataset, "m", **options), len(refuses_one_row.requests)
    with pytest.raises(UserError, match=rf"differs in .*{named}.*overwrite"):
        evaluate(tiny_dataset, "m", **options | changed)
    assert (json.loads((tmp_path / "out/results.json").read_text()), len(refuses_one_row.requests)) == (first, asked)


def test_each_retry_of_a_lasting_refusal_asks_for_that_row_alone(tiny_dataset, rows, refuses_one_row, tmp_path):
    options = {"endpoint": refuses_one_row.url, "box_format": "xywh", "out": tmp_path / "out"}
    failed = [evaluate(tiny_dataset, "m", **options)["failed_requests"] for _ in range(3)]
    assert (failed, len(refuses_one_row.requests)) == ([failed[0]] * 3, len(rows) + 2 * failed[0])


def test_a_retry_that_would_change_a_stored_answer_is_refused(tiny_dataset, tmp_path):
    def answer(request):
        return error(400) if request.number == 1 else f"[1, 2, 3, {4 + request.number}]"

    with Endpoint(answer) as server:
        options = {"endpoint": server.url, "box_format": "xywh", "limit": 3, "no_cache": True, "out": tmp_path / "out"}
        evaluate(tiny_dataset, "m", **options)
        stored = read_evaluation(tmp_path / "out").rows
        with pytest.raises(UserError, match="with other answers"):
            evaluate(tiny_dataset, "m", **options)
    assert read_evaluation(tmp_path / "out").rows == stored


def test_a_page_that_cannot_be_written_is_refused_before_anything_is_asked(tiny_dataset, tmp_path):
    (tmp_path / "file").write_text("")
    with pytest.raises(UserError, match="cannot write to"):
        evaluate(tiny_dataset, lambda image, text: pytest.fail("it was asked"), page=tmp_path / "file/page.html")


def test_answers_that_are_scored_again_keep_their_text_and_who_wrote_it(tiny_dataset, tmp_path):
    first = evaluate(tiny_dataset, lambda image, text: [0, 0, 1, 1], text="tie", limit=2, out=tmp_path / "out")
    again = evaluate(tiny_dataset, tmp_path / "out/predictions.jsonl", limit=2)
    assert (again["text"], again["tie"]) == ("tie", first["tie"])
    assert again["credit"] == "our bundled model made the comparison"
    with pytest.raises(UserError, match="answers the tie text"):
        evaluate(tiny_dataset, tmp_path / "out/predictions.jsonl", text="implicit")


def test_a_key_in_the_extra_body_is_sent_and_never_stored(tiny_dataset, tmp_path):
    with Endpoint(lambda request: "[1, 2, 3, 4]") as server:
        options = {"endpoint": server.url, "box_format": "xywh", "limit": 1, "out": tmp_path / "out"}
        evaluate(tiny_dataset, "m", extra_body={"gateway": "opensesame"}, **options)
    assert server.requests[0].body["gateway"] == "opensesame"
    assert not any(b"opensesame" in file.read_bytes() for file in (tmp_path / "out").iterdir())
