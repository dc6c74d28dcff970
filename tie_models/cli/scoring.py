"""The command `tie evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from hub_cards.options import Public, PushToHub, publisher
from tie_models.cli.options import check_out
from tie_models.scoreboard.options import AnswerOptions, RowOptions, ScoringOptions, check_arguments
from vl_common.console import note, warn
from vl_common.errors import UserError
from vl_common.models.options import ModelOptions, with_model_options
from vl_common.models.processes import process_group

_MODELS = (
    "The Hub name or folder of a chat model, an adapter, a contrastive model, a zero-shot detector or a training run; "
    "or file.py:function; or a file of answers. The default is our bundled run."
)


@with_model_options
def evaluate(
    data: Annotated[str, typer.Argument(help="CLEVR-Implicit, or any referring set: a folder, a Hub name or a table.")],
    model: Annotated[str | None, typer.Option("--model", "--predictions", help=_MODELS)] = None,
    out: Annotated[Path | None, typer.Option(help="A folder for the answers, the scores and the report.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace earlier results in --out.")] = False,
    name: Annotated[str | None, typer.Option(metavar="LABEL", help="What reports call the model.")] = None,
    text: Annotated[
        str | None, typer.Option(help="The wording: implicit (the default), explicit, named, plain or tie.")
    ] = None,
    *,
    rows: RowOptions,
    answering: AnswerOptions,
    options: ModelOptions,
    page: Annotated[
        Path | None, typer.Option("--examples", metavar="OUT.html", help="Write a page that shows some answers.")
    ] = None,
    push_to_hub: PushToHub = None,
    public: Public = False,
) -> None:
    """Score a model on a dataset. Most people need only the first box of options below."""

    scoring = ScoringOptions(rows, answering, options)
    check_arguments(model, scoring, text, page)  # before the engine's imports, so that a mistake is refused at once
    check_out(out, overwrite, push_to_hub)
    publish = publisher(push_to_hub, "dataset", public)

    from tie_models.scoreboard.engine import run_evaluation
    from tie_models.scoreboard.report import results_markdown

    results = run_evaluation(
        data, model, scoring, text=text, name=name, out=out, overwrite=overwrite, page=page
    ).results
    if not process_group().is_main:
        return
    if answering.predictor and "predictor" not in results.kind:
        warn(f"--predictor has no effect on a {results.kind}")
    print(results_markdown(results))
    if page:
        note(f"Open {page}")
    if failed := results.failed_requests:
        unpublished = ", and nothing was published" if push_to_hub else ""
        raise UserError(f"the scores are incomplete, since {failed:,} request(s) failed{unpublished}")
    if out:
        publish(out)
