"""Synthetic scenes: new attribute values on the boxes of real photographs.

The small cloze model and grounders read only tokens, so they can learn from scenes that have no pixels.
"""

import copy
from collections.abc import Callable, Sequence

import torch
from torch.nn import functional

from clevr_implicit_builder.expressions.annotation import rows_for
from clevr_implicit_builder.expressions.comparisons import MIN_OBJECTS
from clevr_implicit_builder.scenes.rows import DatasetRow, ObjectRecord
from clevr_implicit_builder.scenes.schema import Schema
from tie_models.data.examples import Examples, LabelledImages, SplitWithDetections
from tie_models.modeling.tokens import from_pixels
from vl_common.errors import UserError
from vl_common.seeds import Stream, derive_seed

MAX_OBJECTS = 64
JITTER = 0.03
"""How far a box may move, as a share of the image's width. It makes many close calls between left and right."""
LEAD, SHARPNESS = 4.0, 2.0
"""A true value's lead in standard deviations, and the logits' scale. One in some hundreds is misread."""
MAX_SCENES_PER_ROW = 20


def _synthetic_scene(
    things: Sequence[ObjectRecord], all_labels: Sequence[ObjectRecord], width: int, stream: Stream
) -> list[ObjectRecord]:
    """Take some of a photograph's boxes, shuffle its labels among them, and draw a random share of those afresh."""
    most = min(len(things), MAX_OBJECTS)
    count = MIN_OBJECTS + max(stream.below(most - MIN_OBJECTS + 1) for _ in range(2))
    fresh_share = stream.random() ** 2
    scene = []
    for place, own in zip(stream.shuffled(things)[:count], stream.shuffled(things), strict=False):
        labels = stream.choice(all_labels) if stream.random() < fresh_share else own
        left, *rest = place["bbox"]
        scene.append({**labels, "bbox": [left + round(stream.uniform(-JITTER, JITTER) * width), *rest]})
    return scene


def _as_detected(
    things: Sequence[ObjectRecord], size: tuple[int, int], schema: Schema, noise: torch.Generator
) -> torch.Tensor:
    """Make tokens with a detector's doubts. An unknown value gives mere noise."""
    parts = []
    for name, values in schema.values.items():
        numbers = [len(values) if thing[name] is None else values.index(thing[name]) for thing in things]
        truth = functional.one_hot(torch.tensor(numbers), len(values) + 1)[:, :-1]
        logits = LEAD * truth + torch.randn(truth.shape, generator=noise)
        parts.append((SHARPNESS * logits).softmax(1))
    boxes = from_pixels([thing["bbox"] for thing in things], size)
    scores = 0.3 + 0.7 * torch.rand(len(things), 1, generator=noise)
    return torch.cat([*parts, boxes, scores], 1)


def _distinct_labels(photographs: LabelledImages) -> list[ObjectRecord]:
    """List each combination of values that occurs, once, so that rare ones are drawn too."""
    names = photographs.schema.attributes
    found = {tuple(thing[name] for name in names): thing for row in photographs.rows for thing in row["objects"]}
    return list(found.values())


def synthetic_split(
    photographs: LabelledImages, real: Examples, count: int, is_allowed: Callable[[DatasetRow], bool], seed: int
) -> SplitWithDetections:
    """Make `count` allowed rows by the dataset's own rules, in the form of the `real` ones."""
    schema, all_labels = photographs.schema, _distinct_labels(photographs)
    layouts = [row for row in photographs.rows if len(row["objects"]) >= MIN_OBJECTS]
    # "dealing" and "dealt" seed the draws, so other words would give other scenes.
    stream, noise = Stream("dealing", seed), torch.Generator().manual_seed(derive_seed("dealing", seed))
    examples = copy.copy(real)
    examples.rows, examples.sizes, tokens = [], {}, {}
    for number in range(MAX_SCENES_PER_ROW * count):
        layout, name = stream.choice(layouts), f"dealt-{number}"
        size = photographs.sizes[layout["image_id"]]
        things = _synthetic_scene(layout["objects"], all_labels, size[0], stream)
        if rows := list(filter(is_allowed, rows_for(things, schema, size[0], stream, name))):
            examples.rows += rows[: count - len(examples.rows)]
            examples.sizes[name], tokens[name] = size, _as_detected(things, size, schema, noise)
        if len(examples.rows) == count:
            return SplitWithDetections(examples, tokens)
    raise UserError(
        f"synthetic scenes from these photographs gave only {len(examples.rows):,} of {count:,} rows: "
        "train on the dataset's own rows, with the setting small.synthetic_rows=0"
    )
