"""Turns a text and a scene into tokens of one width: from object tokens, or at full size from pixels."""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel, ResNetConfig, ResNetModel, initialization

from tie_models.modeling.grounding.config import GrounderConfig
from tie_models.modeling.grounding.layers import sinusoids
from tie_models.modeling.perception.tokens import BOX, GEOMETRY, appearance, geometry, is_object
from tie_models.modeling.words import MAX_TOKENS

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Features(NamedTuple):
    text: Tensor  # (batch, words, width)
    words: Tensor  # (batch, words), false for padding
    image: Tensor  # (batch, places, width)
    things: Tensor  # (batch, places), false for padding
    centres: Tensor  # (batch or 1, places, 2), as shares of the image
    positions: Tensor | None = None  # DETR's code for each place, for pixels
    anchors: Tensor | None = None  # each place's own box, for object tokens


class ObjectInputs(nn.Module):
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
    def __init__(self, config: GrounderConfig) -> None:
        super().__init__()
        assert config.backbone is not None and config.text_encoder is not None
        self.backbone = ResNetModel(ResNetConfig(**config.backbone))
        self.projection = nn.Conv2d(self.backbone.config.hidden_sizes[-1], config.width, 1)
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
        mean, std = (pixels.new_tensor(values)[:, None, None] for values in (IMAGENET_MEAN, IMAGENET_STD))
        grid = self.projection(self.backbone((pixels - mean) / std).last_hidden_state)  # (batch, width, rows, columns)
        sides = pixels.new_tensor([grid.shape[3], grid.shape[2]])
        axes = (torch.arange(1, count + 1).to(pixels) for count in grid.shape[2:])
        cells = torch.cartesian_prod(*axes).flip(1)[None]  # (1, places, 2): column and row, from 1
        positions = sinusoids(2 * math.pi * (cells / sides).flip(2), grid.shape[1] // 2, 1e-4).flatten(2)
        image = grid.flatten(2).transpose(1, 2)
        return Features(text, words, image, words.new_ones(image.shape[:2]), (cells - 0.5) / sides, positions)


def make_inputs(config: GrounderConfig) -> ObjectInputs | PixelInputs:
    return PixelInputs(config) if config.reads_pixels else ObjectInputs(config)
