"""Shortcuts for SmolVLM, the default captioner. They give the pixels and the tokens of the usual way."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from vl_common.models.protocol import Decoding
from vl_common.threads import in_threads

# A generation config with any other setting, such as a repetition penalty, needs `generate`.
_INERT_SETTINGS = {"bos_token_id", "eos_token_id", "pad_token_id", "transformers_version", "_from_model_config"}
_INERT_SETTINGS |= {"use_cache", "output_attentions", "output_hidden_states"}


def can_resize_ahead(image_processor: Any, options: Mapping[str, bool]) -> bool:
    """Say whether `resized_ahead` gives the pixels that this processor would give, with these options."""
    is_on_pillow = type(image_processor).__name__ == "Idefics3ImageProcessorPil"
    is_usual = is_on_pillow and image_processor.do_resize and image_processor.size.longest_edge
    return bool(is_usual) and options == {"do_image_splitting": False}


def resized_ahead(image_processor: Any, images: Sequence[Image.Image]) -> list[Image.Image]:
    """Do the processor's two resizings, up to its longest edge and down to its square, on every core.

    The processor does them an image at a time, and copies the large picture between Pillow and NumPy on the way.
    """
    from transformers.models.idefics3.image_processing_pil_idefics3 import get_resize_output_image_size

    side, resample = image_processor.max_image_size["longest_edge"], image_processor.resample

    def resized(image: Image.Image) -> Image.Image:
        shape = np.empty((0, image.height, image.width))
        height, width = get_resize_output_image_size(shape, image_processor.size.longest_edge)
        return image.convert("RGB").resize((width, height), resample).resize((side, side), resample)

    loaded = [image.copy() for image in images]  # a file that is still to be read cannot be shared between threads
    return list(in_threads(resized, loaded, torch.get_num_threads()))


def is_plainly_greedy(model: Any, decoding: Decoding) -> bool:
    """Say whether `greedy_tokens` gives the tokens that `generate` would give."""
    config = model.generation_config
    return (
        model.config.model_type in ("idefics3", "smolvlm")
        and decoding["num_beams"] == 1
        and not decoding["do_sample"]
        and config.eos_token_id is not None
        and set(config.to_diff_dict()) <= _INERT_SETTINGS
    )


def greedy_tokens(
    model: Any, inputs: Mapping[str, torch.Tensor], limit: int, is_stuck: Callable[[list[int]], bool]
) -> list[list[int]]:
    """Generate each row's tokens. A finished row leaves the batch, where `generate` would compute its padding."""
    mask = inputs["attention_mask"]  # (rows, tokens so far)
    ends = np.atleast_1d(model.generation_config.eos_token_id).tolist()
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    step = {**inputs, "position_ids": positions}
    replies: list[list[int]] = [[] for _ in mask]
    unfinished = replies
    for _ in range(limit):
        output = model(**step, use_cache=True, logits_to_keep=1)
        tokens = output.logits[:, -1].argmax(-1)
        for reply, token in zip(unfinished, tokens.tolist(), strict=True):
            reply.append(token)
        kept = [place for place, reply in enumerate(unfinished) if reply[-1] not in ends and not is_stuck(reply)]
        if not kept:
            break
        if len(kept) < len(unfinished):
            output.cache.batch_select_indices(torch.tensor(kept))  # on the CPU, which suits every card
            unfinished = [unfinished[place] for place in kept]
        mask, positions = torch.nn.functional.pad(mask[kept], (0, 1), value=1), positions[kept, -1:] + 1
        step = {"input_ids": tokens[kept, None], "attention_mask": mask, "position_ids": positions}
        step["cache"] = output.cache
    return replies
