"""Measures the stream: whether its rows are right, its memory, its speed, and what its text gives away.

python benchmarks/stream_rows.py solver    # the independent solver on 10,000 rows; two minutes
python benchmarks/stream_rows.py memory    # resident memory over 100,000 rows; a quarter of an hour
python benchmarks/stream_rows.py speed     # rows a second through a DataLoader; one minute
python benchmarks/stream_rows.py text      # a classifier that sees only the sentence; half a minute
"""

import argparse
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

import psutil

from clevr_implicit_builder import DatasetRow, stream
from clevr_implicit_builder.checks import row_checks
from clevr_implicit_builder.expressions.recipe import Recipe
from clevr_implicit_builder.sources.endless import EndlessScenes
from clevr_implicit_builder.sources.selection import select_scenes
from clevr_implicit_builder.sources.unanswerable_twins import unanswerable_twins
from clevr_implicit_builder.storage.blocks import block_ranges
from vl_common.seeds import Stream

BATCH = 16
WARM_UP_ROWS = 1000


def row_problems(row: DatasetRow, neighbour: DatasetRow) -> Iterator[str]:
    """Check one row, and its relation to the other row of its pair."""
    yield from row_checks.placement_problems(row, *row["image"].size)
    yield from row_checks.mask_problems(row, *row["image"].size)
    if row["status"] != "ok":
        yield from row_checks.unanswerable_problems(row)
        yield from row_checks.unanswerable_twin_problems(row, neighbour)
        return
    yield from row_checks.implicit_problems(row)
    if row["expression"] != neighbour["expression"] or row["target"] == neighbour["target"]:
        yield "its twin has another sentence, or the same referent"


def solver(rows: int, objects: str | None) -> None:
    """Re-solve the rows of a stream that has every option on."""
    reader = iter(stream(objects=objects, twins=True, unanswerable=0.25, segmentation=True))
    statuses, scenes, problems = Counter[str](), set(), []
    for pair in islice(zip(reader, reader, strict=True), rows // 2):
        for row, neighbour in (pair, pair[::-1]):
            statuses[row["status"]] += 1
            scenes.add(hash(str(row["objects"])))
            problems += [f"{row['id']}: {problem}" for problem in row_problems(row, neighbour)]
    print(f"{statuses.total():,} rows {dict(statuses)}, {len(scenes):,} distinct scenes, {len(problems)} problems")
    if problems:
        raise SystemExit("\n".join(problems[:20]))


def memory(rows: int, objects: str | None) -> None:
    """Print the process's resident memory after a warm-up, and after each tenth of the rows."""
    for count, _ in enumerate(stream(objects=objects).take(rows), 1):
        if count == WARM_UP_ROWS or count % max(rows // 10, 1) == 0:
            megabytes = psutil.Process().memory_info().rss / 1e6
            print(f"{count:,} rows: {megabytes:.1f} MB, {time.process_time():.0f} s of CPU", flush=True)


def speed(rows: int, objects: str | None) -> None:
    """Time a DataLoader that hands whole rows, with their images, to the main process."""
    from torch.utils.data import DataLoader

    for workers in (0, 1, 2):
        batches = iter(DataLoader(stream(objects=objects), BATCH, num_workers=workers, collate_fn=list))
        for _ in range(4):  # the workers start, and load the renderer
            next(batches)
        started = time.perf_counter()
        count = sum(map(len, islice(batches, rows // BATCH)))
        print(f"{workers} workers: {count / (time.perf_counter() - started):.0f} rows a second", flush=True)


def guessed_from_text(texts: Sequence[str], labels: Sequence[bool]) -> str:
    """Fit two classifiers on the first half of the texts, and give the better balanced accuracy on the second."""
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import balanced_accuracy_score

    words, half = CountVectorizer(ngram_range=(1, 3)).fit_transform(texts), len(texts) // 2
    models = (
        LogisticRegression(class_weight="balanced", max_iter=1000),
        RandomForestClassifier(50, class_weight="balanced", min_samples_leaf=5, random_state=0),
    )
    guesses = (model.fit(words[:half], labels[:half]).predict(words[half:]) for model in models)
    return f"{max(balanced_accuracy_score(labels[half:], guess) for guess in guesses):.1%} of {len(texts) - half:,}"


def text(rows: int, objects: str | None) -> None:
    """Guess from the sentence alone whether a row has a referent. No image is shaded.

    Twins have one sentence, so any classifier gets exactly half of whole pairs. Each set therefore keeps one row of a
    pair, at random.
    """
    scenes, coin = EndlessScenes(0, Recipe.parse(objects), twins=False, unanswerable=0.25), Stream("benchmark")
    streamed = [coin.choice(scenes.unit(number)).annotated.expressions[0] for number in range(rows)]
    stored: list[DatasetRow] = []
    for block in block_ranges(range(rows // 2)):
        drawn = list(select_scenes(0, block))
        twins = {row["twin"]: row for twin in unanswerable_twins(drawn, 0) for row in twin.annotated.expressions}
        for row in (row for scene in drawn for row in scene.annotated.expressions):
            if kept := coin.choice([row, twins.get(row["id"])]):
                stored.append(kept)
    for name, sample in (("stream", streamed), ("`unanswerable` config", stored)):
        without = [row for row in sample if "status" in row]
        has_none = guessed_from_text([row["expression"] for row in sample], ["status" in row for row in sample])
        reason = guessed_from_text([row["expression"] for row in without], [row["pairs"] > 0 for row in without])
        print(f"The {name}: whether a row has a referent, {has_none}; why it has none, {reason}", flush=True)


def main() -> None:
    parts = {"solver": (solver, 10_000), "memory": (memory, 100_000), "speed": (speed, 2000), "text": (text, 4000)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--rows", type=int)
    parser.add_argument("--objects", help="the stream's option, as in 3-6")
    arguments = parser.parse_args()
    measure, rows = parts[arguments.part]
    measure(arguments.rows or rows, arguments.objects)


if __name__ == "__main__":
    main()
