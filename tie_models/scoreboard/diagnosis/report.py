"""A diagnosis as blocks, for its page, its Markdown, its LaTeX and its card."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tie_models.scoreboard.diagnosis.findings import TWINS
from tie_models.scoreboard.example_pages import answer_picture
from tie_models.scoreboard.interface import ReferringRow
from tie_models.scoreboard.measures.judging import CAUSES
from tie_models.scoreboard.measures.records import ScoredRow
from tie_models.scoreboard.reporting import LEVEL, WORDS, breakdown_blocks
from vl_common.outputs.charts import Bar, BarChart
from vl_common.outputs.documents import (
    Block,
    Caution,
    Glossary,
    Heading,
    Panels,
    Table,
    Verdict,
    to_markdown,
    without_pictures,
)
from vl_common.outputs.drawing import LEGEND
from vl_common.outputs.text import MISSING, counted, interval_text, number_text, p_value_text
from vl_common.seeds import Stream

_DEMANDS = {
    "plain": "find a described object",
    "named": "pick a side",
    "explicit": "read a comparison",
    "implicit": "make the comparison",
    TWINS: "get both twins right",
}
_WORDS = {
    "plain": ("Plain text", "It describes the referent alone: 'the small red rubber cylinder'."),
    "named": ("Named text", "It names the pair, and then a side: 'the left one of the two red objects'."),
    "tie": ("TIE", "A method that fills the value into an implicit text, before a grounder looks for the box."),
    TWINS: (
        "Twins",
        "Two scenes with one sentence and one layout, where the fewest changes of attribute give another referent. "
        "No rule that ignores attributes gets both right. The two count as one image in an interval.",
    ),
}
_TWINS_SHOWN = 6

Diagnosis = Mapping[str, Any]
"""What diagnosis.json holds."""


def step_words(steps: Collection[str]) -> dict[str, str]:
    """Explain these steps or texts, for a page's glossary."""
    return dict(entry for step, entry in _WORDS.items() if step in steps)


def twin_blocks(answers: Sequence[ScoredRow], dataset: Sequence[ReferringRow]) -> list[Block]:
    """Show a seeded sample of twins side by side, right or wrong, with the model's answers to the implicit text."""
    rows, images = {row.id: row for row in answers if row.hit is not None}, {row.id: row.image for row in dataset}
    twins = [(row, rows[row.label.twin]) for row in rows.values() if row.label.twin in rows and row.id == row.cluster]
    blocks: list[Block] = []
    for number, both in enumerate(Stream("twins").shuffled(twins)[:_TWINS_SHOWN], 1):
        pictures = [
            answer_picture(images[row.id](), row.label.bbox, row, f"pictures/twins-{number}{side}.png", f"Twin {side}")
            for row, side in zip(both, "ab", strict=True)
        ]
        blocks += [Heading(both[0].expression, 3), Panels(pictures), f"The rows are {both[0].id} and {both[1].id}."]
    return [Heading("Twins"), f"This is a seeded sample, right or wrong. {LEGEND}", *blocks] if blocks else []


def steps_chart(diagnosis: Diagnosis) -> BarChart:
    steps = diagnosis["steps"]
    bars = [Bar(name, step, _DEMANDS[name], chance=step["chance"]) for name, step in steps.items()]
    return BarChart("steps", "Accuracy (%) at each step, on the same rows", bars)


def _steps_table(diagnosis: Diagnosis, title: str) -> Table:
    rows = []
    for name, step in diagnosis["steps"].items():
        drop = step["drop"]
        tested = [interval_text(drop), p_value_text(drop["p_holm"])] if drop else [MISSING] * 2
        above = MISSING if step["low"] is None else "yes" if step["above_chance"] else "not measurably"
        rows.append([name, interval_text(step), *tested, number_text(step["chance"]), above])
    caption = f"{title}: accuracy (%) at each step, and the paired drop from the step before, with 95% intervals."
    return Table(["Step", "Accuracy", "Drop", "Holm's p", "Chance", "Above chance"], rows, caption)


def _misses_table(diagnosis: Diagnosis, causes: Sequence[str]) -> Table:
    rows = [[step, *(f"{own.get(cause, 0):,}" for cause in causes)] for step, own in diagnosis["causes"].items()]
    return Table(["Step", *map(str.capitalize, causes)], rows, "Misses by cause, in rows.")


def diagnosis_blocks(diagnosis: Diagnosis, twins: Sequence[Block] = ()) -> list[Block]:
    """Lay out a diagnosis: one sentence and one chart, and then the evidence."""
    title = f"{diagnosis['name']} on {diagnosis['data']} (config {diagnosis['config']}, split {diagnosis['split']})"
    causes = [cause for cause in CAUSES if any(cause in own for own in diagnosis["causes"].values())]
    given = " The model was given every object's true box, and only had to choose." * diagnosis["given_true_boxes"]
    words = {
        "Brackets": f"These are {diagnosis['method']}.",
        "Drop": "The points lost since the step before, on the same rows. It is claimed only where Holm's p, which "
        f"allows for the number of steps, is below {LEVEL}.",
        "Chance": "What picking one of the objects at random would score.",
    }
    words |= WORDS | step_words(diagnosis["steps"]) | {cause.capitalize(): CAUSES[cause] for cause in causes}
    findings = {finding["weakness"].capitalize(): finding["sentence"] for finding in diagnosis["findings"]}
    found: list[Block] = [Heading("Findings"), Glossary(findings)] if findings else []
    misses: list[Block] = [Heading("Misses by cause", 3), _misses_table(diagnosis, causes)] if causes else []
    return [
        Heading(title, 1),
        Verdict(diagnosis["sentence"]),
        steps_chart(diagnosis),
        f"Each step asks for the same referents, in {counted(diagnosis['rows'], 'row')}, and adds one demand.{given}",
        *map(Caution, diagnosis["warnings"]),
        *found,
        Heading("Step by step"),
        _steps_table(diagnosis, title),
        "One row's texts are:",
        Glossary(diagnosis["example"]),
        Heading("In detail"),
        *breakdown_blocks(diagnosis["groups"], {"chance": diagnosis["chance"]}, "objects", "Step"),
        *misses,
        *twins,
        Heading("What ran"),
        diagnosis["description"],
        Heading("Words on this page"),
        Glossary(words),
    ]


def diagnosis_markdown(diagnosis: Diagnosis) -> str:
    """Write what `diagnose` returns as Markdown, without its charts and pictures.

    Example:
        print(diagnosis_markdown(diagnose("clevr-implicit", "google/siglip-base-patch16-224")))
    """
    return to_markdown(without_pictures(diagnosis_blocks(diagnosis)))
