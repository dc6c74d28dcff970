"""The `tie` command. Imports wait inside each command, so that `--help` needs no torch."""

import typer

from tie_models.cli.comparing import compare, diagnose
from tie_models.cli.demo import demo
from tie_models.cli.finetuning import finetune
from tie_models.cli.predicting import predict
from tie_models.cli.scoring import evaluate
from tie_models.cli.training import reproduce, train
from vl_common.console import run_app

app = typer.Typer(help="Train, run and score TIE.", no_args_is_help=True, add_completion=False)
for command in (train, reproduce, evaluate, compare, diagnose, finetune, predict, demo):
    app.command()(command)


def main() -> None:
    run_app(app, "tie")


def train_main() -> None:
    """`tie train` as a program of its own, for `accelerate launch`."""
    single = typer.Typer(add_completion=False)
    single.command()(train)
    run_app(single, "tie train")
