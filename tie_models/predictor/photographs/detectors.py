"""Proposes a noun's instances, with a detector of fixed labels or a zero-shot one."""

from collections.abc import Sequence
from dataclasses import dataclass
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

from tie_models.modeling.detr import without_timm
from tie_models.modeling.zero_shot import ZeroShotDetector
from tie_models.predictor.photographs.nouns import labels_named, learnt_labels, nearest_nouns
from vl_common.boxes import iou
from vl_common.errors import UserError
from vl_common.models.local.weights import load_checkpoint, load_part

DUPLICATE_IOU = 0.7


class UnknownNoun(ValueError):
    """The message names the noun, and some that the detector does know."""


class Proposal(NamedTuple):
    label: str
    bbox: list[float]
    score: float


def _proposals(
    labels: Sequence[str], corners: torch.Tensor, scores: torch.Tensor, size: Sequence[int]
) -> list[Proposal]:
    """Best first, inside the image, and each object once."""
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
    """One that was trained on a fixed list of labels, such as DETR."""

    model: Any
    processor: Any
    threshold: float = 0.7

    @property
    def labels(self) -> list[str]:
        return learnt_labels(self.model.config.id2label.values())

    def covers_several_labels(self, noun: str) -> bool:
        return len(labels_named(noun, self.labels)) > 1

    @torch.inference_mode()
    def __call__(self, image: Image.Image, noun: str) -> list[Proposal]:
        names, known = self.model.config.id2label, self.labels
        wanted = labels_named(noun, known)
        if not wanted:
            others = ", ".join(nearest_nouns(noun, known))
            raise UnknownNoun(
                f'The detector does not know "{noun}". It knows {len(known)} nouns, such as {others}; '
                "a zero-shot detector takes any."
            )
        outputs = self.model(**self.processor(images=image, return_tensors="pt").to(self.model.device))
        (found,) = self.processor.post_process_object_detection(outputs, 0.0, [(image.height, image.width)])
        labels = [names.get(number, "") for number in found["labels"].tolist()]
        chosen = [index for index, label in enumerate(labels) if label in wanted]
        return _proposals([labels[k] for k in chosen], found["boxes"][chosen], found["scores"][chosen], image.size)


@dataclass
class AnyNounDetector:
    """A zero-shot one, such as Grounding DINO or OWLv2. Their scores run lower."""

    detector: ZeroShotDetector
    threshold: float = 0.25

    def covers_several_labels(self, noun: str) -> bool:
        return False

    def __call__(self, image: Image.Image, noun: str) -> list[Proposal]:
        label = singularize(noun)
        corners, scores = self.detector.detections(image, label)
        return _proposals([label] * len(scores), corners, scores, image.size)


def load_detector(name: str, device: str, trust_remote_code: bool = False) -> LabelDetector | AnyNounDetector:
    config = load_part(AutoConfig, name, trust_remote_code=trust_remote_code)
    if type(config) in MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING:
        return AnyNounDetector(ZeroShotDetector.from_pretrained(name, device, trust_remote_code))
    if type(config) not in MODEL_FOR_OBJECT_DETECTION_MAPPING and not trust_remote_code:
        raise UserError(f"--detector: {name} is a {config.model_type} model, not an object detector")
    options = {"trust_remote_code": trust_remote_code, "dtype": "float32", **without_timm(config)}
    model = load_checkpoint(AutoModelForObjectDetection, name, **options)
    return LabelDetector(model.to(device), load_part(AutoImageProcessor, name, trust_remote_code=trust_remote_code))
