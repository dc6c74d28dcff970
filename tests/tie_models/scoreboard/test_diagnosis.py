import json
import random
from functools import partial

import datasets
import pytest

from clevr_implicit_builder import build_dataset, row_text
from clevr_implicit_builder.checks.baselines import from_named_side
from clevr_implicit_builder.storage.dataset import annotations, load_split
from tie_models import compare_models, diagnose
from tie_models.cli import main
from vl_common.errors import UserError

from latex_tables import compile_tables

STEPS = ["plain", "named", "explicit", "implicit", "twins"]
ROWS = 96


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("twins") / "data"
    build_dataset(folder, images=30, configs=["diagnostic"], diagnostic_rows=ROWS)
    return folder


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


@pytest.mark.parametrize(
    ("rule", "weaknesses", "words"),
    [
        (perfect, [], "It finds described objects (100%) and gets 100% when it must compare, with no measurable drop"),
        (partial(blind_to, "color"), ["color"], "is weak on color"),
        (partial(blind_to, "size"), ["size"], "is weak on size"),
        (mirrored, ["left and right"], "confuses left and right"),
        (position_only, ["position"], "the same object in both scenes of 100% of the twins"),
        (cannot_compare, ["comparing"], "points when it must compare."),
        (lambda row, step: None if step == "implicit" else row["bbox"], ["comparing"], "loses 100 points"),
        (lost_in_a_crowd, ["crowding"], "in scenes of more than"),
        (careless, ["twins"], "of the twins"),
        (guess, ["chance"], "not measurably above chance"),
        (lambda row, step: "I see shapes.", ["no answer"], "no readable answer to 100%"),
    ],
)
def test_each_planted_weakness_gets_its_own_diagnosis(data, scripted, rule, weaknesses, words):
    diagnosis = diagnose(data, scripted(rule))
    assert [finding["weakness"] for finding in diagnosis["findings"]] == weaknesses
    assert words in diagnosis["sentence"]


def test_two_weaknesses_are_both_found(data, scripted):
    diagnosis = diagnose(data, scripted(lambda row, step: (guess if step == "implicit" else mirrored)(row, step)))
    assert {finding["weakness"] for finding in diagnosis["findings"]} == {"left and right", "comparing"}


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
    assert (page.count("<img"), "<b>" in page) == (12, False)
    assert (folder / "figures/steps.pdf").read_bytes().startswith(b"%PDF")
    assert set(datasets.load_dataset(str(folder), "plain", split="test")["hit"]) == {True}
    assert "Output written" in compile_tables(folder / "diagnosis.tex")


def test_twins_count_only_when_both_are_right(diagnosed):
    steps = json.loads((diagnosed / "position/diagnosis.json").read_text())["steps"]
    assert steps["twins"]["mean"] == 0 < steps["implicit"]["mean"]


def test_diagnoses_are_compared_step_by_step(diagnosed, tmp_path):
    comparison = compare_models([diagnosed / "weak", diagnosed / "position"], tmp_path / "out")
    assert [model["diagnosis"]["steps"]["named"]["mean"] == 100 for model in comparison["models"]] == [True, False]
    assert (len(comparison["pairs"]), comparison["warnings"]) == (1, [])
    assert "answers by position" in (tmp_path / "out/comparison.html").read_text()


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
