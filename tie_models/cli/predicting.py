"""`tie predict`."""

import io
import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from tie_models.cli.options import Designer, Detector, Model, Reader
from vl_common.console import note, warn
from vl_common.errors import UserError, writing_to
from vl_common.models.options import ModelOptions, warn_of_unused, with_model_options

Record = dict[str, Any]


def _load(
    model: str | None, designer: str | None, detector: str | None, reader: str | None, options: ModelOptions
) -> tuple[Any, Record]:
    """The pipeline, and the fields that name its models."""
    if not (detector or reader):
        from tie_models.predictor.pipeline import TiePipeline

        options.warn_of_unused("without --detector or --reader", used=["device"])
        trained = TiePipeline.from_pretrained(model, designer=designer, device=options.device or "cpu")
        return trained, {"model": model or "bundled", "designer": trained.designer.name}
    from tie_models.predictor.photographs import TRUTH, PhotographPipeline

    if model or designer:
        raise UserError("--detector and --reader take the place of --model and --designer: give one or the other")
    if detector == TRUTH:
        raise UserError("--detector truth takes a dataset's own boxes, so it is for `tie evaluate`")
    pipeline = PhotographPipeline.from_pretrained(detector, reader, **options.given())
    return pipeline, {role: part["name"] for role, part in pipeline.settings.items()}


def _readable(record: Record) -> str:
    """A result as lines of text, without its warnings, which go to stderr."""
    lines = [f"{name + ':':<12}{value}" for name, value in record.items() if name not in ("warnings", "candidates")]
    for each in record.get("candidates", ()):
        values = ", ".join(f"{name} {value or 'unknown'}" for name, value in each["values"].items())
        lines.append(f"{'candidate:':<12}{each['label']} at {each['bbox']}: {values}")
    return "\n".join(lines)


def _lines(records: Iterable[Record], models: Record, failures: list[Record]) -> Iterator[str]:
    for record in records:
        if "error" in record:
            failures.append(record)
        yield json.dumps({**record, **models}, default=str)


def _write_all(records: Iterable[Record], models: Record, out: Path | None) -> None:
    """Each line is written as it comes, so a kill loses none."""
    failures: list[Record] = []
    if out is None:
        for line in _lines(records, models, failures):
            print(line, flush=True)
    else:
        with writing_to(out):
            out.parent.mkdir(parents=True, exist_ok=True)
            with out.open("w", encoding="utf-8") as file:
                for line in _lines(records, models, failures):
                    print(line, file=file, flush=True)
        note(f"Wrote {out}")
    if failures:
        raise UserError(f"{len(failures):,} request(s) have an `error` in place of a result; the others are answered")


@with_model_options
def predict(
    image: Annotated[Path, typer.Argument(help="An image, a folder of them, or a CSV or JSON Lines file of requests.")],
    text: Annotated[str | None, typer.Argument(help="A file of requests has its own.")] = None,
    model: Model = None,
    designer: Designer = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON. Several requests always give JSON Lines.")
    ] = False,
    draw: Annotated[Path | None, typer.Option(metavar="OUT.png", help="Save the image with the box.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="OUT.jsonl", help="Write the JSON here.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an existing --out.")] = False,
    detector: Detector = None,
    reader: Reader = None,
    *,
    options: ModelOptions,
) -> None:
    """Find the object that TEXT refers to."""
    from tie_models.predictor.drawing import draw_box
    from tie_models.predictor.language.text import checked_text
    from tie_models.predictor.requests import holds_requests, predict_requests, read_requests
    from vl_common.files.folders import write_atomic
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
        _write_all(predict_requests(pipeline, requests), models, out)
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
        _write_all([asdict(result)], models, out)
    else:
        print(_readable({**asdict(result), **models}))
    if draw:
        buffer = io.BytesIO()
        caption = result.explicit if result.status == "ok" else f"{result.status.capitalize()}: {result.explicit}"
        draw_box(picture, result.bbox, caption).save(buffer, "PNG")
        write_atomic(draw, buffer.getvalue())
