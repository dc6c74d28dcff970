"""The splits that a run trains on.

A dataset with no validation split gets one from a tenth of its training images. The single-referent expressions, which
stand for CLEVR-Ref+ in the paper's Tables 5 and 6, are made on the spot where the dataset lacks them.
"""

from pathlib import Path

import datasets

from clevr_implicit_builder.expressions.annotation import Annotated
from clevr_implicit_builder.expressions.explicit import template_expressions
from clevr_implicit_builder.scenes.rows import DatasetRow
from clevr_implicit_builder.storage.dataset import load_split, load_splits, read_manifest
from tie_models.data.examples import Examples
from vl_common.errors import UserError
from vl_common.seeds import Stream

PHOTOGRAPHS = "photographs"
"""The config with every labelled photograph, whether or not it gives a row."""
ONE_IN = 10
"""One training image in this many is held out where a dataset has no validation split."""


def _image_ids(rows: datasets.Dataset) -> list[str]:
    return list(rows.select_columns("image_id").with_format("arrow")[:]["image_id"].to_pylist())


def _some(image_ids: set[str]) -> set[str]:
    return set(Stream("held out").shuffled(sorted(image_ids))[::ONE_IN])


class Splits:
    """A dataset's splits, for a run that trains on one config. The same images are held out whatever the seed."""

    def __init__(self, data: str | Path, config: str) -> None:
        self.data, self.config = data, config
        self.stored = load_splits(data, config)
        if "train" not in self.stored:
            raise UserError(f"{data} has no train split with expressions")
        if len(self.stored) == 1:
            raise UserError(f"{data} has no validation or test split with expressions, so nothing could be scored")
        self.holds_out = "validation" not in self.stored
        if self.holds_out and len(set(_image_ids(self.stored["train"]))) < 2:
            raise UserError(f"{data} has no validation split, and only one training image with expressions")

    def expressions(self, split: str) -> datasets.Dataset:
        return self._load(split, self.config)

    def photographs(self, split: str) -> datasets.Dataset:
        return self._load(split, PHOTOGRAPHS)

    def _load(self, split: str, config: str) -> datasets.Dataset:
        if split == "test" or not self.holds_out:
            return load_split(self.data, split, config)
        rows = load_split(self.data, "train", config)
        image_ids, with_expressions = _image_ids(rows), set(_image_ids(self.stored["train"]))
        held_out = _some(with_expressions) | _some(set(image_ids) - with_expressions)
        wanted = split == "validation"
        return rows.select([number for number, name in enumerate(image_ids) if (name in held_out) == wanted])


def refplus_examples(data: str | Path, split: str, implicit: Examples) -> Examples:
    """Load the dataset's `explicit` config, or where it was not built, make its rows from the scenes of `implicit`."""
    manifest = read_manifest(data)
    if manifest and "explicit" in manifest["configs"]:
        return Examples(load_split(data, split, "explicit"))
    seed = manifest["settings"]["seed"] if manifest else 0
    rows: list[DatasetRow] = []
    for image_id, objects in sorted({row["image_id"]: row["objects"] for row in implicit.rows}.items()):
        found = template_expressions(Annotated(image_id, objects, []), seed, implicit.sizes[image_id][0])
        for number, row in enumerate(found):
            box, name = objects[row["target"]]["bbox"], f"{image_id}-explicit-{number}"
            rows.append({"id": name, "image_id": image_id, **row, "bbox": box, "objects": objects})
    return implicit.with_rows(rows)


def refplus_source(data: str | Path) -> str:
    """Say where a dataset's single-referent expressions come from."""
    manifest = read_manifest(data) or {}
    real = "explicit" in manifest.get("configs", ()) and (manifest.get("imported") or {}).get("has_refexps")
    return "CLEVR-Ref+ files" if real else "this project's templates, not from CLEVR-Ref+"
