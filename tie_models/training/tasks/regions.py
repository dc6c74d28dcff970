"""Learns from only what a row gives the paper's models: its text, its cloze words and its referent's box.

The detector takes each referent's box, and the words as evidence of its attributes. Wherever the later stages want a
scene's other objects, they then get that detector's, and never the dataset's.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModel, ResNetModel

from clevr_implicit_builder.expressions.kinds import comparison_kind
from clevr_implicit_builder.scenes.rows import DatasetRow
from tie_models.data.examples import Examples, SplitWithDetections
from tie_models.loading.checkpoints import load_model
from tie_models.modeling.detector import overview, standard
from tie_models.modeling.regions import RegionDetector, RegionDetectorConfig
from tie_models.modeling.tokens import BOX, by_attribute, describe, from_pixels, overlaps
from tie_models.presets import SmallModels
from tie_models.scoreboard.measures.metrics import percent
from tie_models.training.loop import Task
from tie_models.training.tasks.detector import VALIDATION_IMAGES, disturbed
from tie_models.training.vocabulary import value_words
from vl_common.boxes import HIT_IOU
from vl_common.errors import UserError
from vl_common.models.hub import public_name

SCENE_LABELS = ["objects", "target", "partner"]
"""The columns that the paper's models never see."""
FEATURES = 192
PROJECTION_IMAGES = 100

Grids = Mapping[str, torch.Tensor]
"""The frozen backbone's features, by `image_id`."""


def pretrained_resnet(name: str) -> ResNetModel:
    resnet = load_model(AutoModel, name)
    if not isinstance(resnet, ResNetModel) or len(resnet.config.depths) < 2 or resnet.config.downsample_in_first_stage:
        raise UserError(f"the setting small.detector_backbone must name a ResNet like microsoft/resnet-50, not {name}")
    return resnet


def starting_region_detector(small: SmallModels, train: Examples) -> RegionDetector:
    """Make an untrained detector on the first two stages of a pretrained ResNet."""
    resnet = pretrained_resnet(str(small.detector_backbone))
    names = "embedding_size", "layer_type", "hidden_act", "downsample_in_bottleneck"
    two_stages = {name: getattr(resnet.config, name) for name in names}
    two_stages |= {name: list(getattr(resnet.config, name)[:2]) for name in ("depths", "hidden_sizes")}
    config = RegionDetectorConfig(
        two_stages,
        min(FEATURES, sum(two_stages["hidden_sizes"])),
        width=small.detector_width,
        attribute_values=[list(values) for values in train.schema.values.values()],
        fine_tuned_from=public_name(str(small.detector_backbone)),
    )
    model, weights = RegionDetector(config), resnet.state_dict()
    backbone = model.backbone.eval().requires_grad_(small.detector_backbone_rate > 0)
    backbone.resnet.to(memory_format=torch.channels_last)
    backbone.resnet.load_state_dict({name: weights[name] for name in backbone.resnet.state_dict()})
    some_images = map(train.image, sorted(train.first_rows)[:PROJECTION_IMAGES])
    backbone.fit_projection(overview(standard(image)) for image in some_images)
    return model


def _words_by_attribute(row: DatasetRow) -> Iterator[tuple[str, list[str]]]:
    """Yield the pair's words for each compared attribute. Where there are two, their order is not known."""
    step = comparison_kind(row["kind"]).masks
    for number, name in enumerate(row["attributes"]):
        yield name, row["values"][step * number :][:step]


def _referents(examples: Examples) -> dict[str, tuple[torch.Tensor, torch.Tensor]]:
    """Collect each image's distinct referents: their boxes, and the values that their rows leave possible for each."""
    ruled_out: dict[str, dict[tuple, set[str]]] = defaultdict(lambda: defaultdict(set))
    for row in examples.rows:
        for name, words in _words_by_attribute(row):
            ruled_out[row["image_id"]][tuple(row["bbox"])] |= set(examples.schema.values[name]) - set(words)
    values = value_words(examples.schema)
    return {
        image_id: (
            from_pixels(list(by_box), examples.sizes[image_id]),
            torch.tensor([[value not in impossible for value in values] for impossible in by_box.values()]),
        )
        for image_id, by_box in sorted(ruled_out.items())
    }


def region_task(small: SmallModels, model: RegionDetector, train: Examples, validation: Examples, grids: Grids) -> Task:
    """Prepare this detector's training. `grids` holds both splits' features, or nothing if the ResNet trains too."""
    referents = _referents(train)
    image_ids, checked = list(referents), list(_referents(validation).items())[:VALIDATION_IMAGES]

    def batch(chosen: torch.Tensor) -> dict[str, torch.Tensor]:
        names = [image_ids[number] for number in chosen]
        boxes, allowed = zip(*(referents[name] for name in names), strict=True)
        labels = {
            "truth": pad_sequence(list(boxes), batch_first=True),
            "guesses": pad_sequence(list(map(disturbed, boxes)), batch_first=True, padding_value=0.5),
            "allowed": pad_sequence(list(allowed), batch_first=True),
        }
        if grids:
            return {**labels, "grids": torch.stack([grids[name] for name in names])}
        return {**labels, "overviews": torch.cat([overview(standard(train.image(name))) for name in names])}

    def validate() -> dict[str, float]:
        found, read = [], []
        for name, (boxes, allowed) in checked:
            tokens = model.detect(grids[name] if grids else validation.image(name))
            overlap, nearest = overlaps(boxes[:, None], tokens[:, BOX])[0].max(1)
            probabilities = by_attribute(tokens[nearest], validation.schema).values()
            parts = zip(probabilities, allowed.split(model.config.classes, 1), strict=True)
            fits = torch.cat([possible.gather(1, part.argmax(1, keepdim=True)) for part, possible in parts], 1).all(1)
            found += (overlap >= HIT_IOU).tolist()
            read += (fits & (overlap >= HIT_IOU)).tolist()
        return {"referents": percent(found), "with their words": percent(read)}

    rates = {"backbone": small.detector_backbone_rate}
    return Task(model, small.detector, len(image_ids), batch, validate, validations=4, part_rates=rates)


def with_detected_labels(split: SplitWithDetections) -> SplitWithDetections:
    """Give each row the SCENE_LABELS that follow from its detections.

    The referent is the detection that overlaps its box most. Its partner is the other one that best fits the words.
    """
    schema = split.examples.schema
    rows: list[DatasetRow] = []
    described = {}
    for number, (row, tokens) in enumerate(zip(split.rows, split.scenes(range(len(split.rows))), strict=True)):
        size, probabilities = split.size(number), by_attribute(tokens, schema)
        target = int(overlaps(from_pixels([row["bbox"]], size), tokens[:, BOX])[0].argmax())
        fit = torch.ones(len(tokens))
        for name, words in _words_by_attribute(row):
            chances = probabilities[name][:, [schema.values[name].index(word) for word in words]]
            fit *= chances @ chances[target].flip(0)  # of two words, the partner has the one that the referent lacks
        fit[target] = -1
        if row["image_id"] not in described:
            described[row["image_id"]] = describe(tokens, size, schema)
        rows.append({**row, "objects": described[row["image_id"]], "target": target, "partner": int(fit.argmax())})
    return replace(split, examples=split.examples.with_rows(rows))
