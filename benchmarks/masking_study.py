"""The study in docs/results/masking.md: runs it, draws its figure, and prints its numbers.

It makes 640 SmolVLM captions, and resumes from the caption cache.
"""

import argparse
import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np
from scipy.stats import spearmanr

from masking_bench import Grid, Selection, load_run, run_benchmark, write_report
from masking_bench.grid import PRESETS
from masking_bench.measures.catalogue import Evidence, Sample
from masking_bench.measures.overlap import tokenize
from masking_bench.measures.positions import coverages
from masking_bench.measures.scoring import SentenceEmbedder
from masking_bench.measures.steadiness import SHARE, difference_interval, mean_interval, paired_effect
from masking_bench.measures.summary import UNMASKED, Summary, compare, summarize
from masking_bench.records import Result
from masking_bench.report.verdicts import label_of, score_text
from masking_bench.runs import CaptionRun
from vl_common.bootstrap import Interval, clustered_interval
from vl_common.models.contrastive import DEFAULT_CONTRASTIVE
from vl_common.outputs.documents import Table, markdown_table
from vl_common.outputs.text import interval_text, p_value_text

FIGURE = Path(__file__).resolve().parents[1] / "docs" / "figures" / "masking-study.png"
SMALL, LARGE = "HuggingFaceTB/SmolVLM-256M-Instruct", "HuggingFaceTB/SmolVLM-500M-Instruct"
NAMES = {SMALL: "SmolVLM-256M", LARGE: "SmolVLM-500M"}
MAIN = Grid(regions=["anywhere"])
HALF = replace(MAIN, ratios=[0.5])
SIDE_QUESTIONS = {
    "blocks": replace(HALF, block_sizes=[16, 64, 128]),
    "colours": replace(HALF, colors=["black", "gray", "white"]),
    "squares": replace(HALF, block_sizes=[16, 128], placement="squares"),
    "regions": replace(HALF, regions=["objects", "background"]),
}


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    print("", markdown_table(Table(list(map(str, header)), [list(map(str, row)) for row in rows])), sep="\n")


def signed(interval: Interval, measure: str = "") -> str:
    return score_text(interval, measure, signed=True)


def by_image(results: Iterable[Result], value: Callable[[Result], float], **mask: object) -> dict[str, float]:
    return {row.image_id: value(row) for row in results if all(getattr(row, name) == mask[name] for name in mask)}


def less(one: dict[str, float], other: dict[str, float]) -> dict[str, float]:
    return {image_id: one[image_id] - other[image_id] for image_id in one if image_id in other}


def mean_of(differences: dict[str, float]) -> str:
    return signed(difference_interval(list(differences.values()), list(differences)))


def similarity(row: Result) -> float:
    return row.similarity


def print_models(summaries: Sequence[Summary]) -> None:
    small, large = summaries
    rows: list[Sequence[object]] = []
    for each in compare([large, small]):
        scores = (score_text(summary.score(each.measure, each.captions), each.measure) for summary in summaries)
        gap = signed(each.difference, each.measure)
        rows.append((label_of(each.measure), each.captions, *scores, gap, p_value_text(each.p)))
    table(["Measure", "Captions", small.captioner, large.captioner, "500M − 256M", "p"], rows)
    for summary in summaries:
        print(f"{summary.captioner}: floor {summary.floor:.3f}")
    levels: list[str | float] = [UNMASKED, *MAIN.ratios]
    rows = [
        (summary.captioner, label_of(key), *(score_text(summary.score(key, at), key) for at in levels))
        for key in ("similarity", "image_match", "chair_mention", "recall")
        for summary in summaries
    ]
    table(["Captioner", "Measure", "Unmasked", *MAIN.ratios], rows)
    for summary in summaries:
        light, half, heavy = (by_image(summary.results, similarity, ratio=ratio) for ratio in MAIN.ratios)
        first_step = {image_id: value - 1 for image_id, value in light.items()}
        print(f"{summary.captioner}: 75% less 25% {mean_of(less(heavy, light))}", end="; ")
        print(f"the first quarter's change less the second's {mean_of(less(first_step, less(half, light)))}")
    rows = [
        (summary.captioner, f"{band.hidden_from:.0%} to {band.hidden_to:.0%}", band.named_unmasked, still)
        for summary in summaries
        for band in summary.recall
        if (still := score_text(band.still_named, "recall"))
    ]
    table(["Captioner", "Hidden", "Objects named unmasked", "Still named"], rows)


def print_details(run: CaptionRun, summaries: Sequence[Summary]) -> None:
    """An added object may be there by luck, so it is also looked for in the other photographs."""
    evidence = Evidence(run)
    for summary in summaries:
        unmasked = {row.image_id: row for row in summary.results if row.ratio == 0}
        samples = (Sample(row, unmasked[row.image_id], evidence) for row in summary.results if row.ratio)
        added = [(sample.row.image_id, category) for sample in samples for category in sample.added]
        luck = [
            fmean(category in truth.present for other, truth in evidence.truths.items() if other != image_id)
            for image_id, category in added
        ]
        there = [category in evidence.truths[image_id].present for image_id, category in added]
        above = [hit - chance for hit, chance in zip(there, luck, strict=True)]
        interval = clustered_interval(above, [image_id for image_id, _ in added], bounds=(-1, 1))
        print(f"{summary.captioner} adds {len(added)} objects, of which {sum(there)} are there", end="; ")
        print(f"{fmean(luck):.1%} would be by luck, and the excess is {signed(interval, 'added_true')}")


def print_agreement(run: CaptionRun) -> None:
    """Say how well the judge tracks CIDEr on the models' captions, and how much similarity varies."""
    evidence = Evidence(run)
    cider = [evidence.cider.score(tokenize(row.caption), evidence.references(row.image_id)) for row in run.results]
    correlation = spearmanr([row.image_match for row in run.results], cider)[0]
    print(f"Spearman's correlation of the match to the image with CIDEr, over {len(cider)} captions: {correlation:.2f}")
    by_mask = np.array([row.similarity for row in run.results if row.ratio]).reshape(-1, len(MAIN.ratios))
    by_mask -= by_mask.mean(axis=0)
    within = by_mask.var(axis=1, ddof=1).mean()
    print(
        f"similarity varies by {np.sqrt(by_mask.var() - within):.2f} between images, and {np.sqrt(within):.2f} within"
    )


def print_blocks(uniform: CaptionRun, squares: CaptionRun) -> None:
    gains = {}
    for run in (uniform, squares):
        smallest, *others = (by_image(run.results, similarity, block_size=size) for size in run.grid.block_sizes)
        for size, scores in zip(run.grid.block_sizes[1:], others, strict=True):
            gains[run.grid.placement, size] = less(scores, smallest)
        for each in coverages(run.originals.values(), run.grid):
            print(f"{run.grid.placement}, block {each.block_size}: centre {each.centre:.0%}, border {each.border:.0%}")
    table(["Placement", "Block", "Similarity, less block 16's"], [(*key, mean_of(gain)) for key, gain in gains.items()])
    print("uniform's gain at 128 less that of squares:", mean_of(less(gains["uniform", 128], gains["squares", 128])))


def print_colours(run: CaptionRun) -> None:
    before, rows = {row.image_id: set(tokenize(row.caption)) for row in run.results if row.ratio == 0}, []
    for color in ("black", "white"):

        def adds_it(row: Result, word: str = color) -> float:
            return word in set(tokenize(row.caption)) - before[row.image_id]

        own, gray = ([row for row in run.results if row.color == each] for each in (color, "gray"))
        gaps = less(by_image(own, adds_it), by_image(gray, adds_it))
        leak = clustered_interval(list(gaps.values()), list(gaps), bounds=(-1, 1))
        shares = (interval_text(mean_interval(each, adds_it, SHARE), scale=100) for each in (own, gray))
        change = mean_of(less(by_image(own, similarity), by_image(gray, similarity)))
        rows.append((color, *shares, interval_text(leak, scale=100, signed=True), change))
    table(["Mask", "Adds its colour's name", "Under gray", "Difference", "Similarity, less gray's"], rows)


def print_regions(run: CaptionRun) -> None:
    if effect := paired_effect(run.results, "region", "objects", "background"):
        print(f"\nobjects less background, on {effect.images} photographs: {signed(effect.difference)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", type=Path, help="a folder in COCO's layout, with captions and instances")
    parser.add_argument("--sample", type=int, default=40)
    parser.add_argument("--out", type=Path, default=Path("runs/masking-study"))
    parser.add_argument("--cache", type=Path)
    parser.add_argument("--max-new-tokens", type=int)
    parser.add_argument("--main-only", action="store_true", help="leave out blocks, colours and regions")
    options = parser.parse_args()
    embedder = SentenceEmbedder(PRESETS["default"].embedder)

    def finish(name: str, grid: Grid, models: Sequence[str]) -> CaptionRun:
        run_benchmark(
            options.coco,
            options.out / name,
            grid,
            captioners=models,
            names=[NAMES[model] for model in models],
            embedder=embedder,
            judge=DEFAULT_CONTRASTIVE if name == "main" else None,
            overwrite=True,
            max_new_tokens=options.max_new_tokens,
            precision="float32",  # the same on every machine
            selection=Selection(sample=options.sample),
            cache=options.cache,
        )
        return load_run(options.out / name)

    run = finish("main", MAIN, [SMALL, LARGE])
    write_report(run.folder, feature_model=None)
    shutil.copyfile(run.folder / "figures" / "overview.png", FIGURE)
    summaries = summarize(run)
    print_models(summaries)
    print_details(run, summaries)
    print_agreement(run)
    if options.main_only:
        return
    side = {name: finish(name, grid, [SMALL]) for name, grid in SIDE_QUESTIONS.items()}
    print_blocks(side["blocks"], side["squares"])
    print_colours(side["colours"])
    print_regions(side["regions"])


if __name__ == "__main__":
    main()
