"""Judges an answer against its row's label: its IoU, whether it is a hit, and the cause of a miss."""

from collections.abc import Collection

from clevr_implicit_builder.checks.baselines import from_named_side
from clevr_implicit_builder.scenes.rows import DatasetRow
from clevr_implicit_builder.scenes.schema import candidates_of
from tie_models.runs import Stage, arms_of
from tie_models.scoreboard.measures.records import REQUEST_FAILED, Answer, Box, Label, TieOutput
from vl_common.boxes import HIT_IOU, contains, iou

PARTNER, ANOTHER_OBJECT, NO_OBJECT, ELSEWHERE = "partner", "another object", "no object", "elsewhere"
DECLINED, NO_ANSWER, NOT_DECLINED = "declined", "no readable answer", "not declined"
CAUSES = {
    PARTNER: "The answer is the other object of the right pair, so only the side is wrong.",
    ANOTHER_OBJECT: "The answer is an object outside the pair.",
    NO_OBJECT: "The answer is on no object. A loose box around the right one counts here.",
    ELSEWHERE: "The answer is not on the referent, and the other objects' boxes are not known.",
    DECLINED: "The model said that nothing fits, though something does.",
    NO_ANSWER: "The answer is missing, or none can be read from the reply.",
    NOT_DECLINED: "Nothing fits the text, and the model did not say so.",
    REQUEST_FAILED: "The request got no reply, or the reply reached the limit on tokens before any answer.",
}
"""Why an answer is a miss, each with a sentence for the reader."""


def label_of(row: DatasetRow) -> Label:
    """Return all that judging needs of a row of CLEVR-Implicit."""
    copied = ("bbox", "kind", "attributes", "values", "side", "prompt", "status", "twin")
    boxes = [thing["bbox"] for thing in row["objects"]]
    pair = {"partner": boxes[row["partner"]], "outermost": from_named_side(row)[0]} if "partner" in row else {}
    own = {name: row.get(name) for name in copied}
    return Label.model_validate({**own, **pair, "boxes": boxes, "candidates": list(candidates_of(row))})


def is_on(answer: Answer, box: Box) -> bool:
    """Say whether an answer is on a box.

    A point is on a box that contains it, a drawn box is on one that it overlaps at an IoU of 0.5, and a choice is on
    the chosen box alone.
    """
    if answer.point:
        return contains(box, answer.point)
    return iou(answer.bbox or (), box) >= (0.999 if answer.protocol == "choice" else HIT_IOU)


def _cause_of_miss(answer: Answer, label: Label) -> str | None:
    """Return the one of `CAUSES` that explains the answer, or None for a hit."""
    if answer.failed:
        return REQUEST_FAILED
    if label.bbox is None:
        return None if answer.declined else NOT_DECLINED
    if answer.declined:
        return DECLINED
    if not (answer.bbox or answer.point):
        return NO_ANSWER
    if is_on(answer, label.bbox):
        return None
    if label.partner and is_on(answer, label.partner):
        return PARTNER
    if label.boxes is None:
        return ELSEWHERE
    return ANOTHER_OBJECT if any(is_on(answer, box) for box in label.boxes) else NO_OBJECT


def judge(answer: Answer, label: Label) -> Answer:
    """Return the answer with its `iou`, `hit` and `cause`.

    A request that failed is a miss. If it were left out, a model could raise its score by failing on the hard rows.

    >>> judge(Answer(bbox=[0, 0, 10, 4]), Label(bbox=[0, 0, 10, 10])).cause
    'elsewhere'
    """
    overlap = None
    if label.bbox and answer.protocol != "point":
        overlap = iou(answer.bbox, label.bbox) if answer.bbox and not answer.declined else 0.0
    cause = _cause_of_miss(answer, label)
    named = answer.answers and {name: judge(each, label) for name, each in answer.answers.items()}
    return answer.model_copy(update={"iou": overlap, "hit": cause is None, "cause": cause, "answers": named})


def answer_name(stage: Stage) -> str:
    """Return the name under which rows and scores keep a grounder's answer, such as `mdetr/tie`."""
    return f"{stage.family}/{stage.arm}"


def named_stages(names: Collection[str]) -> list[Stage]:
    """Return the grounders among the names of some answers: family by family, in the order of `ARMS`."""
    families = dict.fromkeys(name.partition("/")[0] for name in names)
    return [stage for stage in arms_of(families) if answer_name(stage) in names]


def run_answer(predicted: TieOutput, best_grounder: str | None = None) -> Answer:
    """Return a training run's answer, which holds each grounder's by name. The main one is the best's, after TIE."""
    by_stage = {
        Stage(family, arm): Answer(bbox=box, text=predicted.explicit if arm == "tie" else None)
        for family, boxes in predicted.boxes.items()
        for arm, box in boxes.items()
    }
    named = {answer_name(stage): answer for stage, answer in by_stage.items()}
    if predicted.solver:
        named["solver"] = Answer(bbox=predicted.solver)
    best = min(by_stage, key=lambda stage: (stage.family != best_grounder, stage.arm != "tie"), default=None)
    main = by_stage[best] if best else named.get("solver", Answer())
    return main.model_copy(update={"answers": named, "predicted": predicted})
