"""`tie predict`."""

from __future__ import annotations

import io
import json
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tie_models.cli.options import Designer, Detector, Model, Reader
from vl_common.console import note, warn
from vl_common.errors import UserError, writing_to
from vl_common.models.options import ModelOptions, warn_of_unused, with_model_options

if TYPE_CHECKING:
    from PIL import Image

    from tie_models.predictor.photographs import PhotographPipeline
    from tie_models.predictor.pipeline import TiePipeline
    from tie_models.predictor.result import TieResult


def check_models(model: str | None, designer: str | None, detector: str | None, reader: str | None) -> None:
    """Refuse models that cannot be used together, or whose folders are missing, without importing torch."""
    from tie_models.predictor.result import TRUTH
    from tie_models.runs import TrainingRun
    from vl_common.models.hub import is_hub_name
    from vl_common.models.revisions import find_model

    if detector == TRUTH:
        raise UserError("--detector truth takes a dataset's own boxes, so it is for `tie evaluate`")
    if model and not is_hub_name(model):
        TrainingRun.open(model)
    for name in (None if designer == "rules" else designer, detector, reader):
        if name and not Path(name).expanduser().is_dir() and not is_hub_name(name.partition("@")[0]):
            find_model(name)  # a name with no owner may still be on the Hub, so this decides


def _load(
    model: str | None, designer: str | None, detector: str | None, reader: str | None, options: ModelOptions
) -> tuple[TiePipeline | PhotographPipeline, dict[str, str]]:
    """Load the pipeline. Also return the name of the model in each role, which every result repeats."""
    if (detector or reader) and (model or designer):
        raise UserError("--detector and --reader take the place of --model and --designer: give one or the other")
    check_models(model, designer, detector, None if options.endpoint else reader)
    if detector or reader:
        from tie_models.predictor.photographs import PhotographPipeline

        pipeline = PhotographPipeline.from_pretrained(detector, reader, options=options)
        return pipeline, {"detector": pipeline.settings["detector"]["name"], "reader": pipeline.reader.model.name}
    options.warn_of_unused("without --detector or --reader", used=["device"])
    from tie_models.predictor.pipeline import TiePipeline

    trained = TiePipeline.from_pretrained(model, designer=designer, device=options.device or "cpu")
    return trained, {"model": model or "bundled", "designer": trained.designer.name if trained.designer else "none"}


def _print_readable(result: TieResult, models: Mapping[str, str]) -> None:
    """Print a result as lines of text. Its warnings are left out, because they go to stderr."""
    for name, value in {**vars(result), **models}.items():
        if name not in ("warnings", "candidates"):
            print(f"{name + ':':<12}{value}")
    for candidate in getattr(result, "candidates", ()):
        values = ", ".join(f"{name} {value or 'unknown'}" for name, value in candidate.values.items())
        print(f"{'candidate:':<12}{candidate.label} at {candidate.bbox}: {values}")


def _write_json_lines(records: Iterable[Mapping[str, object]], models: Mapping[str, str], out: Path | None) -> None:
    """Write each record to `out` or to stdout as it comes, so that a killed command loses none."""
    failures = 0
    with ExitStack() as stack:
        file = None
        if out:
            stack.enter_context(writing_to(out))
            out.parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(out.open("w", encoding="utf-8"))
        for record in records:
            if "error" in record:
                failures += 1
            print(json.dumps({**record, **models}, default=str), file=file, flush=True)
    if out:
        note(f"Wrote {out}")
    if failures:
        raise UserError(f"{failures:,} request(s) have an `error` in place of a result; the others are answered")


def _save_drawing(picture: Image.Image, result: TieResult, path: Path) -> None:
    from tie_models.predictor.drawing import draw_box
    from vl_common.files.folders import write_atomic

    caption = result.explicit if result.status == "ok" else f"{result.status.capitalize()}: {result.explicit}"
    buffer = io.BytesIO()
    draw_box(picture, result.bbox, caption).save(buffer, "PNG")
    write_atomic(path, buffer.getvalue())


@with_model_options
def predict(
    image: Annotated[Path, typer.Argument(help="An image, a folder of them, or a CSV or JSON Lines file of requests.")],
    text: Annotated[str | None, typer.Argument(help="The sentence. A file of requests has its own.")] = None,
    model: Model = None,
    designer: Designer = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON. Several requests always give JSON Lines.")
    ] = False,
    draw: Annotated[Path | None, typer.Option(metavar="OUT.png", help="Save the image with the box.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="OUT.jsonl", help="Write the JSON to this file.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an existing --out.")] = False,
    detector: Detector = None,
    reader: Reader = None,
    *,
    options: ModelOptions,
) -> None:
    """Find the object that a sentence means in an image, or say why there is none.

    By default, the bundled models answer about CLEVR's scenes. For a photograph, give --detector or --reader.
    """
    from tie_models.predictor.language.text import checked_text
    from tie_models.predictor.requests import holds_requests, predict_requests, read_requests
    from vl_common.images import load_image

    if out and out.resolve() == image.resolve():
        raise UserError(f"--out needs a file other than the input, not {out}")
    if out and out.exists() and not overwrite:
        raise UserError(f"{out} already exists: choose another --out, or add --overwrite")
    warn_of_unused({"overwrite": overwrite and not out}, "without --out")
    if holds_requests(image):
        if draw:
            raise UserError(f"--draw is for a single image, and {image} is not one")
        requests = read_requests(image, text)
        pipeline, models = _load(model, designer, detector, reader, options)
        _write_json_lines(predict_requests(pipeline, requests), models, out)
        return

    if text is None:
        raise UserError(f"give the TEXT to find in {image}")
    picture, text = load_image(image), checked_text(text)
    if draw and (draw.suffix.lower() != ".png" or draw.resolve() == image.resolve()):
        raise UserError(f"--draw needs a .png file other than the input image, not {draw}")
    pipeline, models = _load(model, designer, detector, reader, options)
    result = pipeline(picture, text)
    for warning in result.warnings:
        warn(warning)
    if out or as_json:
        _write_json_lines([asdict(result)], models, out)
    else:
        _print_readable(result, models)
    if draw:
        _save_drawing(picture, result, draw)
