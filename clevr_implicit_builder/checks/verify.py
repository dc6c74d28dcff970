"""Checks a built dataset: its files' bytes on disk, and every row against the independent solver."""

import hashlib
import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import pyarrow as pa

from clevr_implicit_builder.checks import row_checks
from clevr_implicit_builder.checks.shared_scenes import SharedScenes
from clevr_implicit_builder.checks.solver import Unsolvable
from clevr_implicit_builder.expressions.kinds import COMPARISON_KINDS
from clevr_implicit_builder.expressions.recipe import Recipe
from clevr_implicit_builder.scenes.rows import DatasetRow
from clevr_implicit_builder.scenes.schema import Schema
from clevr_implicit_builder.scenes.vocabulary import SPLITS
from clevr_implicit_builder.storage.blocks import Fingerprint
from clevr_implicit_builder.storage.configs import FEATURES, features_of
from clevr_implicit_builder.storage.dataset import (
    DATASET,
    checked_manifest,
    load_splits,
    loaded_rows,
    parquet_rows,
    read_recipe,
    read_schema,
    schema_of_rows,
)
from hub_cards.storage.integrity import damaged_files
from vl_common.console import track
from vl_common.errors import UserError
from vl_common.files.formats import MANIFEST
from vl_common.images import image_size, load_image

DERIVED = ("prompts", "cloze")
"""The configs that repeat the default one's rows without their images."""


@dataclass
class Verification:
    """What `verify_dataset` found. The dataset is sound if `problems` is empty."""

    rows: dict[str, int] = field(default_factory=dict)
    """How many rows of each config were checked."""
    problems: list[str] = field(default_factory=list)
    unsolved: int = 0
    """Rows in CLEVR-Ref+'s free wording. Only their boxes could be checked."""


class _Checker:
    """Checks rows, and remembers what the configs and splits must agree on. The default comes first."""

    def __init__(self, schema: Schema, recipe: Recipe, decode_images: bool) -> None:
        self.result = Verification()
        self._schema, self._recipe, self._decode_images = schema, recipe, decode_images
        self._lone_twins: dict[str, DatasetRow] = {}
        self._decoded: set[bytes] = set()
        self._ids: dict[str, set[str]] = defaultdict(set)
        self.scenes = SharedScenes()
        self._homes: dict[str, str] = {}
        """The split of each `image_id`."""
        self._nouns: dict[str, set[str]] = defaultdict(set)

    def check(self, config: str, split: str, rows: Iterable[DatasetRow], parents: Mapping[str, DatasetRow]) -> int:
        count = 0
        for row in rows:
            problems: list[str] = []
            try:
                problems += self._identity_problems(config, split, row)
                problems += self._content_problems(config, split, row, parents)
            except (Unsolvable, UserError) as error:
                problems.append(str(error))
            except (AttributeError, LookupError, TypeError, ValueError) as error:
                problems.append(f"a field is empty or malformed ({error})")
            self.result.problems += [f"{config}, {row.get('id')}: {problem}" for problem in problems]
            self.result.unsolved += row.get("kind") == "clevr-ref+"
            count += 1
        self.result.problems += [f"{config}, {name}: its twin is missing" for name in self._lone_twins]
        self._lone_twins.clear()
        self.result.rows[config] = self.result.rows.get(config, 0) + count
        return count

    def _identity_problems(self, config: str, split: str, row: DatasetRow) -> Iterator[str]:
        if row["id"] in self._ids[config]:
            yield "the id is repeated"
        self._ids[config].add(row["id"])
        if (home := self._homes.setdefault(row["image_id"], split)) != split:
            yield f"its image is also in the {home} split"
        if "noun" in row:
            self._nouns[row["image_id"]].add(row["noun"])

    def _content_problems(
        self, config: str, split: str, row: DatasetRow, parents: Mapping[str, DatasetRow]
    ) -> Iterator[str]:
        if config in DERIVED:
            yield from row_checks.derived_problems(row, parents)
            return
        if not (encoded := (row["image"] or {}).get("bytes")):
            raise UserError(f"the dataset stores no pixels for the image {row['image_id']}")
        if config == "photographs":
            yield from self._photograph_problems(row)
        elif config == "explicit":
            yield from row_checks.explicit_problems(row)
        elif config == "unanswerable":
            yield from row_checks.unanswerable_problems(row, self._schema)
            if "twin_of" in row:
                yield from row_checks.unanswerable_twin_problems(row, parents.get(row["twin_of"]))
        else:
            yield from row_checks.implicit_problems(row, self._schema)
        if "side" in row and not self._recipe.in_split(split).allows_row(row):
            yield f"the dataset's recipe does not allow it in the {split} split"
        if config == "diagnostic":
            if twin := self._lone_twins.pop(row["twin"], None):
                yield from row_checks.twin_problems(twin, row)
            else:
                self._lone_twins[row["id"]] = row
        name = f"the image {row['image_id']}"
        if self._decode_images and (checksum := hashlib.sha256(encoded).digest()) not in self._decoded:
            load_image(encoded, name=name)
            self._decoded.add(checksum)
        yield from row_checks.placement_problems(row, *image_size(encoded, name=name))
        if config == "segmentation":
            yield from row_checks.mask_problems(row, *image_size(encoded, name=name))
        if self._schema.photographs and config in ("default", "photographs"):
            self.scenes.add(split, row)

    def _photograph_problems(self, row: DatasetRow) -> Iterator[str]:
        yield from row_checks.value_problems(row, self._schema)
        for noun in sorted(self._nouns[row["image_id"]].intersection(row["ruled_out"])):
            yield f"a row is about its {noun}, which a crowd rules out"


class _Files:
    """Reads a folder's rows from the disk. A file that cannot be read to its end is noted, and the rest go on."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.faults: dict[Path, str] = {}

    def rows(self, names: Sequence[str], columns: Sequence[str] | None = None) -> Iterator[DatasetRow]:
        for path in (self._folder / name for name in names):
            try:
                yield from parquet_rows(path, columns)
            except (OSError, ValueError, pa.ArrowException) as error:
                self.faults[path] = f"{path} cannot be read ({' '.join(str(error).split())[:120]})"


def _fingerprint(files: _Files, configs: Mapping[str, Mapping[str, Sequence[str]]]) -> str:
    """Work out the fingerprint of CLEVR rows again. They were stored in the order of their images' ids."""
    fingerprint, by_image = Fingerprint(), itemgetter("image_id")
    columns = [name for name in FEATURES if name != "image"]
    for split in SPLITS:
        kinds = [files.rows(configs.get(kind, {}).get(split, []), columns) for kind in COMPARISON_KINDS]
        for _, rows in groupby(heapq.merge(*kinds, key=by_image), by_image):
            fingerprint.add(split, sorted(rows, key=lambda row: (len(row["id"]), row["id"])))
    return str(fingerprint)


def _verify_folder(folder: Path) -> Verification:
    manifest, schema = checked_manifest(folder), read_schema(folder)
    damage, configs = damaged_files(folder, DATASET), manifest["configs"]
    # A checksum has already vouched for every image's bytes.
    checker, files = _Checker(schema, read_recipe(folder), decode_images="checksums" not in manifest), _Files(folder)
    without_image = [name for name in features_of("default", schema) if name != "image"]
    counts = Counter[str]()
    # The other configs are held against the default one, and `photographs` against all that have nouns.
    for config in sorted(configs, key=lambda config: (config != "default", config == "photographs")):
        for split, names in configs[config].items():
            parent_files = configs["default"].get(split, []) if config in (*DERIVED, "unanswerable") else []
            parents = {row.get("id", ""): row for row in files.rows(parent_files, without_image)}
            total = sum(1 for _ in files.rows(names, ["id"]))
            rows = track(files.rows(names), f"Checking {config}, {split}", total)
            found = checker.check(config, split, rows, parents)
            counts[split] += found if config == "default" else 0
    damage += [fault for path, fault in files.faults.items() if not any(str(path) in each for each in damage)]
    for split in {**manifest["rows"], **counts}:
        if counts[split] != (stated := manifest["rows"].get(split, 0)):
            damage.append(f"the {split} split has {counts[split]} rows, and {folder / MANIFEST} says {stated}")
    result = checker.result
    result.problems = [*damage, *result.problems, *checker.scenes.problems()]
    # A photograph with no row counts in its dataset's fingerprint. Such a dataset always has checksums.
    can_compare = not result.problems and not schema.photographs
    if can_compare and (fingerprint := _fingerprint(files, configs)) != manifest["fingerprint"]:
        result.problems.append(f"the rows' fingerprint is {fingerprint}, which is not the one in {folder / MANIFEST}")
    return result


def verify_dataset(data: str | Path) -> Verification:
    """Check each file's bytes, re-solve every expression of every config, and check ids, boxes, images and splits.

    On the Hub, or in a folder with no manifest, the default config's rows are checked.

    Args:
        data: A dataset's folder, or its name on the Hub.

    Returns:
        The number of rows that were checked, and a sentence for each problem.

    Example:
        >>> verify_dataset("clevr-implicit").problems
        []
    """
    if (Path(data) / MANIFEST).is_file():
        return _verify_folder(Path(data))
    splits = load_splits(data)
    checker = _Checker(schema_of_rows(data, splits), read_recipe(data), decode_images=True)
    for split, dataset in splits.items():
        checker.check(
            "default", str(split), track(loaded_rows(dataset), f"Checking default, {split}", len(dataset)), {}
        )
    checker.result.problems += checker.scenes.problems()
    return checker.result
