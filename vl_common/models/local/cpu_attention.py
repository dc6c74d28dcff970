"""Attention for AVX-512's bfloat16 instructions, which torch's products use and its fused attention does not."""

from __future__ import annotations

from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

NAME = "cpu_bfloat16"
MODEL_TYPES = {"idefics3", "idefics3_vision", "smolvlm", "smolvlm_vision"}


def attend(
    layer: Any, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, mask: Any, **options: Any
) -> tuple[torch.Tensor, None]:
    """Attend over (rows, heads, tokens, width) and return (rows, tokens, heads, width), as transformers does."""
    if queries.shape[2] == 1:  # a decoder's step, which is several times faster in float32
        mixed, _ = sdpa_attention_forward(layer, queries.float(), keys.float(), values.float(), mask, **options)
        return mixed.to(queries.dtype), None
    if mask is not None or layer.is_causal or queries.dtype != torch.bfloat16:
        return sdpa_attention_forward(layer, queries, keys, values, mask, **options)
    # Softmax ignores what all keys share, and smaller scores lose less when they are rounded.
    keys = (keys - keys.mean(2, keepdim=True)).mul_(options["scaling"])
    mixed = torch.empty_like(queries)
    for row in zip(mixed, queries, keys, values, strict=True):
        for result, query, key, value in zip(*row, strict=True):  # one head's scores fit in the caches
            result.copy_((query @ key.T).softmax(1) @ value)
    return mixed.transpose(1, 2), None


def is_faster_here() -> bool:
    """Say whether `attend` gains on this CPU. With AMX, the fused attention has a bfloat16 kernel of its own."""
    found = torch.cpu.get_capabilities()
    return bool(found.get("avx512_bf16")) and not found.get("amx_bf16")


def use_in(model: Any) -> None:
    """Switch one of `MODEL_TYPES` to `attend`. Other models are left alone."""
    if model.config.model_type in MODEL_TYPES:
        AttentionInterface.register(NAME, attend)
        AttentionMaskInterface.register(NAME, sdpa_mask)
        model.set_attn_implementation(NAME)
