"""Lays a diagnosis out as blocks, for its page, its Markdown, its LaTeX and its card."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from tie_models.scoreboard.breakdowns import breakdown_blocks
from tie_models.scoreboard.diagnosis.outcomes import MEANINGS, Outcome
from tie_models.scoreboard.diagnosis.records import IMPLICIT, NAMED, PLAIN, STEPS, TIE, Diagnosis, TwinCheck
from tie_models.scoreboard.measures.scoring import TWINS
from vl_common.bootstrap import SIGNIFICANCE, Difference
from vl_common.outputs.charts import Bar, BarChart
from vl_common.outputs.documents import (
    Block,
    Caution,
    Glossary,
    Heading,
    Table,
    Verdict,
    to_markdown,
    without_pictures,
)
from vl_common.outputs.text import MISSING, counted, interval_text, number_text, p_value_text

IOU = "The area that two boxes share, divided by the area that they cover together."
OUTDATED = (
    "An earlier release made this diagnosis. Its sentence names the step where the score fell, which may not be the "
    "true reason. Run tie diagnose again for findings that rest on the misses."
)
_DATASET_WORDS = {
    "Referent": "The object that a text refers to.",
    "Implicit text": "It compares objects without naming the value: 'the left one of the only two objects with the "
    "same color'. The explicit text names it: 'the same red color'.",
    "Kind": "What the text asks of the two objects, such as to be the same or to differ.",
}
_STEP_WORDS = {
    PLAIN: ("Plain text", "It describes the referent alone: 'the small red rubber cylinder'."),
    NAMED: ("Named text", "It names the pair, and then a side: 'the left one of the two red objects'."),
    TIE: ("TIE", "A method that fills the value into an implicit text, before a grounder looks for the box."),
    TWINS: (
        "Twins",
        "Two scenes with one sentence and one layout, where the fewest changes of attribute give another referent. "
        "No rule that ignores attributes gets both right. The two count as one image in an interval.",
    ),
}
_COLORS: dict[str, str] = {
    Outcome.LOOSE: "#3fc1a0",
    Outcome.PARTNER: "#f0e442",
    Outcome.ANOTHER_OBJECT: "#f08040",
    Outcome.NO_OBJECT: "#cc79a7",
    Outcome.DECLINED: "#b3a6f2",
    Outcome.NO_ANSWER: "#9aa0a8",
    Outcome.FAILED: "#dcd2c0",
}


def dataset_words(steps: Collection[str]) -> dict[str, str]:
    """Explain the words of CLEVR-Implicit, and these steps or texts, for a page's glossary."""
    return _DATASET_WORDS | dict(entry for step, entry in _STEP_WORDS.items() if step in steps)


def _step_label(step: str, diagnosis: Diagnosis) -> str:
    """Name a step, with a remark if something other than the model did a part of it."""
    if step == TIE:
        return f"{step} ({diagnosis.tie_credit})"
    return f"{step} (our code picks the side)" if diagnosis.judged_by_crops and step != PLAIN else step


def account_chart(diagnosis: Diagnosis) -> BarChart:
    """Chart each step's accuracy, followed by the points that it loses to each outcome."""
    bars = [
        Bar(
            _step_label(name, diagnosis),
            step,
            STEPS[name].demand,
            False,
            step["chance"],
            diagnosis.account.get(name, {}),
        )
        for name, step in diagnosis.steps.items()
        if name != TWINS or not diagnosis.account
    ]
    return BarChart("steps", "What became of the answers at each step, in percent of the same rows", bars, _COLORS)


def _outcomes(diagnosis: Diagnosis) -> list[Outcome]:
    return [outcome for outcome in MEANINGS if any(outcome in losses for losses in diagnosis.account.values())]


def _account_table(diagnosis: Diagnosis, title: str) -> Table:
    """Tabulate the account. A diagnosis of version 1 has none, and gives its misses by cause."""
    if not diagnosis.account:
        causes = list(dict.fromkeys(cause for counts in diagnosis.causes.values() for cause in counts))
        rows = [[step, *(f"{own.get(cause, 0):,}" for cause in causes)] for step, own in diagnosis.causes.items()]
        return Table(["Step", *map(str.capitalize, causes)], rows, "Misses by cause, in rows.", label="account")
    outcomes, rows = _outcomes(diagnosis), []
    for step, losses in diagnosis.account.items():
        points = [diagnosis.steps[step]["mean"], *(losses.get(outcome, 0) for outcome in outcomes)]
        rows.append([_step_label(step, diagnosis), *map(number_text, points)])
    caption = f"{title}: the outcomes of the answers at each step, in percent. Each line adds up to 100."
    return Table(["Step", "Right", *map(str.capitalize, outcomes)], rows, caption, label="account")


def _steps_table(diagnosis: Diagnosis, title: str) -> Table:
    rows = []
    for name, step in diagnosis.steps.items():
        drop = None if name == TWINS or diagnosis.judged_by_crops else step["drop"]
        tested = [interval_text(drop), p_value_text(drop["p_holm"])] if drop else [MISSING] * 2
        above = "yes" if step["above_chance"] else "not measurably"
        if step["low"] is None:
            above = MISSING
        rows.append([_step_label(name, diagnosis), interval_text(step), *tested, number_text(step["chance"]), above])
    caption = f"{title}: accuracy (%) at each step, and the paired drop from the step before, with 95% intervals."
    return Table(["Step", "Accuracy", "Drop", "Holm's p", "Chance", "Above chance"], rows, caption, label="steps")


def _twins_paragraph(diagnosis: Diagnosis, check: TwinCheck) -> str:
    single, both = diagnosis.steps[IMPLICIT]["mean"], diagnosis.steps[TWINS]["mean"]
    if Difference.of(check.shortfall).beats:
        reading = "Its score is measurably below that, so it tends to give both twins the same answer."
    else:
        reading = "Its score is not measurably below that."
    return (
        f"It gets both twins right in {both:.0f}% of the pairs. A model that is right on {single:.0f}% of single rows, "
        f"each by itself, would get {check.expected:.0f}%. {reading}"
    )


def _tie_paragraph(diagnosis: Diagnosis) -> str:
    drop = diagnosis.steps[TIE]["drop"]
    assert drop, "the step tie always follows the implicit text"
    gain = Difference.of(drop).swapped()
    reading = "a clear change" if gain.is_clear else "too close to call"
    return (
        f"At the step tie ({diagnosis.tie_credit}) it gets {diagnosis.steps[TIE]['mean']:.0f}%. That is "
        f"{interval_text(gain.interval, signed=True)} points from the implicit text, which is {reading}."
    )


def _opening_blocks(diagnosis: Diagnosis) -> Iterator[Block]:
    yield Verdict(diagnosis.sentence)
    yield account_chart(diagnosis)
    yield f"Each step asks for the same referents, in {counted(diagnosis.rows, 'row')}, and adds one demand."
    if diagnosis.given_true_boxes:
        yield "The model was given every object's true box, and only had to choose."
    if diagnosis.twins:
        yield _twins_paragraph(diagnosis, diagnosis.twins)
    if TIE in diagnosis.steps:
        yield _tie_paragraph(diagnosis)
    yield from diagnosis.notes
    yield from map(Caution, diagnosis.warnings if diagnosis.account else [OUTDATED, *diagnosis.warnings])
    if diagnosis.findings:
        yield Heading("Findings")
        yield Glossary({finding.weakness.capitalize(): finding.sentence for finding in diagnosis.findings})
        if diagnosis.noise and round(diagnosis.noise):
            yield f"A further {diagnosis.noise:.0f}% of the answers go astray, and no finding explains them."


def _glossary(diagnosis: Diagnosis) -> Glossary:
    words = {
        "Brackets": f"These are {diagnosis.method}.",
        "Astray": "An answer goes astray if it is on a wrong object, or on none.",
        "Drop": "The points lost since the step before, on the same rows. A negative drop is a gain.",
        "Holm's p": f"A p-value that allows for the number of steps. A drop is clear where it is below {SIGNIFICANCE}.",
        "Chance": "What picking one of the objects at random would score.",
        "IoU": IOU,
    }
    outcomes = {outcome.capitalize(): MEANINGS[outcome] for outcome in _outcomes(diagnosis)}
    return Glossary(outcomes | words | dataset_words(diagnosis.steps))


def diagnosis_blocks(diagnosis: Diagnosis, pictures: Sequence[Block] = ()) -> list[Block]:
    """Lay out a diagnosis: one sentence and one chart, then the findings and their pictures, and then the figures."""
    title = f"{diagnosis.name} on {diagnosis.data} (config {diagnosis.config}, split {diagnosis.split})"
    groups = {_step_label(step, diagnosis): scores for step, scores in diagnosis.groups.items()}
    return [
        Heading(title, 1),
        *_opening_blocks(diagnosis),
        *pictures,
        Heading("Step by step"),
        _account_table(diagnosis, title),
        _steps_table(diagnosis, title),
        "One row's texts are:",
        Glossary(diagnosis.example),
        Heading("In detail"),
        *breakdown_blocks(groups, {"chance": diagnosis.chance}, "objects", "Step"),
        Heading("What ran"),
        diagnosis.description,
        Heading("Words on this page"),
        _glossary(diagnosis),
    ]


def diagnosis_markdown(diagnosis: Diagnosis | Mapping[str, Any]) -> str:
    """Write a diagnosis as Markdown, without its charts and pictures.

    Example:
        print(diagnosis_markdown(diagnose("clevr-implicit", limit=100)))

    Args:
        diagnosis: What `diagnose` returns, or what a diagnosis.json of any version holds.
    """
    return to_markdown(without_pictures(diagnosis_blocks(Diagnosis.model_validate(diagnosis))))
