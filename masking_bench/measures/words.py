"""Compares captions word by word, with each other and with a CLEVR scene."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from clevr_implicit_builder.scenes.vocabulary import COLORS, SHAPES, SYNONYMS
from masking_bench.measures.analysis import SHARE, group_by, mean_interval
from masking_bench.records import Original, Result
from vl_common.bootstrap import Interval

_WORD = re.compile(r"(\w+(?:'\w+)*)")


def words_of(caption: str) -> set[str]:
    return set(_WORD.findall(caption.casefold()))


def mark_absent(caption: str, other: str) -> list[tuple[str, bool]]:
    """Split `caption` into pieces that join back into it, flagging each word that `other` lacks."""
    known = words_of(other)
    pieces = enumerate(_WORD.split(caption))  # words are at the odd positions
    return [(text, position % 2 == 1 and text.casefold() not in known) for position, text in pieces]


def named_but_absent(caption: str, objects: Sequence[Sequence[str]]) -> set[str]:
    """CLEVR's colours and shapes that a caption names and no object has. The floor is gray, so gray is never one."""
    singular = {word.removesuffix("s") for word in words_of(caption)}
    named = {SYNONYMS.get(word, word) for word in singular} & {*COLORS, *SHAPES}
    return named - {value for values in objects for value in values} - {"gray"}


@dataclass(frozen=True)
class Invention:
    """The shares of captions that name an absent colour, and an absent shape."""

    region: str
    ratio: float
    captions: int
    color: Interval
    shape: Interval


def invention_rates(results: Sequence[Result], originals: Mapping[str, Original]) -> list[Invention]:
    def rate(rows: Sequence[Result], values: Sequence[str]) -> Interval:
        absent = {row: named_but_absent(row.caption, originals[row.image_id].objects) for row in rows}
        return mean_interval(rows, lambda row: float(not absent[row].isdisjoint(values)), SHARE)

    scenes = (result for result in results if originals[result.image_id].objects)
    cells = sorted(group_by(scenes, lambda result: (result.region, result.ratio)).items())
    return [Invention(*cell, len(rows), rate(rows, COLORS), rate(rows, SHAPES)) for cell, rows in cells]
