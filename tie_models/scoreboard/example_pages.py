"""Shows answers on their images, like the paper's Figure 4."""

from collections.abc import Callable, Sequence

from PIL import Image

from tie_models.scoreboard.measures.records import Answer, Box, Results, ScoredRow
from tie_models.scoreboard.report import ARM_NAMES, Parameters, cautions, grounder_name
from vl_common.outputs.documents import Block, Caution, Glossary, Heading, Illustration, Panels, to_html
from vl_common.outputs.drawing import LEGEND, with_boxes
from vl_common.seeds import Stream

PAGE_EXAMPLES = 12
LONGEST_SIDE = 480


def answer_picture(image: Image.Image, truth: Box | None, answer: Answer, name: str, caption: str) -> Illustration:
    """Draw the true box and a model's answer on the image. A point becomes a small square."""
    point = answer.point and [answer.point[0] - 4, answer.point[1] - 4, 8, 8]
    drawn = with_boxes(image, truth=truth, answer=answer.bbox or point)
    drawn.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    return Illustration.of(name, f"{caption}: {'right' if answer.hit else f'wrong ({answer.cause})'}", drawn)


def example_blocks(row: ScoredRow, image: Image.Image, family: str, number: int, sizes: Parameters) -> list[Block]:
    """Show a training run's first two answers to a row, and what its stages said."""
    answers = {arm: answer for arm in ARM_NAMES if (answer := (row.answers or {}).get(f"{family}/{arm}"))}
    pictures = [
        answer_picture(image, row.label.bbox, answer, f"example-{number}-{arm}.png", grounder_name(family, arm, sizes))
        for arm, answer in list(answers.items())[:2]
    ]
    texts = {"Row": row.id, "True values": ", ".join(row.label.values or ())}
    if row.predicted:
        texts["Prompt"] = row.predicted.prompt
        texts |= {strategy.capitalize(): ", ".join(values) for strategy, values in row.predicted.values.items()}
    return [Heading(row.expression, 3), Panels(pictures), Glossary(texts)]


def examples_page(rows: Sequence[ScoredRow], image_of: Callable[[str], Image.Image], results: Results) -> str:
    """Write the page of `tie evaluate --examples`."""
    blocks: list[Block] = [
        Heading(f"TIE on {results.data} (config {results.config}, split {results.split})", 1),
        f"A seeded sample, right or wrong. Preset: {results.preset}. Prompt designer: {results.designer}.",
        "The prompt is the expression with a mask for each value. Each strategy's words for the masks follow it.",
        LEGEND,
        *map(Caution, cautions(results)),
    ]
    for number, row in enumerate(Stream("examples").shuffled(rows)[:PAGE_EXAMPLES]):
        blocks += example_blocks(row, image_of(row.image_id), str(results.best_grounder), number, results.parameters)
    return to_html(blocks)
