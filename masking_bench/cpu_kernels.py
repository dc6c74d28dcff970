"""Runs a float32 model's linear layers on oneDNN. The arithmetic is the same, up to the order of sums.

PyTorch's default kernel repacks each weight matrix on every call, which dominates a decoding step, and
it makes a second pass over memory for the activation that follows.
"""

from __future__ import annotations

import torch
from torch import nn

MOST_PARAMETERS = 1_500_000_000
"""Packed weights are a second copy, so larger models are left as they are."""

# Vision MLPs whose forward pass is exactly fc2(activation_fn(fc1(x))).
_PLAIN_MLPS = {"Idefics3VisionMLP", "SmolVLMVisionMLP", "SiglipMLP", "CLIPMLP", "BlipMLP", "GitVisionMLP"}
_GELU_FORMS = {"gelu": "none", "gelu_pytorch_tanh": "tanh"}


class PackedLinear(nn.Module):
    """A stand-in for `nn.Linear` during inference, optionally with a GELU fused in."""

    def __init__(self, linear: nn.Linear, gelu: str | None = None) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias  # models read these for their dtype and shape
        self.in_features, self.out_features = linear.in_features, linear.out_features
        self._packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), None)
        self._activation = ("gelu", [], gelu) if gelu else ("none", [], "")

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs, self._packed, self.bias, *self._activation)


def pack_linear_layers(model: nn.Module) -> bool:
    """Swap `model`'s linear layers in place, where that is possible. Returns whether it was."""
    weights = list(model.parameters())
    suitable = all(weight.device.type == "cpu" and weight.dtype == torch.float32 for weight in weights)
    if not suitable or sum(weight.numel() for weight in weights) > MOST_PARAMETERS or not _kernels_work():
        return False
    for module in list(model.modules()):
        gelu = _GELU_FORMS.get(getattr(getattr(module, "config", None), "hidden_act", ""))
        for name, child in list(module.named_children()):
            if type(child) is not nn.Linear:
                continue
            fuse = gelu and name == "fc1" and type(module).__name__ in _PLAIN_MLPS
            setattr(module, name, PackedLinear(child, gelu if fuse else None))
            if fuse:
                module.activation_fn = nn.Identity()
    return True


def _kernels_work() -> bool:
    """These operators are missing from some builds, and their signatures are not a public promise."""
    linear, inputs = nn.Linear(8, 8), torch.linspace(-1, 1, 16).view(2, 8)
    try:
        with torch.no_grad():
            expected = nn.functional.gelu(linear(inputs), approximate="tanh")
            return torch.allclose(PackedLinear(linear, "tanh")(inputs), expected, atol=1e-5)
    except (AttributeError, RuntimeError, TypeError):
        return False
