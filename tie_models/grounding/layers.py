"""Pre-norm transformer parts."""

import torch
from torch import nn
from torch.nn import functional

from tie_models.box_ops import overlaps
from vl_common.boxes import HIT_IOU


class Attention(nn.Module):
    """Residual attention from `tokens` to `source`, which is the tokens themselves by default."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.norm = heads, nn.LayerNorm(width)
        self.query, self.key, self.value, self.output = (nn.Linear(width, width) for _ in range(4))

    def forward(
        self, tokens: torch.Tensor, source: torch.Tensor | None = None, present: torch.Tensor | None = None
    ) -> torch.Tensor:
        """`present` is (batch, source tokens), false for padding."""
        normed = self.norm(tokens)
        source = normed if source is None else source
        parts = self.query(normed), self.key(source), self.value(source)
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        mask = None if present is None else present[:, None, None]
        return tokens + self.output(
            functional.scaled_dot_product_attention(query, key, value, mask).transpose(1, 2).flatten(2)
        )


class FeedForward(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, width))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return tokens + self.layers(tokens)


class EncoderLayer(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.attention, self.feed_forward = Attention(width, heads), FeedForward(width, hidden)

    def forward(self, tokens: torch.Tensor, present: torch.Tensor) -> torch.Tensor:
        return self.feed_forward(self.attention(tokens, present=present))


class DecoderLayer(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.among_queries, self.to_memory = Attention(width, heads), Attention(width, heads)
        self.feed_forward = FeedForward(width, hidden)

    def forward(self, queries: torch.Tensor, memory: torch.Tensor, present: torch.Tensor) -> torch.Tensor:
        return self.feed_forward(self.to_memory(self.among_queries(queries), memory, present))


class BoxHead(nn.Module):
    """Attends over the image tokens' own boxes, then corrects the blend.

    DETR regresses coordinates from the query alone, which takes far more steps than a laptop has.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key = nn.Linear(width, width), nn.Linear(width, width)
        self.correction = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 4))

    def forward(
        self, queries: torch.Tensor, image: torch.Tensor, anchors: torch.Tensor, present: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Boxes (layers, batch, queries, 4), and the log of the attention (layers, batch, queries, objects)."""
        affinity = self.query(queries) @ self.key(image).transpose(1, 2) / queries.shape[-1] ** 0.5
        pointers = affinity.to(anchors.dtype).masked_fill(~present[:, None], -1e4).log_softmax(-1)
        # A blend trains well, but between two likely objects it would hit neither.
        weights = pointers.exp() if self.training else functional.one_hot(pointers.argmax(-1), pointers.shape[-1])
        centre, size = (weights[..., None] * anchors[:, None]).sum(-2).chunk(2, -1)
        shift, stretch = (0.1 * self.correction(queries).to(anchors.dtype).tanh()).chunk(2, -1)
        return torch.cat([centre + shift * size, size * stretch.exp()], -1), pointers


def pointer_loss(
    pointers: torch.Tensor, anchors: torch.Tensor, target: torch.Tensor, matched: torch.Tensor
) -> torch.Tensor:
    """Cross-entropy of the matched queries' attention against the token that overlaps the target most, if any does."""
    best, nearest = overlaps(anchors, target[:, None])[0].max(1)
    wanted = functional.one_hot(nearest, anchors.shape[1]) * (best[:, None] >= HIT_IOU)
    return -((pointers * wanted[:, None]).sum(-1) * matched).sum((0, 2)).mean()
