"""Time and peak memory of reading each kind of label file, at the usual size and at ten times it.

A reader that is linear gives ratios near 10; one that is quadratic, near 100. Images are links to one tiny file.
"""

import argparse
import io
import json
import time
import tracemalloc
from collections.abc import Callable, Iterable, Mapping
from contextlib import redirect_stderr
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from vl_common.labels import read_labelled_folder

Rows = list[tuple[str, str]]
"""An image's name and a caption."""
Files = Mapping[str, str | bytes]
ROWS_PER_IMAGE = 5


def lines(texts: Iterable[str]) -> str:
    return "".join(text + "\n" for text in texts)


def by_image(rows: Rows) -> dict[str, list[str]]:
    captions: dict[str, list[str]] = {}
    for name, caption in rows:
        captions.setdefault(name, []).append(caption)
    return captions


def coco(rows: Rows) -> Files:
    item = {"category_id": 1, "bbox": [2, 2, 9, 9], "segmentation": [[2.5, 10.5] * 25]}
    stored = {
        "images": [{"id": name, "file_name": name} for name in by_image(rows)],
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": [{"image_id": name, "caption": caption, **item} for name, caption in rows],
    }
    return {"instances.json": json.dumps(stored)}


def karpathy(rows: Rows) -> Files:
    images = [
        {"filename": name, "sentences": [{"raw": text, "tokens": text.split()} for text in captions]}
        for name, captions in by_image(rows).items()
    ]
    return {"dataset_coco.json": json.dumps({"images": images})}


def records(rows: Rows) -> list[dict[str, Any]]:
    return [
        {"file_name": name, "caption": caption, "bbox": [2, 2, 9, 2 + number / len(rows)]}
        for number, (name, caption) in enumerate(rows)
    ]


def parquet(rows: Rows) -> Files:
    stream = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(records(rows)), stream)
    return {"metadata.parquet": stream.getvalue()}


def printed_lists(rows: Rows) -> Files:
    cells = (f"{name},[{' '.join(map(repr, captions))}]" for name, captions in by_image(rows).items())
    return {"metadata.csv": lines(["file_name,captions", *cells])}


def voc(rows: Rows) -> Files:
    box = "<object><name>cat</name><bndbox><xmin>2</xmin><ymin>2</ymin><xmax>9</xmax><ymax>9</ymax></bndbox></object>"
    return {
        f"labels/{name}.xml": f"<annotation>{box * len(each)}</annotation>" for name, each in by_image(rows).items()
    }


def cvat(rows: Rows) -> Files:
    box = '<box label="cat" xtl="2" ytl="2" xbr="9" ybr="9"/>'
    images = (f'<image name="{name}">{box * len(each)}</image>' for name, each in by_image(rows).items())
    return {"annotations.xml": f"<annotations>{lines(images)}</annotations>"}


def labelme(rows: Rows) -> Files:
    shape = {"label": "cat", "points": [[2, 2], [9, 2], [9, 9]]}
    return {f"labels/{name}.json": json.dumps({"shapes": [shape] * len(each)}) for name, each in by_image(rows).items()}


def roboflow_csv(rows: Rows) -> Files:
    boxes = (f"{name},16,16,cat,2,2,9,9" for name, _ in rows)
    return {"_annotations.csv": lines(["filename,width,height,class,xmin,ymin,xmax,ymax", *boxes])}


WRITERS: dict[str, Callable[[Rows], Files]] = {
    "COCO": coco,
    "Pascal VOC": voc,
    "CVAT": cvat,
    "CVAT, one image": lambda rows: cvat([(rows[0][0], caption) for _, caption in rows]),
    "LabelMe": labelme,
    "Roboflow's CSV": roboflow_csv,
    "Karpathy": karpathy,
    "Flickr": lambda rows: {"Flickr8k.token.txt": lines(f"{name}#0\t{caption}" for name, caption in rows)},
    "JSON Lines": lambda rows: {"metadata.jsonl": lines(map(json.dumps, records(rows)))},
    "JSON Lines, one image": lambda rows: WRITERS["JSON Lines"]([(rows[0][0], caption) for _, caption in rows]),
    "Parquet": parquet,
    "CSV with NumPy's lists": printed_lists,
    "a .txt for each image": lambda rows: {f"images/{name}.txt": lines(each) for name, each in by_image(rows).items()},
    "YOLO": lambda rows: {f"labels/{name}.txt": "0 .5 .5 .2 .2\n" * len(each) for name, each in by_image(rows).items()},
}


def read(root: Path) -> None:
    with redirect_stderr(io.StringIO()):
        first = read_labelled_folder(root).images[0]
    if not (first.captions or first.labels):
        raise SystemExit("the labels were not read")


def measure(write: Callable[[Rows], Files], images: int) -> tuple[float, float]:
    """Processor seconds, and the peak of Python's own allocations in MB."""
    rows = [(f"{n // ROWS_PER_IMAGE}.png", f"Cat {n} sits on a mat.") for n in range(images * ROWS_PER_IMAGE)]
    with TemporaryDirectory() as scratch:
        root, picture = Path(scratch, "source"), Path(scratch, "picture.png")
        for folder in ("images", "labels"):
            (root / folder).mkdir(parents=True)
        Image.new("RGB", (16, 16)).save(picture)
        for name in by_image(rows):
            (root / "images" / name).symlink_to(picture)
        for name, content in write(rows).items():
            (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
        start = time.process_time()
        read(root)
        seconds = time.process_time() - start
        tracemalloc.start()
        read(root)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return seconds, peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=1000)
    parser.add_argument("--formats", nargs="+", choices=WRITERS, default=list(WRITERS))
    given = parser.parse_args()
    images = given.images
    print(f"{images:,} and {10 * images:,} images, with {ROWS_PER_IMAGE} captions or boxes each")
    print(f"{'':24}{'seconds':>16}{'ratio':>7}{'peak MB':>16}{'ratio':>7}")
    for name in given.formats:
        write = WRITERS[name]
        measure(write, 2)  # pays for the imports
        figures = zip(measure(write, images), measure(write, 10 * images), strict=True)
        print(f"{name:24}" + "".join(f"{small:8.2f}{large:8.2f}{large / small:7.1f}" for small, large in figures))


if __name__ == "__main__":
    main()
