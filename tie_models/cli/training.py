"""`tie train` and `tie reproduce`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from hub_cards.options import Public, PushToHub, publisher
from tie_models.cli.options import (
    Accumulation,
    Assignments,
    BatchSize,
    Budget,
    ClozeModel,
    Data,
    DataWorkers,
    LearningRate,
    ReportTo,
    SettingsFile,
    Steps,
    Workers,
)
from tie_models.presets import get_preset
from tie_models.training.overrides import parse_assignments, read_settings
from vl_common.console import note, parse_list
from vl_common.models.processes import process_group

Precision = Annotated[str | None, typer.Option(help="float32, bfloat16 or float16. The default suits the device.")]


def _settings(
    path: Path | None,
    assignments: list[str] | None,
    learning_rate: float | None,
    batch_size: int | None,
    steps: int | None,
) -> dict[str, Any]:
    """The file's settings, overruled by the flags'."""
    flags = {"learning_rate": learning_rate, "batch_size": batch_size, "steps": steps}
    flags = {name: value for name, value in flags.items() if value is not None}
    from_file = read_settings(path) if path else {}
    kept = {key: value for key, value in from_file.items() if key.rpartition(".")[2] not in flags}
    return kept | flags | parse_assignments(assignments or [])


def train(
    preset: Annotated[
        str | None,
        typer.Option(help="cpu, pretrained, photographs, paper or smoke. The default suits the dataset."),
    ] = None,
    data: Data = "clevr-implicit",
    out: Path = Path("runs/tie"),
    stage: Annotated[
        str | None,
        typer.Option(
            help="Only detector, prompt, cloze, grounding, mdetr, vltvg, one arm such as mdetr-tie, or report."
        ),
    ] = None,
    config: Annotated[str, typer.Option(help="`same` or `different` trains on that subset alone.")] = "default",
    seed: int = 0,
    budget: Budget = 1.0,
    workers: Workers = None,
    cloze_model: ClozeModel = None,
    push_to_hub: PushToHub = None,
    public: Public = False,
    learning_rate: LearningRate = None,
    batch_size: BatchSize = None,
    steps: Steps = None,
    assignments: Assignments = None,
    settings: SettingsFile = None,
    gradient_accumulation: Accumulation = 1,
    data_workers: DataWorkers = None,
    report_to: ReportTo = None,
    precision: Precision = None,
) -> None:
    """Train every stage of TIE, then print its scores. Run it again to resume."""
    changes = _settings(settings, assignments, learning_rate, batch_size, steps)
    recipe = get_preset(preset or "cpu").with_cloze_model(cloze_model) if preset or cloze_model else None
    publish = publisher(push_to_hub, "model", public)

    from tie_models.outputs.report import results_markdown
    from tie_models.training import run

    results = run.train_tie(
        data,
        out,
        preset=recipe,
        stage=stage,
        config=config,
        seed=seed,
        budget=budget,
        workers=workers,
        settings=changes,
        gradient_accumulation=gradient_accumulation,
        data_workers=data_workers,
        report_to=report_to or (),
        precision=precision,
    )
    if results:
        print(results_markdown(results))
        note(f"Predictions and scores are in {out / 'results'}, and the curves in {out / 'curves.png'}.")
    if process_group().is_main:
        publish(out)


def reproduce(
    preset: Annotated[str, typer.Option(help="cpu, pretrained, paper or smoke.")] = "cpu",
    data: Data = "clevr-implicit",
    out: Annotated[Path, typer.Option(help="The run. Stages that it already holds are kept.")] = Path("runs/tie"),
    seed: int = 0,
    budget: Budget = 1.0,
    workers: Workers = None,
    cloze_model: ClozeModel = None,
    seeds: Annotated[
        str, typer.Option(help="How many seeds the headline has, or a list such as 0,1,2. Others go to OUT-seed-N.")
    ] = "1",
    learning_rate: LearningRate = None,
    batch_size: BatchSize = None,
    steps: Steps = None,
    assignments: Assignments = None,
    settings: SettingsFile = None,
    gradient_accumulation: Accumulation = 1,
    data_workers: DataWorkers = None,
    report_to: ReportTo = None,
    precision: Precision = None,
) -> None:
    """Run the paper's experiments and our controls, and write their tables and figures. Run it again to resume."""
    changes = _settings(settings, assignments, learning_rate, batch_size, steps)
    recipe, numbers = get_preset(preset).with_cloze_model(cloze_model), parse_list(seeds, int, "--seeds")
    from tie_models.reproduction import study

    report = study.reproduce(
        data,
        out,
        preset=recipe,
        seed=seed,
        budget=budget,
        workers=workers,
        seeds=numbers if "," in seeds else numbers[0],
        settings=changes,
        gradient_accumulation=gradient_accumulation,
        data_workers=data_workers,
        report_to=report_to or (),
        precision=precision,
    )
    if report:
        print(f"Open {report}")
