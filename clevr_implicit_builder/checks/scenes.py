"""Finds the scenes that a dataset of photographs has in more than one split."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from clevr_implicit_builder.sources.photographs.near_copies import Sketch, find_families

_MOST_EXAMPLES = 20


class Scenes:
    """Collects a dataset's photographs. A scene is a family of near copies."""

    def __init__(self) -> None:
        self._sketches: dict[tuple[str, str], Sketch] = {}

    def add(self, split: str, row: Mapping[str, Any]) -> None:
        image_id = row["image_id"]
        if (split, image_id) not in self._sketches:
            sketch = Sketch.of(row["image"]["bytes"], row["objects"], image_id, name=f"the image {image_id}")
            self._sketches[split, image_id] = sketch

    def _families(self) -> list[dict[str, str]]:
        """Return, for each scene, one of its photographs in each split that has it."""
        keys = list(self._sketches)
        return [dict(keys[index] for index in family) for family in find_families(list(self._sketches.values()))]

    def problems(self) -> list[str]:
        return [f"one scene is in several splits: {_listed(family)}" for family in self._families() if len(family) > 1]

    def summary(self) -> dict[str, Any]:
        """Return the audit's figures: the scenes in each split, and those in several."""
        families = self._families()
        shared = [_listed(family) for family in families if len(family) > 1]
        by_split = Counter(split for family in families for split in family)
        return {"splits": dict(by_split), "in_several_splits": len(shared), "examples": shared[:_MOST_EXAMPLES]}


def _listed(family: Mapping[str, str]) -> str:
    return " and ".join(f"{image_id} ({split})" for split, image_id in family.items())
