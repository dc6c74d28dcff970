"""Pictures of rows on which the models disagree."""

from collections.abc import Sequence

from clevr_implicit_builder.expressions.annotation import Row
from tie_models.data.examples import Examples
from tie_models.measures.answers import cause_of_miss
from tie_models.scoreboard.comparison.entrants import Entrant
from vl_common.outputs.documents import Block, Heading, Illustration, Panels
from vl_common.outputs.drawing import with_boxes
from vl_common.seeds import Stream

MOST_ROWS = 8
MOST_PANELS = 6


def rows_to_show(disputed: Sequence[Row]) -> list[Row]:
    """A seeded sample, with one row for an image."""
    by_image = {record["image_id"]: record for record in Stream("disagreements").shuffled(disputed)}
    return list(by_image.values())[:MOST_ROWS]


def row_blocks(record: Row, entrants: Sequence[Entrant], examples: Examples, number: int) -> list[Block]:
    """A panel for each model. Of many, the first that are right and the first that are wrong."""
    causes = {each.name: cause_of_miss(each.boxes[record["id"]], record["label"]) for each in entrants}
    right, wrong = ([name for name, cause in causes.items() if bool(cause) == missed] for missed in (False, True))
    right = right[: max(MOST_PANELS // 2, MOST_PANELS - len(wrong))]
    shown = [each for each in entrants if each.name in (*right, *wrong[: MOST_PANELS - len(right)])]
    verdicts = [f"{each.name}: " + (f"wrong ({causes[each.name]})" if causes[each.name] else "right") for each in shown]
    image, pictures = examples.image(record["image_id"]), []
    for place, (each, verdict) in enumerate(zip(shown, verdicts, strict=True), 1):
        drawn = with_boxes(image, truth=record["label"]["bbox"], answer=each.boxes[record["id"]])
        drawn.thumbnail((480, 480))
        pictures.append(Illustration.of(f"pictures/row-{number}-{place}.png", verdict, drawn))
    return [Heading(record["expression"], 3), Panels(pictures)]
