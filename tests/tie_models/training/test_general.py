"""The general stages, which make up the published model: their sentences, their rows, and their place in a run."""

import json
import re
import shutil
from dataclasses import replace

import pytest
from saved_models import check_answers_as_its_stages

from clevr_implicit_builder.expressions.kinds import PAPER_KINDS, comparison_kind
from clevr_implicit_builder.scenes.vocabulary import ATTRIBUTES
from clevr_implicit_builder.storage.dataset import load_split
from tie_models import TiePipeline, evaluate, train_tie
from tie_models.data.examples import Examples, SplitWithDetections
from tie_models.data.general_rows import with_crowds, with_descriptions
from tie_models.data.grammar import RULES
from tie_models.data.sentences import sentences
from tie_models.modeling.rewriter import Meaning, restated
from tie_models.modeling.tokens import describe
from tie_models.presets import CPU, PRETRAINED, SMOKE, GeneralModels
from tie_models.reproduction.planning import headline_jobs
from tie_models.runs import GENERAL_STAGES, TrainingRun
from tie_models.training.jobs import GENERAL_JOBS, jobs_for
from tie_models.training.overrides import with_settings
from tie_models.training.tasks.tagger import tagger_config
from vl_common.errors import UserError

WITH_GENERAL = replace(SMOKE, general=GeneralModels(None, SMOKE.cloze, SMOKE.cloze, SMOKE.grounder, crowded_rows=10))
PAIR = "The left one of the only two objects with"


@pytest.fixture(scope="module")
def scenes(tiny_dataset):
    return SplitWithDetections(Examples(load_split(tiny_dataset, "train")), None)


@pytest.mark.parametrize(
    ("meaning", "text"),
    [
        (Meaning("left", "same", ["color", "size"]), f"{PAIR} the same [MASK] color and [MASK] size"),
        (Meaning("left", "same", ["color"], {"color": "red"}), f"{PAIR} the same red color"),
        (Meaning("left", "same", ["color"], {"shape": "cube"}), f"{PAIR} the same cube shape and [MASK] color"),
        (Meaning(None, "different", ["size"]), f"{PAIR} different [MASK] [MASK] size"),
        (Meaning("left", first={"color": "red"}, second={"color": "blue"}), f"{PAIR} different red blue color"),
        (Meaning("left", "same"), f"{PAIR} the same [MASK] size, [MASK] color, [MASK] material and [MASK] shape"),
        (Meaning(first={"shape": "cube", "color": "red", "size": "small"}), "The small red cube"),
        (Meaning("rear", compared=["color"], first={"color": "red"}), "The rear red object"),
    ],
)
def test_a_meaning_is_restated_with_masks_only_for_what_it_leaves_unsaid(meaning, text):
    assert restated(meaning, tagger_config()) == text


@pytest.mark.parametrize("split", ["train", "validation"])
def test_no_paraphrased_wording_is_trained_or_tuned_on(split):
    cues = r"\b(share|matching|identical|differ|unlike|dissimilar)\b"
    wordings = [wording.lower() for kind in PAPER_KINDS for wording in comparison_kind(kind).paraphrases]
    assert sum(bool(re.search(cues, wording)) for wording in wordings) == 6
    assert not re.search(cues, " ".join(RULES.values()))
    frames = (
        "(as|from) the other one|^of the only two objects that|exactly one pair|just two things here are .*: locate"
    )
    assert all(re.search(frames, wording) for wording in wordings)
    drawn = [" ".join(sentence.words) for sentence in sentences(split, 3000)]
    assert not [text for text in drawn if re.search(frames, text)]


def test_each_crowded_row_is_true_of_one_pair_and_of_its_tokens(scenes):
    crowded = with_crowds(scenes, 200, "train", 0)
    for row in crowded.rows[-200:]:
        things, fits = row["objects"], comparison_kind(row["kind"]).fits
        pairs = [
            {i, j} for i, a in enumerate(things) for j, b in enumerate(things[:i]) if fits(a, b, row["attributes"])
        ]
        assert len(things) >= 6 and pairs == [{row["target"], row["partner"]}]
        assert describe(crowded.objects[row["image_id"]], (480, 320), scenes.examples.schema) == [
            {name: thing[name] for name in (*ATTRIBUTES, "bbox")} for thing in things
        ]


def test_each_description_is_true_of_its_box(scenes):
    rows = [row for row in with_descriptions(scenes, tagger_config(), 0).rows if "one of" not in row["explicit"]]
    toward = {"left": (0, -1), "right": (0, 1), "rear": (1, -1), "front": (1, 1)}
    for row in rows:
        words = set(row["explicit"].split()) - {"The", "object"}
        boxes = [thing["bbox"] for thing in row["objects"] if words - set(toward) <= set(map(thing.get, ATTRIBUTES))]
        for axis, sign in map(toward.get, words & set(toward)):
            boxes = [max(boxes, key=lambda box: sign * (box[axis] + box[axis + 2] / 2))]
        assert boxes == [row["bbox"]]
    assert len(rows) > len(scenes.rows)


def test_only_a_whole_run_with_every_label_trains_the_general_stages():
    assert set(GENERAL_JOBS) <= set(jobs_for(None, CPU))
    without_download = with_settings(CPU, {"rule_prompts": True})
    for jobs in (jobs_for(None, PRETRAINED), jobs_for(None, without_download), headline_jobs(CPU)):
        assert set(GENERAL_JOBS).isdisjoint(jobs)


def test_the_general_stages_refuse_a_run_on_one_kind_of_comparison(tiny_dataset, tmp_path):
    with pytest.raises(UserError, match="need the default config"):
        train_tie(tiny_dataset, tmp_path / "run", preset=WITH_GENERAL, config="same", stage="general")


@pytest.fixture(scope="module")
def general_run(smoke_run, tiny_dataset, tmp_path_factory):
    """A finished run that gained its general stages later, as one from an earlier release would."""
    run = shutil.copytree(smoke_run, tmp_path_factory.mktemp("general") / "run")
    train_tie(tiny_dataset, run, preset=WITH_GENERAL, stage="general")
    return run


def test_the_general_stages_become_the_runs_model_and_leave_its_arms_alone(general_run, smoke_run, tiny_dataset):
    assert TrainingRun.open(general_run).manifest["model_grounder"] == "mdetr-general"
    check_answers_as_its_stages(general_run, list(load_split(tiny_dataset, "test"))[:2])
    assert "(`results/general-test`)" in (general_run / "README.md").read_text("utf-8")
    for name in ("cloze/model.safetensors", "mdetr-tie/model.safetensors", "results/test/results.json"):
        assert (general_run / name).read_bytes() == (smoke_run / name).read_bytes()


def test_a_saved_copy_holds_the_general_stages_and_gets_their_score(general_run, tiny_dataset, tmp_path):
    TiePipeline.from_pretrained(general_run).save_pretrained(tmp_path / "copy")
    assert (tmp_path / "copy/model.safetensors").read_bytes() == (general_run / "model.safetensors").read_bytes()
    results = evaluate(tiny_dataset, tmp_path / "copy")
    stored = json.loads((general_run / "results/general-test/results.json").read_text("utf-8"))
    assert results["scores"]["iou/mdetr/tie"] == stored["scores"]["iou/mdetr/tie"]
    assert (results["preset"], results["designer"]) == ("smoke (general stages)", "word tagger")
    assert not any(map(TrainingRun.open(tmp_path / "copy").has, GENERAL_STAGES))
    with pytest.raises(UserError, match="preset"):
        train_tie(tiny_dataset, tmp_path / "copy", preset=WITH_GENERAL)


def test_a_named_designer_gets_the_papers_stages(general_run):
    pipeline = TiePipeline.from_pretrained(general_run, designer="rules")
    assert (pipeline.designer.name, pipeline.grounder_stage.arm) == ("rules", "tie")
