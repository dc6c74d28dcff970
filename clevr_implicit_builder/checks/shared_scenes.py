"""Finds the scenes that a dataset of photographs has in more than one split."""

from collections import Counter
from collections.abc import Mapping

from clevr_implicit_builder.scenes.rows import DatasetRow
from clevr_implicit_builder.sources.photographs.near_copies import Sketch, find_families
from clevr_implicit_builder.storage.manifest import SceneCounts

_MOST_EXAMPLES = 20


class SharedScenes:
    """Collects a dataset's photographs, to find the scenes that splits share. A scene is a family of near copies."""

    def __init__(self) -> None:
        self._sketches: dict[tuple[str, str], Sketch] = {}

    def add(self, split: str, row: DatasetRow) -> None:
        """Note a row's photograph. Its image must still be encoded."""
        image_id = row["image_id"]
        if (split, image_id) not in self._sketches:
            sketch = Sketch.of(row["image"]["bytes"], row["objects"], image_id, name=f"the image {image_id}")
            self._sketches[split, image_id] = sketch

    def _families(self) -> list[dict[str, str]]:
        """Return, for each scene, one of its photographs in each split that has it."""
        keys = list(self._sketches)
        return [dict(keys[index] for index in family) for family in find_families(list(self._sketches.values()))]

    def problems(self) -> list[str]:
        """Describe each scene that is in several splits."""
        return [f"one scene is in several splits: {_listed(family)}" for family in self._families() if len(family) > 1]

    def summary(self) -> SceneCounts:
        """Return the audit's figures: the scenes in each split, and those in several."""
        families = self._families()
        shared = [_listed(family) for family in families if len(family) > 1]
        by_split = Counter(split for family in families for split in family)
        return {"splits": dict(by_split), "in_several_splits": len(shared), "examples": shared[:_MOST_EXAMPLES]}


def _listed(family: Mapping[str, str]) -> str:
    return " and ".join(f"{image_id} ({split})" for split, image_id in family.items())
