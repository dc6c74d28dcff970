"""A contrastive model's choice, against the plain row-by-row `transformers` loop, with four texts an image.

Both times include loading the weights, and ours starts with an empty cache. Exits with status 1 below the target, or
if any answer differs.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from tempfile import TemporaryDirectory

import torch
from transformers import AutoModel, AutoProcessor

from clevr_implicit_builder.expressions.descriptions import TEXTS, row_text
from tie_models.data.batches import use_all_cores
from tie_models.scoreboard.contrastive import choose, worded
from tie_models.scoreboard.engine import score_texts
from tie_models.scoreboard.interface import ReferringSet
from tie_models.scoreboard.measures.records import Box
from tie_models.scoreboard.models import open_scored
from tie_models.scoreboard.options import AnswerOptions
from tie_models.scoreboard.rows import open_rows
from vl_common.models.contrastive import DEFAULT_CONTRASTIVE, crop
from vl_common.models.local.weights import quiet_transformers
from vl_common.models.options import ModelOptions

TARGET = 3


def plain_loop(name: str, opened: ReferringSet) -> list[Box | None]:
    """Run the model on each row's crops and text, as its card shows."""
    model, processor = AutoModel.from_pretrained(name), AutoProcessor.from_pretrained(name)
    answers: list[Box | None] = []
    for text in TEXTS:
        for row in opened.rows:
            words, image, boxes = row_text(row.cells, text), row.image(), row.label.candidate_boxes
            crops = [crop(image, box) for box in boxes]
            inputs = processor(text=[worded(words)], images=crops, padding="max_length", return_tensors="pt")
            with torch.inference_mode():
                answers.append(choose(words, boxes, model(**inputs).logits_per_text[0].numpy()))
    return answers


def ours(name: str, opened: ReferringSet, cache: str) -> list[Box | None]:
    with open_scored(name, AnswerOptions(), ModelOptions(cache=cache), opened) as model:
        return [row.bbox for scored in score_texts(model, opened, TEXTS).values() for row in scored.rows]


def timed(title: str, run: Callable[[], list[Box | None]]) -> tuple[float, list[Box | None]]:
    start, cpu_start = time.perf_counter(), time.process_time()
    answers = run()
    seconds = time.perf_counter() - start
    print(f"{title}: {seconds:.1f} s ({time.process_time() - cpu_start:.1f} s of CPU time)", flush=True)
    return seconds, answers


@quiet_transformers()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a built dataset")
    parser.add_argument("--model", default=DEFAULT_CONTRASTIVE)
    parser.add_argument("--images", type=int, default=8)
    given = parser.parse_args()
    use_all_cores()
    opened = open_rows(given.data)
    opened = replace(opened, rows=list({row.image_id: row for row in opened.rows}.values())[: given.images])
    AutoModel.from_pretrained(given.model), AutoProcessor.from_pretrained(given.model)  # pays for the imports
    with TemporaryDirectory() as cache:
        seconds, answers = timed("ours", lambda: ours(given.model, opened, cache))
        timed("ours again, from its cache", lambda: ours(given.model, opened, cache))
    peers_seconds, peers_answers = timed("plain loop", lambda: plain_loop(given.model, opened))
    same = sum(one == other for one, other in zip(answers, peers_answers, strict=True))
    print(f"ratio {peers_seconds / seconds:.1f} (target {TARGET}); {same} of {len(answers)} answers are the same")
    raise SystemExit(peers_seconds < TARGET * seconds or same < len(answers))


if __name__ == "__main__":
    main()
