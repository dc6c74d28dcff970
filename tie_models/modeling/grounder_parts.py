"""What MDETR and VLTVG share: their settings, transformer layers, inputs, box heads and box losses.

At full size they read pixels and normalise last, as DETR's weights expect. The small ones read object tokens, and
normalise first, which trains better.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoBackbone, AutoConfig, AutoModel, PretrainedConfig, initialization

from .tokens import BOX, GEOMETRY, HIT_IOU, appearance, geometry, is_object, overlaps
from .words import MAX_TOKENS


class GrounderConfig(PretrainedConfig):
    """The settings of a grounder.

    With a `backbone` and a `text_encoder` it reads pixels. Without them it reads object tokens and single words.
    """

    vocab_size: int = 64
    width: int = 64
    layers: int = 2
    decoder_layers: int = 2
    heads: int = 4
    feed_forward: int = 128
    queries: int = 2
    dropout: float = 0.0
    backbone: dict[str, Any] | None = None
    """The config of the vision backbone, which may be any that `AutoBackbone` builds."""
    text_encoder: dict[str, Any] | None = None
    """The config of the language model."""
    pixel_mean: list[float] | None = None
    pixel_std: list[float] | None = None
    """With `pixel_mean`, how the backbone's inputs are normalised. The default is ImageNet's way."""
    learns_pairs: bool = False
    """For a control: whether training also tells it which two objects are compared."""

    @property
    def reads_pixels(self) -> bool:
        return self.backbone is not None


FEW_KEYS, FEW_QUERIES = 32, 2


def placed(tokens: Tensor, positions: Tensor | None) -> Tensor:
    """Add the codes of their positions to tokens, if there are any."""
    return tokens if positions is None else tokens + positions


def _additive(mask: Tensor | None, scores: Tensor) -> Tensor | float:
    if mask is None:
        return 0.0
    return torch.where(mask, 0.0, -1e4).to(scores.dtype) if mask.dtype == torch.bool else mask


def _attention_over_few_keys(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
    """Compute ordinary attention with the keys as the first axis, so that a CPU's softmax fills its registers."""
    scores = queries @ keys.contiguous().mT * queries.shape[-1] ** -0.5
    weights = (scores + _additive(mask, scores)).movedim(-1, 0).contiguous().softmax(0).movedim(0, -1)
    return weights.contiguous() @ values


class Attention(nn.Module):
    """Multi-head attention, with quicker ways to compute it on a CPU when there are few tokens."""

    def __init__(self, config: GrounderConfig) -> None:
        super().__init__()
        self.heads = config.heads
        self.query, self.key, self.value, self.output = (nn.Linear(config.width, config.width) for _ in range(4))

    def split(self, tokens: Tensor) -> Tensor:
        return tokens.unflatten(-1, (self.heads, -1)).transpose(1, 2)  # (batch, heads, tokens, width / heads)

    def _attend_with_few_queries(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
        """Do attention's sums in a cheaper order: project the queries and their answers, not every key and value."""
        key_weights, value_weights = (part.weight.unflatten(0, (self.heads, -1)) for part in (self.key, self.value))
        asked = torch.einsum("bhqd,hdw->bhqw", queries * queries.shape[-1] ** -0.5, key_weights)
        scores = (asked.flatten(1, 2) @ keys.mT).unflatten(1, (self.heads, -1))  # softmax ignores the keys' bias
        weights = (scores + _additive(mask, scores)).softmax(-1)
        gathered = (weights.flatten(1, 2) @ values).unflatten(1, (self.heads, -1))
        return torch.einsum("bhqw,hdw->bhqd", gathered, value_weights) + self.value.bias.view(self.heads, 1, -1)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
        """Attend with `queries` that are already projected and split into heads."""
        small = keys.is_cpu and len(keys) > 1 and keys.shape[1] <= FEW_KEYS
        if small and queries.shape[2] <= FEW_QUERIES:
            mixed = self._attend_with_few_queries(queries, keys, values, mask)
        else:
            attention = _attention_over_few_keys if small else functional.scaled_dot_product_attention
            mixed = attention(queries, self.split(self.key(keys)), self.split(self.value(values)), mask)
        return self.output(mixed.transpose(1, 2).flatten(2))

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, present: Tensor | None = None) -> Tensor:
        """Attend from the queries to the keys. `present` is (batch, keys), and false for padding."""
        mask = None if present is None else present[:, None, None]
        return self.attend(self.split(self.query(queries)), keys, values, mask)


class Residual(nn.Module):
    """A residual connection around a branch, with its layer norm before the branch or after the sum."""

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
    """A transformer layer: self-attention, then a feed-forward network."""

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
    """Add a last axis of `count` features: a sine and a cosine at each of several frequencies, from 1 down."""
    angles = values[..., None] * slowest ** (torch.arange(0, count, 2, device=values.device).to(values) / count)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(-2)


IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def normalised(pixels: Tensor, mean: Sequence[float] = IMAGENET_MEAN, std: Sequence[float] = IMAGENET_STD) -> Tensor:
    """Normalise each colour channel of pixels from 0 to 1, as a pretrained backbone expects."""
    return (pixels - pixels.new_tensor(mean)[:, None, None]) / pixels.new_tensor(std)[:, None, None]


class Features(NamedTuple):
    """A batch's words and image places, as tokens of one width."""

    text: Tensor  # (batch, words, width)
    text_mask: Tensor  # (batch, words), false for padding
    image: Tensor  # (batch, places, width)
    object_mask: Tensor  # (batch, places), false for padding
    centres: Tensor  # (batch or 1, places, 2), as shares of the image
    positions: Tensor | None = None  # DETR's code for each place, for pixels
    anchors: Tensor | None = None  # each place's own box, for object tokens


class ObjectInputs(nn.Module):
    """Embeds the words and the object tokens that a small grounder reads."""

    def __init__(self, config: GrounderConfig) -> None:
        super().__init__()
        self.word_embeddings = nn.Embedding(config.vocab_size, config.width)
        self.position_embeddings = nn.Embedding(MAX_TOKENS, config.width)
        self.geometry_embeddings = nn.Linear(GEOMETRY, config.width, bias=False)
        self.text_norm, self.object_norm = nn.LayerNorm(config.width), nn.LayerNorm(config.width)
        initialization.normal_(self.word_embeddings.weight, std=0.2)
        initialization.normal_(self.position_embeddings.weight, std=0.12)

    def forward(self, input_ids: Tensor, objects: Tensor) -> Features:
        text = self.text_norm(self.word_embeddings(input_ids) + self.position_embeddings.weight[: input_ids.shape[1]])
        image = appearance(objects, self.word_embeddings.weight) + self.geometry_embeddings(geometry(objects))
        boxes = objects[..., BOX]
        return Features(text, input_ids > 0, self.object_norm(image), is_object(objects), boxes[..., :2], None, boxes)


class PixelInputs(nn.Module):
    """Encodes a full-size grounder's text with a language model, and its image with a vision backbone."""

    def __init__(self, config: GrounderConfig) -> None:
        super().__init__()
        assert config.backbone is not None and config.text_encoder is not None
        self.backbone = AutoBackbone.from_config(AutoConfig.for_model(**config.backbone))
        self.pixel_mean, self.pixel_std = config.pixel_mean or IMAGENET_MEAN, config.pixel_std or IMAGENET_STD
        self.projection = nn.Conv2d(self.backbone.channels[-1], config.width, 1)
        self.text_encoder = AutoModel.from_config(AutoConfig.for_model(**config.text_encoder), add_pooling_layer=False)
        self.text_projection = nn.Sequential(
            nn.Linear(self.text_encoder.config.hidden_size, config.width), nn.LayerNorm(config.width)
        )
        for module in self.backbone.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.backbone.eval()  # its batch statistics stay frozen, as in DETR
        return self

    def forward(self, input_ids: Tensor, pixels: Tensor) -> Features:
        words = input_ids != self.text_encoder.config.pad_token_id
        text = self.text_projection(self.text_encoder(input_ids, attention_mask=words.long()).last_hidden_state)
        grid = self.backbone(normalised(pixels, self.pixel_mean, self.pixel_std)).feature_maps[-1]
        grid = self.projection(grid)  # (batch, width, rows, columns)
        sides = pixels.new_tensor([grid.shape[3], grid.shape[2]])
        axes = (torch.arange(1, count + 1).to(pixels) for count in grid.shape[2:])
        cells = torch.cartesian_prod(*axes).flip(1)[None]  # (1, places, 2): column and row, from 1
        positions = sinusoids(2 * math.pi * (cells / sides).flip(2), grid.shape[1] // 2, 1e-4).flatten(2)
        image = grid.flatten(2).transpose(1, 2)
        return Features(text, words, image, words.new_ones(image.shape[:2]), (cells - 0.5) / sides, positions)


def make_inputs(config: GrounderConfig) -> ObjectInputs | PixelInputs:
    return PixelInputs(config) if config.reads_pixels else ObjectInputs(config)


L1_WEIGHT, GIOU_WEIGHT, POINTER_WEIGHT = 5.0, 2.0, 4.0


class RegressionHead(nn.Module):
    """DETR's box head, which gives coordinates from the query alone."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(width, width), nn.Linear(width, width), nn.Linear(width, 4)])

    def forward(self, queries: Tensor, image: Tensor, features: Features) -> tuple[Tensor, None]:
        first, second, last = self.layers
        return last(second(first(queries).relu()).relu()).to(features.centres.dtype).sigmoid(), None


class PointerHead(nn.Module):
    """Attends over the object tokens' own boxes, then corrects the blend.

    Regression from the query alone takes far more steps than a laptop has.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key = nn.Linear(width, width), nn.Linear(width, width)
        self.correction = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 4))

    def forward(self, queries: Tensor, image: Tensor, features: Features) -> tuple[Tensor, Tensor]:
        """Return boxes (layers, batch, queries, 4), and the log of the attention (layers, batch, queries, objects)."""
        anchors = features.anchors
        assert anchors is not None
        affinity = self.query(queries) @ self.key(image).transpose(1, 2) / queries.shape[-1] ** 0.5
        pointers = affinity.to(anchors.dtype).masked_fill(~features.object_mask[:, None], -1e4).log_softmax(-1)
        # A blend trains well, but between two likely objects it would hit neither.
        weights = pointers.exp() if self.training else functional.one_hot(pointers.argmax(-1), pointers.shape[-1])
        centre, size = (weights[..., None] * anchors[:, None]).sum(-2).chunk(2, -1)
        shift, stretch = (0.1 * self.correction(queries).to(anchors.dtype).tanh()).chunk(2, -1)
        return torch.cat([centre + shift * size, size * stretch.exp()], -1), pointers


def make_box_head(config: GrounderConfig) -> RegressionHead | PointerHead:
    return RegressionHead(config.width) if config.reads_pixels else PointerHead(config.width)


def box_cost(boxes: Tensor, target: Tensor) -> Tensor:
    """Return DETR's loss on each box, as (layers, batch, queries)."""
    distance = (boxes - target[:, None]).abs().sum(-1)
    _, giou = overlaps(boxes, target[:, None])
    return L1_WEIGHT * distance + GIOU_WEIGHT * (1 - giou)


def pointer_cost(pointers: Tensor | None, features: Features, target: Tensor) -> Tensor | float:
    """Return the cross-entropy against the token that hits the target, if any does, as (layers, batch, queries)."""
    if pointers is None or features.anchors is None:
        return 0.0
    best, nearest = overlaps(features.anchors, target[:, None])[0].max(1)
    wanted = functional.one_hot(nearest, pointers.shape[-1]) * (best[:, None] >= HIT_IOU)
    return -POINTER_WEIGHT * (pointers * wanted[:, None]).sum(-1)
