"""An HTML page of rows to look at."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from clevr_implicit_builder.expressions.annotation import Row
from clevr_implicit_builder.render import encode_png
from clevr_implicit_builder.storage.dataset import StoredImages, annotations, load_split
from vl_common.errors import UserError
from vl_common.files.folders import write_atomic
from vl_common.outputs.drawing import with_boxes
from vl_common.outputs.pages import fill_template
from vl_common.seeds import Stream

MAX_ROWS = 1000
MAX_SIDE = 800
SIGNATURE = '<meta name="generator" content="clevr-implicit gallery 1">'


def with_pair(image: Image.Image, row: Row) -> Image.Image:
    """The image with the referent's box and its partner's. A row with no text shows every object."""
    if "expression" not in row:
        return with_boxes(image, others=[thing["bbox"] for thing in row["objects"]])
    partner = row["objects"][row["partner"]]["bbox"] if "partner" in row else None
    return with_boxes(image, truth=row.get("bbox"), others=[partner])


def _picture(image: Image.Image, row: Row) -> dict[str, Any]:
    """A render stays a PNG. A photograph would be a large one, so it becomes a JPEG."""
    drawn = with_pair(image, row)
    drawn.thumbnail((MAX_SIDE, MAX_SIDE))
    if "noun" not in row and "credit" not in row:
        return {"picture": encode_png(np.asarray(drawn)), "type": "png"}
    buffer = io.BytesIO()
    drawn.save(buffer, "JPEG", quality=85)
    return {"picture": buffer.getvalue(), "type": "jpeg"}


def write_gallery(
    data: str | Path,
    out: str | Path | None = None,
    *,
    split: str = "all",
    config: str = "default",
    rows: int = 24,
    seed: int = 0,
) -> Path:
    """Write a self-contained page of a seeded sample, by default as gallery.html in the dataset's folder."""
    if not 1 <= rows <= MAX_ROWS:
        raise UserError(f"--rows must be between 1 and {MAX_ROWS}, not {rows}")
    dataset = load_split(data, split, config)
    if "image" not in dataset.column_names:
        raise UserError(f"the {config} config has no images to show")
    path = Path(out) if out else Path(data if Path(data).is_dir() else ".") / "gallery.html"
    path = path / "gallery.html" if path.is_dir() else path
    if path.exists() and path.stat().st_size and SIGNATURE.encode() not in path.read_bytes()[:1000]:
        raise UserError(f"{path} exists and is not a gallery: choose another --out")
    sample = dataset.select(Stream("gallery", seed).shuffled(range(len(dataset)))[:rows], keep_in_memory=True)
    images, figures = StoredImages(sample), []
    for index, row in enumerate(annotations(sample)):
        figures.append({**row, **_picture(images[index], row)})
    context = {"signature": SIGNATURE, "name": Path(data).resolve().name, "figures": figures, "total": len(dataset)}
    write_atomic(path, fill_template("clevr_implicit_builder", "gallery.html.j2", context))
    return path
