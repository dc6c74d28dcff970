"""What a source is asked for, and what it hands to the build."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from clevr_implicit_builder.expressions.annotation import Annotated
from clevr_implicit_builder.expressions.recipe import NO_LIMITS, Recipe
from clevr_implicit_builder.scenes.schema import CLEVR, Schema
from clevr_implicit_builder.storage.manifest import BuildSettings

Job = Callable[[], Iterable[tuple[Annotated, bytes]]]
"""A function that makes one block: each image's annotations, and its PNG or JPEG file."""
Plan = dict[str, list[Job]]
"""The jobs of each part of a build. A part is a split, or a config that has scenes of its own."""


@dataclass(frozen=True)
class Request:
    """The options of `build` that bear on a source."""

    seed: int = 0
    images: int | None = None
    configs: Sequence[str] = ()
    attributes: Sequence[str] = ()
    noun: str | None = None
    workers: int | None = None
    recipe: Recipe = NO_LIMITS


@dataclass(frozen=True)
class Prepared:
    """A source that has been read and checked, and whose images are still to be made or copied."""

    plan: Plan
    settings: BuildSettings
    """The number of images, and whatever else tells this source from another, so that no build mixes two."""
    schema: Schema = CLEVR
    imported: dict[str, Any] = field(default_factory=dict)
    """The account for the manifest and the card: where the images came from, and what was left out."""
