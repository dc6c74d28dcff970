"""`tie evaluate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from hub_cards.options import Public, PushToHub, publisher
from tie_models.cli.options import Designer, Detector, Reader, check_out
from vl_common.console import note
from vl_common.errors import UserError
from vl_common.models.processes import process_group


def _chat(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="Chat models")


def evaluate(
    data: str,
    split: Annotated[
        str | None, typer.Option(help="train, validation, test or all. By default test, or else validation.")
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(
            "--model",
            "--predictions",
            help="A training run, a predictions file, file.py:function, a zero-shot detector or a chat model. "
            "The default is the bundled run.",
        ),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A folder for the predictions and the scores.")] = None,
    config: Annotated[
        str, typer.Option(help="Which of the dataset's configs, such as hard or unanswerable.")
    ] = "default",
    text: Annotated[str | None, typer.Option(help="What the model reads: implicit, tie or explicit.")] = None,
    box_format: Annotated[
        str | None,
        typer.Option(help="Such as xywh, xyxy, yxyx-1000, xyxy-1-padded or xyxy-resized,max_pixels=1003520."),
    ] = None,
    tie: Annotated[str | None, typer.Option(help="The run that writes `--text tie` for another model.")] = None,
    designer: Designer = None,
    limit: Annotated[int | None, typer.Option(help="Score a seeded sample of this many rows.")] = None,
    examples: Annotated[Path | None, typer.Option(metavar="OUT.html", help="Show a run's predictions.")] = None,
    trust_remote_code: Annotated[bool, typer.Option("--trust-remote-code", help="Run a model's own code.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace earlier results in --out.")] = False,
    name: Annotated[str | None, typer.Option(metavar="LABEL", help="What reports call the model.")] = None,
    prediction_column: Annotated[
        str | None, typer.Option(metavar="NAME", help="A predictions file's column of answers, or four as a,b,c,d.")
    ] = None,
    predictor: Annotated[
        bool, typer.Option("--predictor", help="Score a run as `tie predict` answers, and not stage by stage.")
    ] = False,
    prompt: Annotated[str | None, _chat("The question, with {text}; also {convention}, {width} and {height}.")] = None,
    max_new_tokens: Annotated[int | None, _chat("The longest reply, thinking included; 64 by default.")] = None,
    batch_size: Annotated[int | None, _chat("Rows at a time for a local model; 8 by default.")] = None,
    endpoint: Annotated[str | None, _chat("An OpenAI-compatible server's address. The key is OPENAI_API_KEY.")] = None,
    concurrency: Annotated[int | None, _chat("Requests to the endpoint at a time; 8 by default.")] = None,
    timeout: Annotated[float | None, _chat("Seconds to wait for one reply; 300 by default.")] = None,
    cache: Annotated[Path | None, _chat("The reply cache's folder.")] = None,
    no_cache: Annotated[bool, _chat("Ask everything again, and store no reply.", "--no-cache")] = False,
    detector: Detector = None,
    reader: Reader = None,
    push_to_hub: PushToHub = None,
    public: Public = False,
) -> None:
    """Score a trained run, or any other model, on a dataset."""

    from tie_models.data.splits import UNANSWERABLE
    from tie_models.scoreboard import evaluate_model, scoreboard_markdown
    from tie_models.scoreboard.models.interface import ModelOptions
    from tie_models.scoreboard.scored_models import is_run, warn_of_unused_options

    check_out(out, overwrite, push_to_hub)
    publish = publisher(push_to_hub, "dataset", public)
    shared: dict[str, Any] = {"split": split, "config": config, "designer": designer, "limit": limit, "name": name}
    shared |= {"out": out, "overwrite": overwrite}
    options: dict[str, Any] = {"box_format": box_format, "prediction_column": prediction_column, "prompt": prompt}
    options |= {"max_new_tokens": max_new_tokens, "batch_size": batch_size, "trust_remote_code": trust_remote_code}
    options |= {"endpoint": endpoint, "concurrency": concurrency, "timeout": timeout}
    options |= {"cache": cache, "no_cache": no_cache, "detector": detector, "reader": reader}
    names_a_run = (endpoint, detector, reader) == (None, None, None) and (model is None or is_run(model))
    if names_a_run and not predictor and config != UNANSWERABLE:
        from tie_models import evaluation
        from tie_models.outputs.report import results_markdown

        if box_format or tie:
            raise UserError("--box-format and --tie are for other models, not for a training run")
        warn_of_unused_options(ModelOptions(**options), (), "a training run")
        results = evaluation.evaluate(data, model, text=text, page=examples, **shared)
        markdown = results_markdown(results)
    else:
        if examples:
            raise UserError("--examples is for a training run's stages; `tie compare` shows other models' boxes")
        if predictor and not names_a_run:
            raise UserError("--predictor is for a training run")
        results = evaluate_model(data, model, text=text or "implicit", tie=tie, **shared, **options)
        markdown = scoreboard_markdown(results)
    if not process_group().is_main:
        return
    print(markdown)
    if examples:
        note(f"Open {examples}")
    if results.get("failed_requests"):
        unpublished = ", and nothing was published" if push_to_hub else ""
        raise UserError(
            f"the scores are incomplete, since {results['failed_requests']:,} request(s) failed{unpublished}"
        )
    if out:
        publish(out)
