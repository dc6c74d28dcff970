"""Chooses and draws the pictures by which a reader can check a diagnosis's leading finding."""

from collections.abc import Mapping, Sequence

from tie_models.scoreboard.diagnosis.findings import Analysis, looks_of
from tie_models.scoreboard.diagnosis.outcomes import read_outcome
from tie_models.scoreboard.diagnosis.records import Answers
from tie_models.scoreboard.diagnosis.steps import twin_places
from tie_models.scoreboard.interface import ReferringRow
from tie_models.scoreboard.measures.records import ScoredRow
from vl_common.outputs.documents import Block, Heading, Illustration, Panels
from vl_common.outputs.drawing import with_boxes, with_rings
from vl_common.outputs.text import counted, joined
from vl_common.seeds import Stream

_EXAMPLES = 4
_LONGEST_SIDE = 640
_LONGEST_REPLY = 80
_LEGEND = "The referent is green, the other object of the pair is white, and the model's answer is magenta."
_RING = "A yellow ring marks what differs between two twins."


def _changes(row: ReferringRow, twin: ReferringRow) -> dict[int, str]:
    """Say, for each object that differs in the twin scene, what it is here and what it is there."""
    changes = {}
    for place, (own, other) in enumerate(zip(looks_of(row.annotations), looks_of(twin.annotations), strict=True)):
        if names := [name for name in own if own[name] != other[name]]:
            here, there = (" ".join(str(look[name]) for name in names) for look in (own, other))
            changes[place] = f"{here} here ({there} in the twin)"
    return changes


def _picture(answer: ScoredRow, dataset: Mapping[str, ReferringRow], name: str) -> Illustration:
    """Draw the pair and the answer on a row's image, and ring what differs in its twin. A point becomes a square."""
    row, label = dataset[answer.id], answer.label
    changes = _changes(row, dataset[label.twin]) if label.twin and label.twin in dataset else {}
    ringed = with_rings(row.image(), [(label.boxes or [])[place] for place in changes])
    point = answer.point and [answer.point[0] - 4, answer.point[1] - 4, 8, 8]
    drawn = with_boxes(ringed, truth=label.bbox, answer=answer.bbox or point, others=[label.partner])
    drawn.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    sentences = [f"“{answer.text or answer.expression}”", f"Outcome: {read_outcome(answer).outcome}."]
    if answer.reply and not (answer.bbox or answer.point):
        sentences.append(f"The reply ends: “{answer.reply[-_LONGEST_REPLY:]}”")
    if changes:
        sentences.append(f"Ringed: {joined(list(changes.values()))}.")
    return Illustration.of(name, " ".join(sentences), drawn)


def _rows_to_show(answers: Answers, analysis: Analysis) -> tuple[Sequence[ScoredRow], list[int], str]:
    """Give one step's answers, the indices of those to sample from, and words that say which these are."""
    if analysis.weaknesses:
        leading = analysis.weaknesses[0]
        text, places = analysis.steps[leading.step], leading.evidence.explained[leading.step].nonzero()[0].tolist()
        return answers[text], places, f"the {counted(len(places), 'miss')} on {text} text that show '{leading.name}'"
    text = analysis.steps[-1]
    if places := [place for place, row in enumerate(answers[text]) if not row.hit]:
        return answers[text], places, f"the {counted(len(places), 'miss')} on {text} text"
    return answers[text], list(range(len(answers[text]))), f"the answers to {text} text, which are all right"


def picture_blocks(answers: Answers, analysis: Analysis, rows: Sequence[ReferringRow]) -> list[Block]:
    """Show a seeded sample of the misses behind the leading finding, at its step, each beside its twin."""
    answered, places, which = _rows_to_show(answers, analysis)
    dataset, twins = {row.id: row for row in rows}, twin_places(answered)
    one_for_each_image = {answered[place].cluster: place for place in places}
    legend = f"Each is followed by its twin. {_LEGEND} {_RING}" if twins else _LEGEND
    blocks: list[Block] = [Heading("See for yourself"), f"This is a seeded sample of {which}. {legend}"]
    for number, place in enumerate(Stream("examples").shuffled(one_for_each_image.values())[:_EXAMPLES], 1):
        shown = [answered[place], answered[twins[place]]] if twins else [answered[place]]
        names = [f"pictures/example-{number}{letter}.png" for letter in "ab"]
        pictures = [_picture(answer, dataset, name) for answer, name in zip(shown, names, strict=False)]
        blocks += [Heading(f"Example {number}", 3), Panels(pictures), f"Rows: {joined([row.id for row in shown])}."]
    return blocks
