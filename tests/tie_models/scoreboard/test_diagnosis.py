import json
import random
import re
from functools import partial
from itertools import combinations

import datasets
import pytest
from diagnosis_stand_ins import DECLINES, FAULTS, findings_of, loosened, stand_in

from clevr_implicit_builder import build_dataset, row_text
from clevr_implicit_builder.checks.baselines import from_named_side
from clevr_implicit_builder.storage.dataset import annotations, load_split
from tie_models import compare_models, comparison_markdown, diagnose, evaluate_model
from tie_models.cli import main
from tie_models.scoreboard.diagnosis.outcomes import meant_object
from tie_models.scoreboard.measures.records import Answer
from vl_common.errors import UserError

from latex_tables import compile_tables

STEPS = ["plain", "named", "explicit", "implicit", "twins"]
ROWS = 128


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("twins") / "data"
    build_dataset(folder, images=30, configs=["diagnostic"], diagnostic_rows=ROWS)
    return folder


@pytest.fixture(scope="module")
def twins(data):
    return list(annotations(load_split(data, "test", "diagnostic")))


@pytest.fixture(scope="module")
def scripted(data):
    """Turn a rule from a row and a step to a box into a model, which knows each row by its pixels and its text."""
    known = {}
    for config in ("default", "diagnostic"):
        dataset = load_split(data, "all", config)
        for row, image in zip(annotations(dataset), dataset["image"], strict=True):
            known |= {(hash(image.tobytes()), row_text(row, step)): (row, step) for step in STEPS[:4]}
    return lambda rule: lambda image, text: rule(*known[hash(image.tobytes()), text])


def guess(row, step):
    return random.Random(row["id"] + step).choice(row["objects"])["bbox"]


def partner(row):
    return row["objects"][row["partner"]]["bbox"]


def perfect(row, step):
    return row["bbox"]


def blind_to(attribute, row, step):
    if step != "plain":
        return guess(row, step) if attribute in row["attributes"] else row["bbox"]
    seen = [name for name in ("size", "color", "material", "shape") if name != attribute]
    referent = row["objects"][row["target"]]
    return next(thing["bbox"] for thing in row["objects"] if all(thing[name] == referent[name] for name in seen))


def mirrored(row, step):
    return partner(row) if step != "plain" and row["side"] in ("left", "right") else row["bbox"]


def position_only(row, step):
    return from_named_side(row)[0]


def cannot_compare(row, step):
    return guess(row, step) if step == "implicit" else row["bbox"]


def lost_in_a_crowd(row, step):
    return guess(row, step) if len(row["objects"]) > 7 else row["bbox"]


def careless(row, step):
    return guess(row, step) if random.Random(step + row["id"]).random() < 0.3 else row["bbox"]


def loose(row, step):
    return loosened(1.8, 0)(row, random.Random(0))


def declines_to_compare(row, step):
    return DECLINES if step == "implicit" else row["bbox"]


@pytest.mark.parametrize(
    ("rule", "weaknesses"),
    [
        (perfect, []),
        (careless, []),
        (partial(blind_to, "color"), ["color"]),
        (partial(blind_to, "size"), ["size"]),
        (mirrored, ["left and right"]),
        (position_only, ["position"]),
        (cannot_compare, ["comparing"]),
        (declines_to_compare, ["declining"]),
        (loose, ["loose boxes"]),
        (lambda row, step: [0, 0, 5, 5], ["finding objects"]),
        (lost_in_a_crowd, ["crowding"]),
        (guess, ["chance"]),
        (lambda row, step: "I see shapes.", ["no answer"]),
        (lambda row, step: (guess if step == "implicit" else mirrored)(row, step), ["comparing", "left and right"]),
    ],
)
def test_each_planted_weakness_is_found_and_nothing_else(twins, rule, weaknesses):
    assert findings_of(rule, twins) == weaknesses


def test_the_leading_finding_is_a_planted_fault_on_a_part_of_the_panel(twins):
    planted = [(name,) for name in FAULTS] + list(combinations(FAULTS, 2))[::16]
    leading = [findings_of(stand_in(names, 0.1, seed), twins)[:1] for seed, names in enumerate(planted)]
    wrong = [(names, found) for names, found in zip(planted, leading, strict=True) if not set(found) & set(names)]
    assert len(wrong) <= 0.1 * len(planted), wrong  # these are fewer rows than the benchmark's


def test_noise_alone_gives_no_finding(twins):
    assert not any(findings_of(stand_in((), 0.2, seed), twins) for seed in range(10))


@pytest.mark.parametrize(("scale", "shift"), [(0.3, 0), (1.6, 0), (2.5, 0), (1, 0.45)])
def test_a_loose_box_is_put_down_to_its_own_object(twins, scale, shift):
    rng = random.Random(0)
    meant = [
        meant_object(Answer(bbox=loosened(scale, shift)(row, rng)), [thing["bbox"] for thing in row["objects"]])
        for row in twins
    ]
    assert sum(place == row["target"] for place, row in zip(meant, twins, strict=True)) >= 0.95 * len(twins)


def test_the_whole_image_is_meant_for_no_object_and_a_near_point_for_its_neighbour():
    boxes = [[200, 120, 90, 90], [20, 20, 30, 30], [400, 200, 40, 40]]
    answers = Answer(bbox=[0, 0, 480, 320]), Answer(point=[53, 35]), Answer(point=[100, 35])
    assert [meant_object(answer, boxes) for answer in answers] == [None, 1, None]


def test_the_points_lost_at_each_step_add_up_and_the_sentence_gives_the_costliest(data, scripted):
    def rule(row, step):
        if step == "implicit" and row["side"] != "left":
            return DECLINES
        return loose(row, step) if row["side"] == "front" else careless(row, step)

    diagnosis = diagnose(data, scripted(rule))
    for step, losses in diagnosis["account"].items():
        assert diagnosis["steps"][step]["mean"] + sum(losses.values()) == pytest.approx(100)
    first, second = diagnosis["findings"]
    assert (first["weakness"], first["outcome"], first["step"]) == ("declining", "declined", "implicit")
    assert first["points"] == pytest.approx(diagnosis["account"]["implicit"]["declined"])
    assert second["weakness"] == "loose boxes"
    assert f"says that nothing fits for {first['points']:.0f}% of the implicit texts" in diagnosis["sentence"]


def test_noise_is_given_as_a_rate_and_says_nothing_about_twins(data, scripted):
    diagnosis = diagnose(data, scripted(careless))
    missed = 100 - sum(diagnosis["steps"][step]["mean"] for step in STEPS[:4]) / 4
    assert (diagnosis["findings"], diagnosis["noise"]) == ([], pytest.approx(missed))
    assert f"{missed:.0f}% of its answers go astray with no pattern" in diagnosis["sentence"]
    assert diagnosis["twins"]["expected"] == pytest.approx(diagnosis["steps"]["implicit"]["mean"] ** 2 / 100)
    assert not diagnosis["steps"]["twins"]["drop"]["is_clear"]


def test_a_contrastive_model_gets_findings_on_plain_text_only(data, monkeypatch, scripted):
    """The stand-in is perfect on plain text, and loses all the rest to what the protocol does."""
    from tie_models.scoreboard.diagnosis import running

    monkeypatch.setattr(running, "CONTRASTIVE_KIND", "function")
    diagnosis = diagnose(data, scripted(lambda row, step: row["bbox"] if step == "plain" else partner(row)), limit=60)
    assert (diagnosis["findings"], diagnosis["steps"]["named"]["mean"]) == ([], 0)
    assert not any(step["drop"]["is_clear"] for step in diagnosis["steps"].values() if step["drop"])
    assert "only plain text can test it" in diagnosis["sentence"] and "our code" in diagnosis["notes"][0]


def test_a_few_rows_support_no_claim(data, scripted):
    diagnosis = diagnose(data, scripted(cannot_compare), limit=12)
    assert (diagnosis["rows"], diagnosis["findings"], diagnosis["steps"]["plain"]["low"]) == (12, [], None)


@pytest.fixture(scope="module")
def diagnosed(data, scripted, tmp_path_factory):
    folder = tmp_path_factory.mktemp("diagnosed")
    diagnose(data, scripted(cannot_compare), out=folder / "weak", name="<b>a_b & c", limit=60)
    diagnose(data, scripted(position_only), out=folder / "position", name="position", limit=60)
    return folder


def test_a_diagnosis_is_written_in_every_form(diagnosed):
    folder = diagnosed / "weak"
    diagnosis, page = json.loads((folder / "diagnosis.json").read_text()), (folder / "diagnosis.html").read_text()
    steps = diagnosis["steps"]
    assert list(steps) == STEPS
    assert steps["plain"]["low"] < steps["plain"]["mean"] == steps["plain"]["high"] == 100
    assert steps["implicit"]["drop"]["mean"] == pytest.approx(100 - steps["implicit"]["mean"])
    assert diagnosis["sentence"] in page and diagnosis["sentence"] in (folder / "diagnosis.md").read_text()
    assert (page.count("<img"), "<b>" in page) == (8, False)
    assert (folder / "figures/steps.pdf").read_bytes().startswith(b"%PDF")
    assert set(datasets.load_dataset(str(folder), "plain", split="test")["hit"]) == {True}
    assert "Output written" in compile_tables(folder / "diagnosis.tex")


def test_the_pictures_show_the_leading_finding_at_its_step_and_what_differs_in_the_twin(diagnosed):
    captions = re.findall("<figcaption>(“.*?)</figcaption>", (diagnosed / "weak/diagnosis.html").read_text())
    assert len(captions) == 8 and all("of the only two objects" in each and "in the twin)" in each for each in captions)
    assert not any("Outcome: right" in caption for caption in captions[::2])


def test_twins_count_only_when_both_are_right(diagnosed):
    steps = json.loads((diagnosed / "position/diagnosis.json").read_text())["steps"]
    assert steps["twins"]["mean"] == 0 < steps["implicit"]["mean"]


def test_diagnoses_are_compared_step_by_step(diagnosed, tmp_path):
    comparison = compare_models([diagnosed / "weak", diagnosed / "position"], tmp_path / "out")
    assert [model["diagnosis"]["steps"]["named"]["mean"] == 100 for model in comparison["models"]] == [True, False]
    assert (len(comparison["pairs"]), comparison["warnings"]) == (1, [])
    assert "answers by position" in (tmp_path / "out/comparison.html").read_text()


def test_on_twins_the_leaderboard_ranks_by_both(data, scripted, twins, tmp_path):
    first_pairs = {row["id"] for row in twins[:40]}
    rules = {
        "one of each": lambda row, step: row["bbox"] if row["id"] < row["twin"] else partner(row),
        "both of some": lambda row, step: row["bbox"] if row["id"] in first_pairs else partner(row),
    }
    for name, rule in rules.items():
        evaluate_model(data, scripted(rule), config="diagnostic", name=name, out=tmp_path / name)
    comparison = compare_models([tmp_path / name for name in rules])
    assert [model["rank"] for model in comparison["models"]] == [2, 1]
    assert comparison["pairs"][0]["difference"] == pytest.approx(-4000 / ROWS)
    assert comparison["verdicts"]["box"].startswith("both of some scores 31.2% on both twins. It beats one of each.")


def test_a_model_that_forgot_three_steps_does_not_simply_beat_its_base(data, diagnosed, scripted, tmp_path):
    forgetful = scripted(lambda row, step: row["bbox"] if step == "implicit" else partner(row))
    diagnose(data, forgetful, out=tmp_path / "tuned", name="tuned", limit=60)
    comparison = compare_models([tmp_path / "tuned", diagnosed / "weak"])
    assert [gap["mean"] for gap in comparison["pairs"][0]["steps"].values()][:3] == [-100] * 3
    verdict = comparison["verdicts"]["box"]
    assert "but worse on plain text (0% against 100%), named text" in verdict and "It beats" not in verdict
    assert "it depends on the step" in comparison_markdown(comparison)


def test_a_stopped_diagnosis_asks_only_what_is_left(data, scripted, tmp_path):
    asked, answer = [], scripted(perfect)

    def flaky(image, text):
        asked.append(text)
        if len(asked) == 50:
            raise KeyboardInterrupt
        return answer(image, text)

    with pytest.raises(KeyboardInterrupt):
        diagnose(data, flaky, out=tmp_path / "out", limit=20)
    assert diagnose(data, flaky, out=tmp_path / "out", limit=20)["steps"]["twins"]["mean"] == 100
    assert len(asked) == 4 * 20 + 1
    with pytest.raises(UserError, match="overwrite"):
        diagnose(data, flaky, out=tmp_path / "out", limit=20)
    assert len(asked) == 4 * 20 + 1


def test_without_twins_the_other_steps_are_done(data, scripted):
    diagnosis = diagnose(data, scripted(position_only), config="default", split="all")
    assert list(diagnosis["steps"]) == STEPS[:4]
    assert "no twins" in diagnosis["warnings"][0]
    assert "outermost object" in diagnosis["sentence"]


def test_a_file_of_answers_has_only_the_steps_of_its_one_text(data, diagnosed, command):
    answers = diagnosed / "position/steps/implicit/predictions.jsonl"
    status, output, errors = command(main, "diagnose", data, "--model", answers, "--limit", 60)
    assert (status, "answers by position" in output, "only one text" in errors) == (0, True, True)


@pytest.mark.slow
def test_a_diagnosis_is_published_with_its_card(data, diagnosed, hub, command, tmp_path):
    answers = diagnosed / "weak/steps/implicit/predictions.jsonl"
    flags = ["--model", answers, "--limit", 60, "--out", tmp_path / "out", "--push-to-hub", "owner/diagnosis"]
    assert command(main, "diagnose", data, *flags)[0] == 0
    files = hub.repos["dataset", "owner/diagnosis"].files
    assert {"diagnosis.html", "figures/steps.svg", "steps/implicit/predictions.jsonl"} <= set(files)
    assert ('name = "owner/diagnosis"' in files["README.md"].decode(), ".dataset.json" in files) == (True, False)


def test_a_training_run_is_diagnosed_before_and_after_tie(data, smoke_run):
    after, before = (diagnose(data, smoke_run, limit=4, stage=stage) for stage in (None, "mdetr-implicit"))
    assert "after TIE" in after["name"] and "MDETR" in before["name"] and "before TIE" in before["name"]
    with pytest.raises(UserError, match="mdetr-implicit"):
        diagnose(data, smoke_run, limit=4, stage="absent")
