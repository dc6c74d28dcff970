"""Trains TIE stage by stage, then scores it."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, replace
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from transformers import AutoModel

from clevr_implicit_builder.scenes.schema import Schema
from clevr_implicit_builder.scenes.vocabulary import KINDS
from clevr_implicit_builder.storage.dataset import annotations, read_manifest, read_schema
from tie_models.data.leakage import SCENES_FILE, record_scenes
from tie_models.data.training_splits import ONE_IN, Splits
from tie_models.modeling.checkpoints import load_model, quiet_transformers
from tie_models.modeling.custom_grounder import check_interface
from tie_models.modeling.prompt import RuleDesigner, T5Designer
from tie_models.modeling.words import check_words
from tie_models.outputs.cards import write_cards
from tie_models.presets import CPU, PHOTOGRAPHS, Preset, get_preset
from tie_models.runs import FAMILIES, RUN, TrainingRun, by_family
from tie_models.training.curves import plot_curves
from tie_models.training.jobs import Job, Plan, Report, Train, jobs_for, make_plan
from tie_models.training.loop import LoopOptions, make_accelerator
from tie_models.training.overrides import agrees, with_settings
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
from vl_common.provenance import provenance
from vl_common.seeds import derive_seed
from vl_common.threads import cores_per_process

DEFAULT_DATA = "clevr-implicit"
SMOKE_IMAGES = 20
MAX_WORKERS = 4
SHARED_STAGES = ("detector", "prompt")
"""The seeds of a study share these, so that every arm of every seed reads the same detections and prompts."""


@dataclass(frozen=True)
class RunOptions:
    """What a user asks of a training run. `train_tie` says what each one means."""

    data: str | Path
    out: Path
    preset: Preset
    """With the user's settings and `budget` already applied."""
    budget: float
    config: str
    seed: int
    workers: int | None
    loop: LoopOptions
    custom_grounders: Mapping[str, str]
    """By family, each `file.py:Class`."""

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise UserError(f"`workers` must be 1 or more, not {self.workers}")
        if self.config not in ("default", *KINDS):
            raise UserError(f"`config` must be default, same or different, not {self.config!r}")


def is_to_be_built(data: str | Path) -> bool:
    """Whether this names the default dataset, and that does not exist yet."""
    return str(data) == DEFAULT_DATA and not Path(data).exists()


def chosen_preset(
    preset: str | Preset | None, data: str | Path, budget: float, settings: Mapping[str, Any] | None
) -> Preset:
    """Return the named preset, or the one that suits the dataset, with the user's changes."""
    if preset is None:
        preset = PHOTOGRAPHS if not is_to_be_built(data) and read_schema(data).photographs else CPU
    return with_settings(get_preset(preset), settings or {}).scaled(budget)


def _dataset(options: RunOptions, may_build: bool) -> str | Path:
    """Build the default dataset if it is missing. The smoke preset gets a tiny one of its own."""
    if not is_to_be_built(options.data):
        return options.data
    folder, images = Path(options.data), None
    if options.preset.prompt_model is None:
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
        for family in families.intersection(FAMILIES):
            starting_grounder(preset, family)


def _open_run(options: RunOptions, data: str | Path) -> tuple[TrainingRun, Preset]:
    """Start the run or reopen it, and return it with the preset that its manifest spells out."""
    out, asked, schema = options.out, options.preset, read_schema(data)
    train = Splits(data, options.config).stored["train"]
    _check_schema(schema, asked, data)
    for name in options.custom_grounders.values():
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
    return TrainingRun(out, manifest, options.custom_grounders), recorded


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
        given = [f"`{name}`" for name, usual in asdict(LoopOptions()).items() if getattr(options.loop, name) != usual]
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
    out, accelerator = options.out, make_accelerator()
    main, stage_names = accelerator.is_main_process, [job.stage for job in wanted if isinstance(job, Train)]
    loop = replace(options.loop, precision=run_precision(options.loop.precision, options.preset, accelerator.device))
    with accelerator.main_process_first():
        check_destination(out, RUN, overwrite=True)
        _check_downloads(options.preset, [name for name in stage_names if not (out / name).is_dir()])
        data = _dataset(options, may_build=main)
        run, preset = _open_run(options, data)
    with exclusive(out) if main else nullcontext():
        stages = Stages(run, preset, data, loop)
        if named := {family: public_name(name) for family, name in run.named_grounders.items()}:
            run.manifest["custom_grounders"] = run.custom_grounders | named
        if main:
            if named:
                write_atomic(out / MANIFEST, RUN.dumps(run.manifest))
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
    precision: str | None = None,
    grounder: str | Sequence[str] | None = None,
) -> dict[str, Any] | None:
    """Train whatever `out` still lacks, and score it on the dataset's validation and test splits.

    Call it again after a kill: finished stages stay, and the unfinished ones resume.

    Args:
        data: The dataset's folder or Hub name. The default one is built if it is missing.
        out: The run's folder.
        preset: By default `photographs` for a dataset of photographs, and otherwise `cpu`.
        stage: Run only this stage. `mdetr`, `vltvg` and `grounding` stand for several, and `report` only scores.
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
    loop = LoopOptions(gradient_accumulation, data_workers, report_to, precision)
    recipe = chosen_preset(preset, data, budget, settings)
    options = RunOptions(data, Path(out), recipe, budget, config, seed, workers, loop, by_family(grounder))
    wanted = jobs_for(stage, recipe, options.custom_grounders)
    with trained(options, wanted) as stages:
        split = "test" if "test" in stages.splits.stored else "validation"
        if Report(split) in wanted and stages.accelerator.is_main_process:
            return SCOREBOARD.read(options.out / RESULTS_FOLDER / split / SCORES_FILE)
    return None
