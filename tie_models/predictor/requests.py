"""Many predictions after one start-up: a text for each image of a folder, or a file of requests."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from PIL import Image

from tie_models.predictor.language.text import checked_text
from tie_models.predictor.result import TieResult
from vl_common.console import track, warn
from vl_common.errors import UserError
from vl_common.files.rows import read_rows
from vl_common.images import IMAGE_SUFFIXES, load_image

REQUEST_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json", ".parquet")
IMAGE_COLUMNS = ("image", "file_name", "filename", "image_path", "path", "file")
TEXT_COLUMNS = ("text", "expression", "sentence", "query", "question", "prompt")
MAX_REQUESTS = 200_000


@dataclass(frozen=True)
class PredictionRequest:
    fields: dict[str, Any]
    """What its record repeats: `image` and `text` as they were written and, from a file, `line` and any `id`."""
    path: Path | None = None
    fault: str | None = None


def holds_requests(source: Path) -> bool:
    return source.is_dir() or source.suffix.lower() in REQUEST_SUFFIXES


def _in_folder(folder: Path, text: str | None) -> Iterator[PredictionRequest]:
    if text is None:
        raise UserError(f"{folder} is a folder, so give the text to find in each of its images")
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder)
        is_hidden = any(part.startswith(".") for part in name.parts)
        if path.suffix.lower() in IMAGE_SUFFIXES and not is_hidden and not path.is_dir():
            yield PredictionRequest({"image": name.as_posix(), "text": text}, path)


def _first_cell(row: dict[str, Any], columns: Sequence[str]) -> Any:
    return next((row[name] for name in columns if name in row), None)


def _request(file: Path, line: int, row: dict[str, Any], default_text: str | None) -> PredictionRequest:
    name, text = _first_cell(row, IMAGE_COLUMNS), _first_cell(row, TEXT_COLUMNS) or default_text
    fields = {"line": line, **({"id": row["id"]} if "id" in row else {}), "image": name, "text": text}
    if not name or not isinstance(name, str) or "\0" in name:
        return PredictionRequest(fields, fault=f"it names no image file, in a column such as {IMAGE_COLUMNS[0]!r}")
    if text is None:
        return PredictionRequest(fields, fault=f"it has no text, in a column such as {TEXT_COLUMNS[0]!r}")
    return PredictionRequest(fields, file.parent / Path(name.strip().replace("\\", "/")).expanduser())


def _in_file(file: Path, text: str | None) -> Iterator[PredictionRequest]:
    broken: list[PredictionRequest] = []

    def keep_going(line: int, fault: str) -> None:
        broken.append(PredictionRequest({"line": line, "image": None, "text": None}, fault=fault))

    for line, row in read_rows(file, IMAGE_COLUMNS, keep_going):
        yield from broken
        broken.clear()
        yield _request(file, line, row, text)
    yield from broken


def read_requests(source: str | Path, text: str | None = None) -> list[PredictionRequest]:
    """Read a folder of images, or a table with the columns 'image' and 'text', for `predict_requests`.

    A table's images are found from its own folder, and `text` serves its rows that have none.

    Example:
        requests = read_requests("scenes", "the red cube")
    """
    source, requests = Path(source), list[PredictionRequest]()
    text = None if text is None else checked_text(text)
    for request in _in_folder(source, text) if source.is_dir() else _in_file(source, text):
        if len(requests) == MAX_REQUESTS:
            raise UserError(f"{source} holds more than {MAX_REQUESTS:,} requests, which is the limit")
        requests.append(request)
    if not requests:
        raise UserError(f"{source} holds no {'images' if source.is_dir() else 'requests'}")
    if all(request.fault for request in requests):
        raise UserError(f"{source} holds no usable request. Line {requests[0].fields['line']}: {requests[0].fault}")
    if text is not None and all(request.fields["text"] != text for request in requests):
        warn(f"the given text has no effect, since every row of {source} has its own")
    return requests


def predict_requests(
    pipeline: Callable[[Image.Image, str], TieResult], requests: Sequence[PredictionRequest]
) -> Iterator[dict[str, Any]]:
    """Yield a record for each request, in order: its result's fields or, for a bad request, an `error`.

    Example:
        records = list(predict_requests(TiePipeline.from_pretrained(), read_requests("requests.csv")))
    """
    picture = lru_cache(maxsize=1)(load_image)
    for request in track(requests, "Predicting", len(requests)):
        try:
            if request.fault:
                raise UserError(request.fault)
            outcome = asdict(pipeline(picture(request.path), request.fields["text"]))
        except UserError as error:
            warn(f"line {request.fields['line']}: {error}" if "line" in request.fields else str(error))
            outcome = {"error": str(error)}
        yield {**request.fields, **outcome}
