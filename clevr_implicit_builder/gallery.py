"""An HTML page of rows to look at."""

import base64
from pathlib import Path

import jinja2
import numpy as np

from clevr_implicit_builder.dataset import StoredImages, annotations, load_split
from clevr_implicit_builder.render import encode_png
from vl_common.errors import UserError
from vl_common.folders import write_atomic
from vl_common.seeds import Stream

MAX_ROWS = 1000
SIGNATURE = '<meta name="generator" content="clevr-implicit gallery 1">'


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
        image = images[index]
        png = base64.b64encode(encode_png(np.asarray(image))).decode()
        figures.append({**row, "png": png, "width": image.width, "height": image.height})
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True)
    page = environment.get_template("gallery.html.j2")
    write_atomic(
        path, page.render(signature=SIGNATURE, name=Path(data).resolve().name, figures=figures, total=len(dataset))
    )
    return path
