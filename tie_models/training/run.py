"""Trains TIE stage by stage, then scores it."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, replace
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from transformers import AutoModel

from clevr_implicit_builder.scenes.schema import Schema
from clevr_implicit_builder.storage.dataset import annotations, read_manifest, read_schema
from tie_models.data.leakage import SCENES_FILE, record_scenes
from tie_models.data.training_splits import ONE_IN, Splits
from tie_models.loading.checkpoints import load_model
from tie_models.loading.custom_grounder import check_interface
from tie_models.modeling.prompt import RuleDesigner, T5Designer
from tie_models.modeling.words import check_words
from tie_models.presets import CPU, Preset
from tie_models.runs import GROUNDER_FAMILIES, RUN, TrainingRun, by_family
from tie_models.training.cards import write_cards
from tie_models.training.curves import plot_curves
from tie_models.training.jobs import Job, Plan, Report, Train, jobs_for, make_plan
from tie_models.training.loop import make_accelerator
from tie_models.training.options import DEFAULT_DATA, LoopOptions, RunOptions
from tie_models.training.overrides import agrees
from tie_models.training.precision import run_precision, stage_precision
from tie_models.training.stages import Stages
from tie_models.training.tasks.cloze import pretrained_filler
from tie_models.training.tasks.grounder import starting_grounder, token_size
from tie_models.training.tasks.regions import pretrained_resnet
from tie_models.training.workers import side_by_side
from vl_common.console import note, warn
from vl_common.errors import UserError, writing_to
from vl_common.files.folders import check_destination, claim_folder, exclusive, write_atomic
from vl_common.files.formats import MANIFEST
from vl_common.files.kinds import CURVES_PICTURE, RESULTS_FOLDER, SCOREBOARD, SCORES_FILE
from vl_common.models.hub import public_name
from vl_common.models.local.weights import quiet_transformers
from vl_common.provenance import provenance
from vl_common.seeds import derive_seed
from vl_common.threads import cores_per_process

SMOKE_IMAGES = 20
MAX_WORKERS = 4
SHARED_STAGES = ("detector", "prompt")
"""The seeds of a study share these, so that every arm of every seed reads the same detections and prompts."""


def _dataset(options: RunOptions, preset: Preset, may_build: bool) -> str | Path:
    """Build the default dataset if it is missing. The smoke preset gets a tiny one of its own."""
    if not options.data_is_to_be_built:
        return options.data
    folder, images = Path(options.data), None
    if preset.prompt_model is None:
        folder, images = options.out.with_name(f"{options.out.name}-data"), SMOKE_IMAGES
    if may_build and not folder.exists():
        from clevr_implicit_builder.build import build_dataset

        note(f"There is no dataset at {options.data}, so one is being built at {folder}")
        build_dataset(folder, images=images)
    return folder


def _check_schema(schema: Schema, preset: Preset, data: str | Path) -> None:
    check_words(schema)
    if preset.dealt_rows and not schema.photographs:
        raise UserError(f"the preset {preset.name} is for a dataset of photographs, and {data} is not one")
    if preset.learns_from_referents and schema.photographs:
        raise UserError(f"the preset {preset.name} is for CLEVR scenes, and {data} holds photographs")
    if schema.photographs and preset.name == CPU.name:
        warn(f"the cpu preset needs thousands of rows; without `preset`, {data} gets one that needs far fewer")


def _check_downloads(preset: Preset, stages: Sequence[str]) -> None:
    """Load every pretrained model once, so that a missing one fails now and not after hours of training."""
    if preset.prompt_model and "prompt" in stages:
        T5Designer.from_pretrained(preset.prompt_model)
    families = {stage.partition("-")[0] for stage in stages}
    if preset.small and preset.small.backbone and "detector" in families:
        pretrained_resnet(preset.small.backbone)
    if preset.small and preset.small.word_embeddings and families - {"detector", "prompt"}:
        load_model(AutoModel, preset.small.word_embeddings)
    if preset.pretrained:
        if "cloze" in families:
            pretrained_filler(preset.pretrained.cloze)
        for family in families.intersection(GROUNDER_FAMILIES):
            starting_grounder(preset, family)


def _open_run(options: RunOptions, asked: Preset, data: str | Path) -> tuple[TrainingRun, Preset]:
    """Start the run or reopen it, and return it with the preset that its manifest spells out."""
    out, schema, custom = options.out, read_schema(data), by_family(options.grounder)
    train = Splits(data, options.config).stored["train"]
    _check_schema(schema, asked, data)
    for name in custom.values():
        check_interface(name, token_size(asked, schema))
    fingerprint = (read_manifest(data) or {}).get("fingerprint") or f"{derive_seed(*annotations(train)):016x}"
    identity = {"seed": options.seed, "config": options.config, "dataset": fingerprint}
    fields = {"settings": {"preset": asdict(asked), **identity}, "schema": schema.stored(), **provenance("accelerate")}
    manifest = claim_folder(out, RUN, fields | ({"designer": RuleDesigner.name} if asked.rule_prompts else {}))
    try:
        recorded = TypeAdapter(Preset).validate_python(manifest["settings"]["preset"])
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        raise UserError(f"{out / MANIFEST} is damaged: its preset has no valid {key}") from None
    changed = [] if agrees(asked, options.budget, recorded) else ["preset"]
    changed += [name for name, value in identity.items() if manifest["settings"].get(name) != value]
    if changed:
        raise UserError(
            f"{out} holds a run with a different {' and '.join(changed)}: "
            f"give the settings in its {MANIFEST}, or choose another `out`"
        )
    if custom:
        named = {family: public_name(name) for family, name in custom.items()}
        manifest["custom_grounders"] = manifest.get("custom_grounders", {}) | named
        write_atomic(out / MANIFEST, RUN.dumps(manifest))
    return TrainingRun(out, manifest, custom), recorded


def _borrow(lender: TrainingRun, run: TrainingRun) -> None:
    """Copy the SHARED_STAGES that `run` lacks, and what they said of each split. The manifest says whose they are."""
    if not (stages := [stage for stage in SHARED_STAGES if lender.has(stage) and not run.has(stage)]):
        return
    lent = dict.fromkeys(stages, lender.manifest["settings"]["seed"])
    run.manifest["stage_seeds"] = run.manifest.get("stage_seeds", {}) | lent
    write_atomic(run.folder / MANIFEST, RUN.dumps(run.manifest))
    with writing_to(run.folder):
        for pattern in ("objects-*", "prompts-*"):  # their names hold a hash of the stage's weights
            for path in (lender.folder / "cache").glob(pattern):
                write_atomic(run.folder / "cache" / path.name, path.read_bytes())
        for stage in stages:
            copy = shutil.copytree(lender.folder / stage, run.folder / f".{stage}.partial", dirs_exist_ok=True)
            copy.rename(run.folder / stage)


def _stages_at_a_time(stages: Stages, plan: Plan, asked: int | None) -> int:
    accelerator, trainings = stages.accelerator, sum(isinstance(job, Train) for job in plan)
    if accelerator.num_processes > 1 or accelerator.device.type != "cpu":
        if accelerator.is_main_process and (asked or 1) > 1:
            warn("`workers` has no effect: it is for one process, on a CPU")
        return 1
    if asked:
        if asked > max(trainings, 1):
            warn(f"`workers` is {asked}, but the number of stages left to train is {trainings}")
        return min(asked, max(trainings, 1))
    worthwhile = stages.preset.small and stages.preset.prompt_model and trainings > 1
    return min(cores_per_process(), MAX_WORKERS) if worthwhile else 1


def _carry_out(stages: Stages, plan: Plan, options: RunOptions) -> None:
    run, preset, data, loop, accelerator = stages.run, stages.preset, stages.data, stages.options, stages.accelerator
    workers = _stages_at_a_time(stages, plan, options.workers)
    threads = max(1, cores_per_process() // workers)
    if accelerator.is_main_process:
        in_use = {stage_precision(loop.precision, each, accelerator.device) for each in (preset.cloze, preset.grounder)}
        note(
            f"Preset {preset.name} on {accelerator.device}, in {' and '.join(sorted(in_use))}; "
            f"processes: {accelerator.num_processes}; stages at a time: {workers}; threads in each: {threads}"
        )
        if stages.splits.holds_out:
            note(f"{data} has no validation split, so one training image in {ONE_IN} is held out for the curves")
        given = [f"`{name}`" for name, usual in asdict(LoopOptions()).items() if getattr(options, name) != usual]
        if given and not any(isinstance(job, Train) for job in plan):
            warn(f"{' and '.join(given)} can have no effect, as nothing is left to train")
    if workers > 1:
        side_by_side(plan, lambda: Stages(run, preset, data, loop).do, workers, threads, options.workers is None)
    else:
        for job in TopologicalSorter(plan).static_order():
            stages.do(job)


@contextmanager
def trained(options: RunOptions, wanted: Sequence[Job], lender: TrainingRun | None = None) -> Iterator[Stages]:
    """Do whichever of the `wanted` jobs the run still lacks, and hold its lock while the caller goes on.

    `lender` is a run of another seed, whose SHARED_STAGES are taken over.
    """
    quiet_transformers()
    out, asked, accelerator = options.out, options.changed_preset(), make_accelerator()
    main, stage_names = accelerator.is_main_process, [job.stage for job in wanted if isinstance(job, Train)]
    loop = replace(options, precision=run_precision(options.precision, asked, accelerator.device))
    with accelerator.main_process_first():
        check_destination(out, RUN, overwrite=True)
        _check_downloads(asked, [name for name in stage_names if not (out / name).is_dir()])
        data = _dataset(options, asked, may_build=main)
        run, preset = _open_run(options, asked, data)
    with exclusive(out) if main else nullcontext():
        stages = Stages(run, preset, data, loop)
        if main:
            for name in filter(run.has, stage_names):
                note(f"{name} is already trained; delete {out / name} to train it again")
            if lender:
                _borrow(lender, run)
            if not (out / SCENES_FILE).exists():
                load = stages.splits.photographs if run.schema.photographs else stages.splits.expressions
                record_scenes(run, annotations(load("train"), ["objects"]))
        accelerator.wait_for_everyone()
        jobs = [job for job in wanted if not isinstance(job, Report) or job.split in stages.splits.stored]
        plan = make_plan(run, preset, jobs)
        accelerator.wait_for_everyone()  # every process has the same plan before any stage appears
        _carry_out(stages, plan, options)
        if main:
            write_atomic(out / CURVES_PICTURE, plot_curves(run).png)
            write_cards(run)
        yield stages


def train_tie(
    data: str | Path = DEFAULT_DATA, out: str | Path = "runs/tie", *, stage: str | None = None, **options: Any
) -> dict[str, Any] | None:
    """Train whatever `out` still lacks, and score it on the dataset's validation and test splits.

    Call it again after a kill: finished stages stay, and the unfinished ones resume.

    Args:
        data: The dataset's folder or Hub name. The default one is built if it is missing.
        out: The run's folder.
        preset: By default `photographs` for a dataset of photographs, and otherwise `cpu`.
        stage: Run only this stage. `mdetr`, `vltvg` and `grounding` stand for several, and `report` only scores.
        seed: Of the weights and the order of the data; by default 0.
        config: `same` or `different` trains and scores on that subset alone.
        budget: Multiplies every stage's steps.
        workers: How many stages train at a time, in a single process on a CPU.
        settings: Changes to the preset, such as `{"cloze.steps": 2000}`.
        gradient_accumulation: Each batch goes through the model in this many parts. The update stays the same.
        data_workers: Processes that prepare batches.
        report_to: Names of accelerate's trackers, such as "tensorboard".
        precision: "float32", "bfloat16" or "float16". The default suits the preset and the device.
        grounder: A grounder of your own as "file.py:Class", or several, to train in every arm beside ours.

    Returns:
        The test results, or the validation results of a dataset with no test split. It is None when nothing was
        scored, and on every process but the main one.

    Example:
        results = train_tie("clevr-implicit", "runs/quick", budget=0.1)
        print(results["scores"]["grounding/mdetr/tie"]["all"]["mean"])
    """
    asked = RunOptions(data=data, out=Path(out), **options)
    wanted = jobs_for(stage, asked.changed_preset(), by_family(asked.grounder))
    with trained(asked, wanted) as stages:
        split = "test" if "test" in stages.splits.stored else "validation"
        if Report(split) in wanted and stages.accelerator.is_main_process:
            return SCOREBOARD.read(asked.out / RESULTS_FOLDER / split / SCORES_FILE)
    return None
