"""Scores a saved model as a visitor runs it: through plain `transformers`, with no parser and no solver.

    python benchmarks/published_model.py runs/tie clevr-implicit --limit 400

The dataset needs the `paraphrased` and `diagnostic` configs for the last two lines. This runs the model's own code.
"""

import argparse
from collections.abc import Sequence
from itertools import compress

from transformers import Pipeline, pipeline

from clevr_implicit_builder import load_split, row_text
from clevr_implicit_builder.expressions.descriptions import TEXTS
from clevr_implicit_builder.scenes.rows import DatasetRow
from clevr_implicit_builder.storage.dataset import read_manifest
from vl_common import clustered_interval, iou
from vl_common.boxes import HIT_IOU
from vl_common.outputs.text import interval_text


def hits(find: Pipeline, rows: Sequence[DatasetRow], text: str = "implicit") -> list[bool]:
    answers = find([{"image": row["image"], "text": row_text(row, text)} for row in rows], batch_size=16)
    corners = (answer["box"].values() for answer in answers)
    boxes = [[left, top, right - left, bottom - top] for left, top, right, bottom in corners]
    return [iou(box, row["bbox"]) >= HIT_IOU for box, row in zip(boxes, rows, strict=True)]


def show(title: str, right: Sequence[bool], rows: Sequence[DatasetRow]) -> None:
    interval = clustered_interval([100 * hit for hit in right], [row["image_id"] for row in rows], bounds=(0, 100))
    print(f"{title}: {interval_text(interval)} of {len(rows):,}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a run, or a folder that save_pretrained wrote")
    parser.add_argument("data")
    parser.add_argument("--split", default="test")
    parser.add_argument("--limit", type=int, help="a seeded sample of so many rows for each line")
    given = parser.parse_args()
    find = pipeline("referring-expression", model=given.model, trust_remote_code=True)
    configs = (read_manifest(given.data) or {"configs": {}})["configs"]

    def sample(config: str) -> list[DatasetRow]:
        rows = load_split(given.data, given.split, config).shuffle(seed=0)
        return list(rows.take(min(given.limit or len(rows), len(rows))))

    rows = sample("default")
    for text in reversed(TEXTS):
        show(f"{text} text", hits(find, rows, text), rows)
    if "paraphrased" in configs and given.split == "test":
        rows = sample("paraphrased")
        show("paraphrased", hits(find, rows), rows)
    if "diagnostic" in configs and given.split == "test":
        rows = list(load_split(given.data, "test", "diagnostic"))
        right = {row["id"] for row in compress(rows, hits(find, rows))}
        firsts = [row for row in rows if row["id"] < row["twin"]]
        show("both twins", [{row["id"], row["twin"]} <= right for row in firsts], firsts)


if __name__ == "__main__":
    main()
