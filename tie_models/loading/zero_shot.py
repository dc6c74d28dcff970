"""A `transformers` zero-shot detector, such as Grounding DINO or OWLv2."""

from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image
from transformers import AutoModelForZeroShotObjectDetection, AutoProcessor

from tie_models.loading.checkpoints import load_model
from vl_common.models.local.weights import load_part


@dataclass
class ZeroShotDetector:
    model: Any
    processor: Any

    @classmethod
    def from_pretrained(cls, name: str, device: str | torch.device, trust_remote_code: bool) -> "ZeroShotDetector":
        model = load_model(AutoModelForZeroShotObjectDetection, name, trust_remote_code=trust_remote_code)
        processor = load_part(AutoProcessor, name, trust_remote_code=trust_remote_code)
        images = processor.image_processor
        if getattr(images, "do_center_crop", False):  # the referent may be at the picture's edge
            images.do_center_crop, images.size = False, images.crop_size
        return cls(model.to(device), processor)

    @property
    def _is_owl(self) -> bool:
        return self.model.config.model_type.startswith("owl")

    @property
    def max_tokens(self) -> int:
        config = self.model.config
        return config.text_config.max_position_embeddings if self._is_owl else getattr(config, "max_text_len", 256)

    def _query(self, text: str) -> str:
        """Grounding DINO expects lower case and a final full stop."""
        return text.lower().rstrip(". ") + ("" if self._is_owl else ".")

    def cuts_short(self, text: str) -> bool:
        return len(self.processor.tokenizer(self._query(text))["input_ids"]) > self.max_tokens

    @torch.inference_mode()
    def detections(self, image: Image.Image, text: str) -> tuple[torch.Tensor, torch.Tensor]:
        """Return every box's corners in pixels, (boxes, 4), and its score, (boxes,)."""
        options = {"truncation": True, "max_length": self.max_tokens, "return_tensors": "pt"}
        inputs = self.processor(images=image, text=self._query(text), **options)
        outputs = self.model(**inputs.to(self.model.device, self.model.dtype))
        (found,) = self.processor.post_process_grounded_object_detection(
            outputs, threshold=0.0, target_sizes=[(image.height, image.width)]
        )
        return found["boxes"], found["scores"]

    def __call__(self, image: Image.Image, text: str) -> list[float] | None:
        """Return the corners of the highest-scoring box, in pixels."""
        corners, scores = self.detections(image, text)
        return corners[scores.argmax()].tolist() if len(scores) else None
