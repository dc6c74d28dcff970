"""Starts a run in its folder, or reopens it once it is known to be the work that is asked for.

A run is the same work when it has the same dataset, config, seed and preset, and the same value for every setting that
was chosen either then or now. A setting that nobody chose keeps the run's value, since a release may retune a preset.
"""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import cast

from pydantic import TypeAdapter, ValidationError

from clevr_implicit_builder.scenes.schema import Schema
from tie_models.modeling.prompt import RuleDesigner
from tie_models.presets import MODEL_SETTINGS, Preset
from tie_models.runs import RUN, RunManifest, Stage, TrainingRun
from tie_models.training.options import RunOptions
from tie_models.training.overrides import setting_values, with_value
from vl_common.console import note
from vl_common.errors import UserError
from vl_common.files.folders import claim_folder
from vl_common.files.formats import MANIFEST
from vl_common.models.hub import public_name
from vl_common.models.revisions import find_model
from vl_common.models.work import check_same_work, differences
from vl_common.provenance import provenance

_STORED_PRESET = TypeAdapter(Preset)
_ADVICE = f"give the settings in its {MANIFEST}, or choose another `out`"


def _source_models(preset: Preset) -> dict[str, str]:
    """List the pretrained models that a preset names, by their setting."""
    values = setting_values(preset)
    return {key: str(values[key]) for key in MODEL_SETTINGS if values.get(key)}


def without_local_paths(preset: Preset) -> Preset:
    """Return the preset as it may be stored and published, with each local model known only by its folder's name."""
    for key, name in _source_models(preset).items():
        preset = with_value(preset, key, public_name(name))
    return preset


def _local_checksums(preset: Preset) -> dict[str, str]:
    """Hash each local model, since a folder's name does not say which weights it holds."""
    local = {key: name for key, name in _source_models(preset).items() if Path(name).expanduser().is_dir()}
    return {key: find_model(name).revision for key, name in local.items()}


def recorded_preset(run: TrainingRun) -> Preset:
    """Read the preset that a run's manifest spells out."""
    try:
        return _STORED_PRESET.validate_python(run.manifest["settings"]["preset"])
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        raise UserError(f"{run.folder / MANIFEST} is damaged: its preset has no valid {key}") from None


def _chosen_keys(manifest: RunManifest, preset: Preset) -> Collection[str]:
    """List the settings that were chosen for a run. An early run says only by its preset's name that there were any."""
    if "changed_settings" in manifest:
        return manifest["changed_settings"]
    return setting_values(preset) if " with " in preset.name else ()


def _check_same_run(run: TrainingRun, asked: RunManifest, asked_preset: Preset) -> None:
    stored, stored_preset = run.manifest, without_local_paths(recorded_preset(run))
    chosen = sorted({*_chosen_keys(stored, stored_preset), *asked["changed_settings"]})
    # A local model that has since been deleted is not needed by the stages that are already trained.
    hashed = sorted(stored.get("checksums_of_sources", {}).keys() & asked["checksums_of_sources"].keys())

    def work(manifest: RunManifest, preset: Preset) -> object:
        values = setting_values(preset)
        return {
            **{key: values.get(key) for key in chosen},
            **manifest["settings"],
            "preset": preset.name,
            **{f"the files of {key}": manifest["checksums_of_sources"][key] for key in hashed},
        }

    check_same_work(run.folder, RUN, work(stored, stored_preset), work(asked, asked_preset), _ADVICE)
    if retuned := differences(setting_values(stored_preset), setting_values(asked_preset)):
        kept = ", ".join(f"{each.setting}={each.stored}" for each in retuned)
        note(f"The preset has been retuned since {run.folder} began, and the run keeps its own values: {kept}")


def _add_custom_grounders(run: TrainingRun, checksums: Mapping[str, str | None], to_train: Collection[Stage]) -> None:
    """Record the user's grounders. All arms of one must come from the same code, or they could not be compared."""
    recorded = run.manifest.setdefault("checksums_of_sources", {})
    for family, code in run.named_grounders.items():
        has_begun = any(run.folder.glob(f"{family}-*")) or any(run.folder.glob(f".{family}-*.partial"))
        if checksum := checksums[family]:
            if not has_begun:
                recorded[family] = checksum
            elif recorded.get(family, checksum) != checksum and family in {stage.family for stage in to_train}:
                raise UserError(
                    f"the file of {code} has changed since it began to train in {run.folder}: delete the folders "
                    f"{family}-* and .{family}-* there, or give the class another name"
                )
        run.manifest.setdefault("custom_grounders", {})[family] = public_name(code)


def open_run(
    options: RunOptions,
    fingerprint: str,
    schema: Schema,
    code_checksums: Mapping[str, str | None],
    to_train: Collection[Stage],
) -> tuple[TrainingRun, Preset]:
    """Start the run or reopen it. The caller holds the folder's lock.

    Args:
        fingerprint, schema: Those of the dataset.
        code_checksums: By family, a hash of the file of each grounder of the user's own.
        to_train: The stages that this command will train.

    Returns:
        The run, and the preset to train with: the run's own, with the paths at which its local models lie now.
    """
    public = without_local_paths(options.asked_preset)
    stored_form = _STORED_PRESET.dump_python(public, mode="json", by_alias=True)
    made_by = provenance("accelerate")
    asked: RunManifest = {
        "settings": {"preset": stored_form, "seed": options.seed, "config": options.config, "dataset": fingerprint},
        "schema": schema.stored(),
        "command": made_by["command"],
        "versions": made_by["versions"],
        "changed_settings": options.changed_settings,
        "checksums_of_sources": _local_checksums(options.asked_preset),
    }
    if public.rule_prompts:
        asked["designer"] = RuleDesigner.name
    run = TrainingRun(options.out, cast(RunManifest, claim_folder(options.out, RUN, asked)), options.custom_grounders)
    if public.general and not recorded_preset(run).general:  # these stages are an addition, and change no other
        run.manifest["settings"]["preset"]["general"] = stored_form["general"]
    _check_same_run(run, asked, public)
    _add_custom_grounders(run, code_checksums, to_train)
    run.manifest.pop("is_saved_copy", None)  # what is trained here must not be replaced by the next save

    preset = recorded_preset(run)
    if (stored_public := without_local_paths(preset)) != preset:  # an earlier release stored whole paths
        run.manifest["settings"]["preset"] = _STORED_PRESET.dump_python(stored_public, mode="json", by_alias=True)
    stored_names = _source_models(stored_public)
    for key, name in _source_models(options.asked_preset).items():
        if stored_names.get(key) == public_name(name):
            preset = with_value(preset, key, name)
    return run, preset
