"""Inputs for the predictor, made from a dataset's rows: other words, other framings, and what has no answer."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path

from PIL import Image, ImageDraw, ImageOps

from clevr_implicit_builder.expressions.descriptions import WORD_ORDER
from clevr_implicit_builder.expressions.wording import listed
from clevr_implicit_builder.scenes.rows import DatasetRow
from clevr_implicit_builder.scenes.vocabulary import ATTRIBUTES
from clevr_implicit_builder.storage.dataset import load_split
from tie_models.predictor.result import AMBIGUOUS, NO_MATCH, OK, TieResult
from vl_common.boxes import HIT_IOU, iou

SIDES = {
    "left": (["left", "leftmost", "left-hand"], ["on the left", "further left", "more to the left"]),
    "right": (["right", "rightmost", "right-hand"], ["on the right", "further right", "more to the right"]),
    "front": (["front", "nearer", "closest"], ["in front", "closer to the camera", "in the foreground"]),
    "behind": (["rear", "back", "more distant"], ["at the back", "farther away", "in the background"]),
}
NOUNS = {"color": ["colour", "hue"], "shape": ["form"], "material": ["finish", "texture"], "size": ["scale"]}
VALUES = {"gray": ["grey"], "cyan": ["teal", "light blue"], "purple": ["violet"], "cube": ["block", "box"]}
VALUES |= {"sphere": ["ball"], "metal": ["shiny", "metallic"], "rubber": ["matte"], "large": ["big"], "small": ["tiny"]}
REQUESTS = "the {}", "the {}", "{}", "find the {}", "Where is the {}?", "show me the {} please", "Point to the {}."


@dataclass(frozen=True)
class Case:
    image: Image.Image
    text: str
    bbox: Sequence[float] | None = None
    status: str | None = OK
    """The right status, or None where any but "ok" is right."""

    def is_found(self, result: TieResult) -> bool:
        """Say whether the box is on the referent, whatever the status. `confidence` is the chance of this."""
        return self.bbox is not None and iou(result.bbox, self.bbox) >= HIT_IOU

    def is_right(self, result: TieResult) -> bool:
        if self.status == OK:
            return result.status == OK and self.is_found(result)
        return result.status == self.status if self.status else result.status != OK


def rows_of(data: Path, config: str = "default") -> list[DatasetRow]:
    """Load a config's rows. Those about one image share it, so that the pipeline detects its objects once."""
    rows = list(load_split(data, "all", config))
    images = {row["image_id"]: row["image"].convert("RGB") for row in rows}
    return [{**row, "image": images[row["image_id"]]} for row in rows]


def as_written(rows: Sequence[DatasetRow]) -> list[Case]:
    return [Case(row["image"], row["expression"], row["bbox"]) for row in rows]


def unanswerable(rows: Sequence[DatasetRow], status: str) -> list[Case]:
    """Return the cases that should get `status`, from the rows of the `unanswerable` config."""
    chosen = [row for row in rows if (AMBIGUOUS if row["pairs"] else NO_MATCH) == status]
    return [Case(row["image"], row["expression"], None, status) for row in chosen]


def phrased(rows: Sequence[DatasetRow], section: str, draw: random.Random, each: int = 6) -> Iterator[Case]:
    """Yield `each` cases for every phrasing in that section of phrasings.txt."""
    text = Path(__file__).with_name("phrasings.txt").read_text("utf-8")
    for line in text.split(f"\n[{section}]\n")[1].split("\n\n")[0].splitlines():
        kind, needed, template = line.split(" | ")
        wanted = set(ATTRIBUTES) if needed == "all" else {needed}
        fitting = [row for row in rows if row["kind"] == kind and (needed == "*" or set(row["attributes"]) == wanted)]
        for row in draw.sample(fitting, min(each, len(fitting))):
            adjective, place = map(draw.choice, SIDES[row["side"]])
            names = listed([draw.choice([name, name, *NOUNS[name]]) for name in row["attributes"]])
            yield Case(row["image"], template.format(adj=adjective, place=place, A=names), row["bbox"])


def described(rows: Sequence[DatasetRow], draw: random.Random) -> Iterator[Case]:
    """Describe each row's referent by up to three attributes that no other object has together."""
    for row in rows:
        thing = row["objects"][row["target"]]
        subsets = (names for count in (1, 2, 3) for names in combinations(WORD_ORDER, count))
        unique = [
            names
            for names in subsets
            if sum(all(other[name] == thing[name] for name in names) for other in row["objects"]) == 1
        ]
        if unique:
            names = draw.choice(unique)
            words = [draw.choice([thing[name], thing[name], *VALUES.get(thing[name], [])]) for name in names]
            noun = words if "shape" in names else [*words, draw.choice(["object", "thing", "one"])]
            yield Case(row["image"], draw.choice(REQUESTS).format(" ".join(noun)), row["bbox"])


def _placed(case: Case, canvas: Image.Image, size: Sequence[int], left: int, top: int) -> Case:
    """Return the case with its image resized and pasted on `canvas`."""
    assert case.bbox is not None
    canvas.paste(case.image.resize((size[0], size[1]), Image.Resampling.LANCZOS), (left, top))
    across, down = size[0] / case.image.width, size[1] / case.image.height
    x, y, width, height = case.bbox
    return replace(case, image=canvas, bbox=[left + x * across, top + y * down, width * across, height * down])


def _border(case: Case, _: DatasetRow, draw: random.Random) -> Case:
    width = draw.choice([4, 10, 20, 40, 80, 140])
    colour = draw.choice(["white", "white", "black", "gray", "lightgray", "navy", "tomato", "beige"])
    return _placed(case, ImageOps.expand(case.image, width, colour), case.image.size, width, width)


def _letterbox(case: Case, _: DatasetRow, draw: random.Random) -> Case:
    sides = draw.choice([(480, 480), (640, 640), (224, 224), (1280, 720), (720, 1280), (800, 600), (1000, 400)])
    size = ImageOps.contain(case.image, sides).size
    canvas = Image.new("RGB", sides, draw.choice(["black", "black", "white", "#727272"]))
    return _placed(case, canvas, size, (sides[0] - size[0]) // 2, (sides[1] - size[1]) // 2)


def _slide(case: Case, _: DatasetRow, draw: random.Random) -> Case:
    paper, ink = draw.choice([("white", "black"), ("#f0f0f0", "#333333"), ("#1e2a44", "white"), ("#2b2b2b", "silver")])
    width, height = draw.choice([(1280, 720), (1024, 768), (1920, 1080)])
    canvas = Image.new("RGB", (width, height), paper)
    pen = ImageDraw.Draw(canvas)
    pen.rectangle((0, 0, width, height // 9), draw.choice(["steelblue", "darkred", "dimgray", "silver"]))
    pen.text((40, height // 40), "Results on synthetic scenes", ink, font_size=height // 18)
    for line in range(8):
        pen.text((40, height // 5 + line * height // 12), "- A point about the picture", ink, font_size=height // 28)
    shown = round(width * draw.uniform(0.3, 0.6))
    size = shown, shown * 2 // 3
    left, top = draw.randint(width // 3, width - shown - 10), draw.randint(height // 8, height - size[1] - 10)
    return _placed(case, canvas, size, left, top)


def _crop(case: Case, row: DatasetRow, draw: random.Random) -> Case:
    """Crop the image closely. Every object stays whole, so the text stays true."""
    boxes, margin = [thing["bbox"] for thing in row["objects"]], draw.choice([2, 6, 12, 20])
    left, top = (max(0, int(min(box[axis] for box in boxes)) - margin) for axis in (0, 1))
    right, bottom = (
        min(case.image.size[axis], int(max(box[axis] + box[axis + 2] for box in boxes)) + margin) for axis in (0, 1)
    )
    return _placed(case, Image.new("RGB", (right - left, bottom - top)), case.image.size, -left, -top)


def _stretch(case: Case, _: DatasetRow, draw: random.Random) -> Case:
    size = draw.choice([(224, 224), (512, 512), (320, 480), (1280, 720), (900, 300), (300, 700), (640, 480)])
    return _placed(case, Image.new("RGB", size), size, 0, 0)


FRAMINGS: dict[str, Callable[[Case, DatasetRow, random.Random], Case]] = {
    "a border": _border,
    "a letterbox": _letterbox,
    "on a slide": _slide,
    "a tight crop": _crop,
    "another aspect ratio": _stretch,
}


def framed(rows: Sequence[DatasetRow], framing: str, draw: random.Random) -> list[Case]:
    return [FRAMINGS[framing](case, row, draw) for case, row in zip(as_written(rows), rows, strict=True)]
