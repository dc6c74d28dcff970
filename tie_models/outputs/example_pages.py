"""Predictions on their images, like the paper's Figure 4."""

from collections.abc import Callable, Sequence

from PIL import Image

from tie_models.measures.records import Results, ScoredRow
from tie_models.outputs.report import ARM_NAMES
from vl_common.outputs.documents import Block, Heading, Illustration, Panels, Table, to_html
from vl_common.outputs.drawing import LEGEND, with_boxes
from vl_common.seeds import Stream

PAGE_EXAMPLES = 12
LONGEST_SIDE = 480


def example_blocks(row: ScoredRow, image: Image.Image, family: str, number: int) -> list[Block]:
    """Show a training run's first two answers to a row, and what its stages said."""
    pictures, answers = [], {name: each for name, each in (row.answers or {}).items() if name.startswith(f"{family}/")}
    for name, answer in list(answers.items())[:2]:
        arm, verdict = name.partition("/")[2], "right" if answer.hit else f"wrong ({answer.cause})"
        drawn = with_boxes(image, truth=row.label.bbox, answer=answer.bbox)
        drawn.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        pictures.append(
            Illustration.of(f"example-{number}-{arm}.png", f"{family.upper()} ({ARM_NAMES[arm]}): {verdict}", drawn)
        )
    texts = [["True values", ", ".join(row.label.values or ())]]
    if row.predicted:
        texts.insert(0, ["Prompt", row.predicted.prompt])
        texts += [[strategy.capitalize(), ", ".join(values)] for strategy, values in row.predicted.values.items()]
    return [Heading(row.expression, 3), Panels(pictures), Table(["Row", row.id], texts)]


def examples_page(rows: Sequence[ScoredRow], image_of: Callable[[str], Image.Image], results: Results) -> str:
    blocks: list[Block] = [
        Heading(f"TIE on {results.data}", 1),
        f"A seeded sample, right or wrong. Preset: {results.preset}. Prompt designer: {results.designer}.",
        LEGEND,
    ]
    for number, row in enumerate(Stream("examples").shuffled(rows)[:PAGE_EXAMPLES]):
        blocks += example_blocks(row, image_of(row.image_id), str(results.best_grounder), number)
    return to_html(blocks)
