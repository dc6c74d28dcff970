"""How the lines of a file of answers find their rows."""

import json

import pytest

from tie_models import evaluate_model, read_evaluation
from vl_common.errors import UserError

ROWS = [
    {"image": f"photos/{k // 2}.png", "text": ("the cup", "the jug")[k % 2], "bbox": [20 * k, 5, 10, 10], "kind": k % 2}
    for k in range(6)
]
SHUFFLED, IN_ORDER = (3, 0, 5, 1, 4, 2), range(6)


def token(k):
    return f"T-{7 * k % 10}"


def nothing(k):
    return {}


def text_and_image(k):
    return {"file_name": f"/elsewhere/{k // 2}.png", "query": ROWS[k]["text"].upper()}


@pytest.fixture
def score(lines_file, tmp_path):
    """Scores true boxes as answers. `in_set` and `in_file` give a row's further cells in each file."""

    def run(in_set, in_file, order=SHUFFLED, **options):
        data = lines_file(({**row, **in_set(k)} for k, row in enumerate(ROWS)), "set.jsonl")
        answers = (
            lines_file({**in_file(k), "prediction": ROWS[k]["bbox"]} for k in order) if callable(in_file) else in_file
        )
        options |= {"truth_format": "xywh", "box_format": "xywh", "out": tmp_path / "out", "overwrite": True}
        return evaluate_model(data, answers, **options)["scores"]["accuracy"]["all"]["mean"]

    return run


@pytest.mark.parametrize(
    ("in_set", "in_file", "options"),
    [
        (lambda k: {"token": token(k)}, lambda k: {"token": token(k)}, {}),
        (lambda k: {"sent_id": k, "question_id": 5 - k}, lambda k: {"question_id": 5 - k}, {}),
        (lambda k: {"id": token(k)}, lambda k: {"question_id": token(k)}, {}),
        (lambda k: {"id": k}, lambda k: {"id": k, "kind": int(k < 2)}, {}),
        (lambda k: {"id": k}, lambda k: {"id": k, "kind": 1 - k % 2}, {"id_column": "id"}),
        (lambda k: {"scene": k // 2}, lambda k: {"scene": k // 2, "kind": k % 2}, {}),
        (lambda k: {"token": token(k)}, lambda k: {"name": token(k)}, {}),
        (lambda k: {"token": token(k)}, lambda k: {"id": token(k)}, {}),
        (lambda k: {"token": token(k)}, lambda k: {"doc": {"token": token(k)}}, {}),
        (lambda k: {"text": f"cup {k}"}, lambda k: {"prompt": f"Find cup {k}. The image is {k} wide."}, {}),
        (nothing, lambda k: {"id": k, "prompt": "Find the jug."}, {}),
        (nothing, lambda k: {"doc_id": k}, {}),
        (lambda k: {"image": f"caf\u00e9{k}.png"}, lambda k: {"image": f"cafe\u0301{k}.png"}, {}),
        (nothing, lambda k: {"question_id": k, "answer_id": f"a{k}", "metadata": {}}, {}),
        (lambda k: {"category_id": k % 2}, lambda k: {"id": k, "category_id": 1}, {}),
        (nothing, text_and_image, {}),
        (nothing, lambda k: {"id": k + 1, **text_and_image(k)}, {}),
        (nothing, lambda k: {"ground_truth": ROWS[k]["bbox"]}, {}),
        (nothing, lambda k: {"index": k}, {}),
        (lambda k: {"index": k + 1}, lambda k: {"index": k + 1}, {}),
        (lambda k: {"index": k, "id": token(k)}, lambda k: {"index": SHUFFLED.index(k), "id": token(k)}, {}),
        (nothing, lambda k: {"number": k}, {"id_column": "number"}),
        (lambda k: {"token": token(k)}, lambda k: {"id": token(k)}, {"id_column": "token"}),
        (lambda k: {"token": token(k)}, lambda k: {"meta": {"name": token(k)}}, {"id_column": "token,meta.name"}),
    ],
)
def test_answers_in_any_order_are_joined_by_a_key(score, in_set, in_file, options):
    assert score(in_set, in_file, **options) == 100


@pytest.mark.parametrize("in_file", [nothing, lambda k: {"text": ROWS[k]["text"]}, lambda k: {"index": k + 1}])
def test_a_file_with_no_key_is_scored_in_the_sets_own_order(score, in_file):
    assert score(nothing, in_file, IN_ORDER) == 100


@pytest.mark.parametrize(
    ("in_set", "in_file", "order", "message"),
    [
        (
            nothing,
            lambda k: {"text": ROWS[k]["text"]},
            SHUFFLED,
            "by its position it answers the row '0', but its 'text'",
        ),
        (nothing, lambda k: {"kind": k % 2}, SHUFFLED, "its 'kind' is that of another row"),
        (nothing, lambda k: {"id": k + 1, **text_and_image(k)}, range(5), "by its 'id' it answers the row '1'"),
        (nothing, lambda k: {"id": k + 1}, range(5), "seems to count from 1"),
        (nothing, lambda k: {"index": k + 1}, SHUFFLED, "its 'index' shows another order"),
        (nothing, lambda k: {"prompt": f"Find {ROWS[k]['text']}."}, SHUFFLED, "its 'prompt' is that of another row"),
        (nothing, lambda k: {"id": SHUFFLED.index(k), "input": f"Find {ROWS[k]['text']}!"}, SHUFFLED, "its 'input'"),
        (nothing, lambda k: {"id": SHUFFLED.index(k), "kind": k % 2}, SHUFFLED, "its 'kind' is that of another row"),
        (lambda k: {"scene": k // 2}, lambda k: {"id": k - 1, "scene": k // 2}, (1, 2, 3), "its 'scene'"),
        (nothing, lambda k: {"bbox": ROWS[k]["bbox"]}, SHUFFLED, "its 'bbox' shows another order"),
        (nothing, nothing, range(5), "5 lines for 6 rows"),
        (lambda k: {"number": 10 + k}, lambda k: {"name": 10 + k}, SHUFFLED, "pass `id_column=number,name`"),
        (lambda k: {"number": 10 + k}, lambda k: {"id": 10 + k}, SHUFFLED, "pass `id_column=number,id`"),
        (lambda k: {"id": k}, lambda k: {"id": 5 - k, **text_and_image(k)}, IN_ORDER, "is that of another row"),
        (lambda k: {"id": k}, lambda k: {"id": k}, (0, 1, 1), "repeats the id '1'"),
    ],
)
def test_rows_are_never_paired_against_the_evidence(score, in_set, in_file, order, message):
    with pytest.raises(UserError, match=message):
        score(in_set, in_file, order)


@pytest.mark.parametrize("form", [list, str, lambda box: {"bbox": box}, lambda box: [{"bbox_2d": box}] * 2])
def test_a_mapping_from_ids_to_answers_is_read(score, tmp_path, form):
    (path := tmp_path / "mapping.json").write_text(json.dumps({token(k): form(ROWS[k]["bbox"]) for k in SHUFFLED}))
    assert score(lambda k: {"id": token(k)}, path) == 100


@pytest.mark.parametrize(
    "layout",
    [
        lambda ids, boxes: {"model": "mine", "predictions": dict(zip(ids, boxes, strict=True))},
        lambda ids, boxes: {"id": ids, "prediction": boxes},
        lambda ids, boxes: {"id": dict(enumerate(ids)), "prediction": dict(enumerate(boxes))},
    ],
    ids=["a wrapped mapping", "a list for each column", "pandas"],
)
def test_one_json_object_may_hold_all_the_answers(score, tmp_path, layout):
    whole = layout([token(k) for k in SHUFFLED], [ROWS[k]["bbox"] for k in SHUFFLED])
    (path := tmp_path / "whole.json").write_text(json.dumps(whole))
    assert score(lambda k: {"id": token(k)}, path) == 100


def test_answers_may_be_conversations(score, lines_file):
    asked = {"role": "user", "content": "Answer as in [1, 2, 3, 4]."}
    lines = ({"id": k, "messages": [asked, {"role": "assistant", "content": str(ROWS[k]["bbox"])}]} for k in SHUFFLED)
    assert score(nothing, lines_file(lines)) == 100


BATCHES = {
    "chat completions": (
        lambda text: {
            "id": "batch_1",
            "response": {"body": {"choices": [{"message": {"content": text}}]}},
            "error": None,
        },
        {"response": {"status_code": 429, "body": {"error": {"message": "Slow down"}}}},
    ),
    "responses": (
        lambda text: {"response": {"body": {"output": [{"type": "message", "content": [{"text": text}]}]}}},
        {"response": None, "error": {"code": "batch_expired"}},
    ),
    "messages": (
        lambda text: {"result": {"message": {"content": [{"thinking": "[1, 2, 3, 4]"}, {"text": text}]}}},
        {"result": {"type": "errored"}},
    ),
    "candidates": (
        lambda text: {"response": {"candidates": [{"content": {"parts": [{"text": text}]}}]}},
        {"response": {"candidates": [{"finishReason": "SAFETY"}]}},
    ),
}


@pytest.mark.parametrize("service", BATCHES)
def test_a_batchs_output_gives_replies_refusals_and_failed_requests(score, lines_file, tmp_path, service):
    answered, failed = BATCHES[service]
    said = {k: answered(f"It is at {ROWS[k]['bbox']}.") for k in SHUFFLED} | {0: failed, 1: answered("No match.")}
    path = lines_file({"custom_id": token(k), **line} for k, line in said.items())
    assert score(lambda k: {"id": token(k)}, path) == pytest.approx(400 / 6)
    rows = read_evaluation(tmp_path / "out").rows
    assert (rows[0].status, rows[1].declined, rows[2].reply) == ("request failed", True, "It is at [40, 5, 10, 10].")
