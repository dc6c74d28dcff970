"""Layers that make inference faster on a CPU. `speed_up` keeps the precision, and `lower_vision_tower` lowers it.

A decoder is bound by reading its weights, so it wants a batch and weights that are packed once, not on
every call. A vision tower is bound by arithmetic: a batch only pushes its activations out of the caches.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from scipy.linalg import hadamard
from torch import nn

from vl_common.errors import UserError
from vl_common.models.local.weights import has_bfloat16

MOST_PARAMETERS = 1_500_000_000
"""The size above which a model's weights are not packed, since for most models that makes a second copy of them."""

_ONLY_CALL_THEIR_LAYERS = {"idefics3", "smolvlm", "siglip"}
"""The types of model that never read a linear layer's weight themselves, so that only the packed copy need be kept."""

_VISION_ENCODERS = {"Idefics3Encoder", "SmolVLMEncoder"}
_VISION_MLPS = {"Idefics3VisionMLP", "SmolVLMVisionMLP"}  # fc2(activation_fn(fc1(x))), so in place is safe
_FLOATS_IN_CACHE = 1 << 16
_ROTATED_TOGETHER = 32
_LARGEST_WEIGHT = 90  # not 127: AVX2 adds products in pairs in 16 bits, which larger weights would often overflow


class PackedLinear(nn.Module):
    """A stand-in for `nn.Linear` during inference, on oneDNN.

    Args:
        dtype: what it multiplies in, by default the weight's own. bfloat16 instructions also sum in float32, so
            float32 gives their results on a CPU that lacks them, where torch's own fallback is many times slower.
        then_gelu: applies GELU's tanh form to the sums, before they are rounded and written to memory.
    """

    def __init__(self, linear: nn.Linear, dtype: torch.dtype | None = None, then_gelu: bool = False) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias  # models read these for their dtype and shape
        self.in_features, self.out_features = linear.in_features, linear.out_features
        self._dtype = dtype or linear.weight.dtype
        self._packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach().to(self._dtype), None)
        self._offset = None if linear.bias is None else linear.bias.detach().to(self._dtype)
        self._afterwards: tuple[str, list[float], str] = ("gelu", [], "tanh") if then_gelu else ("none", [], "")

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        sums = torch.ops.mkldnn._linear_pointwise(inputs.to(self._dtype), self._packed, self._offset, *self._afterwards)
        return sums.to(inputs.dtype)

    def free_unpacked_weight(self) -> None:
        """Keep only the weight's shape and type. Its values become NaN, so that any use of them shows."""
        stand_in = self.weight.new_full((1,), math.nan).expand_as(self.weight)
        self.weight = nn.Parameter(stand_in, requires_grad=False)


class Int8Linear(nn.Module):
    """A stand-in for `nn.Linear` that multiplies 8-bit integers, twice as fast as float32 on a CPU with only AVX2.

    Each token and each row of weights has its own scale. A few large features would use up that range, so both sides
    are first turned by one rotation, which spreads them over their neighbours and leaves the product as it was.
    """

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        block = math.gcd(linear.in_features, _ROTATED_TOGETHER)
        signs = torch.randint(2, (block,), generator=torch.Generator().manual_seed(0)) * 2 - 1
        self._rotation = torch.from_numpy(hadamard(block)).float() * signs / math.sqrt(block)
        weight = self._rotated(linear.weight.detach())
        self._scales = weight.abs().amax(1).clamp(min=1e-20) / _LARGEST_WEIGHT
        self._packed = torch.ops.onednn.qlinear_prepack((weight / self._scales[:, None]).round().to(torch.int8), None)
        self._zeros = torch.zeros(linear.out_features, dtype=torch.long)
        self._bias = torch.zeros(linear.out_features) if linear.bias is None else linear.bias.detach()

    def _rotated(self, rows: torch.Tensor) -> torch.Tensor:
        blocks = rows.reshape(-1, len(self._rotation))
        return torch.ops.mkldnn._linear_pointwise(blocks, self._rotation, None, "none", [], "").view(-1, rows.shape[-1])

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        rows = self._rotated(inputs)  # (tokens, features)
        scales = torch.maximum(rows.amax(1, True), -rows.amin(1, True)).clamp_(min=1e-20) / 127
        steps = torch.addcmul(torch.tensor(128.5), rows, 1 / scales, out=rows).to(torch.uint8)  # 128 stands for 0
        sums = torch.ops.onednn.qlinear_pointwise(
            steps, 1.0, 128, self._packed, self._scales, self._zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return torch.addcmul(self._bias, sums, scales, out=sums).view(*inputs.shape[:-1], -1)


class InPlaceGelu(nn.Module):
    """GELU's tanh form, by the identity (1 + tanh u) / 2 = sigmoid 2u, a cache-sized piece at a time."""

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        scale = 2 * math.sqrt(2 / math.pi)
        for piece in inputs.view(-1).split(_FLOATS_IN_CACHE * torch.get_num_threads()):
            piece.mul_(piece.square().mul_(0.044715 * scale).add_(scale).mul_(piece).sigmoid_())
        return inputs


class OneImageAtATime(nn.Module):
    """A vision tower's encoder that takes a batch's images in turn, so that its activations stay in the caches."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, inputs_embeds: torch.Tensor, attention_mask: torch.Tensor | None = None) -> Any:
        masks = [None] * len(inputs_embeds) if attention_mask is None else attention_mask.split(1)
        images = inputs_embeds.contiguous().split(1)  # they come transposed, and every layer's sums would stay so
        outputs = [self.encoder(image, mask) for image, mask in zip(images, masks, strict=True)]
        return type(outputs[0])(last_hidden_state=torch.cat([output.last_hidden_state for output in outputs]))


def lower_vision_tower(model: Any, precision: str) -> None:
    """Make a float32 model's tower multiply in one of `TOWER_PRECISIONS`. Its norms and its running sum stay exact.

    The text decoder stays exact too, since its errors would change words, and make a caption depend on its batch.
    """
    for layer in [layer for module in model.modules() if _is_encoder(module) for layer in module.layers]:
        for norm, block in ((layer.layer_norm1, layer.self_attn), (layer.layer_norm2, layer.mlp)):
            if precision == "mixed":
                block.bfloat16()
                norm.register_forward_hook(lambda _, __, normalised: normalised.bfloat16())
                continue
            try:
                for name, child in list(block.named_children()):
                    if type(child) is nn.Linear:
                        setattr(block, name, Int8Linear(child))
            except (AttributeError, RuntimeError) as error:
                raise UserError(f"this build of torch cannot run `precision='int8'`: {error}") from error


def speed_up(model: nn.Module) -> None:
    """Replace a model's layers with faster ones for a CPU. A model on a GPU, or in float16, is left alone."""
    from vl_common.models.local import cpu_attention  # not at the top: it imports transformers

    stored = {weight.dtype for weight in model.parameters()}
    if not (all(weight.is_cpu for weight in model.parameters()) and stored <= {torch.float32, torch.bfloat16}):
        return
    multiplied = {dtype: dtype if has_bfloat16("cpu") else torch.float32 for dtype in stored}
    is_small = sum(weight.numel() for weight in model.parameters()) <= MOST_PARAMETERS
    pack = is_small and all(_packing_works(*pair) for pair in multiplied.items())
    if torch.bfloat16 in stored and cpu_attention.is_faster_here():
        cpu_attention.use_in(model)
    frees_weights = getattr(getattr(model, "config", None), "model_type", None) in _ONLY_CALL_THEIR_LAYERS

    def packed(linear: nn.Linear, then_gelu: bool = False) -> PackedLinear:
        layer = PackedLinear(linear, multiplied[linear.weight.dtype], then_gelu)
        if frees_weights:
            layer.free_unpacked_weight()
        return layer

    # The list leaves out the linear layers, so that each is freed as soon as it has been replaced.
    for module in [module for module in model.modules() if type(module) is not nn.Linear]:
        if type(module).__name__ in _VISION_MLPS and type(module.activation_fn).__name__ == "GELUTanh":
            if not any(weight.dtype == torch.bfloat16 for weight in module.parameters()):
                module.activation_fn = InPlaceGelu()  # in bfloat16, each of its steps would be rounded
            elif pack and type(module.fc1) is nn.Linear:
                module.fc1 = packed(module.fc1, then_gelu=True)
                module.activation_fn = nn.Identity()
        for name, child in list(module.named_children()):
            if pack and type(child) is nn.Linear:
                setattr(module, name, packed(child))
            elif _is_encoder(child):
                setattr(module, name, OneImageAtATime(child))


def _is_encoder(module: nn.Module) -> bool:
    return type(module).__name__ in _VISION_ENCODERS


def _packing_works(stored: torch.dtype, multiplied: torch.dtype) -> bool:
    """Try oneDNN's operators, which some builds lack and whose signatures are not a public promise."""
    with torch.random.fork_rng([]):
        linear, inputs = nn.Linear(8, 8, dtype=stored), torch.linspace(-1, 1, 16, dtype=stored).view(2, 8)
    try:
        with torch.no_grad():
            found = [PackedLinear(linear, multiplied, then_gelu)(inputs) for then_gelu in (False, True)]
            expected = [linear(inputs), nn.functional.gelu(linear(inputs), approximate="tanh")]
    except (AttributeError, RuntimeError, TypeError):
        return False
    return torch.allclose(torch.stack(found), torch.stack(expected), atol=1e-5 if stored == torch.float32 else 0.03)
