"""Turns whatever a model gave into an `Answer`, and notices replies that were meant in another way than declared."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tie_models.data.batches import shared_batches
from tie_models.scoreboard.interface import Query, ReferringRow
from tie_models.scoreboard.measures.records import (
    MISSING,
    OK,
    PARSE_FAILURE,
    REQUEST_FAILED,
    Answer,
    Box,
    LikelierFormat,
    Protocol,
)
from vl_common.boxes import HIT_IOU, iou
from vl_common.models.protocol import Failure, Reply
from vl_common.privacy import scrubbed
from vl_common.replies import (
    BoxFormat,
    PointFormat,
    Reading,
    declines,
    find_boxes,
    find_points,
    four_numbers,
    read_choice,
    read_reply,
    two_numbers,
)
from vl_common.replies.box_formats import EVERY_FORMAT, EVERY_POINT_FORMAT, NO_SIZE
from vl_common.replies.declining import withdraws_its_answer
from vl_common.replies.finding import MAX_REPLY_CHARACTERS, is_still_working, plain

_PIXELS = BoxFormat("xywh")
_MOST_ROWS_TRIED = 500
_LEAST_GAIN, _LEAST_RATIO = 10, 3
"""Another format is named if it gains this many points, and multiplies the accuracy by this much."""
_LEAST_GAIN_OF_POINTS, _LEAST_RATIO_OF_POINTS = 20, 1.5
"""The same for points. A point often lands in a box by luck, both in the declared format and in one of the others."""


def as_json(value: Any) -> str:
    """Write what a function returned as JSON. Arrays become lists, and a result object keeps its box and its status."""

    def simpler(item: Any) -> Any:
        if isinstance(item, Mapping):
            return dict(item)
        simple = plain(item)
        return repr(item) if simple is item else simple

    return json.dumps(value, default=simpler, skipkeys=True, ensure_ascii=False)


def _kept(given: Any) -> str | None:
    """Return the text to store, without local paths. A long reply keeps its start and its end, where the answer is."""
    if given is None:
        return None
    text, half = given if isinstance(given, str) else as_json(given), MAX_REPLY_CHARACTERS // 2
    text = text.encode("utf-8", "backslashreplace").decode()  # UTF-8 holds no lone surrogate
    if len(text) > MAX_REPLY_CHARACTERS:
        text = f"{text[: half - 1]}…{text[-half:]}"
    public = str(scrubbed(text))
    # An answer may look like a path, as LaTeX's `x:\left[1, 2\right]` does, and it must stay readable.
    keeps_answer = public == text or all(find(public) == find(text) for find in (find_boxes, find_points))
    return public if keeps_answer else text


def _chosen(given: Any, drawn: Box | None, candidates: Sequence[Box], first_number: int) -> Box | None:
    """Return the candidate that the drawn box is on, or else the one whose number the reply gives."""
    if drawn:
        nearest = max(candidates, key=lambda box: iou(drawn, box))
        return nearest if iou(drawn, nearest) >= HIT_IOU else drawn
    number = read_choice(given)
    if number is None or not 0 <= number - first_number < len(candidates):
        return None
    return candidates[number - first_number]


def _reading_of_choice(given: Any, drawn: Reading, candidates: Sequence[Box], first_number: int) -> Reading:
    """Return the chosen candidate as a reading's box. `drawn` is the box that the reply gives in place of a number."""
    if withdraws_its_answer(given):
        return Reading(declined=True)
    if drawn.boxes_in_reply and not drawn.box:
        return Reading()
    chosen = _chosen(given, drawn.box, candidates, first_number)
    return Reading(box=chosen, declined=chosen is None and declines(given))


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
    """Return the `Answer` that a model gave to a query, not yet judged.

    Args:
        outcome: A `Reply`, a `Failure`, or any value that a function or a file gave.
        query: What the model was asked.
        protocol: Whether the answer is scored as a `box`, a `point` or a `choice`.
        convention: The format of its numbers. Without one, a choice can only be a number.
        shown: The size at which the model saw the image, if that was another.
        first_number: The number of the query's first candidate.
        decode: Gives the value that a `Reply`'s text stands for.
    """
    if isinstance(outcome, Failure):
        return Answer(protocol=protocol, text=query.text, status=REQUEST_FAILED, reason=outcome.reason)
    is_reply = isinstance(outcome, Reply)
    given = decode(outcome.text) if is_reply else outcome
    cut_short = is_reply and bool(outcome.cut_short)
    shown_size = (shown[0], shown[1]) if shown and tuple(shown) != query.size else None

    reading = Reading()
    if convention:
        reading = read_reply(given, convention, query.size, as_point=protocol == "point", shown_size=shown_size)
    if protocol == "choice":
        reading = _reading_of_choice(given, reading, query.candidates, first_number)
    # Words that broke off might yet have led to an answer.
    declined = reading.declined and (not cut_short or withdraws_its_answer(given))
    if reading.box or reading.point:
        status = OK
    elif declined or getattr(given, "bbox", given) is None:
        status = MISSING
    else:
        status = PARSE_FAILURE
    return Answer(
        protocol=protocol,
        text=query.text,
        reply=_kept(given),
        shown_size=list(shown_size) if shown_size else None,
        bbox=reading.box,
        point=reading.point,
        status=status,
        declined=declined,
        cut_short=cut_short,
        boxes_in_reply=reading.boxes_in_reply,
        reused=is_reply and outcome.reused,
    )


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
    return bool(two_numbers(text) if protocol == "point" else four_numbers(text))


def is_a_point(answer: Answer) -> bool:
    """Say whether a reply gave a point where a box was expected."""
    return answer.protocol == "box" and answer.status == PARSE_FAILURE and bool(find_points(answer.reply))


def likelier_format(
    declared: BoxFormat, answers: Sequence[Answer], rows: Sequence[ReferringRow]
) -> LikelierFormat | None:
    """Name the format in which the replies would score far higher, with both accuracies. It is never switched to."""
    replied = [(answer, row) for answer, row in zip(answers, rows, strict=True) if answer.reply and row.label.bbox]
    replied = replied[:: 1 + len(replied) // _MOST_ROWS_TRIED]
    is_of_points = isinstance(declared, PointFormat)
    numbers_in, formats = (two_numbers, EVERY_POINT_FORMAT) if is_of_points else (four_numbers, EVERY_FORMAT)
    tried = [(numbers, answer, row) for answer, row in replied if (numbers := numbers_in(answer.reply))]
    if any(row.size == NO_SIZE for _, _, row in tried):
        formats = tuple(each for each in formats if not each.scale)

    def fit(convention: BoxFormat) -> _Fit:
        scores = [_score(numbers, convention, answer, row) for numbers, answer, row in tried]
        return _Fit(100 * sum(score >= HIT_IOU for score in scores) / len(tried), sum(scores))

    is_scored_by_point = any(answer.protocol == "point" for answer in answers)
    gain, ratio = (_LEAST_GAIN_OF_POINTS, _LEAST_RATIO_OF_POINTS) if is_scored_by_point else (_LEAST_GAIN, _LEAST_RATIO)
    if not tried or (accuracy := fit(declared).accuracy) * ratio > 100:
        return None
    fits = {convention: fit(convention) for convention in formats}
    far_better = [each for each in fits if fits[each].accuracy >= max(ratio * accuracy, accuracy + gain)]
    if not far_better:
        return None
    best = max(far_better, key=lambda each: fits[each].total_score)
    return LikelierFormat(
        box_format=str(best), accuracy=fits[best].accuracy, declared_accuracy=accuracy, rows=len(tried)
    )


class _Fit(NamedTuple):
    """How well some replies score in one format."""

    accuracy: float
    """The share of hits, in percent."""
    total_score: float
    """The sum of the IoUs, which tells a scale of 1,000 from one of 1,024 where hits do not."""


def _score(numbers: list[float], convention: BoxFormat, answer: Answer, row: ReferringRow) -> float:
    """Return what an answer's numbers would score if they were in this format."""
    width, height = answer.shown_size or row.size
    reading = Reading.of_numbers(numbers, convention, row.size, answer.protocol == "point", (width, height))
    return reading.score(row.label.bbox)
