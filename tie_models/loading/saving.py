"""Saves a run's stages as one model, which plain `transformers` loads because it carries a copy of `modeling`."""

import shutil
from pathlib import Path
from typing import cast

import torch
from transformers.dynamic_module_utils import custom_object_save

from hub_cards.outputs.cards import write_card
from tie_models.loading.checkpoints import CHECKPOINT, save_model, saving_to
from tie_models.loading.model_card import EXAMPLE_PICTURE, model_card
from tie_models.loading.stages import load_tie
from tie_models.modeling.pipeline import TASK, ReferringExpressionPipeline
from tie_models.modeling.processor import GrounderProcessor, RuleTieProcessor, TieProcessor
from tie_models.modeling.prompt import RuleDesigner, T5Designer
from tie_models.modeling.rewriter import Rewriter
from tie_models.modeling.strategies import STRATEGIES
from tie_models.modeling.tie import Tie
from tie_models.modeling.tie_model import TieConfig, TieModel
from tie_models.runs import BUNDLED, GENERAL_ARM, GENERAL_ROLES, PROMPT, RUN, RunManifest, Stage, TrainingRun
from vl_common.console import warn
from vl_common.errors import UserError
from vl_common.files.folders import locked_folder, staged_folder, write_manifest
from vl_common.files.formats import MANIFEST
from vl_common.files.kinds import CARD, SCENES_FILE, TRAINED_STAGE
from vl_common.files.swaps import free_name

_CPU = torch.device("cpu")
_RUN_ONLY_KEYS = ("files", "checksums", "custom_grounders", "designer", "is_general_copy")


def _joined(tie: Tie, strategy: str) -> TieModel:
    """Put the loaded steps into one model, in the float32 in which they were trained."""
    prompt = tie.designer.model if isinstance(tie.designer, T5Designer | Rewriter) else None
    cloze = tie.filler.model if tie.filler else None
    candidates = {"detector": tie.detector, "prompt": prompt, "cloze": cloze, "grounder": tie.grounder.model}
    steps = {step: model for step, model in candidates.items() if model is not None}
    config = TieConfig(
        steps={step: model.config.to_diff_dict() for step, model in steps.items()},
        strategy=strategy,
        format_version=CHECKPOINT.version,
    )
    if isinstance(tie.designer, RuleDesigner):
        config.attributes, config.cues = tie.designer.attributes, tie.designer.cues
    pipeline = f"{ReferringExpressionPipeline.__module__.rpartition('.')[2]}.{ReferringExpressionPipeline.__name__}"
    config.custom_pipelines = {TASK: {"impl": pipeline, "pt": ["AutoModel"], "type": "multimodal"}}
    with torch.device("meta"):  # no weights are made, since each step is replaced at once
        whole = TieModel(config)
    for step, model in steps.items():
        setattr(whole, step, model.float())
    return whole


def _processor(tie: Tie) -> GrounderProcessor:
    if tie.filler is None:
        return GrounderProcessor(tie.grounder.tokenizer)
    if isinstance(tie.designer, T5Designer | Rewriter):
        return TieProcessor(tie.grounder.tokenizer, tie.filler.tokenizer, tie.designer.tokenizer)
    return RuleTieProcessor(tie.grounder.tokenizer, tie.filler.tokenizer)


def _write_model(tie: Tie, strategy: str, folder: Path) -> list[str]:
    """Write the model, its processor, their code and a picture to try into an empty folder, and list those files."""
    model, processor = _joined(tie, strategy), _processor(tie)
    for part, auto_class in ((model.config, "AutoConfig"), (model, "AutoModel"), (processor, "AutoProcessor")):
        part.register_for_auto_class(auto_class)  # this makes `save_pretrained` copy the code
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    custom_object_save(ReferringExpressionPipeline, folder)
    shutil.copyfile(BUNDLED / EXAMPLE_PICTURE, folder / EXAMPLE_PICTURE)
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def _replace_root_model(run: TrainingRun, grounder: Stage, tie: Tie | None, strategy: str = "multi-step") -> None:
    """Replace the model at a run's root, or with no `tie` remove it. A file of the user's own is never lost."""
    scratch, earlier = run.folder / ".model.partial", run.manifest.get("model_files", [])
    with saving_to(run.folder):
        shutil.rmtree(scratch, ignore_errors=True)
        names = _write_model(tie, strategy, scratch) if tie else []
        for path in (run.folder / name for name in names if name not in earlier):
            if path.exists():
                warn(f"the model needs the name {path}, so your file is now {path.rename(free_name(path)).name}")
        # The files are listed before they appear, so that after a kill they are still known to be ours.
        run.manifest["model_files"], run.manifest["model_grounder"] = sorted({*earlier, *names}), grounder.name
        run.write_manifest()
        for name in set(earlier) - set(names):
            (run.folder / name).unlink(missing_ok=True)
        for name in names:
            (run.folder / name).parent.mkdir(exist_ok=True)
            (scratch / name).replace(run.folder / name)
        shutil.rmtree(scratch, ignore_errors=True)
    run.manifest["model_files"] = names
    run.write_manifest()


def update_root_model(run: TrainingRun) -> None:
    """Save a run's stages as one model at its root. The caller holds the lock.

    The model has the general stages once they are trained, and until then the default grounder with its steps.
    """
    grounder = run.answering_grounder()
    if all(map(run.has, run.steps_with(grounder))):
        _replace_root_model(run, grounder, load_tie(run, _CPU))
    elif run.manifest.get("model_files"):
        _replace_root_model(run, grounder, None)


def _copy_stages(run: TrainingRun, tie: Tie, grounder: Stage, folder: Path) -> None:
    """Copy the stages that the model is made of, since our own commands read those."""
    for stage in run.steps_with(grounder):
        if stage != PROMPT or isinstance(tie.designer, Rewriter):
            ignored, copy = shutil.ignore_patterns(f"{CARD}*"), folder / GENERAL_ROLES.get(stage, stage)
            shutil.copytree(run.stage(stage), copy, ignore=ignored, copy_function=shutil.copyfile)
    if isinstance(tie.designer, T5Designer):  # it may not be the run's own
        save_model(tie.designer.model, folder / PROMPT, tie.designer.tokenizer)
        write_manifest(folder / PROMPT, TRAINED_STAGE, {})
    if (run.folder / SCENES_FILE).is_file():
        shutil.copyfile(run.folder / SCENES_FILE, folder / SCENES_FILE)


def save_tie(
    run: TrainingRun,
    folder: str | Path,
    *,
    designer: str | Path | None = None,
    grounder: str | None = None,
    strategy: str = "multi-step",
) -> None:
    """Save the models that `load_tie` gives to a folder, which plain `transformers` and our own commands both open.

    The folder must be new, or empty, or one that was saved in this way. It may also be the run's own, which then gains
    the model at its root.
    """
    if strategy not in STRATEGIES:
        raise UserError(f"`strategy` must be one of {', '.join(STRATEGIES)}, not {strategy!r}")
    folder, stage = Path(folder), run.answering_grounder(grounder, designer)
    tie = load_tie(run, _CPU, designer=designer, grounder=grounder)
    if folder.resolve() == run.folder.resolve():
        with locked_folder(folder, RUN):
            _replace_root_model(TrainingRun.open(folder), stage, tie, strategy)
        return
    if (folder / MANIFEST).is_file() and not RUN.read_manifest(folder).get("is_saved_copy"):
        raise UserError(f"{folder} holds another training run: choose a new or empty folder")
    manifest = cast(RunManifest, {key: value for key, value in run.manifest.items() if key not in _RUN_ONLY_KEYS})
    if isinstance(tie.designer, RuleDesigner):
        manifest["designer"] = RuleDesigner.name
    if isinstance(tie.designer, Rewriter):
        manifest["is_general_copy"] = True
    if stage.arm == GENERAL_ARM:  # results cite the preset's name, and these are not the paper's arms
        preset = {**run.manifest["settings"]["preset"], "name": f"{run.preset} (general stages)"}
        manifest["settings"] = {**run.manifest["settings"], "preset": preset}
    with staged_folder(folder, RUN, manifest["settings"], overwrite=True) as staged, saving_to(folder):
        manifest["model_files"] = _write_model(tie, strategy, staged.result)
        manifest["model_grounder"], manifest["is_saved_copy"] = GENERAL_ROLES.get(stage, stage).name, True
        _copy_stages(run, tie, stage, staged.result)
        write_card(staged.result, model_card(TrainingRun(folder, manifest)))
        staged.manifest.update(manifest)
