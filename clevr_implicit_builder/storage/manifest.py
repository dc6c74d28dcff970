"""The types of a dataset's manifest.json, and of the audit that it holds."""

from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

from clevr_implicit_builder.expressions.recipe import StoredRecipe


class CellSummary(TypedDict):
    """The rows of one cell, which is a kind of comparison and a number of attributes."""

    rows: int
    splits: dict[str, int]
    mean_objects: float | None
    scene_sizes: dict[str, int]
    """The rows by their number of candidates."""
    sides: dict[str, int]
    values: dict[str, dict[str, int]]
    """How often each value of each attribute fills a mask."""
    paper_rows: int | None
    """The cell's rows in the paper's Table 2."""


class BaselineScores(TypedDict):
    """The baselines' accuracy on one config, in percent."""

    rows: int
    fitted_on: int
    accuracy: dict[str, dict[str, float]]
    """By baseline, and then by `all`, a kind or a cell. On twins, a hit needs both."""
    single_rows: NotRequired[dict[str, dict[str, float]]]
    """On twins: the accuracy when each row counts alone."""
    fitting_split: NotRequired[str]
    """Present, with `split`, if the baselines were not fitted on train and scored on test."""
    split: NotRequired[str]


class DiagnosticCase(TypedDict):
    """The diagnostic config's rows of one kind, set of attributes and number of objects."""

    kind: str
    attributes: list[str]
    objects: int
    sides: dict[str, int]
    impossible: str | None
    """Why no scene can have such a row."""


class SceneCounts(TypedDict):
    """The scenes among a dataset's photographs. A scene is a family of near copies."""

    splits: dict[str, int]
    in_several_splits: int
    examples: list[str]


class Audit(TypedDict):
    """What `audit_dataset` returns."""

    format: str
    format_version: int
    cells: dict[str, CellSummary]
    overlap: dict[str, dict[str, int]]
    """For each pair of splits, the numbers of images, scenes and expressions that both have."""
    baselines: dict[str, BaselineScores]
    """By config."""
    nouns: NotRequired[dict[str, int]]
    scenes: NotRequired[SceneCounts]
    hard_cells: NotRequired[dict[str, CellSummary]]
    diagnostic_cases: NotRequired[list[DiagnosticCase]]
    recipe: NotRequired[StoredRecipe]


class BuildSettings(TypedDict, total=False):
    """Whatever decides a build's rows. A build resumes, and shards merge, only under equal settings."""

    release: str
    seed: int
    configs: list[str]
    images: int
    source: str
    """A hash of what was imported."""
    hard_rows: int
    diagnostic_rows: int
    recipe: StoredRecipe
    shard: list[int]


class DatasetManifest(TypedDict, total=False):
    """What `build_dataset` returns and stores. A shard's manifest has `blocks`, and nothing that sums up rows."""

    format: str
    format_version: int
    settings: BuildSettings
    schema: object
    """What `Schema.from_stored` reads."""
    imported: Mapping[str, Any]
    """The source's own account of where the images came from, and of what was left out."""
    fingerprint: str
    """A hash of the default config's annotations, which is the same on every machine."""
    images: dict[str, int]
    rows: dict[str, int]
    configs: dict[str, dict[str, list[str]]]
    """Each config's Parquet files, by split."""
    blocks: dict[str, list[str]]
    versions: dict[str, str]
    audit: Audit
    files: list[str]
    checksums: dict[str, str]
