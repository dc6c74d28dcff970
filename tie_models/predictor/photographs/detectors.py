"""Proposes the objects that nouns name, with a detector of fixed labels or a zero-shot one."""

import difflib
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from inflection import singularize
from PIL import Image
from transformers import (
    MODEL_FOR_OBJECT_DETECTION_MAPPING,
    MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING,
    AutoConfig,
    AutoImageProcessor,
    AutoModelForObjectDetection,
)

from clevr_implicit_builder.expressions.descriptions import plural
from clevr_implicit_builder.scenes.schema import EVERYTHING
from tie_models.loading.detr import without_timm
from tie_models.loading.zero_shot import ZeroShotDetector
from vl_common.boxes import iou
from vl_common.errors import UserError
from vl_common.models.local.weights import load_checkpoint, load_part
from vl_common.models.local.whole_image import keep_whole_image

DUPLICATE_IOU = 0.7

# COCO's supercategories (Lin et al., 2014), for a detector that knows only its categories.
_GROUPS = {
    "vehicle": "bicycle, car, motorcycle, airplane, bus, train, truck, boat",
    "outdoor": "traffic light, fire hydrant, stop sign, parking meter, bench",
    "animal": "bird, cat, dog, horse, sheep, cow, elephant, bear, zebra, giraffe",
    "accessory": "backpack, umbrella, handbag, tie, suitcase",
    "sports": "frisbee, skis, snowboard, sports ball, kite, baseball bat, baseball glove, skateboard, surfboard, "
    "tennis racket",
    "kitchen": "bottle, wine glass, cup, fork, knife, spoon, bowl",
    "food": "banana, apple, sandwich, orange, broccoli, carrot, hot dog, pizza, donut, cake",
    "furniture": "chair, couch, potted plant, bed, dining table, toilet",
    "electronic": "tv, laptop, mouse, remote, keyboard, cell phone",
    "appliance": "microwave, oven, toaster, sink, refrigerator",
    "indoor": "book, clock, vase, scissors, teddy bear, hair drier, toothbrush",
}
_SYNONYMS = {
    "human": "person",
    "guy": "person",
    "bike": "bicycle",
    "motorbike": "motorcycle",
    "plane": "airplane",
    "aeroplane": "airplane",
    "lorry": "truck",
    "ball": "sports ball",
    "glass": "wine glass",
    "mug": "cup",
    "doughnut": "donut",
    "sofa": "couch",
    "plant": "potted plant",
    "table": "dining table",
    "television": "tv",
    "phone": "cell phone",
    "fridge": "refrigerator",
}
# COCO numbers these and labels none of them, so a detector that lists them all can never find one.
_NEVER_LABELLED = {"street sign", "hat", "shoe", "eye glasses", "plate", "mirror", "window", "desk", "door", "blender"}


class UnknownNoun(ValueError):
    """The error for a noun that the detector cannot find. Its message names some that it can."""


class Proposal(NamedTuple):
    """One detection: its label, its `[x, y, width, height]` in pixels, and its score."""

    label: str
    bbox: list[float]
    score: float


def labels_by_noun(listed: Collection[str]) -> dict[str, list[str]]:
    """Return the labels that each plural noun covers: its own, a synonym's, or its group's."""
    never_found = _NEVER_LABELLED if _NEVER_LABELLED.issubset(listed) else ()
    labels = [label for label in listed if label != "N/A" and label not in never_found]
    names = {
        name: [label for label in labels if label.lower() in members.split(", ")]
        for name, members in {**_SYNONYMS, **_GROUPS}.items()
    }
    names |= {re.sub(r"[\s_-]+", " ", label.lower()): [label] for label in labels}
    nouns = {plural(name): covered for name, covered in names.items() if covered}
    for name, covered in names.items():
        groups = (f"{name} items", f"{name} devices", f"pieces of {name}") if name in _GROUPS else ()
        for noun in (f"{name}s", f"pairs of {name}", *groups) if covered else ():
            nouns.setdefault(noun, covered)
    return nouns


def _proposals(
    labels: Sequence[str], corners: torch.Tensor, scores: torch.Tensor, size: Sequence[int]
) -> list[Proposal]:
    """Return the detections, best first, with each box inside the image and each object only once."""
    corners = corners.cpu().double().clamp(torch.zeros(4), torch.tensor([*size, *size]))
    kept: list[Proposal] = []
    for index in scores.argsort(descending=True)[:300].tolist():
        left, top, right, bottom = corners[index].tolist()
        box = [round(value, 2) for value in (left, top, right - left, bottom - top)]
        if min(box[2:]) >= 1 and all(iou(box, other.bbox) < DUPLICATE_IOU for other in kept):
            kept.append(Proposal(labels[index], box, round(float(scores[index]), 4)))
    return kept


@dataclass
class LabelDetector:
    """A detector that was trained on a fixed list of labels, such as DETR."""

    model: Any
    processor: Any
    threshold: float = 0.7

    @cached_property
    def nouns(self) -> dict[str, list[str]]:
        return labels_by_noun(list(self.model.config.id2label.values()))

    def labels_of(self, noun: str) -> list[str]:
        if noun == EVERYTHING:
            return list(dict.fromkeys(label for labels in self.nouns.values() for label in labels))
        if noun not in self.nouns:
            similar = ", ".join(difflib.get_close_matches(noun, self.nouns, 3, 0))
            raise UnknownNoun(
                f'The detector does not know "{noun}". It knows {similar} and others; a zero-shot one takes any.'
            )
        return self.nouns[noun]

    @torch.inference_mode()
    def __call__(self, image: Image.Image, labels: Collection[str]) -> list[Proposal]:
        outputs = self.model(**self.processor(images=image, return_tensors="pt").to(self.model.device))
        (found,) = self.processor.post_process_object_detection(outputs, 0.0, [(image.height, image.width)])
        names = [self.model.config.id2label.get(number, "") for number in found["labels"].tolist()]
        chosen = [index for index, name in enumerate(names) if name in labels]
        return _proposals([names[k] for k in chosen], found["boxes"][chosen], found["scores"][chosen], image.size)


@dataclass
class AnyNounDetector:
    """A zero-shot detector, such as Grounding DINO or OWLv2. Their scores run lower."""

    detector: ZeroShotDetector
    threshold: float = 0.25
    nouns: Collection[str] = ()

    def labels_of(self, noun: str) -> list[str]:
        return [singularize(noun)]

    def __call__(self, image: Image.Image, labels: Collection[str]) -> list[Proposal]:
        corners, scores = zip(*(self.detector.detections(image, label) for label in labels), strict=True)
        names = [label for label, found in zip(labels, scores, strict=True) for _ in found]
        return _proposals(names, torch.cat(corners), torch.cat(scores), image.size)


def load_detector(name: str, device: str, trust_remote_code: bool = False) -> LabelDetector | AnyNounDetector:
    """Load an object detector or a zero-shot detector from a folder or the Hub."""
    config = load_part(AutoConfig, name, trust_remote_code=trust_remote_code)
    if type(config) in MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING:
        return AnyNounDetector(ZeroShotDetector.from_pretrained(name, device, trust_remote_code))
    if type(config) not in MODEL_FOR_OBJECT_DETECTION_MAPPING and not trust_remote_code:
        raise UserError(f"`detector`: {name} is a {config.model_type} model, not an object detector")
    options = {"trust_remote_code": trust_remote_code, "dtype": "float32", **without_timm(config)}
    model = load_checkpoint(AutoModelForObjectDetection, name, device=device, **options)
    processor = load_part(AutoImageProcessor, name, trust_remote_code=trust_remote_code)
    keep_whole_image(processor)
    return LabelDetector(model, processor)
