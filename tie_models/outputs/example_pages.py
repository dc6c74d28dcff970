"""Predictions on their images, like the paper's Figure 4."""

from collections.abc import Mapping, Sequence
from typing import Any

from clevr_implicit_builder.expressions.annotation import Row
from tie_models.data.examples import Examples
from tie_models.measures.metrics import box_hits
from tie_models.measures.scoring import error_kind
from tie_models.outputs.report import grounder_name
from vl_common.outputs.documents import Block, Heading, Illustration, Panels, Table, to_html
from vl_common.outputs.drawing import LEGEND, with_boxes
from vl_common.seeds import Stream

PAGE_EXAMPLES = 12
LONGEST_SIDE = 480


def example_blocks(record: Row, examples: Examples, family: str, number: int) -> list[Block]:
    predicted, label, pictures = record["predicted"], record["label"], []
    for arm, box in list(predicted["boxes"][family].items())[:2]:
        verdict = "right" if box_hits(box, label["bbox"]) else f"wrong ({error_kind(record, box)})"
        drawn = with_boxes(examples.image(record["image_id"]), truth=label["bbox"], answer=box)
        drawn.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        pictures.append(
            Illustration.of(f"example-{number}-{arm}.png", f"{grounder_name(family, arm)}: {verdict}", drawn)
        )
    texts = [["Prompt", predicted["prompt"]], ["True values", ", ".join(label["values"])]]
    texts += [[strategy.capitalize(), ", ".join(values)] for strategy, values in predicted["values"].items()]
    return [
        Heading(record["expression"], 3),
        Panels(pictures),
        Table(["Row", record["id"]], texts),
    ]


def examples_page(records: Sequence[Row], examples: Examples, results: Mapping[str, Any]) -> str:
    blocks: list[Block] = [
        Heading(f"TIE on {results['data']}", 1),
        f"A seeded sample, right or wrong. Preset: {results['preset']}. Prompt designer: {results['designer']}.",
        LEGEND,
    ]
    for number, record in enumerate(Stream("examples").shuffled(records)[:PAGE_EXAMPLES]):
        blocks += example_blocks(record, examples, results["best_grounder"], number)
    return to_html(blocks)
