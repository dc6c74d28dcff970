"""Models that draw no box: they give a point, or choose among the true boxes."""

import json

import numpy as np
import pytest

from clevr_implicit_builder.storage.dataset import load_split
from tie_models import evaluate, evaluate_model, read_evaluation, results_markdown
from tie_models.cli import main
from tie_models.scoreboard.contrastive import choose
from tie_models.scoreboard.engine import score_texts
from tie_models.scoreboard.models import open_scored
from tie_models.scoreboard.options import AnswerOptions, RowOptions
from tie_models.scoreboard.rows import open_rows
from vl_common.boxes import centre
from vl_common.errors import UserError
from vl_common.models.options import ModelOptions

from endpoint_stand_in import Endpoint
from tiny_contrastive import save_contrastive
from tiny_models import llava, save

POINT_REPLIES = {
    "xy-100": lambda x, y: f'<point x="{x / 4.8:.1f}" y="{y / 3.2:.1f}" alt="it">it</point>',
    "xy": lambda x, y: f'```json\n[{{"point_2d": [{x:.0f}, {y:.0f}], "label": "it"}}]\n```',
    "yx-1000": lambda x, y: f'[{{"point": [{y / 0.32:.0f}, {x / 0.48:.0f}], "label": "it"}}]',
}


def accuracy(results):
    return results["scores"]["accuracy"]["all"]["mean"]


@pytest.mark.parametrize("point_format", POINT_REPLIES)
def test_a_point_in_the_true_box_is_a_hit(tiny_dataset, rows, lines_file, point_format):
    path = lines_file({"id": row["id"], "reply": POINT_REPLIES[point_format](*centre(row["bbox"]))} for row in rows)
    results = evaluate(tiny_dataset, path, answer="point", box_format=point_format)
    assert (accuracy(results), results["protocol"], "iou" in results["scores"]) == (100, "point", False)
    in_another = evaluate(tiny_dataset, path, box_format="xy-1")
    assert (accuracy(in_another), in_another["likelier_box_format"]["accuracy"]) == (0, 100)


@pytest.mark.parametrize(("lucky", "is_named"), [(3, False), (10, True)])
def test_a_few_lucky_points_do_not_name_another_format(lines_file, tmp_path, lucky, is_named):
    row = {"text": "it", "bbox": [200, 200, 20, 20], "width": 480, "height": 320}
    (tmp_path / "set.json").write_text(json.dumps([{"id": number, **row} for number in range(20)]))
    answers = lines_file({"id": number, "reply": "210, 210" if number < lucky else "1, 1"} for number in range(20))
    results = evaluate_model(tmp_path / "set.json", answers, truth_format="xywh", box_format="xy-1000")
    assert bool(results["likelier_box_format"]) == is_named


def test_points_where_boxes_were_expected_are_called_so(tiny_dataset, rows, lines_file, command):
    path = lines_file({"id": row["id"], "reply": POINT_REPLIES["xy-100"](*centre(row["bbox"]))} for row in rows)
    _, output, errors = command(main, "evaluate", tiny_dataset, "--model", path, "--box-format", "xyxy")
    assert ("--answer point" in errors, f"where boxes were expected: {len(rows)}." in output) == (True, True)


@pytest.mark.parametrize("gives_a_box", [False, True])
def test_a_function_with_candidates_chooses_by_index_or_box(tiny_dataset, rows, gives_a_box):
    def chooser(image, text, candidates):
        box = next(row["bbox"] for row in rows if row["expression"] == text and row["bbox"] in candidates)
        return box if gives_a_box else np.int64(candidates.index(box))

    results = evaluate(tiny_dataset, chooser)
    assert (accuracy(results), results["protocol"], results["given_true_boxes"]) == (100, "choice", True)
    assert "was given the true boxes" in results_markdown(results)


def test_twins_count_only_if_both_are_right(tiny_dataset, lines_file):
    twins = load_split(tiny_dataset, "test", "diagnostic").remove_columns("image")
    lines = ({"id": row["id"], "choice": row["partner" if k in (3, 4, 6) else "target"]} for k, row in enumerate(twins))
    results = evaluate(tiny_dataset, lines_file(lines), config="diagnostic", answer="choice")
    assert (accuracy(results), "Both twins right: 25.0" in results_markdown(results)) == (62.5, True)


def test_a_file_chooses_by_the_index_of_an_object(tiny_dataset, rows, lines_file):
    path = lines_file({"id": row["id"], "target": row["target"], "choice": row["partner"]} for row in rows)
    assert evaluate(tiny_dataset, path, answer="choice")["causes"] == {"partner": len(rows)}
    assert accuracy(evaluate(tiny_dataset, path, answer="choice", prediction_column="target")) == 100
    beyond = lines_file({"id": row["id"], "choice": (-1, 99)[number % 2]} for number, row in enumerate(rows))
    assert evaluate(tiny_dataset, beyond, answer="choice")["parse_failures"] == len(rows)
    with pytest.raises(UserError, match="seems to count its choices from 1"):
        evaluate(
            tiny_dataset, lines_file({"id": row["id"], "choice": len(row["objects"])} for row in rows), answer="choice"
        )


def test_the_number_that_a_chat_model_chooses_is_the_one_drawn_on_that_box(tiny_dataset, tmp_path):

    from PIL import ImageDraw

    drawn, write = {}, ImageDraw.ImageDraw.text

    def noted(pen, place, text, *others, **more):
        drawn[text] = place
        write(pen, place, text, *others, **more)

    with pytest.MonkeyPatch.context() as patch, Endpoint(lambda _: "Objects 1 and 2 match. The answer is 2.") as server:
        patch.setattr(ImageDraw.ImageDraw, "text", noted)
        evaluate(tiny_dataset, "m", endpoint=server.url, answer="choice", limit=1, out=tmp_path / "out")
    (row,) = read_evaluation(tmp_path / "out").rows
    assert min(row.label.boxes, key=lambda box: np.hypot(*np.subtract(box[:2], drawn["2"]))) == row.bbox
    assert len(drawn) == len(row.label.boxes)
    plain = {each["image"].convert("RGB").tobytes() for each in load_split(tiny_dataset, "test")}
    assert server.requests[0].image.tobytes() not in plain


def test_the_numbering_is_shuffled_and_is_the_same_for_all_texts_about_an_image(tiny_dataset):
    opened = open_rows(tiny_dataset, RowOptions(split="all"))
    with (
        Endpoint(lambda _: "1") as server,
        open_scored("m", AnswerOptions(answer="choice"), ModelOptions(endpoint=server.url), opened) as model,
    ):
        scored = score_texts(model, opened, ["plain", "implicit"])
    firsts = {(row.image_id, row.label.boxes.index(row.bbox)) for each in scored.values() for row in each.rows}
    assert len(firsts) == len({row.image_id for row in opened.rows})
    assert len({place for _, place in firsts}) > 2


def test_a_local_chat_model_always_chooses_a_candidate(tiny_dataset, tmp_path):
    results = evaluate(tiny_dataset, save(llava, tmp_path / "model"), answer="choice", limit=2)
    assert (results["rows"], results["parse_failures"], results["box_format"]) == (2, 0, None)


@pytest.mark.parametrize("family", ["siglip", "clip"])
def test_a_contrastive_model_needs_only_its_name(tiny_dataset, tmp_path, family):
    model = save_contrastive(tmp_path / "model", family)
    results = evaluate(tiny_dataset, model, text="plain", out=tmp_path / "out")
    assert (results["kind"], results["protocol"], results["text"]) == ("contrastive model", "choice", "plain")
    assert all(row.bbox in row.label.boxes and "two" not in row.text for row in read_evaluation(tmp_path / "out").rows)
    with pytest.raises(UserError, match="cannot serve `answer=box`: it answers with a choice"):
        evaluate(tiny_dataset, model, answer="box")


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("The bright red cube", 1),
        ("The left one", 1),
        ("The rightmost cube", 2),
        ("The front one", 2),
        ("The rear one", 1),
    ],
)
def test_a_side_word_picks_between_the_two_best_crops(text, place):
    boxes = [[0, 0, 10, 10], [20, 20, 10, 10], [40, 40, 10, 10], [60, 60, 10, 10]]
    assert choose(text, boxes, np.array([0.1, 0.9, 0.8, 0.2])) == boxes[place]


def test_a_function_without_candidates_cannot_choose(tiny_dataset):
    with pytest.raises(UserError, match="no parameter 'candidates'"):
        evaluate(tiny_dataset, lambda image, text: 0, answer="choice")


@pytest.mark.slow
@pytest.mark.network
def test_siglip_finds_plainly_described_objects(tiny_dataset):
    assert accuracy(evaluate(tiny_dataset, "google/siglip-base-patch16-224", text="plain", limit=3)) == 100
