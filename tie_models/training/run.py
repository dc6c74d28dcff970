"""Trains TIE stage by stage, then scores it."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

from accelerate import Accelerator

from clevr_implicit_builder.scenes.schema import Schema
from clevr_implicit_builder.scenes.vocabulary import KINDS
from clevr_implicit_builder.storage.dataset import annotations, read_manifest, read_schema
from tie_models.data.held_out import ONE_IN, Splits
from tie_models.data.leakage import SCENES_FILE, record_scenes
from tie_models.evaluation import RESULTS
from tie_models.modeling.batches import use_all_cores
from tie_models.modeling.checkpoints import quiet_transformers
from tie_models.modeling.prompt import RuleDesigner, T5Designer
from tie_models.modeling.words import check_words
from tie_models.outputs.cards import write_cards
from tie_models.presets import CPU, PHOTOGRAPHS, Preset, former_presets, get_preset
from tie_models.runs import FAMILIES, RUN, TrainingRun
from tie_models.training.curves import plot_curves
from tie_models.training.jobs import SCORED, Job, Plan, Report, Train, as_job, jobs_for, prerequisites
from tie_models.training.loop import LoopOptions
from tie_models.training.optimizer import uses_cpu_bfloat16
from tie_models.training.overrides import as_recorded, with_settings
from tie_models.training.stages import Stages, make_accelerator
from tie_models.training.tasks.cloze import pretrained_filler
from tie_models.training.tasks.grounder import starting_grounder
from tie_models.training.workers import side_by_side
from vl_common.console import note, warn
from vl_common.errors import UserError, writing_to
from vl_common.files.folders import check_destination, claim_folder, exclusive, write_atomic
from vl_common.files.formats import MANIFEST
from vl_common.files.kinds import CURVES_PICTURE, RESULTS_FOLDER, SCORES_FILE
from vl_common.provenance import versions
from vl_common.seeds import derive_seed

DEFAULT_DATA = "clevr-implicit"
SMOKE_IMAGES = 20
MAX_WORKERS = 4
SHARED_STAGES = ("detector", "prompt")
"""The seeds of a study share these, so that every arm of every seed reads the same detections and prompts."""
REPORTS = tuple(str(Report(split)) for split in SCORED)


def wanted_jobs(stage: str | None, preset: Preset) -> list[str]:
    """`jobs_for`, by the jobs' names."""
    return [str(job) for job in jobs_for(stage, preset)]


def _is_to_be_built(data: str | Path) -> bool:
    return str(data) == DEFAULT_DATA and not Path(data).exists()


def chosen_preset(
    preset: str | Preset | None, data: str | Path, budget: float, settings: Mapping[str, Any] | None
) -> Preset:
    """The named preset, or the one that suits the dataset, with the user's changes."""
    if preset is None:
        preset = PHOTOGRAPHS if not _is_to_be_built(data) and read_schema(data).photographs else CPU
    return with_settings(get_preset(preset), settings or {}).scaled(budget)


def _dataset(data: str | Path, preset: Preset, out: Path, accelerator: Accelerator) -> str | Path:
    """Build the default dataset if it is missing. The smoke preset gets a tiny one of its own."""
    if not _is_to_be_built(data):
        return data
    folder, images = Path(data), None
    if preset.prompt_model is None:
        folder, images = out.with_name(f"{out.name}-data"), SMOKE_IMAGES
    if accelerator.is_main_process and not folder.exists():
        from clevr_implicit_builder.build import build_dataset

        note(f"There is no dataset at {data}, so one is being built at {folder}")
        build_dataset(folder, images=images)
    return folder


def _fingerprint(data: str | Path, config: str) -> str:
    if config not in ("default", *KINDS):
        raise UserError(f"--config must be default, same or different, not {config!r}")
    train = Splits(data, config).stored["train"]
    return (read_manifest(data) or {}).get("fingerprint") or f"{derive_seed(*annotations(train)):016x}"


def _check_schema(schema: Schema, preset: Preset, data: str | Path) -> None:
    check_words(schema)
    if preset.dealt_rows and not schema.photographs:
        raise UserError(f"the preset {preset.name} is for a dataset of photographs, and {data} is not one")
    if schema.photographs and preset.name == CPU.name:
        warn(f"the cpu preset needs thousands of rows; without --preset, {data} gets one that needs far fewer")


def _check_downloads(preset: Preset, stages: Sequence[str]) -> None:
    """Fail now, not after hours of training."""
    if preset.prompt_model and "prompt" in stages:
        T5Designer.from_pretrained(preset.prompt_model)
    if preset.pretrained:
        families = {stage.partition("-")[0] for stage in stages}
        if "cloze" in families:
            pretrained_filler(preset.pretrained.cloze)
        for family in families.intersection(FAMILIES):
            starting_grounder(preset, family)


def _open_run(out: Path, preset: Preset, schema: Schema, identity: dict[str, Any]) -> tuple[TrainingRun, Preset]:
    """The run, and the preset as its manifest records it."""
    fields: dict[str, Any] = {
        "settings": {"preset": asdict(preset), **identity},
        "schema": schema.stored(),
        "versions": versions("torch", "transformers", "accelerate", "datasets"),
    }
    if preset.rule_prompts:
        fields["designer"] = RuleDesigner.name
    manifest = claim_folder(out, RUN, fields)
    fitting = (as_recorded(each, manifest["settings"]["preset"]) for each in (preset, *former_presets(preset)))
    recorded = next(filter(None, fitting), None)
    changed = [] if recorded else ["preset"]
    changed += [name for name, value in identity.items() if manifest["settings"].get(name) != value]
    if changed or recorded is None:
        raise UserError(
            f"{out} holds a run with a different {' and '.join(changed)}: "
            f"give the settings in its {MANIFEST}, or choose another --out"
        )
    return TrainingRun(out, manifest), recorded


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


def _is_trained(run: TrainingRun, job: Job) -> bool:
    return isinstance(job, Train) and run.has(job.stage)


def _plan(run: TrainingRun, preset: Preset, wanted: Sequence[Job]) -> Plan:
    """The wanted jobs that are not done and the caches that they need, each with what it waits for."""
    needs, planned = prerequisites(preset), set[Job]()
    queue = [job for job in wanted if not _is_trained(run, job)]
    while queue:
        job = queue.pop()
        planned.add(job)
        for need in needs[job]:
            if not isinstance(need, Train):
                queue.append(need)
            elif need not in wanted and not isinstance(job, Report):  # a report scores whichever grounders exist
                run.stage(need.stage)
    return {job: [need for need in needs[job] if need in planned] for job in needs if job in planned}


def _stages_at_a_time(stages: Stages, plan: Plan, asked: int | None, cores: int) -> int:
    accelerator, preset = stages.accelerator, stages.preset
    if accelerator.num_processes > 1 or accelerator.device.type != "cpu" or accelerator.mixed_precision != "no":
        if accelerator.is_main_process and (asked or 1) > 1:
            warn("--workers has no effect: it is for one process, on a CPU, without mixed precision")
        return 1
    trainings = sum(isinstance(job, Train) for job in plan)
    if asked:
        if asked > max(trainings, 1):
            warn(f"--workers is {asked}, but the number of stages left to train is {trainings}")
        return min(asked, max(trainings, 1))
    worthwhile = preset.small and preset.prompt_model and trainings > 1
    return min(cores, MAX_WORKERS) if worthwhile else 1


def _carry_out(stages: Stages, plan: Plan, asked: int | None) -> None:
    accelerator, cores = stages.accelerator, use_all_cores()
    workers = _stages_at_a_time(stages, plan, asked, cores)
    threads = max(1, cores // workers)
    if accelerator.is_main_process:
        precision = accelerator.mixed_precision
        if precision == "no" and uses_cpu_bfloat16(stages.preset.prompt, accelerator.device):
            precision = "bf16 in the stages that gain from it"
        note(
            f"Preset {stages.preset.name} on {accelerator.device}, mixed precision: {precision}; "
            f"processes: {accelerator.num_processes}; stages at a time: {workers}; threads in each: {threads}"
        )
        if stages.splits.holds_out:
            note(f"{stages.data} has no validation split, so one training image in {ONE_IN} is held out for the curves")
        if stages.options != LoopOptions() and not any(isinstance(job, Train) for job in plan):
            warn("--gradient-accumulation, --data-workers and --report-to have no effect, as nothing is left to train")
    if workers > 1:
        setup = stages.run, stages.preset, stages.data, stages.options
        side_by_side(plan, setup, workers, threads, may_add_one=asked is None)
    else:
        for job in TopologicalSorter(plan).static_order():
            stages.do(job)


@contextmanager
def trained(
    data: str | Path,
    out: Path,
    preset: Preset,
    wanted: Sequence[Job | str],
    *,
    config: str,
    seed: int,
    workers: int | None,
    options: LoopOptions | None = None,
    lender: TrainingRun | None = None,
) -> Iterator[Stages]:
    """Do whichever of the `wanted` jobs `out` still lacks, and hold its lock while the caller goes on.

    `lender` is a run of another seed, whose SHARED_STAGES are taken over.
    """
    if workers is not None and workers < 1:
        raise UserError(f"--workers must be 1 or more, not {workers}")
    jobs = [as_job(job, preset) for job in wanted]
    stage_names = [job.stage for job in jobs if isinstance(job, Train)]
    quiet_transformers()
    accelerator = make_accelerator(preset)
    main = accelerator.is_main_process
    with accelerator.main_process_first():
        check_destination(out, RUN, overwrite=True)
        _check_downloads(preset, [name for name in stage_names if not (out / name).is_dir()])
        data = _dataset(data, preset, out, accelerator)
        identity = {"seed": seed, "config": config, "dataset": _fingerprint(data, config)}
        schema = read_schema(data)
        _check_schema(schema, preset, data)
        run, preset = _open_run(out, preset, schema, identity)
    with exclusive(out) if main else nullcontext():
        for name in filter(run.has, stage_names if main else ()):
            note(f"{name} is already trained; delete {out / name} to train it again")
        if lender and main:
            _borrow(lender, run)
        accelerator.wait_for_everyone()
        stages = Stages(run, preset, data, accelerator, options)
        jobs = [job for job in jobs if not isinstance(job, Report) or job.split in stages.splits.stored]
        plan = _plan(run, preset, jobs)
        if main and not (out / SCENES_FILE).exists():
            record_scenes(run, stages.labelled_images("train").rows)
        accelerator.wait_for_everyone()
        _carry_out(stages, plan, workers)
        if main:
            write_atomic(out / CURVES_PICTURE, plot_curves(run).png)
            write_cards(run)
        yield stages


def train_tie(
    data: str | Path = DEFAULT_DATA,
    out: str | Path = "runs/tie",
    *,
    preset: str | Preset | None = None,
    stage: str | None = None,
    config: str = "default",
    seed: int = 0,
    budget: float = 1.0,
    workers: int | None = None,
    settings: Mapping[str, Any] | None = None,
    gradient_accumulation: int = 1,
    data_workers: int | None = None,
    report_to: str | Sequence[str] = (),
) -> dict[str, Any] | None:
    """Train whatever `out` still lacks, and score it on the dataset's validation and test splits.

    Call it again after a kill: finished stages stay, and the unfinished ones resume.

    Args:
        preset: By default `photographs` for a dataset of photographs, and otherwise `cpu`.
        stage: Run only this stage. `mdetr`, `vltvg` and `grounding` stand for several, and `report` only scores.
        config: `same` or `different` trains and scores on that subset alone, as the paper's Table 3 does.
        budget: Multiplies every stage's steps.
        workers: How many stages train at a time, in a single process on a CPU.
        settings: Changes to the preset, such as `{"cloze.steps": 2000}`.
        gradient_accumulation: Each batch goes through the model in this many parts. The update stays the same.
        data_workers: Processes that prepare batches.
        report_to: Names of accelerate's trackers, such as "tensorboard".

    Returns:
        When the report ran, on the main process: the test results, or the validation results of a dataset with no
        test split. Otherwise None.
    """
    out, recipe = Path(out), chosen_preset(preset, data, budget, settings)
    options = LoopOptions.of(gradient_accumulation, data_workers, report_to)
    wanted = jobs_for(stage, recipe)
    with trained(data, out, recipe, wanted, config=config, seed=seed, workers=workers, options=options) as stages:
        split = "test" if "test" in stages.splits.stored else "validation"
        if Report(split) in wanted and stages.accelerator.is_main_process:
            return RESULTS.read(out / RESULTS_FOLDER / split / SCORES_FILE)
    return None
