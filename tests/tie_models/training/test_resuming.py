"""A run goes on only under the settings that are asked for."""

import json
from dataclasses import replace

import pytest

from clevr_implicit_builder.scenes.schema import CLEVR
from tie_models import train_tie
from tie_models.presets import PRESETS, SMOKE
from tie_models.runs import CLOZE, DETECTOR, RUN, TrainingRun
from tie_models.training.options import RunOptions
from tie_models.training.resuming import open_run
from vl_common.errors import UserError
from vl_common.models.work import claim_output

LONGER_CLOZE = replace(SMOKE, cloze=replace(SMOKE.cloze, steps=8000))


def opened(folder, fingerprint="rows", **options):
    """Return the preset that the run would train with."""
    run, preset = open_run(
        RunOptions(**{"data": "", "out": folder, "preset": "smoke", **options}), fingerprint, CLEVR, {}, []
    )
    run.write_manifest()
    return preset


def edit_manifest(folder, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize(
    ("first", "second", "named"),
    [
        ({"settings": {"cloze.steps": 8000, "clip": 2}}, {"settings": {"clip": 2}}, r"cloze.steps \(it was 8000"),
        ({"settings": {"cloze.steps": 8000, "clip": 2}}, {"settings": {"cloze.steps": 6, "clip": 2}}, "cloze.steps"),
        ({"settings": {"clip": 2}}, {"settings": {"cloze.steps": 8000, "clip": 2}}, "cloze.steps"),
        ({"settings": {"rule_prompts": True, "cloze.clip": 2}}, {"settings": {"cloze.clip": 2}}, "rule_prompts"),
        ({"settings": {"cloze.clip": 2}}, {}, "cloze.clip"),
        ({"preset": LONGER_CLOZE}, {}, "cloze.steps"),
        ({}, {"preset": LONGER_CLOZE}, "cloze.steps"),
        ({"budget": 0.5}, {}, "preset"),
        ({}, {"preset": "cpu"}, "preset"),
        ({}, {"seed": 1}, "seed"),
        ({}, {"config": "same"}, "config"),
        ({}, {"fingerprint": "others"}, "dataset"),
    ],
)
def test_a_run_is_never_continued_with_other_settings(tmp_path, first, second, named):
    preset = opened(tmp_path, **first)
    with pytest.raises(UserError, match=f"differs in.*{named}"):
        opened(tmp_path, **second)
    assert opened(tmp_path, **first) == preset


def test_the_same_values_resume_however_they_are_spelled(tmp_path):
    first = opened(tmp_path, settings={"small.dealt_rows": 9, "cloze.steps": 6})
    assert opened(tmp_path, settings={"small": {"synthetic-rows": "9"}}) == first


def test_a_run_that_does_not_list_its_changed_settings_is_compared_on_all(tmp_path):
    opened(tmp_path, settings={"cloze.steps": 8000, "clip": 2})
    edit_manifest(tmp_path, lambda manifest: manifest.pop("changed_settings"))
    with pytest.raises(UserError, match=r"cloze\.steps"):
        opened(tmp_path, settings={"clip": 2})
    assert opened(tmp_path, settings={"cloze.steps": 8000, "clip": 2}).cloze.steps == 8000


def test_after_a_preset_is_retuned_a_run_keeps_its_values_unless_the_new_one_is_named(tmp_path, monkeypatch, capsys):
    opened(tmp_path)
    monkeypatch.setitem(PRESETS, "smoke", LONGER_CLOZE)
    assert opened(tmp_path) == SMOKE
    assert "keeps its own values: cloze.steps=6" in capsys.readouterr().err
    with pytest.raises(UserError, match=r"cloze\.steps"):
        opened(tmp_path, settings={"cloze.steps": 8000})


def test_a_whole_path_in_a_stored_run_still_resumes_and_is_then_gone(tmp_path):
    settings = {"prompt_model": str(tmp_path / "models" / "t5")}
    opened(tmp_path, settings=settings)
    edit_manifest(tmp_path, lambda manifest: manifest["settings"]["preset"].update(settings))
    assert opened(tmp_path, settings=settings).prompt_model == settings["prompt_model"]
    assert RUN.read_manifest(tmp_path)["settings"]["preset"]["prompt_model"] == "t5"


def test_a_manifest_keeps_the_keys_that_every_release_has_stored(tmp_path):
    opened(tmp_path, preset="paper")
    preset = RUN.read_manifest(tmp_path)["settings"]["preset"]
    assert preset["pretrained"]["mdetr_rates"] == {"backbone": 1e-5, "encoder": None, "text_encoder": 5e-5}
    opened(tmp_path / "small")
    assert {"dealt_rows", "backbone", "backbone_rate"} < set(
        RUN.read_manifest(tmp_path / "small")["settings"]["preset"]["small"]
    )


def test_a_run_that_is_being_written_is_not_touched(tiny_dataset, tmp_path):
    with claim_output(tmp_path, RUN), pytest.raises(UserError, match="another command is writing"):
        train_tie(tiny_dataset, tmp_path, preset="smoke")
    assert not (tmp_path / "manifest.json").exists()


@pytest.mark.slow
def test_a_run_resumes_from_the_preset_in_its_manifest(tiny_dataset, tmp_path, monkeypatch):
    def steps(stage, **settings):
        train_tie(tiny_dataset, tmp_path, preset="smoke", budget=0.5, stage=stage.name, settings=settings)
        return TrainingRun.open(tmp_path).curve(stage)[-1]["step"]

    assert steps(DETECTOR, clip=2) == 3
    # As in a run that is older than a setting:
    edit_manifest(tmp_path, lambda manifest: manifest["settings"]["preset"]["small"].pop("sorts_scenes"))
    monkeypatch.setitem(PRESETS, "smoke", LONGER_CLOZE)
    assert steps(CLOZE, clip=2) == 3
    for other in ({"clip": 3}, {}):
        with pytest.raises(UserError, match=r"differs in cloze\.clip"):
            steps(CLOZE, **other)
