"""The time and memory of scoring 50,000 stored answers, against 5,000.

Each size runs in a process of its own, and the figures leave out the imports. Exits with status 1 if either grows by
half as much again as the number of rows.
"""

import argparse
import random
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from tie_models.scoreboard.engine import evaluate
from vl_common.files.json_lines import write_json_lines

SLACK = 1.5


def write_tables(folder: Path, rows: int) -> None:
    """Write a referring set with three sentences an image, and a model's replies in prose."""
    draw = random.Random(0)
    boxes = [
        [draw.randrange(400), draw.randrange(300), draw.randrange(20, 200), draw.randrange(20, 150)]
        for _ in range(rows)
    ]
    size = {"width": 640, "height": 480}
    truth = (
        {"id": k, "image_id": k // 3, "sentence": f"thing {k}", "bbox": box, **size} for k, box in enumerate(boxes)
    )
    write_json_lines(folder / "set.jsonl", truth)
    replies = (f"It is at [{x + draw.randrange(40)}, {y}, {width}, {height}]." for x, y, width, height in boxes)
    write_json_lines(folder / "answers.jsonl", ({"id": k, "answer": reply} for k, reply in enumerate(replies)))


def cost(folder: Path) -> tuple[float, float]:
    """Score the tables in a folder, and return the seconds of CPU time and the MiB that it adds to the peak."""
    start, memory = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    evaluate(folder / "set.jsonl", folder / "answers.jsonl", truth_format="xywh", box_format="xywh", out=folder / "out")
    return time.process_time() - start, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - memory) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs=2, default=[5_000, 50_000])
    few, many = parser.parse_args().rows
    costs = []
    for rows in (few, many):
        with TemporaryDirectory() as folder, ProcessPoolExecutor(1) as writer, ProcessPoolExecutor(1) as scorer:
            writer.submit(write_tables, Path(folder), rows).result()
            costs.append(scorer.submit(cost, Path(folder)).result())
        print(f"{rows:>7,} answers: {costs[-1][0]:.1f} s of CPU time, {costs[-1][1]:.0f} MiB", flush=True)
    seconds, memory = (large / small for small, large in zip(*costs, strict=True))
    print(f"{many / few:.0f} times the rows: {seconds:.1f} times the time, {memory:.1f} times the memory")
    raise SystemExit(max(seconds, memory) > SLACK * many / few)


if __name__ == "__main__":
    main()
