"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from vl_common.console import warn
from vl_common.errors import UserError

Model = Annotated[
    str | None, typer.Option(metavar="DIR_OR_REPO", help="A training run. The default is the bundled one.")
]
Designer = Annotated[str | None, typer.Option(help="`rules`, or a fine-tuned T5. The default is the run's own.")]
Data = Annotated[str, typer.Option(help="The dataset. The default one is built if it is missing.")]
Budget = Annotated[float, typer.Option(help="Multiplies every stage's steps.")]
Workers = Annotated[int | None, typer.Option(help="Stages to train at a time on a CPU. The default suits its cores.")]
ClozeModel = Annotated[str | None, typer.Option(help="Another ViLT for the paper preset to start from.")]
LearningRate = Annotated[float | None, typer.Option(help="For every stage. --set changes a single one.")]
BatchSize = Annotated[int | None, typer.Option(help="For every stage, over all processes.")]
Steps = Annotated[int | None, typer.Option(help="For every stage.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="One of the preset's settings, such as small.grounder.width=128."),
]
SettingsFile = Annotated[Path | None, typer.Option(metavar="YAML", help="A file of such settings. Flags overrule it.")]
Accumulation = Annotated[int, typer.Option(help="Take each batch in this many parts: the same update in less memory.")]
DataWorkers = Annotated[int | None, typer.Option(help="Processes that prepare batches. The default suits the device.")]
ReportTo = Annotated[str | None, typer.Option(help="Trackers, such as tensorboard. Local ones write to OUT/logs.")]
Device = Annotated[str | None, typer.Option(help="Such as cpu, cuda or cuda:1.")]
_UNTRAINED = "Photographs, with no training"
Detector = Annotated[
    str | None,
    typer.Option(metavar="ID", help="Finds the noun's objects; DETR by default.", rich_help_panel=_UNTRAINED),
]
Reader = Annotated[
    str | None,
    typer.Option(
        metavar="ID", help="A chat model that reads each; SmolVLM-500M by default.", rich_help_panel=_UNTRAINED
    ),
]


def check_out(out: Path | None, overwrite: bool, push_to_hub: str | None) -> None:
    if push_to_hub and not out:
        raise UserError("--push-to-hub needs --out, the folder to publish")
    if overwrite and not out:
        warn("--overwrite has no effect without --out")
