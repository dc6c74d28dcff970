"""Writes the files that a user would bring to the commands, from the datasets that the benchmark has built.

    python inputs.py SIZE SEED OUT

It runs in a process of its own, since a child's peak memory would otherwise start at that of these imports.
"""

import csv
import json
import random
import sys
import zlib
from collections.abc import Iterable, Sequence
from itertools import cycle, islice
from pathlib import Path

import skimage.data
from jobs import JOBS
from PIL import Image

from clevr_implicit_builder import DatasetRow, load_split, load_splits

LOOKUP = '''\
import json
import zlib
from pathlib import Path

BOXES = json.loads(Path(__file__).with_name("boxes.json").read_text())


def answer(image, text):
    """Give the true box for about three questions in four, and a corner of the image for the others."""
    key = zlib.crc32(image.tobytes())
    return BOXES.get(str(key), [0, 0, 40, 40]) if zlib.crc32(text.encode(), key) % 4 else [0, 0, 40, 40]


def caption(image):
    """Write a caption that changes with the mask."""
    red, green, blue = image.resize((1, 1)).getpixel((0, 0))
    return f"a {('dog', 'cat', 'cup')[red % 3]} beside {green % 7} {('chairs', 'cars', 'books')[blue % 3]}"
'''


def write_csv(path: Path, header: str, rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header.split(), *rows])


def write_table(out: Path, count: int, draw: random.Random) -> None:
    """Write a referring set with no images, and a model's loose answers to it in another order."""
    boxes = [[draw.randrange(400), draw.randrange(300), *draw.choices(range(30, 180), k=2)] for _ in range(count)]
    rows = ([number, f"{number // 3}.jpg", 640, 480, f"object {number}", box] for number, box in enumerate(boxes))
    write_csv(out / "table.csv", "id image width height expression bbox", rows)
    corners = ([x, y, x + width, y + height] for x, y, width, height in boxes)
    answers = [
        (number, f"It is at {[side + draw.randrange(25) for side in box]}.") for number, box in enumerate(corners)
    ]
    write_csv(out / "table-answers.csv", "id reply", draw.sample(answers, count))


def write_labelled(out: Path, rows: Sequence[DatasetRow]) -> None:
    """Write images and their objects in YOLO's layout, with classes such as `red-cube`."""
    names = sorted({f"{thing['color']}-{thing['shape']}" for row in rows for thing in row["objects"]})
    for part in ("images", "labels"):
        (out / "train" / part).mkdir(parents=True)
    for number, row in enumerate(rows):
        image, lines = row["image"], []
        image.save(out / "train" / "images" / f"{number}.jpg")
        for thing in row["objects"]:
            x, y, width, height = thing["bbox"]
            centre = (x + width / 2) / image.width, (y + height / 2) / image.height
            label = names.index(f"{thing['color']}-{thing['shape']}")
            lines.append(" ".join(map(str, (label, *centre, width / image.width, height / image.height))))
        (out / "train" / "labels" / f"{number}.txt").write_text("\n".join(lines))
    (out / "data.yaml").write_text(f"names: {names}\ntrain: train/images\n")


def write_scenes(path: Path, rows: Sequence[DatasetRow]) -> None:
    """Write the rows' scenes as CLEVR's scene graphs."""
    scenes = [
        {
            "image_filename": f"{number}.png",
            "objects": [{**thing, "3d_coords": thing["position"], "rotation": 30} for thing in row["objects"]],
        }
        for number, row in enumerate(rows)
    ]
    path.write_text(json.dumps({"scenes": scenes}))


def write_photographs(out: Path, count: int, draw: random.Random) -> None:
    """Write different crops of scikit-image's photographs, at about the size of COCO's."""
    out.mkdir()
    originals = [
        Image.fromarray(getattr(skimage.data, name)()) for name in ("coffee", "chelsea", "astronaut", "rocket")
    ]
    for number, image in enumerate(islice(cycle(originals), count)):
        left, top = draw.randrange(image.width // 3), draw.randrange(image.height // 3)
        image.resize((640, 480), box=(left, top, *image.size)).save(out / f"{number}.jpg")


def main(size: str, seed: int, out: Path) -> None:
    def count(job: str) -> int:
        return JOBS[job].number(size) or 0

    draw = random.Random(seed)
    splits = load_splits(f"build-{size}").values()
    rows = list({row["image_id"]: row for split in splits for row in islice(split, 2 * count("import"))}.values())
    (out / "scenes").mkdir(parents=True)
    write_table(out, count("evaluate-table"), draw)
    write_labelled(out / "labelled", rows[: count("import")])
    write_scenes(out / "scenes.json", rows[: count("render")])
    write_photographs(out / "photographs", count("mask"), draw)
    Image.fromarray(skimage.data.chelsea()).save(out / "cat.png")

    requests = {f"scenes/{number}.png": row for number, row in enumerate(rows[: count("predict")])}
    for name, row in requests.items():
        row["image"].save(out / name, compress_level=1)
    write_csv(out / "requests.csv", "image text", ((name, row["expression"]) for name, row in requests.items()))

    twins = load_split(f"twins-{size}", "test", "diagnostic")
    boxes = {zlib.crc32(row["image"].convert("RGB").tobytes()): row["bbox"] for row in twins}
    (out / "boxes.json").write_text(json.dumps(boxes))
    (out / "lookup.py").write_text(LOOKUP)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))
