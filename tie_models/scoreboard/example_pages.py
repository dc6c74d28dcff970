"""Shows answers on their images, like the paper's Figure 4."""

from collections.abc import Mapping, Sequence

from PIL import Image

from tie_models.runs import Stage
from tie_models.scoreboard.interface import ImageLoader
from tie_models.scoreboard.measures.judging import answer_name
from tie_models.scoreboard.measures.records import Answer, Box, EvaluationResults, ScoredRow
from tie_models.scoreboard.paper_tables import ARM_NAMES, Parameters, grounder_name
from tie_models.scoreboard.report import cautions, what_ran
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
    verdict = "right" if answer.hit else f"wrong ({answer.cause})"
    return Illustration.of(name, f"{caption}: {verdict}", drawn)


def example_blocks(row: ScoredRow, image: Image.Image, family: str, number: int, sizes: Parameters) -> list[Block]:
    """Show a training run's first two answers to a row, and what its stages said."""
    answers = {arm: answer for arm in ARM_NAMES if (answer := (row.answers or {}).get(answer_name(Stage(family, arm))))}
    pictures = [
        answer_picture(image, row.label.bbox, answer, f"example-{number}-{arm}.png", grounder_name(family, arm, sizes))
        for arm, answer in list(answers.items())[:2]
    ]
    texts = {"Row": row.id, "True values": ", ".join(row.label.values or ())}
    if row.predicted:
        texts["Prompt"] = row.predicted.prompt or ""
        texts |= {strategy.capitalize(): ", ".join(values) for strategy, values in row.predicted.values.items()}
    return [Heading(row.expression, 3), Panels(pictures), Glossary(texts)]


def _reply_blocks(row: ScoredRow, image: Image.Image, name: str, number: int) -> list[Block]:
    """Show the one answer of a model that is no training run, with what it read and what it replied."""
    picture = answer_picture(image, row.label.bbox, row, f"example-{number}.png", name)
    texts = {"Row": row.id, "Text": row.text or row.expression, "Reply": row.reply or row.reason or ""}
    return [Heading(row.expression, 3), Panels([picture]), Glossary(texts)]


def examples_page(rows: Sequence[ScoredRow], images: Mapping[str, ImageLoader], results: EvaluationResults) -> str:
    """Write the page of `tie evaluate --examples`. `images` has a loader for each `image_id`."""
    blocks: list[Block] = [
        Heading(f"{results.credited_name} on {results.data} (config {results.config}, split {results.split})", 1),
        f"This is a seeded sample of the answers, right or wrong. {what_ran(results)}",
        LEGEND,
        *map(Caution, cautions(results)),
    ]
    if results.best_grounder:
        blocks.append("The prompt is the expression with a mask for each value. Each strategy's words follow it.")
    for number, row in enumerate(Stream("examples").shuffled(rows)[:PAGE_EXAMPLES]):
        image = images[row.image_id]()
        if results.best_grounder:
            blocks += example_blocks(row, image, results.best_grounder, number, results.parameters)
        else:
            blocks += _reply_blocks(row, image, results.name, number)
    return to_html(blocks)
