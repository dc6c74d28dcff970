"""The scenes that a model learns from and is validated on: those of the stream, or of the user's dataset."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from PIL import Image
from pydantic import JsonValue

from clevr_implicit_builder.expressions.recipe import Recipe
from clevr_implicit_builder.scenes.rows import DatasetRow, ObjectRecord
from clevr_implicit_builder.scenes.schema import CLEVR, Schema
from clevr_implicit_builder.streaming import SceneStream, stream
from tie_models.finetuning.options import FinetuneOptions
from tie_models.scoreboard.interface import ReferringRow
from tie_models.scoreboard.options import RowOptions
from tie_models.scoreboard.rows import open_rows
from vl_common.errors import UserError
from vl_common.seeds import Stream, derive_seed

VALIDATION_SCENES = 32
_CPU_OBJECTS, _CPU_COMPARE = "3-6", "color,shape"


@dataclass(frozen=True)
class Scene:
    """An image, and the rows that refer to something in it."""

    image: Image.Image
    rows: Sequence[DatasetRow]
    objects: Sequence[ObjectRecord] = ()
    """Every object, where the image is one of CLEVR's."""


@dataclass(frozen=True)
class Material:
    """Numbered scenes to learn from, and others to validate on."""

    scene: Callable[[int], Scene]
    count: int | None
    """The number of scenes to learn from, or None if they have no end."""
    validation: Callable[[int], Scene]
    validation_count: int
    description: dict[str, JsonValue]
    """Says exactly which scenes these are. It is stored with the adapter."""
    recipe: Recipe
    """The limits on the twins with which the model is checked."""
    schema: Schema = CLEVR
    has_pairs: bool = True
    """Whether each row names the pair that it compares, as TIE's reasoning needs."""


def open_material(options: FinetuneOptions, on_cpu: bool) -> Material:
    """Open the dataset that the options name, or else the stream. A CPU's stream has easier scenes by default."""
    if options.data:
        return _stored(options)
    objects = options.objects or (_CPU_OBJECTS if on_cpu else None)
    compare = options.compare or (_CPU_COMPARE if on_cpu and not options.hold_out else None)
    seed, recipe = options.seed or 0, Recipe.parse(objects, compare, options.hold_out)
    training = stream(seed, objects, compare, options.hold_out)
    validation = stream(derive_seed("validation", seed), objects, compare, options.hold_out)
    description: Any = {"stream": asdict(recipe)}
    return Material(_streamed(training), None, _streamed(validation), VALIDATION_SCENES, description, recipe)


def _streamed(scenes: SceneStream) -> Callable[[int], Scene]:
    def scene(number: int) -> Scene:
        streamed = scenes.scene(number)
        return Scene(streamed.image, streamed.rows, streamed.objects)

    return scene


def _stored(options: FinetuneOptions) -> Material:
    """Open one split of a dataset. Some of its images are set aside for validation, so no other split is read."""
    wanted = RowOptions(
        split=options.split or "train",
        truth_format=options.truth_format,
        images=options.images,
        image_column=options.image_column,
        text_column=options.text_column,
        box_column=options.box_column,
    )
    opened = open_rows(str(options.data), wanted)
    by_image: dict[str, list[ReferringRow]] = {}
    for row in opened.rows:
        by_image.setdefault(row.image_id, []).append(row)
    if len(by_image) < 2 or all(row.label.bbox is None for row in opened.rows):
        raise UserError(f"{options.data} has nothing to learn from: it needs rows with a box, on at least two images")
    groups = Stream("fine-tuning images", options.seed or 0).shuffled(by_image.values())
    set_aside = min(VALIDATION_SCENES, max(1, len(groups) // 10))
    is_clevr = opened.schema is not None and not opened.schema.photographs

    def scene(number: int) -> Scene:
        rows: list[Any] = [
            {**(row.cells if opened.schema else {}), "expression": row.expression, "bbox": row.label.bbox}
            for row in groups[number]
        ]
        return Scene(groups[number][0].image(), rows, rows[0]["objects"] if is_clevr else ())

    description: Any = dict(opened.description)
    return Material(
        scene=lambda number: scene(set_aside + number),
        count=len(groups) - set_aside,
        validation=scene,
        validation_count=set_aside,
        description=description,
        recipe=Recipe.from_settings(description.get("recipe") or {}) if is_clevr else Recipe(),
        schema=opened.schema or CLEVR,
        has_pairs=opened.schema is not None,
    )
