"""Trains the detector on the training split's boxes and attributes."""

import math
from collections import Counter

import torch
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from clevr_implicit_builder.scenes.rows import ObjectRecord
from clevr_implicit_builder.scenes.schema import Schema
from tie_models.data.decoded_images import DecodedImages
from tie_models.data.examples import LabelledImages
from tie_models.modeling.detector import UNKNOWN, Detector, DetectorConfig, close_ups, overview, window_sizes
from tie_models.modeling.tokens import corners, describe, from_pixels
from tie_models.presets import Preset
from tie_models.scoreboard.measures.metrics import percent, scene_matches
from tie_models.training.loop import Task
from tie_models.training.tasks.augment import moved

VALIDATION_IMAGES = 300
MAX_OBJECTS = 100
OBJECTS_PER_TURN = 8
"""The number of objects for which an image comes up once in an epoch, where there are few images."""


def _relit(pixels: torch.Tensor) -> torch.Tensor:
    """Vary exposure, contrast and grain, so that official images look familiar. Hue is a label, and stays."""
    gain, lift, grain = torch.rand(3, len(pixels), 1, 1, 1)
    noise = torch.rand_like(pixels[:1]) - 0.5  # in the pixels' own memory layout, which makes the sum far quicker
    lit = (pixels * (0.85 + 0.3 * gain)).add_(0.06 * (lift - 0.5))
    return lit.addcmul_(0.05 * grain**2, noise).clamp_(0, 1)


def _refocused(pixels: torch.Tensor) -> torch.Tensor:
    """Vary sharpness and saturation: Blender's pixel filter and reflections are not quite ours."""
    blur, fade = torch.rand(2, len(pixels), 1, 1, 1)
    pixels = pixels.lerp(functional.avg_pool2d(pixels, 3, 1, 1, count_include_pad=False), 0.8 * blur - 0.3)
    return pixels.lerp(pixels.mean(1, keepdim=True), 0.24 * fade - 0.12)


def _worth_a_close_up(boxes: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """Draw object numbers, with repeats. Nearly every misread object is partly hidden, so those come up most."""
    low, high = corners(boxes)
    shared = (high[:, None].minimum(high) - low[:, None].maximum(low)).clamp(min=0).prod(-1).fill_diagonal_(0)
    covered = (shared.sum(1) / boxes[:, 2:].prod(1)).clamp(max=0.6)
    return torch.multinomial((0.15 + covered) * weights, len(boxes), replacement=True)


def disturbed(boxes: torch.Tensor) -> torch.Tensor:
    """Make boxes about as wrong as the locator's."""
    error = torch.randn_like(boxes) * (0.02 + 0.1 * torch.rand(len(boxes), 1))
    return torch.cat(
        [boxes[:, :2] + 0.5 * error[:, :2] * window_sizes(boxes), boxes[:, 2:] * (1.5 * error[:, 2:]).exp()], 1
    )


def _starting_detector(width: int, train: LabelledImages) -> Detector:
    most = max(len(row["objects"]) for row in train.rows)
    config = DetectorConfig(width=width, attribute_values=[list(values) for values in train.schema.values.values()])
    config.max_objects = min(max(config.max_objects, most * 3 // 2), MAX_OBJECTS)
    return Detector(config)


def _labels(thing: ObjectRecord, schema: Schema) -> tuple[int, ...]:
    return tuple(
        UNKNOWN if thing[name] is None else values.index(thing[name]) for name, values in schema.values.items()
    )


def detector_task(preset: Preset, train: LabelledImages, validation: LabelledImages, images: DecodedImages) -> Task:
    """Prepare the detector's training. `images` are those of `train`."""
    assert preset.small
    schema, few_images = train.schema, preset.small.few_images
    model = _starting_detector(preset.small.detector_width, train)
    objects = {number: train.rows[number]["objects"] for number in train.first_rows.values()}
    frequency = Counter(_labels(thing, schema) for things in objects.values() for thing in things)
    numbers = []
    for number, things in objects.items():
        turns = math.ceil(len(things) / OBJECTS_PER_TURN)
        numbers += [number] * (turns if few_images else min(turns, 1))

    true_boxes = {
        number: from_pixels([thing["bbox"] for thing in objects[number]], train.sizes[train.rows[number]["image_id"]])
        for number in set(numbers)
    }

    def batch(chosen: torch.Tensor) -> dict[str, torch.Tensor]:
        overviews, truth, crops, wanted, guesses, labels = [], [], [], [], [], []
        for number in (numbers[index] for index in chosen):
            image, boxes = images[train.rows[number]["image_id"]], true_boxes[number]
            true_labels, weights = [_labels(thing, schema) for thing in objects[number]], torch.ones(len(boxes))
            if few_images:
                image, boxes = moved(image, boxes)
                weights = torch.tensor([frequency[label] ** -0.5 for label in true_labels])
            picked = _worth_a_close_up(boxes, weights)
            truth.append(boxes)
            wanted.append(boxes[picked])
            guesses.append(disturbed(wanted[-1]))
            overviews.append(overview(image))
            crops.append(close_ups(image, guesses[-1]))
            labels += [true_labels[index] for index in picked]
        return {
            "overviews": _relit(torch.cat(overviews)),
            "truth": pad_sequence(truth, batch_first=True),
            "close_ups": _relit(_refocused(torch.cat(crops))),
            "wanted": torch.cat(wanted),
            "guesses": torch.cat(guesses),
            "labels": torch.tensor(labels),
        }

    def validate() -> dict[str, float]:
        scenes_right, objects_right = [], []
        for _, number in sorted(validation.first_rows.items())[:VALIDATION_IMAGES]:
            image, true = validation.images[number], validation.rows[number]["objects"]
            if true:
                found = describe(model.detect(image), image.size, schema)
                scenes_right.append(scene_matches(found, true))
                objects_right += [any(scene_matches([one], [thing]) for one in found) for thing in true]
        return {"whole scenes": percent(scenes_right or [False]), "objects": percent(objects_right or [False])}

    return Task(model, preset.small.detector, len(numbers), batch, validate, validations=4, decodes_images=True)
