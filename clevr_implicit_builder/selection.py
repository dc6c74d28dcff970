"""Selects random scenes so that their expressions fill the paper's Table 2 exactly.

All rows of a build stand in one queue of cells, ordered so that every stretch of it has Table 2's proportions.
A block of images takes its own stretch and its own random stream, so blocks can be made in any order,
on any machine.
"""

from collections.abc import Iterator, Sequence
from functools import cache

from clevr_implicit_builder.annotation import Annotated, Annotator, referents
from clevr_implicit_builder.comparisons import PAPER_IMAGES, TABLE_2, Cell, Comparison, unique_comparisons
from clevr_implicit_builder.render import Picture
from clevr_implicit_builder.sampling import arrange, draw_objects
from clevr_implicit_builder.scene import WIDTH
from clevr_implicit_builder.vocabulary import SPLITS
from vl_common.seeds import Stream

PAPER_ROWS = sum(TABLE_2.values())
LOOKAHEAD = 28
"""How far down the queue a scene's other comparisons may reach."""

# The rare cells need small scenes. Left alone, those scenes would fill the plentiful cells as well, which would
# make them easier than in random scenes. These settings keep each cell's mean scene size near its natural one.
PLENTIFUL: tuple[Cell, ...] = (("same", 2), ("same", 3))
SMALL_SCENE = 6
SHARE_FROM_SMALL_SCENES = 0.3

HARD_SIZES = range(8, 11)
HARD_CELLS: tuple[Cell, ...] = (("same", 2), ("same", 3), ("same", 4), ("different", 4))
"""The other cells almost never occur among so many objects."""


@cache
def _queue() -> list[Cell]:
    ranked = sorted(((2 * k + 1) / count, cell) for cell, count in TABLE_2.items() for k in range(count))
    return [cell for _, cell in ranked]


def rows_before(image: int) -> int:
    """How many rows the first `image` images hold."""
    return (2 * image * PAPER_ROWS + PAPER_IMAGES) // (2 * PAPER_IMAGES)


def split_ranges(images: int) -> dict[str, range]:
    """The image numbers of each split: 60/20/20."""
    held_out = max(1, round(images / 5))
    cuts = 0, images - 2 * held_out, images - held_out, images
    return {split: range(cuts[k], cuts[k + 1]) for k, split in enumerate(SPLITS)}


def _wanted(comparisons: Sequence[Comparison], queue: Sequence[Cell]) -> list[Comparison]:
    """The comparisons that the head of the queue can use. Empty unless one fills its first place."""
    offered, taken = list(comparisons), []
    for place, cell in enumerate(queue[:LOOKAHEAD]):
        match = next((comparison for comparison in offered if comparison.cell == cell), None)
        if match:
            offered.remove(match)
            taken.append(match)
        elif place == 0:
            break
    return taken


def _nameable(comparisons: Sequence[Comparison], picture: Picture) -> bool:
    return all(referents(picture.scene.objects, picture.boxes, c.pair, WIDTH) for c in comparisons)


def select_scenes(seed: int, numbers: range) -> Iterator[tuple[Annotated, Picture]]:
    """Yield the images with these numbers. Each has at least one row, and together they fill their stretch."""
    stream = Stream("scenes", seed, numbers.start)
    annotator = Annotator(stream)
    queue = [_queue()[row % PAPER_ROWS] for row in range(rows_before(numbers.start), rows_before(numbers.stop))]
    for number in numbers:
        images_left = numbers.stop - number
        # The average is just under two rows an image, so two always suffice to catch up.
        fewest = 2 if len(queue) * PAPER_IMAGES > images_left * PAPER_ROWS else 1
        most = len(queue) - (images_left - 1)
        while True:
            objects = draw_objects(stream)
            offered = [
                comparison
                for comparison in unique_comparisons(objects)
                if len(objects) >= SMALL_SCENE
                or comparison.cell not in PLENTIFUL
                or comparison.cell == queue[0]
                or stream.random() < SHARE_FROM_SMALL_SCENES
            ]
            if len(offered) < fewest:
                continue
            taken = _wanted(stream.shuffled(offered), queue)[:most]
            if len(taken) >= fewest and _nameable(taken, picture := arrange(objects, stream)):
                break
        for comparison in taken:
            queue.remove(comparison.cell)
        image_id = f"clevr_implicit_{seed}_{number:06d}"
        yield annotator.annotate(image_id, picture.scene.objects, picture.boxes, taken, WIDTH), picture


def select_hard_scenes(seed: int, numbers: range, purpose: str = "hard") -> Iterator[tuple[Annotated, Picture]]:
    """Yield crowded scenes with one row each, taking HARD_CELLS in turn. No answer plays a part in the choice."""
    stream = Stream(purpose, seed, numbers.start)
    annotator = Annotator(stream)
    for number in numbers:
        cell = HARD_CELLS[number % len(HARD_CELLS)]
        while True:
            objects = draw_objects(stream, HARD_SIZES)
            offered = [comparison for comparison in unique_comparisons(objects) if comparison.cell == cell]
            if offered and _nameable(taken := [stream.choice(offered)], picture := arrange(objects, stream)):
                break
        image_id = f"clevr_implicit_{seed}_{purpose}_{number:06d}"
        yield annotator.annotate(image_id, picture.scene.objects, picture.boxes, taken, WIDTH), picture
