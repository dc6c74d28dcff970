"""CLEVR-Implicit for lmms-eval. It runs in lmms-eval's environment, so it needs only Pillow and its own folder."""

import glob
import sys
from importlib import import_module
from pathlib import Path
from typing import NotRequired, TypedDict

from PIL import Image

# The prompt declares this convention, and answers are read by it alone. Any of `tie evaluate --box-format` will do.
BOX_FORMAT = "xyxy-1"

FOLDER = Path(__file__).resolve().parent
# `load_dataset` reads each path as a pattern.
DATA_FILES = {path.stem: glob.escape(str(path)) for path in sorted(FOLDER.glob("*.jsonl"))}

# lmms-eval loads this file by its path, which does not make its neighbours importable.
if str(FOLDER) not in sys.path:
    sys.path.append(str(FOLDER))
replies = import_module("clevr_implicit_reader.replies")


class Doc(TypedDict):
    """The fields of a line of a split's file that the task reads."""

    file_name: str
    width: int
    height: int
    text: str
    bbox: NotRequired[list[float]]
    """The true box. A row with no referent has none."""


def doc_to_visual(doc: Doc) -> list[Image.Image]:
    with Image.open(FOLDER / "images" / doc["file_name"]) as image:
        return [image.convert("RGB")]


def doc_to_text(doc: Doc, lmms_eval_specific_kwargs: dict[str, str] | None = None) -> str:
    answer_format = replies.named_format(BOX_FORMAT)
    template = replies.questions.usual_template(answer_format, may_decline="bbox" not in doc)
    return replies.question(doc["text"], answer_format, (doc["width"], doc["height"]), template)


def process_results(doc: Doc, results: list[str]) -> dict[str, float]:
    reading = replies.read_reply(results[0], BOX_FORMAT, (doc["width"], doc["height"]))
    scores = {"parse_failures": float(reading.is_unreadable)}
    if "bbox" not in doc:
        return {"declined": float(reading.declined), **scores}
    if not isinstance(replies.named_format(BOX_FORMAT), replies.PointFormat):
        scores["mean_iou"] = reading.score(doc["bbox"])
    return {"accuracy": float(reading.hits(doc["bbox"])), **scores}
