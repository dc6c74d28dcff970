"""Prepares images and texts for `TieModel`, and holds the tokenizer of each of its steps.

transformers takes a processor's parts from its signature and needs all of them, so each set of steps has a class.
"""

import os
from collections.abc import Sequence

import torch
from PIL import Image
from transformers import BatchFeature, PreTrainedTokenizerBase, ProcessorMixin
from transformers.image_utils import load_image

from .detector import pixel_scene
from .words import InputError

MAX_CHARACTERS = 1000
ImageInput = Image.Image | str | os.PathLike


def opened(image: ImageInput) -> Image.Image:
    """Return an upright RGB image, from a Pillow image, a path or an address."""
    return load_image(image if isinstance(image, Image.Image) else os.fspath(image))


class GrounderProcessor(ProcessorMixin):
    """The processor of a grounder alone. `tokenizer` is the grounder's."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        super().__init__(tokenizer)

    def __call__(self, images: ImageInput | Sequence[ImageInput], text: str | Sequence[str]) -> BatchFeature:
        """Return the model's `pixel_values` and `text`, for one image and its text or for a list of each.

        Every image is stretched to the size that the model was trained on.
        """
        pictures = list(images) if isinstance(images, Sequence) and not isinstance(images, str) else [images]
        texts = list(text) if isinstance(text, list | tuple) else [text]
        if len(pictures) != len(texts):
            raise InputError(f"got {len(pictures)} images and {len(texts)} texts")
        for one in texts:
            if not (isinstance(one, str) and one.strip() and len(one) <= MAX_CHARACTERS):
                raise InputError(f"a text must be a sentence of up to {MAX_CHARACTERS:,} characters, not {one!r:.60}")
        pixel_values = torch.stack([pixel_scene(opened(picture)) for picture in pictures])
        return BatchFeature({"pixel_values": pixel_values, "text": texts})


class RuleTieProcessor(GrounderProcessor):
    """The processor of a TIE model in which rules add the masks."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, cloze_tokenizer: PreTrainedTokenizerBase) -> None:
        ProcessorMixin.__init__(self, tokenizer, cloze_tokenizer)


class TieProcessor(GrounderProcessor):
    """The processor of a TIE model in which T5 or a word tagger adds the masks."""

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        cloze_tokenizer: PreTrainedTokenizerBase,
        prompt_tokenizer: PreTrainedTokenizerBase,
    ) -> None:
        ProcessorMixin.__init__(self, tokenizer, cloze_tokenizer, prompt_tokenizer)
