"""An HTML page of rows to look at."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from clevr_implicit_builder.expressions.descriptions import row_text
from clevr_implicit_builder.render import encode_png
from clevr_implicit_builder.scenes.rows import DatasetRow
from clevr_implicit_builder.storage.dataset import StoredImages, annotations, load_split, read_schema
from vl_common.errors import UserError
from vl_common.files.folders import write_atomic
from vl_common.outputs.drawing import with_boxes
from vl_common.outputs.pages import fill_template
from vl_common.seeds import Stream

MAX_ROWS = 1000
MAX_SIDE = 800
SIGNATURE = '<meta name="generator" content="clevr-implicit gallery 1">'


def with_pair(image: Image.Image, row: DatasetRow) -> Image.Image:
    """Draw the referent's box and its partner's. A row with no text shows every object."""
    if "expression" not in row:
        return with_boxes(image, others=[thing["bbox"] for thing in row["objects"]])
    partner = row["objects"][row["partner"]]["bbox"] if "partner" in row else None
    return with_boxes(image, truth=row.get("bbox"), others=[partner])


def _picture(image: Image.Image, row: DatasetRow) -> tuple[bytes, str]:
    """Encode a row's picture for the page, and name its type: PNG for a render, and JPEG for a photograph."""
    drawn = with_pair(image, row)
    drawn.thumbnail((MAX_SIDE, MAX_SIDE))
    if "noun" not in row and "credit" not in row:
        return encode_png(np.asarray(drawn)), "png"
    buffer = io.BytesIO()
    drawn.save(buffer, "JPEG", quality=85)
    return buffer.getvalue(), "jpeg"


def write_gallery(
    data: str | Path,
    out: str | Path | None = None,
    *,
    split: str = "all",
    config: str = "default",
    rows: int = 24,
    seed: int = 0,
) -> Path:
    """Write a self-contained page that shows a sample of rows, each with its boxes and texts.

    Args:
        data: A dataset's folder, or its name on the Hub.
        out: The page to write. By default it is gallery.html in the dataset's folder.
        split: The split to sample, or `all`.
        config: Any config that has images.
        rows: The number of rows to show, up to 1,000.
        seed: Chooses the sample.

    Returns:
        The page's path.

    Example:
        >>> write_gallery("clevr-implicit", config="diagnostic", rows=12)
        PosixPath('clevr-implicit/gallery.html')
    """
    if not 1 <= rows <= MAX_ROWS:
        raise UserError(f"`rows` must be between 1 and {MAX_ROWS}, not {rows}")
    dataset = load_split(data, split, config)
    if "image" not in dataset.column_names:
        raise UserError(f"the {config} config has no images to show")
    path = Path(out) if out else Path(data if Path(data).is_dir() else ".") / "gallery.html"
    path = path / "gallery.html" if path.is_dir() else path
    if path.exists() and path.stat().st_size and SIGNATURE.encode() not in path.read_bytes()[:1000]:
        raise UserError(f"{path} exists and is not a gallery: choose another `out`")
    together = 2 if "twin" in dataset.column_names else 1  # twins are stored one after the other
    firsts = Stream("gallery", seed).shuffled(range(0, len(dataset), together))[: -(-rows // together)]
    sample = dataset.select([first + k for first in firsts for k in range(together)], keep_in_memory=True)
    images, schema, figures = StoredImages(sample), read_schema(data), []
    for index, row in enumerate(annotations(sample)):
        texts = {text: row_text(row, text, schema) for text in ("named", "plain") if "partner" in row}
        picture, file_type = _picture(images[index], row)
        figures.append({**row, **texts, "picture": picture, "type": file_type})
    context = {"signature": SIGNATURE, "name": Path(data).resolve().name, "figures": figures, "total": len(dataset)}
    context.update(split=split, config=config)
    write_atomic(path, fill_template("clevr_implicit_builder", "gallery.html.j2", context))
    return path
