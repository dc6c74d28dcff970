"""Starts a full-size grounder from pretrained models: DETR, a language model, and perhaps another vision backbone."""

import re
from typing import Any

from torch import Tensor
from transformers import (
    MODEL_FOR_BACKBONE_MAPPING,
    AutoConfig,
    AutoModel,
    AutoTokenizer,
    DetrConfig,
    ImageProcessingMixin,
    PretrainedConfig,
    PreTrainedModel,
    ResNetConfig,
)

from tie_models.loading.checkpoints import load_model
from tie_models.modeling.grounder import Grounder
from tie_models.modeling.mdetr import Mdetr
from vl_common.errors import UserError
from vl_common.models.hub import split_revision
from vl_common.models.local.weights import load_part, read_tensors, refuse_unusable

# From timm's names to those of transformers' ResNet, applied in order. Both count from different starts.
RESNET_RENAMES = {
    r"\.model\.conv1\.": ".model.embedder.embedder.convolution.",
    r"\.model\.bn1\.": ".model.embedder.embedder.normalization.",
    **{rf"\.model\.layer{k + 1}\.": f".model.encoder.stages.{k}.layers." for k in range(4)},
    **{rf"\.conv{k + 1}\.": f".layer.{k}.convolution." for k in range(3)},
    **{rf"\.bn{k + 1}\.": f".layer.{k}.normalization." for k in range(3)},
    r"\.downsample\.0\.": ".shortcut.convolution.",
    r"\.downsample\.1\.": ".shortcut.normalization.",
}
_DEPTHS = {"resnet50": [3, 4, 6, 3], "resnet101": [3, 4, 23, 3]}


def _native_backbone(config: DetrConfig) -> PretrainedConfig | None:
    """Return DETR's backbone as one of transformers' own, or None where only timm has it."""
    backbone = config.backbone_config
    if backbone.model_type != "timm_backbone":
        return backbone
    if backbone.backbone in _DEPTHS and not config.dilation:
        return ResNetConfig(depths=_DEPTHS[backbone.backbone], out_features=["stage4"])
    return None


def without_timm(config: Any) -> dict[str, Any]:
    """Return options for `from_pretrained` that put the same ResNet in the place of timm's, if it has that backbone."""
    if config.model_type != "detr" or (native := _native_backbone(config)) in (None, config.backbone_config):
        return {}
    config.backbone_config = native
    return {"config": config, "key_mapping": RESNET_RENAMES}


# From a DETR checkpoint's names to ours, applied in order. The published backbone has timm's names.
_BACKBONE_RENAMES = [*RESNET_RENAMES.items(), (r"^model\.backbone\.(conv_encoder\.)?model\.", "inputs.backbone.")]
_TRANSFORMER_RENAMES = [
    (r"^model\.input_projection", "inputs.projection"),
    (r"^model\.query_position_embeddings", "query_embeddings"),
    (r"^model\.decoder\.layernorm", "query_norm"),
    (r"^model\.(encoder|decoder)\.layers", r"\1"),
    (r"^bbox_predictor", "boxes"),
    ("self_attn_layer_norm", "around_attention.norm"),
    ("encoder_attn_layer_norm", "around_to_memory.norm"),
    ("final_layer_norm", "around_feed_forward.norm"),
    ("self_attn", "attention"),
    ("encoder_attn", "to_memory"),
    ("q_proj", "query"),
    ("k_proj", "key"),
    ("v_proj", "value"),
    (r"(out|o)_proj", "output"),
    (r"(mlp\.)?fc1", "feed_forward.0"),
    (r"(mlp\.)?fc2", "feed_forward.2"),
]
_VISION_PARTS = ("inputs.backbone.", "inputs.projection.")
_MDETR_PARTS = ("decoder.", "query_embeddings.", "query_norm.", "boxes.")


def _our_name(name: str) -> str:
    for pattern, replacement in _BACKBONE_RENAMES if name.startswith("model.backbone.") else _TRANSFORMER_RENAMES:
        name = re.sub(pattern, replacement, name)
    return name


def _read_detr_config(detr: str) -> DetrConfig:
    """Read DETR's config. Refuse a setting that our layers lack and that no tensor's shape would give away."""
    config = load_part(AutoConfig, detr)
    if config.model_type != "detr":
        raise UserError(f"{detr} is not a DETR model")
    ours = {
        "activation_function": "relu",
        "position_embedding_type": "sine",
        "decoder_attention_heads": config.encoder_attention_heads,
    }
    for setting, value in ours.items():
        if (theirs := getattr(config, setting)) != value:
            raise UserError(f"cannot start from {detr}: its {setting} is {theirs}, and our grounders' is {value}")
    return config


def _load_backbone(name: str) -> PreTrainedModel:
    """Load a pretrained model as a backbone. `AutoBackbone.from_pretrained` would take a folder for a model of timm."""
    config = load_part(AutoConfig, name)
    if type(config) not in MODEL_FOR_BACKBONE_MAPPING or config.model_type == "timm_backbone":
        raise UserError(f"{name} is a {config.model_type} model, which AutoBackbone cannot use as a vision backbone")
    config.out_indices = [len(config.stage_names) - 1]
    config.reshape_hidden_states = True  # a vision transformer then gives a grid, as a convolutional network does
    backbone_class = MODEL_FOR_BACKBONE_MAPPING[type(config)]
    backbone, report = load_part(backbone_class, name, config=config, weights_only=True, output_loading_info=True)
    # Some backbones add a layer norm to each output, which a classifier's checkpoint cannot have.
    refuse_unusable(name, sorted(key for key in report["missing_keys"] if "hidden_states_norms" not in key))
    return backbone


def _pixel_statistics(name: str) -> dict[str, list[float] | None]:
    """Read how a backbone's inputs were normalised. One that does not say gets ImageNet's way."""
    location, revision = split_revision(name)
    try:
        stored, _ = ImageProcessingMixin.get_image_processor_dict(location, revision=revision)
    except OSError:
        return {}
    return {"pixel_mean": stored.get("image_mean"), "pixel_std": stored.get("image_std")}


def _take_parts(model: PreTrainedModel, detr: str, parts: tuple[str, ...]) -> None:
    """Copy these parts from DETR. Their tensors must match one for one, with none missing and none left over."""

    def of_parts(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        names = (name for name in tensors if name.startswith(parts) and not name.endswith("num_batches_tracked"))
        return {name: tensors[name] for name in names}

    theirs = of_parts({_our_name(name): tensor for name, tensor in read_tensors(detr).items()})
    ours = of_parts(model.state_dict())
    refuse_unusable(detr, [name for name in ours if name not in theirs or theirs[name].shape != ours[name].shape])
    if spare := sorted(theirs.keys() - ours.keys()):
        raise UserError(
            f"cannot start from {detr}: {len(spare)} tensors, such as {spare[0]}, have no place in the architecture "
            "that its config describes"
        )
    model.load_state_dict(theirs, strict=False)


def full_size_grounder(model_class: Any, detr: str, text_encoder: str, vision_backbone: str | None = None) -> Grounder:
    """Start MDETR from all of DETR but its classifier, or VLTVG from DETR's backbone and encoder.

    Args:
        model_class: `Mdetr` or `Vltvg`.
        detr, text_encoder: The Hub names or folders of DETR and of the language model.
        vision_backbone: A model that replaces DETR's backbone. The projection after it then starts at random.
    """
    theirs = _read_detr_config(detr)
    backbone = _load_backbone(vision_backbone) if vision_backbone else None
    backbone_config = backbone.config if backbone else _native_backbone(theirs)
    if backbone_config is None:
        raise UserError(
            f"cannot start from {detr}: only timm has its {'dilated ' if theirs.dilation else ''}"
            f"{theirs.backbone_config.backbone}. Name another with the setting full_size.vision_backbone"
        )
    language = load_model(AutoModel, text_encoder, add_pooling_layer=False)
    tokenizer = load_part(AutoTokenizer, text_encoder)
    config = model_class.config_class(
        vocab_size=len(tokenizer),
        width=theirs.d_model,
        layers=theirs.encoder_layers,
        decoder_layers=theirs.decoder_layers,
        heads=theirs.encoder_attention_heads,
        feed_forward=theirs.encoder_ffn_dim,
        queries=theirs.num_queries if model_class is Mdetr else 1,
        dropout=theirs.dropout,
        backbone=backbone_config.to_diff_dict(),
        text_encoder=language.config.to_diff_dict(),
        **(_pixel_statistics(vision_backbone) if vision_backbone else {}),
    )
    model = model_class(config)
    model.inputs.text_encoder.load_state_dict(language.state_dict())
    parts: tuple[str, ...] = ("encoder.", *_MDETR_PARTS) if model_class is Mdetr else ("encoder.",)
    if backbone:
        model.inputs.backbone.load_state_dict(backbone.state_dict())
    else:
        parts += _VISION_PARTS
    _take_parts(model, detr, parts)
    return Grounder(model, tokenizer)
