"""Finds the damage that shows without a checksum: a file that is cut short, or that its own format rejects."""

import io
import json
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from PIL import Image
from safetensors import SafetensorError, safe_open

_ROWS_AT_A_TIME = 64
_REJECTIONS = (
    *(OSError, ValueError, SyntaxError, EOFError, RuntimeError, zlib.error, zipfile.BadZipFile),
    *(pa.ArrowException, SafetensorError, yaml.YAMLError, Image.DecompressionBombError),
)


def _image(content: bytes) -> None:
    with Image.open(io.BytesIO(content), formats=("PNG", "JPEG")) as image:
        if image.format == "PNG":
            image.verify()  # each chunk has a CRC
        else:
            image.load()


def _parquet(path: Path) -> None:
    with path.open("rb") as opened, pq.ParquetFile(opened) as file:
        rows = 0
        for batch in file.iter_batches(_ROWS_AT_A_TIME, use_threads=False):
            batch.validate(full=True)
            rows += len(batch)
            for image in batch["image"].to_pylist() if "image" in batch.schema.names else ():
                if isinstance(image, dict) and image.get("bytes"):
                    _image(image["bytes"])
        if rows != file.metadata.num_rows:
            raise ValueError("rows are missing")


def _json_lines(path: Path) -> None:
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    json.loads(line)
            except ValueError:
                raise ValueError(f"line {number:,} is not JSON") from None


def _safetensors(path: Path) -> None:
    with safe_open(path, "numpy"):  # it checks the header, and the file's length against it
        pass


def _zip(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        if name := archive.testzip():
            raise ValueError(f"{name} fails its CRC")


_READERS: dict[str, Callable[[Path], object]] = {
    ".parquet": _parquet,
    ".safetensors": _safetensors,
    ".json": lambda path: json.loads(path.read_bytes()),
    ".jsonl": _json_lines,
    ".yaml": lambda path: yaml.safe_load(path.read_bytes()),
    ".zip": _zip,
    ".png": lambda path: _image(path.read_bytes()),
    ".jpg": lambda path: _image(path.read_bytes()),
}


def fault_in(path: Path) -> str | None:
    """Say why the file cannot be what its suffix says, or return None if it can."""
    try:
        if path.stat().st_size == 0:
            return "it is empty"
        if reader := _READERS.get(path.suffix):
            reader(path)
    except Image.UnidentifiedImageError:
        return "an image cannot be read"
    except _REJECTIONS as error:
        return " ".join(str(error).split())[:120] or type(error).__name__
    return None
