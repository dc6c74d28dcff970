"""Trains what the study needs, runs its experiments and writes the report."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from clevr_implicit_builder.checks.baselines import Baselines
from clevr_implicit_builder.expressions.annotation import Row
from clevr_implicit_builder.scenes.vocabulary import SPLITS
from clevr_implicit_builder.storage.dataset import load_splits, read_schema
from tie_models.data.training_splits import refplus_source
from tie_models.presets import Preset
from tie_models.reproduction import experiments, tables
from tie_models.reproduction.figures import figure_3, figure_4, samples_figure
from tie_models.reproduction.findings import findings
from tie_models.runs import (
    ARMS,
    EXTRA_STAGES,
    GROUNDER_FAMILIES,
    GROUNDER_STAGES,
    TrainingRun,
    by_family,
    grounder_stage,
)
from tie_models.scoreboard.folders import stored_row
from tie_models.scoreboard.measures.records import ScoredRow
from tie_models.scoreboard.measures.scoring import score
from tie_models.scoreboard.paper_tables import caveat
from tie_models.training.cards import write_cards
from tie_models.training.curves import plot_curves
from tie_models.training.headline import headline_blocks
from tie_models.training.jobs import Job, Report, Train, control_stages, jobs_for
from tie_models.training.options import DEFAULT_DATA, RunOptions
from tie_models.training.run import trained
from tie_models.training.stages import Stages
from vl_common.errors import UserError
from vl_common.files.folders import staged_folder, write_atomic
from vl_common.files.formats import Format
from vl_common.files.json_lines import write_json_lines
from vl_common.files.kinds import SCOREBOARD, STUDY, STUDY_FOLDER
from vl_common.outputs.documents import Block, Heading, linked_files, to_html, to_markdown
from vl_common.outputs.drawing import LEGEND

MAX_SEEDS = 20
STUDY_RECORD = Format("TIE study record", 1)

Records = Mapping[str, Sequence[Any]]


def chosen_seeds(seed: int, seeds: int | Sequence[int]) -> list[int]:
    """List the seeds, with the run's own first. `seeds` counts from `seed`, or names them all."""
    count = seeds if isinstance(seeds, int) else len(seeds)
    if not 1 <= count <= MAX_SEEDS:
        raise UserError(f"`seeds` must be from 1 to {MAX_SEEDS} seeds, not {count}")
    if isinstance(seeds, int):
        return list(range(seed, seed + seeds))
    if len(set(seeds)) < count:
        raise UserError("`seeds` names a seed twice")
    if seed not in seeds:
        raise UserError(f"`seeds` must include the run's own seed, {seed}, which `seed` sets")
    return [seed, *(other for other in seeds if other != seed)]


def _errors(records: Sequence[ScoredRow], family: str, arm: str) -> dict[str, int]:
    """Count a grounder's misses by cause, and how many of them all are on a scene that the detector misread."""
    misses = [(cause, row) for row in records if (cause := (row.answers or {})[f"{family}/{arm}"].cause)]
    counts = Counter(cause for cause, _ in misses)
    return {
        **{cause: counts[cause] for cause in tables.ERROR_CAUSES},
        "misread": sum(row.misread_scene for _, row in misses),
    }


def _results(stages: Stages, implicit: Records, refplus: Records, designers: Sequence[Row]) -> dict[str, Any]:
    report = SCOREBOARD.read(stages.run.folder / "results" / "test" / "results.json")
    scores = {split: score(records, experiments.implicit_outcomes) for split, records in implicit.items()}
    kept = "data", "fingerprint", "preset", "designer", "best_grounder", "training", "versions"
    return {
        **{name: report[name] for name in kept},
        "parameters": stages.run.all_parameters(),
        "scores": scores,
        "refplus_source": refplus_source(stages.data),
        "refplus": {
            split: score(records, experiments.refplus_outcomes, lambda _: ["all"]) for split, records in refplus.items()
        },
        "designers": experiments.designer_scores(designers),
        "errors": {
            family: {arm: _errors(implicit["test"], family, arm) for arm in ARMS} for family in GROUNDER_FAMILIES
        },
        "findings": findings(implicit, refplus["test"], scores["test"]),
    }


def _document(
    stages: Stages, results: Mapping[str, Any], test: Sequence[ScoredRow], runs: Sequence[TrainingRun]
) -> list[Block]:
    return [
        Heading(f"The paper's experiments on {results['data']}", 1),
        f"Preset: {results['preset']}. Prompt designer: {results['designer']}. Seed: {stages.seed}. "
        f"Dataset fingerprint: {results['training']['dataset']}. Scores are in percent.",
        caveat(results["training"]),
        *headline_blocks(results),
        samples_figure(runs),
        *tables.finding_blocks(results),
        *tables.main_tables(results),
        *tables.contrast_tables(results),
        Heading("Figure 3: by number of attributes"),
        figure_3(results["scores"]["test"], results["preset"]),
        *tables.control_tables(results),
        Heading("Learning curves"),
        plot_curves(stages.run),
        Heading("Figure 4: examples"),
        f"One seeded pick from the test split for each case. {LEGEND}",
        *figure_4(test, stages.examples("test"), results["best_grounder"], results["parameters"]),
    ]


def _write(folder: Path, results: Mapping[str, Any], blocks: Sequence[Block], records: Records) -> None:
    with staged_folder(folder, STUDY, {"preset": results["preset"]}, overwrite=True) as stage:
        write_atomic(stage.result / "results.json", STUDY.dumps(results))
        write_atomic(stage.result / "report.md", to_markdown(blocks))
        write_atomic(stage.result / "report.html", to_html(blocks))
        for name, content in linked_files(blocks).items():
            write_atomic(stage.result / name, content)
        for name, lines in records.items():
            plain = (stored_row(line) if isinstance(line, ScoredRow) else dict(line) for line in lines)
            stamped = [line | STUDY_RECORD.stamp({}) for line in plain]
            write_json_lines(stage.result / f"{name}.jsonl", stamped)


def _another_seed(first: Stages, options: RunOptions, seed: int) -> tuple[TrainingRun, Sequence[ScoredRow]]:
    """Train a run beside the first, with only the stages that the headline needs, and give its test records too."""
    folder, preset = first.run.folder.resolve(), first.preset
    out = folder.with_name(f"{folder.name}-seed-{seed}")
    compared = [Train(grounder_stage(arm, family)) for family in GROUNDER_FAMILIES for arm in ("implicit", "tie")]
    before = [job for job in jobs_for(None, preset) if isinstance(job, Train) and job.stage not in GROUNDER_STAGES]
    wanted: list[Job] = [*before, *compared, *map(Train, control_stages(preset)), Report("test")]
    options = replace(
        options, data=first.data, out=out, preset=preset, settings=None, budget=1, seed=seed, grounder=None
    )
    with trained(options, wanted, lender=first.run) as stages:
        return stages.run, experiments.records_with_controls(stages, "test")


def _refuse_unfit(options: RunOptions, preset: Preset) -> None:
    data = options.data
    if not options.data_is_to_be_built:
        if read_schema(data).photographs:
            raise UserError(f"the paper's experiments are on CLEVR scenes; for {data}, use `tie train`")
        if missing := [split for split in SPLITS if split not in load_splits(data)]:
            raise UserError(f"{data} has no {' or '.join(missing)} split")
    if preset.grounders:
        raise UserError(f"the preset {preset.name} trains too few grounders for the paper's experiments")


def reproduce(
    data: str | Path = DEFAULT_DATA, out: str | Path = "runs/tie", *, seeds: int | Sequence[int] = 1, **options: Any
) -> Path | None:
    """Train whatever the run at `out` lacks, and write the paper's tables and figures to `out/reproduce`.

    It resumes as `train_tie` does, and takes that function's options, apart from `stage` and `config`.

    Args:
        seeds: How many seeds the headline has, counting from `seed`, or a list of them. Each further one is a run of
            its own, at `out-seed-N`, which starts with this one's detector and T5.

    Returns:
        The HTML report on the main process. Otherwise None.

    Example:
        report = reproduce("clevr-implicit", "runs/tie", seeds=3)
    """
    asked = RunOptions(data=data, out=Path(out), config="default", **options)
    preset, folder = asked.changed_preset(), asked.out / STUDY_FOLDER
    seed, *other_seeds = chosen_seeds(asked.seed, seeds)
    _refuse_unfit(asked, preset)
    further = map(Train, [*control_stages(preset), *EXTRA_STAGES])
    with trained(asked, [*jobs_for(None, preset, by_family(asked.grounder)), *further]) as stages:
        baselines = Baselines(stages.examples("train").rows)
        implicit = {split: experiments.implicit_records(stages, split, baselines) for split in tables.SPLITS}
        refplus = {split: experiments.refplus_records(stages, split) for split in tables.SPLITS}
        designers = experiments.designer_records(stages)
        runs = [stages.run]
        by_seed: dict[int, Sequence[ScoredRow]] = {seed: implicit["test"]}
        for other in other_seeds:
            run, by_seed[other] = _another_seed(stages, asked, other)
            runs.append(run)
        if not stages.accelerator.is_main_process:
            return None
        results = _results(stages, implicit, refplus, designers)
        results["headline"] = experiments.headline(stages.run, by_seed)
        records: dict[str, Sequence[Any]] = {**implicit, "prompts": designers}
        records |= {f"refplus-{split}": lines for split, lines in refplus.items()}
        records |= {f"test-seed-{other}": by_seed[other] for other in other_seeds}
        _write(folder, results, _document(stages, results, implicit["test"], runs), records)
        write_cards(stages.run)
    return folder / "report.html"
