"""The "referring-expression" task of `transformers.pipeline`."""

import os
from collections.abc import Mapping
from typing import Any, TypedDict

import torch
from transformers import Pipeline
from transformers.dynamic_module_utils import custom_object_save

from .processor import ImageInput, opened
from .tokens import to_pixels
from .words import InputError

TASK = "referring-expression"


class Request(TypedDict):
    """One input of the pipeline."""

    image: ImageInput
    text: str


class Prediction(TypedDict):
    """One output of the pipeline."""

    box: dict[str, int]
    """`xmin`, `ymin`, `xmax` and `ymax`, in pixels of the image that was given."""
    explicit: str
    """The text that the grounder read, with its masks filled."""
    score: float
    """The model's own confidence, from 0 to 1. It is not calibrated."""


# transformers stacks the inputs of several requests, and splits the outputs again. So every value has one row for each
# request, and a text is a plain string for a lone request and a list for several.
class _Inputs(TypedDict):
    image: torch.Tensor
    sizes: torch.Tensor
    text: str | list[str]


class _Outputs(TypedDict):
    boxes: torch.Tensor
    scores: torch.Tensor
    sizes: torch.Tensor
    explicit: Any


class ReferringExpressionPipeline(Pipeline):
    """Finds the box of the object that a sentence refers to. It takes one request or a list of them.

    Example:
        find = pipeline("referring-expression", model=name, trust_remote_code=True)
        find({"image": "scene.png", "text": "The left one of the only two objects with the same color"})
    """

    _load_processor = True
    _load_tokenizer = _load_image_processor = _load_feature_extractor = _load_video_processor = False

    def _sanitize_parameters(self, strategy: str | None = None) -> tuple[dict, dict, dict]:
        return {}, {"strategy": strategy} if strategy else {}, {}

    def __call__(self, inputs: Any, **options: Any) -> Any:
        """Answer a `Request` with a `Prediction`, or a list with a list. It takes `strategy` and `batch_size`."""
        if isinstance(inputs, list | tuple):
            return super().__call__(list(inputs), **options) if inputs else []
        return super().__call__(inputs, **options)

    def preprocess(self, request: Request) -> _Inputs:
        if not (isinstance(request, Mapping) and {"image", "text"} <= set(request)):
            raise InputError('give the pipeline {"image": ..., "text": ...}, or a list of those')
        image = opened(request["image"])
        inputs = self.processor(images=[image], text=[request["text"]])
        return {"image": inputs["pixel_values"], "sizes": torch.tensor([image.size]), "text": request["text"]}

    def _forward(self, inputs: _Inputs, strategy: str | None = None) -> _Outputs:
        is_lone = isinstance(inputs["text"], str)
        texts = [inputs["text"]] if is_lone else inputs["text"]
        output = self.model(inputs["image"], texts, self.processor, strategy)
        explicit = output.explicit[0] if is_lone else output.explicit
        return {"boxes": output.boxes, "scores": output.scores, "sizes": inputs["sizes"], "explicit": explicit}

    def postprocess(self, outputs: _Outputs) -> Prediction:
        image_width, image_height = outputs["sizes"][0].tolist()
        x, y, width, height = to_pixels(outputs["boxes"][0], (image_width, image_height))
        box = {"xmin": round(x), "ymin": round(y), "xmax": round(x + width), "ymax": round(y + height)}
        return {"box": box, "explicit": outputs["explicit"], "score": float(outputs["scores"][0])}

    def save_pretrained(self, save_directory: str | os.PathLike, **options: Any) -> None:
        """Save the processor and this file too, which the base class leaves out."""
        super().save_pretrained(save_directory, **options)
        self.processor.save_pretrained(save_directory)
        custom_object_save(self, save_directory)
