"""Selects random scenes so that their expressions fill the paper's Table 2 exactly.

That table counts rows by cell: a kind of comparison and its number of attributes, such as same-2. All rows of a build
stand in one queue of cells, ordered so that every stretch of it has the table's proportions.
A block of images takes its own stretch and its own random stream, so blocks can be made in any order,
on any machine.
"""

from collections.abc import Iterator, Sequence
from functools import cache

from clevr_implicit_builder.expressions.annotation import Annotator, referents
from clevr_implicit_builder.expressions.comparisons import PAPER_IMAGES, TABLE_2, Cell, Comparison, unique_comparisons
from clevr_implicit_builder.expressions.recipe import Recipe
from clevr_implicit_builder.scenes.scene import WIDTH, SceneObject
from clevr_implicit_builder.scenes.vocabulary import SPLITS
from clevr_implicit_builder.sources.construction import recipe_scenes, twin_scenes
from clevr_implicit_builder.sources.sampling import Drawn, arrange, draw_objects
from vl_common.seeds import Stream

Choice = tuple[list[SceneObject], list[Comparison]]

PAPER_ROWS = sum(TABLE_2.values())
ROUND: tuple[Cell, ...] = (
    *(("different", 3), ("same", 4), ("different", 4)),
    *(("same", 1), ("same", 2), ("different", 2), ("same", 3)),
)
MAX_DRAWS = 20_000
"""The most draws for one image, after which what is left of the queue is taken to be impossible."""
LOOKAHEAD = 28
"""How far down the queue a scene's other comparisons may reach."""

# The rare cells need small scenes. Left alone, those scenes would fill the plentiful cells as well, which would
# make them easier than in random scenes. These settings keep each cell's mean scene size near its natural one.
PLENTIFUL: tuple[Cell, ...] = (("same", 2), ("same", 3))
SMALL_SCENE = 6
SHARE_FROM_SMALL_SCENES = 0.3

HARD_SIZES = range(8, 11)
HARD_CELLS: tuple[Cell, ...] = (("same", 2), ("same", 3), ("same", 4), ("different", 4))
"""The cells of the `hard` config. The others almost never occur among so many objects."""


@cache
def _queue() -> list[Cell]:
    """List Table 2's rows in an order in which any two neighbours can share a scene.

    A pair that agrees on everything satisfies every other `same` comparison, so same-4 never shares a scene
    with another `same` row. Likewise for different-4.
    """
    rounds, queue = max(TABLE_2.values()), []
    for number in range(rounds):
        due = [cell for cell in ROUND if ((number + 1) * TABLE_2[cell]) // rounds > (number * TABLE_2[cell]) // rounds]
        if ("same", 4) not in due:
            due[1], due[2] = due[2], due[1]
        queue += due
    return queue


def rows_before(image: int) -> int:
    """Count the rows that the first `image` images hold."""
    return (2 * image * PAPER_ROWS + PAPER_IMAGES) // (2 * PAPER_IMAGES)


def split_ranges(images: int) -> dict[str, range]:
    """Share the images' numbers among the splits, 60/20/20."""
    held_out = max(1, round(images / 5))
    cuts = 0, images - 2 * held_out, images - held_out, images
    return {split: range(cuts[k], cuts[k + 1]) for k, split in enumerate(SPLITS)}


def _wanted(comparisons: Sequence[Comparison], queue: Sequence[Cell]) -> list[Comparison]:
    """Keep the comparisons that the head of the queue can use, or none if none fills its first place."""
    offered, taken = list(comparisons), []
    for place, cell in enumerate(queue[:LOOKAHEAD]):
        match = next((comparison for comparison in offered if comparison.cell == cell), None)
        if match:
            offered.remove(match)
            taken.append(match)
        elif place == 0:
            break
    return taken


def _draw_for(queue: Sequence[Cell], images_left: int, stream: Stream) -> Choice | None:
    # The average is just under two rows an image, so two always suffice to catch up.
    fewest = 2 if len(queue) * PAPER_IMAGES > images_left * PAPER_ROWS else 1
    most = len(queue) - (images_left - 1)
    for _ in range(MAX_DRAWS):
        objects = draw_objects(stream)
        offered = [
            comparison
            for comparison in unique_comparisons(objects)
            if len(objects) >= SMALL_SCENE
            or comparison.cell not in PLENTIFUL
            or comparison.cell == queue[0]
            or stream.random() < SHARE_FROM_SMALL_SCENES
        ]
        if len(offered) >= fewest and len(taken := _wanted(stream.shuffled(offered), queue)[:most]) >= fewest:
            return objects, taken
    return None


def choose_objects(numbers: range, stream: Stream) -> list[Choice]:
    """Choose for each image its objects and at least one comparison, which together fill their stretch."""
    while True:
        queue = [_queue()[row % PAPER_ROWS] for row in range(rows_before(numbers.start), rows_before(numbers.stop))]
        chosen: list[Choice] = []
        while queue and (choice := _draw_for(queue, len(numbers) - len(chosen), stream)):
            chosen.append(choice)
            for comparison in choice[1]:
                queue.remove(comparison.cell)
        if not queue:
            return chosen


def _annotated(image_id: str, choice: Choice, annotator: Annotator, stream: Stream) -> Drawn:
    objects, comparisons = choice
    while True:
        picture = arrange(objects, stream)
        if all(referents(picture.scene.objects, picture.boxes, comparison.pair, WIDTH) for comparison in comparisons):
            annotated = annotator.annotate(image_id, picture.scene.objects, picture.boxes, comparisons, WIDTH)
            return Drawn(annotated, picture)


def select_scenes(seed: int, numbers: range) -> Iterator[Drawn]:
    """Yield the default dataset's images with these numbers."""
    stream = Stream("scenes", seed, numbers.start)
    annotator = Annotator(stream)
    for number, choice in zip(numbers, choose_objects(numbers, stream), strict=True):
        yield _annotated(f"clevr_implicit_{seed}_{number:06d}", choice, annotator, stream)


def select_hard_scenes(seed: int, numbers: range, purpose: str) -> Iterator[Drawn]:
    """Yield crowded scenes with one row each, taking HARD_CELLS in turn. No answer plays a part in the choice."""
    stream = Stream(purpose, seed, numbers.start)
    annotator = Annotator(stream)
    for number in numbers:
        cell = HARD_CELLS[number % len(HARD_CELLS)]
        offered: list[Comparison] = []
        while not offered:
            objects = draw_objects(stream, HARD_SIZES)
            offered = [comparison for comparison in unique_comparisons(objects) if comparison.cell == cell]
        image_id = f"clevr_implicit_{seed}_{purpose}_{number:06d}"
        yield _annotated(image_id, (objects, [stream.choice(offered)]), annotator, stream)


def config_scenes(config: str, seed: int, numbers: range, recipe: Recipe, purpose: str) -> Iterator[Drawn]:
    """Yield images of `hard` or `diagnostic`. Another `purpose` than the config's name gives other scenes like them."""
    if config == "diagnostic":
        return twin_scenes(seed, numbers, recipe, purpose)
    return (
        recipe_scenes(seed, numbers, recipe, config, purpose) if recipe else select_hard_scenes(seed, numbers, purpose)
    )
