import json
import shutil

import pytest
from safetensors.torch import load_file

from tie_models.reproduction.experiments import StudyRow, implicit_outcomes
from tie_models.reproduction.findings import verdict
from tie_models.reproduction.planning import chosen_seeds
from tie_models.reproduction.study import STUDY, STUDY_RECORD, reproduce
from tie_models.runs import CONTROL_ARMS, EXTRA_STAGES, GROUNDER_FAMILIES, GROUNDER_STAGES, TrainingRun
from tie_models.scoreboard.measures.records import ScoredRow
from tie_models.scoreboard.measures.scoring import score
from tie_models.training.headline import headline_blocks
from vl_common.bootstrap import Difference, Interval
from vl_common.errors import UserError
from vl_common.outputs.documents import to_markdown


@pytest.fixture(scope="module")
def study(smoke_run, tiny_dataset, tmp_path_factory):
    run = shutil.copytree(smoke_run, tmp_path_factory.mktemp("study") / "run")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tie_models.reproduction.experiments.HELD_OUT_TEXTS", 4)
        return reproduce(tiny_dataset, run, preset="smoke", seeds=2).parent


@pytest.mark.parametrize("name", ["report.md", "report.html"])
def test_the_report_has_every_table_and_figure(study, name):
    text = (study / name).read_text("utf-8")
    parts = [*(f"Table {number}:" for number in range(3, 8)), "Figure 3:", "Figure 4:", "Learning curves", "91.50"]
    assert [part for part in [*parts, "alphabetical", "Partner", "Preset: smoke"] if part not in text] == []


def test_the_controls_get_the_samples_that_tie_gets(study):
    for arms in STUDY.read(study / "results.json")["headline"]["families"].values():
        samples = {arm: found["samples"] for arm, found in arms.items()}
        assert samples == {"implicit": 24, "tie": 48, "matched": 48, "paired": 48}
    for family in GROUNDER_FAMILIES:
        matched, paired = (load_file(study.parent / f"{family}-{arm}" / "model.safetensors") for arm in CONTROL_ARMS)
        assert {name.partition(".")[0] for name in paired.keys() - matched.keys()} == {"pair_head"}
        assert paired["pair_head.0.bias"].any()  # it starts at zero


def test_each_seed_is_a_run_of_its_own_and_the_headline_follows_from_their_records(study):
    other, name = study.parent.with_name("run-seed-1"), "mdetr-tie/model.safetensors"
    assert (other / name).read_bytes() != (study.parent / name).read_bytes()
    assert TrainingRun.open(other).manifest["stage_seeds"] == {"detector": 0, "prompt": 0}
    assert len({(run / "detector" / "model.safetensors").read_bytes() for run in (other, study.parent)}) == 1
    headline = STUDY.read(study / "results.json")["headline"]
    scores = [score(records_in(study / f"{name}.jsonl", ScoredRow)) for name in ("test", "test-seed-1")]
    for family, arms in headline["families"].items():
        for arm, found in arms.items():
            assert found["accuracies"] == pytest.approx(
                [one[f"grounding/{family}/{arm}"]["all"]["mean"] for one in scores]
            )
    assert (study / "samples.png").is_file()


def test_the_headline_gives_the_mean_and_spread_of_scores_and_of_gains():
    arms = {"implicit": {"samples": 1, "accuracies": [60, 70, 80]}, "tie": {"samples": 2, "accuracies": [90, 91, 92]}}
    text = to_markdown(headline_blocks({"seeds": [0, 1, 2], "families": {"mdetr": arms}}, {"mdetr-tie": 210_000}))
    assert all(part in text for part in ("MDETR 0.2M", "70.0 ± 10.0", "91.0 ± 1.0", "+21.0 ± 9.0"))


def test_the_runs_card_has_the_headline_and_every_grounders_row_names_its_size(study):
    card, report = ((study.parent / "README.md").read_text("utf-8"), (study / "report.md").read_text("utf-8"))
    results = STUDY.read(study / "results.json")
    assert to_markdown(headline_blocks(results["headline"], results["parameters"])) in card
    assert [name for name in ("| MDETR,", "| VLTVG,") if name in card + report] == []


def test_seeds_are_counted_or_named():
    assert (chosen_seeds(5, 3), chosen_seeds(1, [0, 1, 7])) == ([5, 6, 7], [1, 0, 7])
    for wrong in (0, [1, 2], [0, 0]):
        with pytest.raises(UserError, match="`seeds`"):
            chosen_seeds(0, wrong)


def test_the_studys_scores_follow_from_its_records(study):
    records = records_in(study / "test.jsonl", StudyRow)
    assert score(records, implicit_outcomes) == STUDY.read(study / "results.json")["scores"]["test"]


def test_the_study_keeps_the_runs_stages_and_gives_every_grounder_one_budget(study, smoke_run):
    name = "mdetr-tie/model.safetensors"
    assert (study.parent / name).read_bytes() == (smoke_run / name).read_bytes()
    curves = [(study.parent / stage / "curve.json").read_text() for stage in (*GROUNDER_STAGES, *EXTRA_STAGES[1:])]
    assert len({json.dumps(json.loads(curve)["schedule"]) for curve in curves}) == 1


@pytest.mark.parametrize(
    ("low", "high", "expects", "said"),
    [
        (0.1, 3, "higher", "holds"),
        (-0.1, 3, "higher", "does not hold: no clear gap"),
        (-3, -1, "higher", "does not hold: reversed"),
        (-1, 1, "equal", "holds"),
        (1, 3, "equal", "unclear"),
        (3, 5, "equal", "does not hold"),
        (3, 5, "no lower", "holds"),
        (-5, -3, "no lower", "does not hold"),
    ],
)
def test_a_finding_is_judged_by_its_interval(low, high, expects, said):
    assert verdict(Difference(Interval((low + high) / 2, low, high), 0.01, 0.01), expects) == said


def test_a_gap_that_chance_explains_among_so_many_claims_does_not_hold():
    assert verdict(Difference(Interval(1.5, 0.1, 3), p=0.04, p_holm=0.4), "higher") == "does not hold: no clear gap"


def records_in(path, kind):
    return [kind(**STUDY_RECORD.check(json.loads(line), path)) for line in path.read_text().splitlines()]
