"""Trains TIE stage by stage, then scores it."""

import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

from accelerate import Accelerator
from transformers import AutoModel

from clevr_implicit_builder.scenes.schema import CLEVR, Schema
from clevr_implicit_builder.storage.dataset import annotations, read_manifest, read_recipe, read_schema
from tie_models.data.leakage import record_scenes
from tie_models.data.training_splits import ONE_IN, Splits
from tie_models.loading.checkpoints import load_model, load_t5, reporting_bad_input
from tie_models.loading.custom_grounder import check_interface
from tie_models.loading.saving import update_root_model
from tie_models.presets import CPU, Preset
from tie_models.runs import CLOZE, DETECTOR, GENERAL_PROMPT, GROUNDER_FAMILIES, PROMPT, RUN, Stage, TrainingRun
from tie_models.training.cards import write_cards
from tie_models.training.curves import plot_curves
from tie_models.training.jobs import GENERAL_JOBS, Job, Plan, Report, Train, jobs_for, make_plan
from tie_models.training.loop import make_accelerator
from tie_models.training.options import DEFAULT_DATA, DEFAULT_OUT, LoopOptions, RunOptions
from tie_models.training.overrides import SettingValue
from tie_models.training.precision import run_precision, stage_precision
from tie_models.training.resuming import open_run
from tie_models.training.runner import JobRunner
from tie_models.training.tasks.cloze import pretrained_filler
from tie_models.training.tasks.grounder import starting_grounder, token_size
from tie_models.training.tasks.regions import pretrained_resnet
from tie_models.training.vocabulary import check_words
from tie_models.training.workers import side_by_side
from vl_common.console import note, warn
from vl_common.errors import UserError, writing_to
from vl_common.files.folders import write_atomic
from vl_common.files.kinds import CURVES_PICTURE, RESULTS_FOLDER, SCENES_FILE, SCOREBOARD, SCORES_FILE
from vl_common.models.local.weights import quiet_transformers
from vl_common.models.work import claim_output
from vl_common.seeds import derive_seed
from vl_common.threads import cores_per_process, usable_cores

SMOKE_IMAGES = 20
MAX_WORKERS = 4
SHARED_STAGES = (DETECTOR, PROMPT)
"""The stages that the seeds of a study share, so that every arm of every seed reads the same detections and prompts."""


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
    if preset.synthetic_rows and not schema.photographs:
        raise UserError(f"the preset {preset.name} is for a dataset of photographs, and {data} is not one")
    if preset.learns_from_referents and schema.photographs:
        raise UserError(f"the preset {preset.name} is for CLEVR scenes, and {data} holds photographs")
    if schema.photographs and preset.name == CPU.name:
        warn(f"the cpu preset needs thousands of rows; without `preset`, {data} gets one that needs far fewer")


def _check_downloads(preset: Preset, stages: Collection[Stage]) -> None:
    """Load every pretrained model once, so that a missing one fails now and not after hours of training."""
    families = {stage.family for stage in stages}
    if preset.prompt_model and PROMPT in stages:
        load_t5(preset.prompt_model)
    if preset.general and preset.general.word_vectors and GENERAL_PROMPT in stages:
        load_model(AutoModel, preset.general.word_vectors)
    if preset.small and preset.small.detector_backbone and DETECTOR in stages:
        pretrained_resnet(preset.small.detector_backbone)
    if preset.small and preset.small.word_embeddings and set(stages) - {DETECTOR, PROMPT}:
        load_model(AutoModel, preset.small.word_embeddings)
    if preset.full_size:
        if CLOZE.family in families:
            with reporting_bad_input():
                pretrained_filler(preset.full_size.cloze)
        for family in families.intersection(GROUNDER_FAMILIES):
            starting_grounder(preset, family)


def _checked_run(options: RunOptions, data: str | Path, to_train: Collection[Stage]) -> tuple[TrainingRun, Preset]:
    """Check the dataset and the user's own grounders, and only then start the run or reopen it."""
    schema, train = read_schema(data), Splits(data, options.config).stored["train"]
    _check_schema(schema, options.asked_preset, data)
    size = token_size(options.asked_preset, schema)
    code_checksums = {family: check_interface(code, size) for family, code in options.custom_grounders.items()}
    fingerprint = (read_manifest(data) or {}).get("fingerprint") or f"{derive_seed(*annotations(train)):016x}"
    return open_run(options, fingerprint, schema, code_checksums, to_train)


def _possible_jobs(runner: JobRunner, wanted: Sequence[Job]) -> list[Job]:
    """Leave out the reports on splits that the dataset lacks, and the general stages where they do not fit it.

    Those stages learn every comparison of CLEVR's attributes, which would undo the limits of a config or a recipe.
    """
    jobs = [job for job in wanted if not isinstance(job, Report) or job.split in runner.splits.stored]
    if runner.schema == CLEVR and runner.config == "default" and not read_recipe(runner.data):
        return jobs
    if wanted and all(job in GENERAL_JOBS for job in wanted):
        raise UserError("the general stages need the default config of CLEVR scenes that were built with no limits")
    return [job for job in jobs if job not in GENERAL_JOBS]


def _borrow(lender: TrainingRun, run: TrainingRun) -> None:
    """Copy the SHARED_STAGES that `run` lacks, and what they said of each split. The manifest says whose they are."""
    if not (stages := [stage for stage in SHARED_STAGES if lender.has(stage) and not run.has(stage)]):
        return
    lent = {stage.name: lender.manifest["settings"]["seed"] for stage in stages}
    run.manifest["stage_seeds"] = run.manifest.get("stage_seeds", {}) | lent
    run.write_manifest()
    with writing_to(run.folder):
        for pattern in ("objects-*", "prompts-*"):  # their names hold a hash of the stage's weights
            for path in (lender.folder / "cache").glob(pattern):
                write_atomic(run.folder / "cache" / path.name, path.read_bytes())
        for stage in stages:
            copy = shutil.copytree(lender.folder / stage, run.folder / f".{stage}.partial", dirs_exist_ok=True)
            copy.rename(run.folder / stage)


def _has_whole_machine(accelerator: Accelerator) -> bool:
    """Say whether the user has left every core to this run. Only then may it start more processes than it was asked."""
    return cores_per_process() * accelerator.num_processes >= usable_cores()


def _loop_options(options: RunOptions, accelerator: Accelerator) -> LoopOptions:
    """Settle the options that depend on the device."""
    data_workers = options.data_workers
    if data_workers is None and accelerator.device.type == "cpu" and not _has_whole_machine(accelerator):
        data_workers = 0
    precision = run_precision(options.precision, options.asked_preset, accelerator.device)
    return replace(options, precision=precision, data_workers=data_workers)


def _stages_at_a_time(runner: JobRunner, plan: Plan, asked: int | None) -> int:
    accelerator, trainings = runner.accelerator, sum(isinstance(job, Train) for job in plan)
    if accelerator.num_processes > 1 or accelerator.device.type != "cpu":
        if accelerator.is_main_process and (asked or 1) > 1:
            warn("`workers` has no effect: it is for one process, on a CPU")
        return 1
    if asked:
        if asked > max(trainings, 1):
            warn(f"`workers` is {asked}, but the number of stages left to train is {trainings}")
        return min(asked, max(trainings, 1))
    worthwhile = runner.preset.small and runner.preset.prompt_model and trainings > 1
    return min(cores_per_process(), MAX_WORKERS) if worthwhile else 1


def _carry_out(runner: JobRunner, plan: Plan, options: RunOptions) -> None:
    run, preset, data, loop, accelerator = runner.run, runner.preset, runner.data, runner.options, runner.accelerator
    workers = _stages_at_a_time(runner, plan, options.workers)
    threads = max(1, cores_per_process() // workers)
    if accelerator.is_main_process:
        in_use = {stage_precision(loop.precision, each, accelerator.device) for each in (preset.cloze, preset.grounder)}
        note(
            f"Preset {preset.name} on {accelerator.device}, in {' and '.join(sorted(in_use))}; "
            f"processes: {accelerator.num_processes}; stages at a time: {workers}; threads in each: {threads}"
        )
        if runner.splits.holds_out:
            note(f"{data} has no validation split, so one training image in {ONE_IN} is held out for the curves")
        given = [f"`{name}`" for name, usual in asdict(LoopOptions()).items() if getattr(options, name) != usual]
        if given and not any(isinstance(job, Train) for job in plan):
            warn(f"{' and '.join(given)} can have no effect, as nothing is left to train")
    if workers > 1:
        may_add_one = options.workers is None and _has_whole_machine(accelerator)
        side_by_side(plan, lambda: JobRunner(run, preset, data, loop).do, workers, threads, may_add_one)
    else:
        for job in TopologicalSorter(plan).static_order():
            runner.do(job)


def _prepare_folder(runner: JobRunner, stages: Sequence[Stage], lender: TrainingRun | None) -> None:
    """Write what a run needs before it trains. Only the main process does this."""
    run = runner.run
    run.write_manifest()
    for stage in filter(run.has, stages):
        note(f"{stage} is already trained; delete {run.folder / stage} to train it again")
    if lender:
        _borrow(lender, run)
    if not (run.folder / SCENES_FILE).exists():
        load = runner.splits.photographs if run.schema.photographs else runner.splits.expressions
        record_scenes(run, annotations(load("train"), ["objects"]))


@contextmanager
def trained(options: RunOptions, wanted: Sequence[Job], lender: TrainingRun | None = None) -> Iterator[JobRunner]:
    """Do whichever of the `wanted` jobs the run still lacks, and hold its lock while the caller goes on.

    `lender` is a run of another seed, whose SHARED_STAGES are taken over.
    """
    accelerator, stages = make_accelerator(), [job.stage for job in wanted if isinstance(job, Train)]
    loop = _loop_options(options, accelerator)
    with claim_output(options.out, RUN), quiet_transformers():
        with accelerator.main_process_first():
            to_train = [stage for stage in stages if not (options.out / stage).is_dir()]
            _check_downloads(options.asked_preset, to_train)
            data = _dataset(options, options.asked_preset, may_build=accelerator.is_main_process)
            run, preset = _checked_run(options, data, to_train)
        runner = JobRunner(run, preset, data, loop)
        if accelerator.is_main_process:
            _prepare_folder(runner, stages, lender)
        accelerator.wait_for_everyone()
        plan = make_plan(run, preset, _possible_jobs(runner, wanted))
        accelerator.wait_for_everyone()  # every process has the same plan before any stage appears
        _carry_out(runner, plan, options)
        if accelerator.is_main_process:
            update_root_model(run)
            write_atomic(options.out / CURVES_PICTURE, plot_curves(run).png)
            write_cards(run)
        yield runner


def train_with(options: RunOptions, wanted: Sequence[Job]) -> dict[str, Any] | None:
    """Do the `wanted` jobs, and return what `train_tie` does."""
    with trained(options, wanted) as runner:
        split = "test" if "test" in runner.splits.stored else "validation"
        if Report(split) in wanted and runner.accelerator.is_main_process:
            return SCOREBOARD.read(options.out / RESULTS_FOLDER / split / SCORES_FILE)
    return None


def train_tie(
    data: str | Path = DEFAULT_DATA,
    out: str | Path = DEFAULT_OUT,
    *,
    preset: str | Preset | None = None,
    stage: str | None = None,
    seed: int = 0,
    config: str = "default",
    budget: float = 1.0,
    settings: Mapping[str, SettingValue] | None = None,
    grounder: str | Sequence[str] | None = None,
    workers: int | None = None,
    precision: str | None = None,
    gradient_accumulation: int = 1,
    data_workers: int | None = None,
    report_to: str | Sequence[str] = (),
) -> dict[str, Any] | None:
    """Train whatever `out` still lacks, and score it on the dataset's validation and test splits.

    Call it again after a kill: finished stages stay, and the unfinished ones resume.

    Args:
        data: The dataset's folder or Hub name. The default one is built if it is missing.
        out: The run's folder.
        preset: The name of a preset. The default is `photographs` for a dataset of photographs, and otherwise `cpu`.
        stage: The only stage to train. `mdetr`, `vltvg` and `grounding` stand for several, and `report` only scores.
            `general` stands for the three stages of the published model, and for its score.
        seed: The seed of the starting weights and of the order of the data.
        config: The dataset's config. `same` or `different` trains and scores on that subset alone.
        budget: A factor on every stage's steps.
        settings: Changes to the preset, such as `{"cloze.steps": 2000}`.
        grounder: A grounder of your own as "file.py:Class", or several, to train in every arm beside ours.
        workers: The number of stages that train at a time on a CPU. The default suits its cores.
        precision: "float32", "bfloat16" or "float16". The default suits the preset and the device.
        gradient_accumulation: The number of parts in which a batch goes through the model. The update stays the same.
        data_workers: The number of processes that prepare batches.
        report_to: The names of accelerate's trackers, such as "tensorboard".

    Returns:
        The test results, or the validation results of a dataset with no test split. It is None when nothing was
        scored, and on every process but the main one.

    Example:
        results = train_tie("clevr-implicit", "runs/quick", budget=0.1)
        print(results["scores"]["grounding/mdetr/tie"]["all"]["mean"])
    """
    options = RunOptions(
        data=data,
        out=Path(out),
        preset=preset,
        seed=seed,
        config=config,
        budget=budget,
        settings=settings,
        grounder=grounder,
        workers=workers,
        precision=precision,
        gradient_accumulation=gradient_accumulation,
        data_workers=data_workers,
        report_to=report_to,
    )
    return train_with(options, jobs_for(stage, options.asked_preset, options.custom_grounders))
