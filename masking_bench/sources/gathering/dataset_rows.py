"""Reads the annotations in the sampled rows of a `datasets` dataset."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from masking_bench.records import Annotations
from masking_bench.sources.columns import read_row
from masking_bench.sources.gathering.checks import Checker, frame_of
from masking_bench.sources.gathering.unread import warn_of_unread_columns
from masking_bench.sources.listing import Selection
from vl_common.console import note


class DatasetRows:
    def __init__(
        self,
        features: Mapping[str, Any],
        name: str,
        selection: Selection,
        image_column: str,
        caption_column: str | None,
    ) -> None:
        self._features, self._name, self._selection = features, name, selection
        self._image_column, self._caption_column = image_column, caption_column
        self._checker, self._has_boxes = Checker(), False
        self._unread: dict[str, None] = {}
        self._class_names = {column: _class_names(feature) for column, feature in features.items()}

    def annotations(self, row: Mapping[str, Any], image_id: str, size: tuple[int, int]) -> Annotations:
        box_format = self._selection.box_format
        cells = {
            name: _named(cell, self._features.get(name)) for name, cell in row.items() if name != self._image_column
        }
        if isinstance(row[self._image_column], str):  # a link, which is the image's credit too
            cells[self._image_column] = row[self._image_column]
        found, objects, unread = read_row(cells, image_id, box_format, self._caption_column, [self._image_column])
        self._unread.update(dict.fromkeys(unread))
        self._has_boxes = self._has_boxes or bool(objects.boxes)
        # A sample cannot tell which categories the rest has, so only a `ClassLabel` gives the whole list.
        lists = [names for column in sorted(objects.columns) for names in self._class_names.get(column, ())]
        if box_format and all(objects.names):
            found = replace(
                found, source_categories=next((names for names in lists if set(objects.names) <= set(names)), ())
            )
        return self._checker.checked(found, self._name, image_id, size, frame_of(box_format))

    def report(self) -> None:
        warn_of_unread_columns(self._name, list(self._unread))
        self._checker.warn()
        if not self._has_boxes:
            self._selection.warn_if_given(["box_format"], f"the rows taken from {self._name} have no boxes")
        elif not self._selection.box_format:
            note(f"{self._name} has boxes. Pass --box-format xywh or xyxy to mask its objects and background too.")


def _class_names(feature: Any) -> list[tuple[str, ...]]:
    """The names of each `ClassLabel` in a column."""
    if isinstance(feature, Mapping):
        return [names for inner in feature.values() for names in _class_names(inner)]
    if hasattr(feature, "feature"):
        return _class_names(feature.feature)
    return [tuple(feature.names)] if hasattr(feature, "int2str") else []


def _named(value: Any, feature: Any) -> Any:
    """`value`, with names in place of a `ClassLabel`'s numbers."""
    if isinstance(value, dict) and isinstance(feature, Mapping):
        return {name: _named(inner, feature.get(name)) for name, inner in value.items()}
    if isinstance(value, list) and hasattr(feature, "feature"):
        return [_named(item, feature.feature) for item in value]
    if isinstance(value, int) and hasattr(feature, "int2str") and 0 <= value < feature.num_classes:
        return feature.int2str(value)
    return value
