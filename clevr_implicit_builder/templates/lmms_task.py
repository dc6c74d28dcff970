"""CLEVR-Implicit for lmms-eval. It runs in lmms-eval's environment, so it needs only Pillow."""

import re
from pathlib import Path
from typing import Any

from PIL import Image

FOLDER = Path(__file__).resolve().parent
DATA_FILES = {path.stem: str(path) for path in sorted(FOLDER.glob("*.jsonl"))}

# The prompt declares this convention, and answers are read by it alone. Change both for a model that
# answers in another, such as thousandths.
SCALE = 1.0
CONVENTION = "as [x1, y1, x2, y2], each between 0 and 1, from the image's top left corner"
NUMBER = r"(?<![\w.])-?(?:\d+\.?\d*|\.\d+)"


def doc_to_visual(doc: dict[str, Any]) -> list[Image.Image]:
    with Image.open(FOLDER / "images" / doc["file_name"]) as image:
        return [image.convert("RGB")]


def doc_to_text(doc: dict[str, Any], lmms_eval_specific_kwargs: dict[str, str] | None = None) -> str:
    return f"Find this object: {doc['text']}. Answer with its bounding box only, {CONVENTION}."


def process_results(doc: dict[str, Any], results: list[str]) -> dict[str, float]:
    numbers = [float(number) / SCALE for number in re.findall(NUMBER, results[0])[:4]]
    if len(numbers) < 4:
        return {"accuracy": 0.0, "mean_iou": 0.0, "parse_failures": 1.0}
    left, right = numbers[0] * doc["width"], numbers[2] * doc["width"]
    top, bottom = numbers[1] * doc["height"], numbers[3] * doc["height"]
    x, y, width, height = doc["bbox"]
    shared = max(min(right, x + width) - max(left, x), 0) * max(min(bottom, y + height) - max(top, y), 0)
    iou = shared and shared / ((right - left) * (bottom - top) + width * height - shared)
    return {"accuracy": float(iou >= 0.5), "mean_iou": iou, "parse_failures": 0.0}
