"""The `tie` command. Imports wait inside each command, so that `--help` needs no torch."""

import io
import json
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from hub_cards.options import Public, PushToHub, publisher
from tie_models.presets import get_preset
from vl_common.console import note, run_app, warn
from vl_common.errors import UserError

app = typer.Typer(help="Train, run and score TIE.", no_args_is_help=True, add_completion=False)

Model = Annotated[
    str | None, typer.Option(metavar="DIR_OR_REPO", help="A training run. The default is the bundled one.")
]
Designer = Annotated[str | None, typer.Option(help="`rules`, or a fine-tuned T5. The default is the run's own.")]
Data = Annotated[str, typer.Option(help="The dataset. The default one is built if it is missing.")]
Budget = Annotated[float, typer.Option(help="Multiplies every stage's steps.")]
Workers = Annotated[int | None, typer.Option(help="Stages to train at a time on a CPU. The default suits its cores.")]
ClozeModel = Annotated[str | None, typer.Option(help="Another ViLT for the paper preset to start from.")]


@app.command()
def train(
    preset: Annotated[str, typer.Option(help="cpu, paper or smoke.")] = "cpu",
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
) -> None:
    """Train every stage of TIE, then print its scores beside the paper's. Run it again to resume."""
    recipe, publish = get_preset(preset).with_cloze_model(cloze_model), publisher(push_to_hub, "model", public)
    from accelerate import PartialState

    from tie_models.report import results_markdown
    from tie_models.training import run

    results = run.train(data, out, preset=recipe, stage=stage, config=config, seed=seed, budget=budget, workers=workers)
    if results:
        print(results_markdown(results))
        note(f"Predictions and scores are in {out / 'results'}, and the curves in {out / 'curves.png'}.")
    if PartialState().is_main_process:
        publish(out)


@app.command()
def reproduce(
    preset: Annotated[str, typer.Option(help="cpu, paper or smoke.")] = "cpu",
    data: Data = "clevr-implicit",
    out: Annotated[Path, typer.Option(help="The run. Stages that it already holds are kept.")] = Path("runs/tie"),
    seed: int = 0,
    budget: Budget = 1.0,
    workers: Workers = None,
    cloze_model: ClozeModel = None,
) -> None:
    """Run every experiment of the paper, and write its tables and figures. Run it again to resume."""
    recipe = get_preset(preset).with_cloze_model(cloze_model)
    from tie_models.reproduction import study

    if report := study.reproduce(data, out, preset=recipe, seed=seed, budget=budget, workers=workers):
        print(f"Open {report}")


@app.command()
def evaluate(
    data: str,
    split: Annotated[str, typer.Option(help="train, validation, test or all.")] = "test",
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
    config: Annotated[str, typer.Option(help="Which of the dataset's configs.")] = "default",
    text: Annotated[str | None, typer.Option(help="What the model reads: implicit, tie or explicit.")] = None,
    box_format: Annotated[str | None, typer.Option(help="Such as xywh, xyxy, xyxy-1 or yxyx-1000.")] = None,
    tie: Annotated[str | None, typer.Option(help="The run that writes `--text tie` for another model.")] = None,
    designer: Designer = None,
    limit: Annotated[int | None, typer.Option(help="Score a seeded sample of this many rows.")] = None,
    examples: Annotated[Path | None, typer.Option(metavar="OUT.html", help="Show a run's predictions.")] = None,
    trust_remote_code: Annotated[bool, typer.Option("--trust-remote-code", help="Run a model's own code.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace earlier results in --out.")] = False,
) -> None:
    """Score a trained run, or any other model, on a dataset."""
    from accelerate import PartialState

    from tie_models import evaluation, scoreboard
    from tie_models.report import results_markdown
    from tie_models.scoreboard.contestants import is_run

    shared: dict[str, Any] = {"split": split, "config": config, "designer": designer, "limit": limit}
    shared |= {"out": out, "overwrite": overwrite}
    if model is None or is_run(model):
        if box_format or tie:
            raise UserError("--box-format and --tie are for other models, not for a training run")
        markdown = results_markdown(evaluation.evaluate(data, model, text=text, page=examples, **shared))
    else:
        if examples:
            raise UserError("--examples is for a training run")
        shared |= {"text": text or "implicit", "box_format": box_format, "tie": tie}
        results = scoreboard.evaluate_model(data, model, trust_remote_code=trust_remote_code, **shared)
        markdown = scoreboard.scoreboard_markdown(results)
    PartialState().print(markdown)
    if examples:
        note(f"Open {examples}")


@app.command()
def predict(
    image: Path,
    text: str,
    model: Model = None,
    designer: Designer = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    draw: Annotated[Path | None, typer.Option(metavar="OUT.png", help="Save the image with the box.")] = None,
) -> None:
    """Find the object that TEXT refers to."""
    from tie_models.drawing import draw_box
    from tie_models.text import normalise
    from vl_common.folders import write_atomic
    from vl_common.images import load_image

    picture, text = load_image(image), normalise(text)
    if draw and (draw.suffix.lower() != ".png" or draw.resolve() == image.resolve()):
        raise UserError(f"--draw needs a .png file other than the input image, not {draw}")

    from tie_models.pipeline import TiePipeline

    pipeline = TiePipeline.from_pretrained(model, designer=designer)
    with warnings.catch_warnings(record=True) as caught:
        result = pipeline(picture, text)
    for warning in caught:
        warn(str(warning.message))
    fields = {**asdict(result), "model": model or "bundled", "designer": pipeline.designer.name}
    print(json.dumps(fields) if as_json else "\n".join(f"{name + ':':<12}{value}" for name, value in fields.items()))
    if draw:
        buffer = io.BytesIO()
        draw_box(picture, result.bbox, result.explicit).save(buffer, "PNG")
        write_atomic(draw, buffer.getvalue())


def main() -> None:
    run_app(app)


def train_main() -> None:
    """`tie train` as a program of its own, for `accelerate launch`."""
    single = typer.Typer(add_completion=False)
    single.command()(train)
    run_app(single)
