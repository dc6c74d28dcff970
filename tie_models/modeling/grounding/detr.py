"""Reads DETR as it is published, with timm's names for its ResNet, although timm is not installed."""

from typing import Any

from transformers import ResNetConfig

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
    """Options for `from_pretrained` that put the same ResNet in the place of timm's. None for any other backbone."""
    backbone = getattr(config, "backbone_config", None)
    name = getattr(backbone, "backbone", None)
    if config.model_type != "detr" or name not in _DEPTHS or config.dilation:
        return {}
    config.backbone_config = ResNetConfig(depths=_DEPTHS[name], out_features=["stage4"])
    return {"config": config, "key_mapping": RESNET_RENAMES}
