"""The `hub-cards` command."""

from pathlib import Path
from typing import Annotated

import typer

from hub_cards.options import Public
from vl_common.console import run_app

app = typer.Typer(no_args_is_help=True, add_completion=False)


@app.callback()
def commands() -> None:
    """Publish datasets, training runs, scores and benchmark results to the Hugging Face Hub."""


@app.command()
def push(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A dataset, a run, scores or a comparison.")],
    repo_id: Annotated[str, typer.Option(metavar="OWNER/NAME", help="The repository, which need not exist yet.")],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only check and list the files, and print the card.")
    ] = False,
    public: Public = False,
) -> None:
    """Upload a folder's own files and its card. The repository is private unless you pass --public."""
    from hub_cards import publish

    publish.push(folder, repo_id, public=public, dry_run=dry_run)


def main() -> None:
    """Run the command line."""
    run_app(app, "hub-cards")
