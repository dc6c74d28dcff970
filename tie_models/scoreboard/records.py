"""A line of a scored model's predictions.jsonl: how an answer becomes one, and the scores that follow from it."""

from collections.abc import Iterator, Sequence
from typing import Any

from clevr_implicit_builder.expressions.annotation import Row
from tie_models.measures.answers import RIGHTLY_DECLINED, WRONGLY_DECLINED, measured
from tie_models.measures.labels import label_of
from tie_models.measures.scoring import cells, shortcut_outcomes
from tie_models.scoreboard.models.interface import NoAnswer, Query
from vl_common.files.formats import Format
from vl_common.models.protocol import Failure, Reply
from vl_common.replies import BoxFormat, declines, four_numbers
from vl_common.replies.declining import declining_status
from vl_common.replies.finding import MAX_REPLY_CHARACTERS

# Version 2 adds rows without a true box, and rows whose request failed.
ANSWER = Format(
    "scoreboard answer",
    2,
)
OK, MISSING, PARSE_FAILURE, REQUEST_FAILED = "ok", "missing", "parse failure", "request failed"


def _kept(text: str) -> str:
    """A long reply keeps its start and its end, where the answer is."""
    half = MAX_REPLY_CHARACTERS // 2
    return text if len(text) <= MAX_REPLY_CHARACTERS else f"{text[: half - 1]}…{text[-half:]}"


def _reading(answer: Any, convention: BoxFormat, size: tuple[int, int]) -> tuple[Row, list[float] | None]:
    if isinstance(answer, Failure):
        return {"status": REQUEST_FAILED, "reason": answer.reason}, None
    if answer is NoAnswer:
        return {"status": MISSING}, None
    cut_short = isinstance(answer, Reply) and bool(answer.cut_short)
    answer = answer.text if isinstance(answer, Reply) else answer
    if withdrawn := declining_status(answer):  # its box is only a best guess, and a hit would not be earned
        return {"status": MISSING, "reply": withdrawn, "declined": True}, None
    numbers = four_numbers(answer)
    box = convention.to_pixels(numbers, size) if numbers else None
    status = OK if box else MISSING if getattr(answer, "bbox", answer) is None else PARSE_FAILURE
    reply = _kept(str(answer)) if isinstance(answer, str) or status == PARSE_FAILURE else None
    declined = not cut_short and declines(answer)  # a reply that broke off might yet have given a box
    return {"reply": reply, "bbox": box, "status": status, "declined": declined, "cut_short": cut_short}, numbers


def record_of(row: Row, query: Query, answer: Any, convention: BoxFormat) -> tuple[Row, list[float] | None]:
    """The row's record, and the numbers that its box was made from."""
    reading, numbers = _reading(answer, convention, query.size)
    names = {name: row[name] for name in ("id", "image_id", "expression")}
    blank = {"text": query.text, "reply": None, "bbox": None, "status": None, "declined": False, "cut_short": False}
    return {**names, **blank, **reading, "label": label_of(row)}, numbers


def outcomes(record: Row) -> Iterator[tuple[str, float]]:
    """A missing or unreadable answer is a miss, with an IoU of 0. A request that failed has no outcome."""
    label = record["label"]
    if record["status"] == REQUEST_FAILED:
        return
    if label["bbox"] is None:
        yield RIGHTLY_DECLINED, record["declined"]
        return
    values = dict(measured(record["bbox"], label))
    if record.get("format_version") == 1:  # its results hold these two measures alone
        yield from ((name, values[name]) for name in ("accuracy", "iou"))
    else:
        yield from values.items()
        yield WRONGLY_DECLINED, record.get("declined", False)
    yield from shortcut_outcomes(label)


def groups(record: Row) -> Sequence[str]:
    """An unanswerable row is also grouped by why it is."""
    return [*cells(record), record["label"]["status"]] if record["label"]["bbox"] is None else cells(record)
