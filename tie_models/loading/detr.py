"""Reads DETR's published weights, which have timm's names, and starts a full-size grounder from them."""

import re
from typing import Any

from transformers import AutoModel, AutoTokenizer, ResNetConfig

from tie_models.loading.checkpoints import load_model
from tie_models.modeling.grounder import Grounder
from tie_models.modeling.mdetr import Mdetr
from vl_common.errors import UserError
from vl_common.models.local.weights import load_part, read_tensors, refuse_unusable
from vl_common.models.revisions import find_model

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


def without_timm(config: Any) -> dict[str, Any]:
    """Return options for `from_pretrained` that put the same ResNet in the place of timm's, if it has that backbone."""
    backbone = getattr(config, "backbone_config", None)
    name = getattr(backbone, "backbone", None)
    if config.model_type != "detr" or name not in _DEPTHS or config.dilation:
        return {}
    config.backbone_config = ResNetConfig(depths=_DEPTHS[name], out_features=["stage4"])
    return {"config": config, "key_mapping": RESNET_RENAMES}


# From a DETR checkpoint's names to ours, applied in order. The published backbone has timm's names.
_RENAMES = [
    *RESNET_RENAMES.items(),
    (r"^model\.backbone\.(conv_encoder\.)?model\.", "inputs.backbone."),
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
_SHARED_PARTS = ("inputs.backbone.", "inputs.projection.", "encoder.")
_MDETR_PARTS = ("decoder.", "query_embeddings.", "query_norm.", "boxes.")


def _our_name(name: str) -> str:
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return name


def full_size_grounder(model_class: Any, detr: str, text_encoder: str) -> Grounder:
    """Start MDETR from all of DETR but its classifier, or VLTVG from its backbone and encoder. None may be missing."""
    version = find_model(detr)
    if version.model_type != "detr":
        raise UserError(f"{detr} is not a DETR model")
    theirs, weights = version.config, read_tensors(detr)
    language = load_model(AutoModel, text_encoder, add_pooling_layer=False)
    tokenizer = load_part(AutoTokenizer, text_encoder)
    backbone = theirs.get("backbone_config") or {}
    config = model_class.config_class(
        vocab_size=len(tokenizer),
        width=theirs["d_model"],
        layers=theirs["encoder_layers"],
        decoder_layers=theirs["decoder_layers"],
        heads=theirs["encoder_attention_heads"],
        feed_forward=theirs["encoder_ffn_dim"],
        queries=theirs["num_queries"] if model_class is Mdetr else 1,
        dropout=theirs["dropout"],
        backbone=backbone if backbone.get("model_type") == "resnet" else ResNetConfig().to_diff_dict(),
        text_encoder=language.config.to_diff_dict(),
    )
    model = model_class(config)
    model.inputs.text_encoder.load_state_dict(language.state_dict())
    found = {_our_name(name): tensor for name, tensor in weights.items()}
    parts = _SHARED_PARTS + (_MDETR_PARTS if model_class is Mdetr else ())
    wanted = {
        name: tensor.shape
        for name, tensor in model.state_dict().items()
        if name.startswith(parts) and not name.endswith("num_batches_tracked")
    }
    refuse_unusable(detr, [name for name, shape in wanted.items() if name not in found or found[name].shape != shape])
    model.load_state_dict({name: found[name] for name in wanted}, strict=False)
    return Grounder(model, tokenizer)
