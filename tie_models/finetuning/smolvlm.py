"""What fine-tuning knows about SmolVLM, the one family that it packs and whose features it keeps.

SmolVLM's tower turns an image into patches. Its connector, one linear layer, turns each square of 16 patches into a
token for the language model.
"""

from collections.abc import Mapping
from typing import Any

import torch
from transformers import LlamaConfig
from transformers.modeling_outputs import BaseModelOutputWithPooling

from vl_common.errors import UserError
from vl_common.models.revisions import ModelVersion

MODEL_TYPES = ("idefics3", "smolvlm")
CONNECTOR = "modality_projection.proj"
_TOWER_IMAGE_SIZE, _CPU_IMAGE_SIZE = 512, 384
"""The small models' own side, and one that costs half as much. Its 36 tokens seldom hold two objects' centres."""
CPU_LAYERS = 8
"""The layers of the language model that a CPU keeps. Of the smallest model's 30, they cost a quarter to train."""
_NORMS = ("input_layernorm", "post_attention_layernorm")


def usual_image_size(model: ModelVersion, on_cpu: bool) -> int | None:
    """Return the side of an image where the user gave none. None keeps that of the model's own processor."""
    largest = (model.config.get("vision_config") or {}).get("image_size")
    return _CPU_IMAGE_SIZE if on_cpu and not model.has_adapter and largest == _TOWER_IMAGE_SIZE else None


def set_image_size(processor: Any, config: Any, side: int | None) -> None:
    """Make the processor show each image once, as a square of `side` pixels. None keeps the size.

    The setting is saved with the processor, so whoever loads the adapter resizes images as its training did.
    """
    images = processor.image_processor
    images.do_image_splitting = False
    if side is None:
        return
    token_side, largest = config.vision_config.patch_size * config.scale_factor, config.vision_config.image_size
    if side % token_side or side > largest:
        raise UserError(f"`image_size` must be a multiple of {token_side} up to {largest} for this model, not {side}")
    images.size, images.max_image_size = type(images.size)(longest_edge=2 * side), {"longest_edge": side}
    processor.image_seq_len = (side // token_side) ** 2


def layer_count(model: ModelVersion) -> int:
    """Return the number of layers of the language model."""
    return int(LlamaConfig.from_dict(model.config.get("text_config") or {}).num_hidden_layers)


def norms_after(network: Any, layers: int | None) -> list[str]:
    """Name the norms of the language model's layers after the first `layers`. None keeps every layer."""
    later = range(len(network.model.text_model.layers))[layers:] if layers else ()
    return [f"model.text_model.layers.{number}.{norm}" for number in later for norm in _NORMS]


def keep_first_layers(network: Any, layers: int) -> None:
    """Switch off the later layers of a network whose adapter holds their `norms_after`, and stop running them.

    A layer whose two norms have weights of 0 adds nothing to its input. So the adapter gives the same replies to
    anyone who runs every layer, and the base model's own weights stay as they are.
    """
    for name in norms_after(network, layers):
        torch.nn.init.zeros_(network.get_submodule(name).weight)
    network.model.text_model.config.num_hidden_layers = layers


def connector(network: Any) -> Any:
    """Return the linear layer between the tower and the language model."""
    return network.model.connector.get_submodule(CONNECTOR)


@torch.no_grad()
def tower_features(network: Any, pixels: Mapping[str, torch.Tensor]) -> torch.Tensor:
    """Return what the connector reads of each image: (images, tokens, patches of a token, width)."""
    patches = network.get_image_features(**pixels, return_dict=True).last_hidden_state
    tokens = network.model.connector.pixel_shuffle(patches, network.config.scale_factor)
    return tokens.unflatten(-1, (-1, patches.shape[-1]))


def image_inputs(network: Any, features: torch.Tensor) -> dict[str, Any]:
    """Return the arguments that stand in for the pixels of the images that have these `tower_features`."""
    tokens = connector(network)(features.flatten(2).to(connector(network).weight.dtype))
    return {"mm_encoder_outputs": {"image": BaseModelOutputWithPooling(pooler_output=list(tokens))}}
