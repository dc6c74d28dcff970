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
Device = Annotated[str | None, typer.Option(help="Such as cpu, cuda or cuda:1.")]
_UNTRAINED = "Photographs, with no training"
Detector = Annotated[
    str | None,
    typer.Option(
        metavar="ID",
        help="The model that finds the objects; DETR by default. In `tie evaluate`, `truth` gives the true boxes.",
        rich_help_panel=_UNTRAINED,
    ),
]
Reader = Annotated[
    str | None,
    typer.Option(
        metavar="ID",
        help="The chat or contrastive model that gives each object's attributes; SmolVLM-500M by default.",
        rich_help_panel=_UNTRAINED,
    ),
]


def check_out(out: Path | None, overwrite: bool, push_to_hub: str | None) -> None:
    """Check the options that need `--out`."""
    if push_to_hub and not out:
        raise UserError("--push-to-hub needs --out, the folder to publish")
    if overwrite and not out:
        warn("--overwrite has no effect without --out")
