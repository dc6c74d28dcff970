"""Many predictions after one start-up: a text for each image of a folder, or a file of requests."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NotRequired, TypedDict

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


class RequestFields(TypedDict):
    """A request as the user wrote it, which its answer repeats. A file's cells may hold anything."""

    line: NotRequired[int]
    id: NotRequired[Any]
    image: Any
    text: Any


@dataclass(frozen=True)
class PredictionRequest:
    """One image and one text to answer."""

    fields: RequestFields
    path: Path | None = None
    """Where the image is."""
    fault: str | None = None
    """Why the request cannot be answered, if it cannot."""


def holds_requests(source: Path) -> bool:
    """Say whether a path is a folder or a table of requests, and not one image."""
    return source.is_dir() or source.suffix.lower() in REQUEST_SUFFIXES


def _in_folder(folder: Path, text: str | None) -> Iterator[PredictionRequest]:
    if text is None:
        raise UserError(f"{folder} is a folder, so give the text to find in each of its images")
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder)
        is_hidden = any(part.startswith(".") for part in name.parts)
        if path.suffix.lower() in IMAGE_SUFFIXES and not is_hidden and not path.is_dir():
            yield PredictionRequest({"image": name.as_posix(), "text": text}, path)


def _request(file: Path, fields: RequestFields) -> PredictionRequest:
    name, text = fields["image"], fields["text"]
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
        image, own_text = (
            next((row[name] for name in names if name in row), None) for names in (IMAGE_COLUMNS, TEXT_COLUMNS)
        )
        fields = RequestFields(line=line, image=image, text=own_text or text)
        if "id" in row:
            fields["id"] = row["id"]
        yield _request(file, fields)
    yield from broken


def read_requests(source: str | Path, text: str | None = None) -> list[PredictionRequest]:
    """Read a folder of images, or a table with the columns 'image' and 'text', for `predict_requests`.

    Args:
        source: The folder, or a CSV, TSV, JSON Lines, JSON or Parquet file. A table's images are found from its folder.
        text: The sentence for each of a folder's images, or for a table's rows that have none.

    Returns:
        A request for each image or row, in order. A bad row gives a request with a `fault`.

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
    """Answer each request in turn.

    Args:
        pipeline: A `TiePipeline` or a `PhotographPipeline`.
        requests: What `read_requests` returned.

    Yields:
        A dictionary for each request, with its own fields and those of its result. A bad request has an `error`.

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
