"""The tables in docs/results/predictor.md, with the shares that are right and that are "ok" but wrong, and the plot.

clevr-implicit build --source CLEVR --configs paraphrased,unanswerable --out official
clevr-implicit build --images 200 --seed 8 --configs hard --hard-rows 240 --out hard
python benchmarks/predictor/accuracy.py official hard PHOTOGRAPHS QUESTIONS.txt --plot docs/figures/reliability.png
"""

import argparse
import random
from collections.abc import Sequence
from pathlib import Path
from zlib import crc32

import numpy as np
from cases import FRAMINGS, Case, as_written, described, framed, phrased, rows_of, unanswerable
from constructions import constructions
from matplotlib.figure import Figure
from PIL import Image
from places import lone_side_words, neighbours, placed
from refplus import in_refplus_wording

from tie_models import TiePipeline
from tie_models.data.batches import use_all_cores
from tie_models.predictor.result import AMBIGUOUS, NO_MATCH, OK
from vl_common.bootstrap import clustered_interval
from vl_common.files.textfiles import read_text
from vl_common.images import load_image
from vl_common.outputs.text import interval_text

BINS, QUESTIONS, PHOTOGRAPHS = 10, 300, 60
BLANKS = "white", "black", "gray", "silver", "dimgray", "navy", "red"


def all_cases(options: argparse.Namespace) -> dict[str, list[Case]]:
    draw, rows, without_answer = random.Random(0), rows_of(options.data), rows_of(options.data, "unanswerable")
    questions = draw.sample(read_text(options.questions).splitlines(), QUESTIONS)
    pictures = [load_image(path) for path in sorted(options.photographs.rglob("*.jpg"))[:PHOTOGRAPHS]]
    pictures += [Image.new("RGB", (480, 320), colour) for colour in BLANKS]
    composed = sorted(constructions(rows, random.Random(0)), key=lambda case: id(case.image))
    return {
        "the dataset's wording": as_written(rows),
        "natural phrasings": list(phrased(rows, options.phrasings, draw)),
        "paraphrased": as_written(rows_of(options.data, "paraphrased")),
        "plain descriptions": list(described(rows, draw)),
        **{framing: framed(rows, framing, draw) for framing in FRAMINGS},
        "no pair fits": unanswerable(without_answer, NO_MATCH),
        "several pairs fit": unanswerable(without_answer, AMBIGUOUS),
        "questions": [Case(draw.choice(rows)["image"], text, None, None) for text in questions],
        "photographs and blanks": [Case(each, draw.choice(rows)["expression"], None, None) for each in pictures],
        "hard": as_written(rows_of(options.hard, "hard")),
        "constructions, one referent": [case for case in composed if case.bbox],
        "constructions, none or several": [case for case in composed if not case.bbox],
        "a true place": list(placed(rows, draw, is_true=True)),
        "a false place": list(placed(rows, draw, is_true=False)),
        "next to, and near": list(neighbours(rows, draw, is_true=True)),
        "next to, but far": list(neighbours(rows, draw, is_true=False)),
        "a lone side word": list(lone_side_words(rows, draw)),
        "CLEVR-Ref+'s wording": list(in_refplus_wording(rows, draw)),
    }


def reliability(confidences: Sequence[float], found: Sequence[bool]) -> list[tuple[float, float, int]]:
    """Return each bin's mean confidence, share found and count."""
    said, hits = np.array(confidences), np.array(found)
    bins = np.minimum((said * BINS).astype(int), BINS - 1)
    return [(said[bins == k].mean(), hits[bins == k].mean(), int((bins == k).sum())) for k in np.unique(bins)]


def calibration_error(points: Sequence[tuple[float, float, int]]) -> float:
    return sum(abs(said - found) * count for said, found, count in points) / sum(count for *_, count in points)


def plot(points: Sequence[tuple[float, float, int]], path: Path) -> None:
    figure = Figure(figsize=(4.6, 4.2), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="silver")
    said, found, counts = zip(*points, strict=True)
    axes.scatter(said, found, 8 * np.sqrt(counts), zorder=2)
    for x, y, count in points:
        axes.annotate(f"{count:,}", (x, y), (0, -16 if y > 0.5 else 9), textcoords="offset points", ha="center")
    title = f"Expected calibration error {calibration_error(points):.3f}"
    axes.set(xlabel="confidence (each point shows its rows)", ylabel="share of boxes that are right", title=title)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("data", "hard", "photographs", "questions"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--phrasings", choices=["validation", "test"], default="test")
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    use_all_cores()
    pipeline, mixes = TiePipeline.from_pretrained(), {"all": ([], []), "with a referent": ([], [])}  # type: ignore[var-annotated]
    for name, cases in all_cases(options).items():
        results = pipeline([case.image for case in cases], [case.text for case in cases])
        right = [100.0 * case.is_right(result) for case, result in zip(cases, results, strict=True)]
        interval = clustered_interval(right, [str(crc32(case.image.tobytes())) for case in cases], bounds=(0, 100))
        misled = sum(result.status == OK and not hit for result, hit in zip(results, right, strict=True))
        print(f"| {name} | {len(cases)} | {interval_text(interval)} | {100 * misled / len(cases):.1f} |", flush=True)
        for case, result in zip(cases, results, strict=True):
            for mix in mixes if case.bbox else ["all"]:
                mixes[mix][0].append(result.confidence)
                mixes[mix][1].append(case.is_found(result))
    for mix, outcomes in mixes.items():
        print(f"calibration error, {mix}: {calibration_error(reliability(*outcomes)):.3f} on {len(outcomes[0])} rows")
    if options.plot:
        plot(reliability(*mixes["all"]), options.plot)


if __name__ == "__main__":
    main()
