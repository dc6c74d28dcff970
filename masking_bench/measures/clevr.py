"""Finds the colours and shapes that a caption of a CLEVR scene names, and that no object in it has."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from clevr_implicit_builder.scenes.vocabulary import COLORS, SHAPES, SYNONYMS
from masking_bench.measures.objects import affirmed_words
from masking_bench.measures.steadiness import SHARE, mean_interval
from masking_bench.records import Original, Result
from masking_bench.runs import group_by
from vl_common.bootstrap import Interval


def named_but_absent(caption: str, objects: Sequence[Sequence[str]]) -> set[str]:
    """Give the colours and shapes that a caption names and no object has. The floor is gray, so gray is never one."""
    singular = {word.removesuffix("s") for word in affirmed_words(caption)}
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
    """Count one captioner's absent colours and shapes, for each region and ratio. Only CLEVR scenes count."""

    def rate(rows: Sequence[Result], values: Sequence[str]) -> Interval:
        absent = {row: named_but_absent(row.caption, originals[row.image_id].objects) for row in rows}
        return mean_interval(rows, lambda row: float(not absent[row].isdisjoint(values)), SHARE)

    scenes = (row for row in results if originals[row.image_id].objects and not row.empty)
    groups = sorted(group_by(scenes, lambda row: (row.region, row.ratio)).items())
    return [Invention(*mask, len(rows), rate(rows, COLORS), rate(rows, SHAPES)) for mask, rows in groups]
