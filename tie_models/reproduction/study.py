"""Trains what the study needs, runs its experiments and writes the report."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import BaseModel

from clevr_implicit_builder.checks.baselines import Baselines
from clevr_implicit_builder.scenes.vocabulary import SPLITS
from clevr_implicit_builder.storage.dataset import load_splits, read_schema
from tie_models.data.training_splits import refplus_source
from tie_models.presets import Preset
from tie_models.reproduction import experiments, tables
from tie_models.reproduction.figures import figure_3, figure_4, samples_figure
from tie_models.reproduction.findings import findings
from tie_models.reproduction.planning import chosen_seeds, headline_jobs, study_jobs
from tie_models.reproduction.results import StudyResults
from tie_models.runs import ARMS, GROUNDER_FAMILIES, TrainingRun
from tie_models.scoreboard.folders import stored_row
from tie_models.scoreboard.measures.records import ScoredRow
from tie_models.scoreboard.measures.scoring import score
from tie_models.scoreboard.paper_tables import caveat
from tie_models.training.cards import write_cards
from tie_models.training.curves import plot_curves
from tie_models.training.headline import headline_blocks
from tie_models.training.jobs import Job
from tie_models.training.options import DEFAULT_DATA, DEFAULT_OUT, RunOptions
from tie_models.training.overrides import SettingValue
from tie_models.training.run import trained
from tie_models.training.runner import JobRunner
from vl_common.errors import UserError
from vl_common.files.folders import staged_folder, write_atomic
from vl_common.files.formats import Format
from vl_common.files.json_lines import write_json_lines
from vl_common.files.kinds import RESULTS_FOLDER, SCOREBOARD, SCORES_FILE, STUDY, STUDY_FOLDER, STUDY_REPORT
from vl_common.outputs.documents import Block, Heading, linked_files, to_html, to_latex, to_markdown
from vl_common.outputs.drawing import LEGEND

STUDY_RECORD = Format("TIE study record", 1)


@dataclass(frozen=True)
class _Records:
    """The rows from which all of a study's results derive."""

    implicit: Mapping[str, Sequence[experiments.StudyRow]]
    """The first seed's rows, by split."""
    refplus: Mapping[str, Sequence[experiments.RefplusRow]]
    designers: Sequence[experiments.DesignerRow]
    other_seeds: Mapping[int, Sequence[ScoredRow]]
    """The test rows of each further seed."""

    def by_file(self) -> dict[str, Sequence[BaseModel]]:
        """Give each list of rows the stem of the file that stores it."""
        return {
            **self.implicit,
            "prompts": self.designers,
            **{f"refplus-{split}": rows for split, rows in self.refplus.items()},
            **{f"test-seed-{seed}": rows for seed, rows in self.other_seeds.items()},
        }


def _errors(records: Sequence[ScoredRow], family: str, arm: str) -> dict[str, int]:
    """Count a grounder's misses by cause, and how many of them all are on a scene that the detector misread."""
    misses = [(cause, row) for row in records if (cause := (row.answers or {})[f"{family}/{arm}"].cause)]
    counts = Counter(cause for cause, _ in misses)
    return {
        **{cause: counts[cause] for cause in tables.ERROR_CAUSES},
        "misread": sum(row.misread_scene for _, row in misses),
    }


def _results(runner: JobRunner, records: _Records) -> StudyResults:
    run, test = runner.run, records.implicit["test"]
    report = SCOREBOARD.read(run.folder / RESULTS_FOLDER / "test" / SCORES_FILE)
    scores = {split: score(rows, experiments.implicit_outcomes) for split, rows in records.implicit.items()}
    refplus = {
        split: score(rows, experiments.refplus_outcomes, lambda _: ["all"]) for split, rows in records.refplus.items()
    }
    return StudyResults(
        data=report["data"],
        fingerprint=report["fingerprint"],
        preset=run.preset,
        designer=report["designer"],
        best_grounder=run.best_grounder(),
        training=run.manifest["settings"],
        versions=report["versions"],
        parameters=run.all_parameters(),
        scores=scores,
        refplus_source=refplus_source(runner.data),
        refplus=refplus,
        designers=experiments.designer_scores(records.designers),
        errors={family: {arm: _errors(test, family, arm) for arm in ARMS} for family in GROUNDER_FAMILIES},
        findings=findings(records.implicit, records.refplus["test"], scores["test"]),
        headline=experiments.headline(run, {runner.seed: test, **records.other_seeds}),
    )


def _document(
    runner: JobRunner, results: StudyResults, test: Sequence[ScoredRow], runs: Sequence[TrainingRun]
) -> list[Block]:
    return [
        Heading(f"The paper's experiments on {results['data']}", 1),
        f"Preset: {results['preset']}. Prompt designer: {results['designer']}. Seed: {runner.seed}. "
        f"Dataset fingerprint: {results['training']['dataset']}. Scores are in percent.",
        caveat(results["training"]),
        *headline_blocks(results["headline"], results["parameters"]),
        samples_figure(runs),
        *tables.finding_blocks(results),
        *tables.main_tables(results),
        *tables.contrast_tables(results),
        Heading("Figure 3: by number of attributes"),
        figure_3(results["scores"]["test"], results["preset"]),
        *tables.control_tables(results),
        Heading("Learning curves"),
        plot_curves(runner.run),
        Heading("Figure 4: examples"),
        f"One seeded pick from the test split for each case. {LEGEND}",
        *figure_4(test, runner.examples("test"), results["best_grounder"], results["parameters"]),
    ]


def _write(folder: Path, results: StudyResults, blocks: Sequence[Block], records: _Records) -> None:
    with staged_folder(folder, STUDY, {"preset": results["preset"]}, overwrite=True) as staged:
        write_atomic(staged.result / SCORES_FILE, STUDY.dumps(results))
        write_atomic(staged.result / STUDY_REPORT, to_markdown(blocks))
        write_atomic(staged.result / "report.html", to_html(blocks))
        write_atomic(staged.result / "report.tex", to_latex(blocks))
        for name, content in linked_files(blocks).items():
            write_atomic(staged.result / name, content)
        for name, rows in records.by_file().items():
            plain = (stored_row(row) if isinstance(row, ScoredRow) else dict(row) for row in rows)
            write_json_lines(staged.result / f"{name}.jsonl", [line | STUDY_RECORD.stamp({}) for line in plain])


def _another_seed(first: JobRunner, options: RunOptions, seed: int) -> tuple[TrainingRun, Sequence[ScoredRow]]:
    """Train a run beside the first, with only the stages that the headline needs, and give its test records too."""
    folder, preset = first.run.folder.resolve(), first.preset
    out = folder.with_name(f"{folder.name}-seed-{seed}")
    options = replace(
        options, data=first.data, out=out, preset=preset, settings=None, budget=1, seed=seed, grounder=None
    )
    with trained(options, headline_jobs(preset), lender=first.run) as runner:
        return runner.run, experiments.records_with_controls(runner, "test")


def _refuse_unfit(options: RunOptions) -> None:
    data, preset = options.data, options.asked_preset
    if not options.data_is_to_be_built:
        if read_schema(data).photographs:
            raise UserError(f"the paper's experiments are on CLEVR scenes; for {data}, use `tie train`")
        if missing := [split for split in SPLITS if split not in load_splits(data)]:
            raise UserError(f"{data} has no {' or '.join(missing)} split")
    if preset.grounders:
        raise UserError(f"the preset {preset.name} trains too few grounders for the paper's experiments")


def run_study(options: RunOptions, jobs: Sequence[Job], seeds: Sequence[int]) -> Path | None:
    """Do the `jobs` for the first of the `seeds` and the headline's for the rest. Return what `reproduce` does."""
    _refuse_unfit(options)
    folder = options.out / STUDY_FOLDER
    with trained(options, jobs) as runner:
        baselines = Baselines(runner.examples("train").rows)
        implicit = {split: experiments.implicit_records(runner, split, baselines) for split in tables.SPLITS}
        refplus = {split: experiments.refplus_records(runner, split) for split in tables.SPLITS}
        designers = experiments.designer_records(runner)
        others = {seed: _another_seed(runner, options, seed) for seed in seeds[1:]}
        if not runner.accelerator.is_main_process:
            return None
        records = _Records(implicit, refplus, designers, {seed: rows for seed, (_, rows) in others.items()})
        results, runs = _results(runner, records), [runner.run, *(run for run, _ in others.values())]
        _write(folder, results, _document(runner, results, implicit["test"], runs), records)
        write_cards(runner.run)
    return folder / "report.html"


def reproduce(
    data: str | Path = DEFAULT_DATA,
    out: str | Path = DEFAULT_OUT,
    *,
    seeds: int | Sequence[int] = 1,
    preset: str | Preset | None = None,
    seed: int = 0,
    budget: float = 1.0,
    settings: Mapping[str, SettingValue] | None = None,
    grounder: str | Sequence[str] | None = None,
    workers: int | None = None,
    precision: str | None = None,
    gradient_accumulation: int = 1,
    data_workers: int | None = None,
    report_to: str | Sequence[str] = (),
) -> Path | None:
    """Train whatever the run at `out` lacks, and write the paper's tables and figures to `out/reproduce`.

    It resumes as `train_tie` does. Every argument but `seeds` means what it means there.

    Args:
        seeds: The number of seeds that the headline has, counting from `seed`, or a list of them. Each further one is
            a run of its own, at `out-seed-N`, which starts with this one's detector and T5.

    Returns:
        The path of the HTML report, or None on every process but the main one.

    Example:
        report = reproduce("clevr-implicit", "runs/tie", seeds=3)
    """
    options = RunOptions(
        data=data,
        out=Path(out),
        preset=preset,
        seed=seed,
        budget=budget,
        settings=settings,
        grounder=grounder,
        workers=workers,
        precision=precision,
        gradient_accumulation=gradient_accumulation,
        data_workers=data_workers,
        report_to=report_to,
    )
    return run_study(options, study_jobs(options), chosen_seeds(seed, seeds))
