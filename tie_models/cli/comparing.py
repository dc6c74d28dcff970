"""`tie compare`."""

from pathlib import Path
from typing import Annotated

import typer

from hub_cards.options import Public, PushToHub, publisher
from tie_models.cli.options import check_out
from vl_common.console import note


def compare(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR DIR...", help="Folders that `tie evaluate --out` wrote, or runs.")
    ],
    out: Annotated[Path | None, typer.Option(help="A folder for comparison.html, .md and .json.")] = None,
    data: Annotated[str | None, typer.Option(help="The dataset, if it has moved since the scoring.")] = None,
    shared_rows: Annotated[
        bool, typer.Option("--shared-rows", help="Where the models' rows differ, compare those that they share.")
    ] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier comparison in --out.")] = False,
    push_to_hub: PushToHub = None,
    public: Public = False,
) -> None:
    """Compare scored models on the same rows, with paired differences, errors by cause and pictures."""

    from tie_models.scoreboard import compare_models, comparison_markdown

    check_out(out, overwrite, push_to_hub)
    publish = publisher(push_to_hub, "dataset", public)
    print(comparison_markdown(compare_models(folders, out, data=data, shared_rows=shared_rows, overwrite=overwrite)))
    if out:
        note(f"Open {out / 'comparison.html'}")
        publish(out)
