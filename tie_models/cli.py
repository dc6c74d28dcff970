"""The `tie` command. Imports wait inside each command, so that `--help` needs no torch."""

import io
import json
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from vl_common.console import note, run_app, warn
from vl_common.errors import UserError

app = typer.Typer(help="Train, run and score TIE.", no_args_is_help=True, add_completion=False)

Model = Annotated[
    str | None, typer.Option(metavar="DIR_OR_REPO", help="A training run. The default is the bundled one.")
]
Designer = Annotated[str | None, typer.Option(help="`rules`, or a fine-tuned T5. The default is the run's own.")]


@app.command()
def train(
    preset: Annotated[str, typer.Option(help="cpu or smoke.")] = "cpu",
    data: Annotated[
        str, typer.Option(help="The dataset. The default one is built if it is missing.")
    ] = "clevr-implicit",
    out: Path = Path("runs/tie"),
    stage: Annotated[
        str | None,
        typer.Option(
            help="Only detector, prompt, cloze, mdetr-implicit, mdetr-tie, mdetr-explicit, grounding or report."
        ),
    ] = None,
    seed: int = 0,
    budget: Annotated[float, typer.Option(help="Multiplies every stage's steps.")] = 1.0,
) -> None:
    """Train every stage of TIE, then print its scores beside the paper's. Run it again to resume."""
    from tie_models.report import results_markdown
    from tie_models.training import run

    if results := run.train(data, out, preset=preset, stage=stage, seed=seed, budget=budget):
        print(results_markdown(results))
        note(f"Predictions and scores are in {out / 'results'}, and the curves in {out / 'curves.png'}.")


@app.command()
def evaluate(
    data: str,
    split: Annotated[str, typer.Option(help="train, validation, test or all.")] = "test",
    model: Model = None,
    out: Annotated[Path | None, typer.Option(help="A folder for the predictions and the scores.")] = None,
    config: Annotated[str, typer.Option(help="Which of the dataset's configs.")] = "default",
    designer: Designer = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace earlier results in --out.")] = False,
) -> None:
    """Score a trained run on a dataset."""
    from accelerate import PartialState

    from tie_models import evaluation
    from tie_models.report import results_markdown

    results = evaluation.evaluate(
        data, model, split=split, config=config, designer=designer, out=out, overwrite=overwrite
    )
    PartialState().print(results_markdown(results))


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
