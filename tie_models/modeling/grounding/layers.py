"""Transformer parts. At full size they normalise last, as DETR's weights expect; small ones train better pre-norm."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from tie_models.modeling.grounding.config import GrounderConfig

FEW_KEYS, FEW_QUERIES = 32, 2


def placed(tokens: Tensor, positions: Tensor | None) -> Tensor:
    return tokens if positions is None else tokens + positions


def _additive(mask: Tensor | None, scores: Tensor) -> Tensor | float:
    if mask is None:
        return 0.0
    return torch.where(mask, 0.0, -1e4).to(scores.dtype) if mask.dtype == torch.bool else mask


def _attention_over_few_keys(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
    """`scaled_dot_product_attention`. With the keys as the first axis, a CPU's softmax fills its vector registers."""
    scores = queries @ keys.contiguous().mT * queries.shape[-1] ** -0.5
    weights = (scores + _additive(mask, scores)).movedim(-1, 0).contiguous().softmax(0).movedim(0, -1)
    return weights.contiguous() @ values


class Attention(nn.Module):
    def __init__(self, config: GrounderConfig) -> None:
        super().__init__()
        self.heads = config.heads
        self.query, self.key, self.value, self.output = (nn.Linear(config.width, config.width) for _ in range(4))

    def split(self, tokens: Tensor) -> Tensor:
        return tokens.unflatten(-1, (self.heads, -1)).transpose(1, 2)  # (batch, heads, tokens, width / heads)

    def _attend_with_few_queries(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
        """The same sums in another order: the queries and their answers are projected, not every key and value."""
        key_weights, value_weights = (part.weight.unflatten(0, (self.heads, -1)) for part in (self.key, self.value))
        asked = torch.einsum("bhqd,hdw->bhqw", queries * queries.shape[-1] ** -0.5, key_weights)
        scores = (asked.flatten(1, 2) @ keys.mT).unflatten(1, (self.heads, -1))  # softmax ignores the keys' bias
        weights = (scores + _additive(mask, scores)).softmax(-1)
        gathered = (weights.flatten(1, 2) @ values).unflatten(1, (self.heads, -1))
        return torch.einsum("bhqw,hdw->bhqd", gathered, value_weights) + self.value.bias.view(self.heads, 1, -1)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
        """`queries` are already projected and split."""
        small = keys.is_cpu and len(keys) > 1 and keys.shape[1] <= FEW_KEYS
        if small and queries.shape[2] <= FEW_QUERIES:
            mixed = self._attend_with_few_queries(queries, keys, values, mask)
        else:
            attention = _attention_over_few_keys if small else functional.scaled_dot_product_attention
            mixed = attention(queries, self.split(self.key(keys)), self.split(self.value(values)), mask)
        return self.output(mixed.transpose(1, 2).flatten(2))

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, present: Tensor | None = None) -> Tensor:
        """`present` is (batch, keys), false for padding."""
        mask = None if present is None else present[:, None, None]
        return self.attend(self.split(self.query(queries)), keys, values, mask)


class Residual(nn.Module):
    def __init__(self, config: GrounderConfig) -> None:
        super().__init__()
        self.norm, self.norm_last, self.dropout = nn.LayerNorm(config.width), config.reads_pixels, config.dropout

    def forward(self, tokens: Tensor, branch: Callable[[Tensor], Tensor]) -> Tensor:
        change = branch(tokens if self.norm_last else self.norm(tokens))
        tokens = tokens + (functional.dropout(change, self.dropout, self.training) if self.dropout else change)
        return self.norm(tokens) if self.norm_last else tokens


def feed_forward(config: GrounderConfig) -> nn.Module:
    return nn.Sequential(
        nn.Linear(config.width, config.feed_forward), nn.ReLU(), nn.Linear(config.feed_forward, config.width)
    )


class EncoderLayer(nn.Module):
    def __init__(self, config: GrounderConfig) -> None:
        super().__init__()
        self.attention, self.around_attention = Attention(config), Residual(config)
        self.feed_forward, self.around_feed_forward = feed_forward(config), Residual(config)

    def attend_to_each_other(self, tokens: Tensor, present: Tensor | None, positions: Tensor | None) -> Tensor:
        return self.around_attention(
            tokens, lambda x: self.attention(placed(x, positions), placed(x, positions), x, present)
        )

    def forward(self, tokens: Tensor, present: Tensor, positions: Tensor | None = None) -> Tensor:
        return self.around_feed_forward(self.attend_to_each_other(tokens, present, positions), self.feed_forward)


def sinusoids(values: Tensor, count: int, slowest: float) -> Tensor:
    """A new last axis of `count` features: a sine and a cosine at each of several frequencies, from 1 down."""
    angles = values[..., None] * slowest ** (torch.arange(0, count, 2, device=values.device).to(values) / count)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(-2)
