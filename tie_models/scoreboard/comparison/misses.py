"""The part of the leaderboard's page in which a reader browses every miss, by model and by cause."""

import io
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from markupsafe import escape

from tie_models.scoreboard.interface import ReferringRow
from tie_models.scoreboard.measures.records import ScoredRow
from vl_common.errors import UserError
from vl_common.outputs.documents import Block, PagePart
from vl_common.outputs.drawing import ANSWER_COLOR, OTHER_COLOR, TRUTH_COLOR
from vl_common.seeds import Stream

MOST_BYTES = 25 * 10**6
"""The limit on the page's size. The misses' text may take half, and their pictures what is left."""
_REPORT_BYTES = 10**6
"""The most bytes that the rest of the page takes."""
_MARKUP_BYTES = 650
"""The most bytes that the markup of one miss takes."""
_LONGEST_TEXT = 400
_LONGEST_SIDE = 400


class Miss(NamedTuple):
    """One model's wrong answer to one row."""

    model: int
    """The model's place on the page."""
    row: ScoredRow


class Picture(NamedTuple):
    """An image, which the page holds once however many misses show it."""

    number: int
    size: tuple[int, int]
    """The size of the dataset's image, in whose pixels the boxes are."""
    jpeg: bytes


def _shortened(text: str | None) -> str:
    """Keep the start and the end of a long text, since a reply's answer follows its thinking."""
    text = text or ""
    return text if len(text) <= _LONGEST_TEXT else f"{text[: _LONGEST_TEXT // 4]} […] {text[-3 * _LONGEST_TEXT // 4 :]}"


def _misses_that_fit(models: Mapping[str, Sequence[ScoredRow]]) -> tuple[list[Miss], int]:
    """List the misses row by row, and count their bytes. The order is seeded, so those that fit are a fair sample."""
    shown: list[Miss] = []
    names, size = list(models), 0
    for answers in Stream("misses").shuffled(list(zip(*models.values(), strict=True))):
        for place, row in enumerate(answers):
            if not row.hit:
                texts = names[place], row.id, _shortened(row.text or row.expression), _shortened(row.reply)
                size += _MARKUP_BYTES + len(escape("".join(texts)).encode(errors="replace"))
                if size > MOST_BYTES // 2:
                    return shown, size
                shown.append(Miss(place, row))
    return shown, size


def _pictures_that_fit(misses: Sequence[Miss], dataset: Mapping[str, ReferringRow], room: int) -> dict[str, Picture]:
    """Give each image once, by its id, until they fill `room` bytes."""
    pictures: dict[str, Picture] = {}
    for _, row in misses:
        if row.image_id not in pictures and row.id in dataset:
            try:
                image, buffer = dataset[row.id].image().copy(), io.BytesIO()
            except UserError:  # a table may give only its images' sizes
                continue
            image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
            image.save(buffer, "JPEG", quality=75)
            room -= buffer.tell() * 4 // 3 + 100  # as Base64, in a style rule
            if room < 0:
                break
            pictures[row.image_id] = Picture(len(pictures), dataset[row.id].size, buffer.getvalue())
    return pictures


def _counts(misses: Sequence[Miss], solved: Collection[str]) -> dict[tuple[int | str, str], Counter[str | None]]:
    """Count the misses by cause, for each choice of a model and of rows in the page's filters."""
    counts: dict[tuple[int | str, str], Counter[str | None]] = defaultdict(Counter)
    for place, row in misses:
        models: tuple[int | str, ...] = ("all", place)
        for choice in product(models, ("all", "solved") if row.id in solved else ("all",)):
            counts[choice][row.cause] += 1
    return counts


def miss_blocks(models: Mapping[str, Sequence[ScoredRow]], dataset: Mapping[str, ReferringRow]) -> list[Block]:
    """Give the browser of misses.

    Args:
        models: By label, each model's answers to the same rows in the same order.
        dataset: By id, the rows whose images are at hand.
    """
    misses, size = _misses_that_fit(models)
    solved = {row.id for rows in models.values() for row in rows if row.hit}
    context = {
        "names": list(models),
        "misses": misses,
        "total": sum(not row.hit for rows in models.values() for row in rows),
        "counts": _counts(misses, solved),
        "solved": solved,
        "pictures": _pictures_that_fit(misses, dataset, MOST_BYTES - _REPORT_BYTES - size),
        "megabytes": MOST_BYTES // 10**6,
        "colors": {"truth": TRUTH_COLOR, "answer": ANSWER_COLOR, "partner": OTHER_COLOR},
        "shortened": _shortened,
    }
    return [PagePart("Every miss", "tie_models", "misses.html.j2", context)] if misses else []
