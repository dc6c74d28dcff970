"""Turns whatever a model gave into an `Answer`, and notices replies that were meant in another way than declared."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tie_models.modeling.batches import shared_batches
from tie_models.scoreboard.interface import Query, ReferringRow
from tie_models.scoreboard.measures.judging import judge
from tie_models.scoreboard.measures.records import MISSING, OK, PARSE_FAILURE, REQUEST_FAILED, Answer, Box, Protocol
from vl_common.boxes import HIT_IOU, iou
from vl_common.models.protocol import Failure, Reply
from vl_common.replies import BoxFormat, declines, find_boxes, find_points, read_choice
from vl_common.replies.box_formats import EVERY_FORMAT, EVERY_POINT_FORMAT
from vl_common.replies.declining import declining_status
from vl_common.replies.finding import MAX_REPLY_CHARACTERS, is_still_working, plain

_PIXELS = BoxFormat("xywh")
_MOST_ROWS_TRIED = 500
_LEAST_GAIN, _LEAST_RATIO = 10, 3
"""Another format is named if it gains this many points, and multiplies the accuracy by this much."""
_LEAST_RATIO_OF_POINTS = 1.5
"""A point in the wrong format still lands in a large box quite often."""


def as_json(value: Any) -> str:
    """Write what a function returned as JSON. Arrays become lists, and a result object keeps its box and its status."""

    def simpler(item: Any) -> Any:
        if isinstance(item, Mapping):
            return dict(item)
        return repr(item) if (simple := plain(item)) is item else simple

    return json.dumps(value, default=simpler, skipkeys=True, ensure_ascii=False)


def _kept(given: Any) -> str | None:
    """Return the text to store. A long reply keeps its start and its end, where the answer is."""
    if given is None:
        return None
    text, half = given if isinstance(given, str) else as_json(given), MAX_REPLY_CHARACTERS // 2
    text = text.encode("utf-8", "backslashreplace").decode()  # UTF-8 holds no lone surrogate
    return text if len(text) <= MAX_REPLY_CHARACTERS else f"{text[: half - 1]}…{text[-half:]}"


def _in_pixels(
    numbers: Sequence[float], convention: BoxFormat, size: Sequence[int], shown: Sequence[int] | None
) -> list[float] | None:
    """Return a box or a point in the pixels of the whole image, of which the model may have seen a smaller copy."""
    width, height = shown or size
    found = convention.to_pixels(numbers, (width, height))
    scales = [size[0] / width, size[1] / height] * 2
    return found and [round(value * scale, 3) for value, scale in zip(found, scales, strict=False)]


def _chosen(given: Any, drawn: Box | None, candidates: Sequence[Box], first_number: int) -> Box | None:
    """Return the candidate that has the given number, or else the one that the drawn box is on."""
    if drawn:
        nearest = max(candidates, key=lambda box: iou(drawn, box))
        return nearest if iou(drawn, nearest) >= HIT_IOU else drawn
    number = read_choice(given)
    return (
        candidates[number - first_number]
        if number is not None and 0 <= number - first_number < len(candidates)
        else None
    )


def read_answer(
    outcome: Any,
    query: Query,
    protocol: Protocol,
    convention: BoxFormat | None,
    *,
    shown: Sequence[int] | None = None,
    first_number: int = 0,
    decode: Callable[[str], Any] = str,
) -> Answer:
    """Read one reply, or any value that a function or a file gave, under a protocol.

    Args:
        convention: The format of its numbers. Without one, a choice can only be a number.
        shown: The size at which the model saw the image, if that was another.
        first_number: The number of the query's first candidate.
        decode: Gives the value that a `Reply`'s text stands for.
    """
    if isinstance(outcome, Failure):
        return Answer(protocol=protocol, text=query.text, status=REQUEST_FAILED, reason=outcome.reason)
    given, cut_short = (
        (decode(outcome.text), bool(outcome.cut_short)) if isinstance(outcome, Reply) else (outcome, False)
    )
    answer = Answer(protocol=protocol, text=query.text, reply=_kept(given), cut_short=cut_short)
    answer.reused = isinstance(outcome, Reply) and outcome.reused
    answer.shown_size = list(shown) if shown and tuple(shown) != query.size else None
    if declining_status(given):  # a box beside such a status is only a best guess, and a hit would not be earned
        answer.status, answer.declined = MISSING, True
        return answer
    found = find_points(given) if protocol == "point" else find_boxes(given)
    place = _in_pixels(found[0], convention, query.size, shown) if found and convention else None
    if protocol == "point":
        answer.point = place
    elif protocol == "choice":
        answer.bbox = (
            None if found and convention and not place else _chosen(given, place, query.candidates, first_number)
        )
    else:
        answer.bbox, answer.boxes_in_reply = place, len(found)
    is_answered = bool(answer.bbox or answer.point)
    # A reply that broke off might yet have given an answer, and words beside a point or a number do not decline.
    answer.declined = not cut_short and (protocol == "box" or not is_answered) and declines(given)
    answer.status = OK if is_answered else MISSING if getattr(given, "bbox", given) is None else PARSE_FAILURE
    return answer


def ask_pipeline(
    pipeline: Callable[[Sequence[Query]], list[Any]],
    queries: Sequence[Query],
    protocol: Protocol = "box",
    convention: BoxFormat = _PIXELS,
    batch_size: int = 1,
) -> list[Answer]:
    """Read the boxes that one of our own pipelines gives. Under a launcher the processes share the batches."""

    def answer(batch: Sequence[Query]) -> list[Answer]:
        given = pipeline(batch)
        return [read_answer(each, query, protocol, convention) for each, query in zip(given, batch, strict=True)]

    return shared_batches(answer, queries, "Predicting", batch_size)


def holds_answer(text: str, protocol: Protocol) -> bool:
    """Say whether a reply had given its answer by the time that it was cut short."""
    if is_still_working(text):
        return False
    if protocol == "choice":
        return read_choice(text) is not None
    return bool(find_points(text) if protocol == "point" else find_boxes(text))


def is_a_point(answer: Answer) -> bool:
    """Say whether a reply gave a point where a box was expected."""
    return answer.protocol == "box" and answer.status == PARSE_FAILURE and bool(find_points(answer.reply))


def likelier_format(
    declared: BoxFormat, answers: Sequence[Answer], rows: Sequence[ReferringRow]
) -> dict[str, Any] | None:
    """Name the format in which the replies would score far higher, with both accuracies. It is never switched to."""
    replied = [(answer, row) for answer, row in zip(answers, rows, strict=True) if answer.reply and row.label.bbox]
    replied = replied[:: 1 + len(replied) // _MOST_ROWS_TRIED]
    are_points = declared.layout in ("xy", "yx")
    find, formats = (find_points, EVERY_POINT_FORMAT) if are_points else (find_boxes, EVERY_FORMAT)
    tried = [(found[0], answer, row) for answer, row in replied if (found := find(answer.reply))]

    def fit(convention: BoxFormat) -> tuple[float, float]:
        """The accuracy in percent, and the sum of the IoUs, which tells 1000 from 1024 where hits do not."""
        judged = []
        for numbers, answer, row in tried:
            place = _in_pixels(numbers, convention, row.size, answer.shown_size)
            judged.append(judge(Answer(point=place) if are_points else Answer(bbox=place), row.label))
        return 100 * sum(bool(each.hit) for each in judged) / len(tried), sum(each.iou or 0 for each in judged)

    ratio = _LEAST_RATIO_OF_POINTS if are_points else _LEAST_RATIO
    if not tried or (accuracy := fit(declared)[0]) * ratio > 100:
        return None
    fits = {convention: fit(convention) for convention in formats}
    far_better = [each for each in fits if fits[each][0] >= max(ratio * accuracy, accuracy + _LEAST_GAIN)]
    if not far_better:
        return None
    best = max(far_better, key=lambda each: fits[each][0 if are_points else 1])
    return {"box_format": str(best), "accuracy": fits[best][0], "declared_accuracy": accuracy, "rows": len(tried)}
