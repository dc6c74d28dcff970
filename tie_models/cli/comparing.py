"""`tie compare` and `tie diagnose`."""

from pathlib import Path
from typing import Annotated

import typer

from hub_cards.options import Public, PushToHub, publisher
from tie_models.cli.options import check_out
from tie_models.scoreboard.options import AnswerOptions, RowOptions, ScoringOptions
from vl_common.console import note
from vl_common.errors import UserError
from vl_common.models.options import ModelOptions, with_model_options
from vl_common.models.processes import process_group


def compare(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Scored models, diagnoses or training runs.")],
    out: Annotated[Path | None, typer.Option(help="A folder for comparison.html, .md, .tex and .json.")] = None,
    data: Annotated[str | None, typer.Option(help="The dataset, if it has moved since the scoring.")] = None,
    shared_rows: Annotated[
        bool, typer.Option("--shared-rows", help="Where the models' rows differ, compare those that they share.")
    ] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier comparison in --out.")] = False,
    push_to_hub: PushToHub = None,
    public: Public = False,
) -> None:
    """Rank scored models on the same rows, say who beats whom, and show every miss."""

    check_out(out, overwrite, push_to_hub)
    publish = publisher(push_to_hub, "dataset", public)

    from tie_models.scoreboard.comparison.leaderboard import compare_models
    from tie_models.scoreboard.comparison.report import comparison_markdown

    print(comparison_markdown(compare_models(folders, out, data=data, shared_rows=shared_rows, overwrite=overwrite)))
    if out:
        note(f"Open {out / 'comparison.html'}")
        publish(out)


@with_model_options
def diagnose(
    data: Annotated[str, typer.Argument(help="A CLEVR-Implicit dataset, best with its config diagnostic.")],
    model: Annotated[
        str | None, typer.Option(help="Any that `tie evaluate` takes. By default the bundled run.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A folder for diagnosis.html, .md, .tex and .json.")] = None,
    name: Annotated[str | None, typer.Option(metavar="LABEL", help="What reports call the model.")] = None,
    stage: Annotated[
        str | None, typer.Option(help="A run's grounder, such as mdetr-implicit. By default the best after TIE.")
    ] = None,
    config: Annotated[str | None, typer.Option(help="By default diagnostic, if the dataset has it.")] = None,
    split: Annotated[str | None, typer.Option(help="By default test, or else validation.")] = None,
    limit: Annotated[int | None, typer.Option(help="Ask about a seeded sample of this many rows.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier diagnosis in --out.")] = False,
    push_to_hub: PushToHub = None,
    public: Public = False,
    *,
    answering: AnswerOptions,
    options: ModelOptions,
) -> None:
    """Say why a model misses: ask for the same objects in steps that each add one demand, and account for every miss.

    With --tie self, a chat model is also asked after it has filled in the values itself.
    """

    check_out(out, overwrite, push_to_hub)
    publish = publisher(push_to_hub, "dataset", public)
    scoring = ScoringOptions(RowOptions(config=config, split=split, limit=limit), answering, options)

    from tie_models.scoreboard.diagnosis.report import diagnosis_markdown
    from tie_models.scoreboard.diagnosis.running import run_diagnosis

    diagnosis = run_diagnosis(data, model, scoring, out=out, name=name, stage=stage, overwrite=overwrite)
    if not process_group().is_main:
        return
    print(diagnosis_markdown(diagnosis))
    if out:
        note(f"Open {out / 'diagnosis.html'}")
    if failed := diagnosis.failed_requests:
        unpublished = ", and nothing was published" if push_to_hub else ""
        raise UserError(f"the diagnosis is incomplete, since {failed:,} request(s) failed{unpublished}. Run it again")
    if out:
        publish(out)
