"""MDETR (Kamath et al., 2021), over object tokens."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional
from transformers import PretrainedConfig, PreTrainedModel, initialization

from tie_models.box_ops import overlaps
from tie_models.grounding.layers import BoxHead, DecoderLayer, EncoderLayer, pointer_loss
from tie_models.perception.tokens import BOX, GEOMETRY, appearance, geometry, is_object
from tie_models.words import MAX_TOKENS

L1_WEIGHT, GIOU_WEIGHT = 5.0, 2.0
NO_OBJECT_WEIGHT = 0.1
POINTER_WEIGHT = 4.0
ALIGNMENT_SIZE, TEMPERATURE = 64, 0.07


class MdetrConfig(PretrainedConfig):
    model_type = "tie-mdetr"

    def __init__(
        self,
        vocab_size: int = 64,
        width: int = 64,
        layers: int = 2,
        decoder_layers: int = 2,
        heads: int = 4,
        feed_forward: int = 128,
        queries: int = 2,
        **kwargs: Any,
    ) -> None:
        self.vocab_size, self.width, self.layers, self.decoder_layers = vocab_size, width, layers, decoder_layers
        self.heads, self.feed_forward, self.queries = heads, feed_forward, queries
        super().__init__(**kwargs)


class Mdetr(PreTrainedModel):
    config_class = MdetrConfig

    def __init__(self, config: MdetrConfig) -> None:
        super().__init__(config)
        width, sizes = config.width, (config.width, config.heads, config.feed_forward)
        self.word_embeddings = nn.Embedding(config.vocab_size, width)
        self.position_embeddings = nn.Embedding(MAX_TOKENS, width)
        self.geometry_embeddings = nn.Linear(GEOMETRY, width, bias=False)
        self.query_embeddings = nn.Embedding(config.queries, width)
        self.encoder = nn.ModuleList(EncoderLayer(*sizes) for _ in range(config.layers))
        self.decoder = nn.ModuleList(DecoderLayer(*sizes) for _ in range(config.decoder_layers))
        self.text_norm, self.object_norm, self.memory_norm, self.query_norm = (nn.LayerNorm(width) for _ in range(4))
        self.token_head = nn.Linear(width, MAX_TOKENS + 1)  # the last class is "no object"
        self.boxes = BoxHead(width)
        self.align_queries, self.align_words = nn.Linear(width, ALIGNMENT_SIZE), nn.Linear(width, ALIGNMENT_SIZE)
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        if module is self.word_embeddings or module is self.position_embeddings:
            initialization.normal_(module.weight, std=0.2 if module is self.word_embeddings else 0.12)

    def forward(
        self, input_ids: torch.Tensor, objects: torch.Tensor, target: torch.Tensor | None = None
    ) -> dict[str, torch.Tensor]:
        """With `target`, (batch, 4), the loss. Without, each text's `box` and its `confidence`."""
        words, things, length = input_ids > 0, is_object(objects), input_ids.shape[1]
        text = self.text_norm(self.word_embeddings(input_ids) + self.position_embeddings.weight[:length])
        image = appearance(objects, self.word_embeddings.weight) + self.geometry_embeddings(geometry(objects))
        memory = torch.cat([text, self.object_norm(image)], 1)
        present = torch.cat([words, things], 1)
        for layer in self.encoder:
            memory = layer(memory, present)
        memory = self.memory_norm(memory)
        queries, stages = self.query_embeddings.weight.expand(len(memory), -1, -1), []
        for layer in self.decoder:
            queries = layer(queries, memory, present)
            stages.append(queries)
        decoded = self.query_norm(torch.stack(stages))  # (layers, batch, queries, width)
        boxes, pointers = self.boxes(decoded, memory[:, length:], objects[..., BOX], things)
        tokens = self.token_head(decoded).to(boxes.dtype).log_softmax(-1)
        if target is None:
            no_object, best = tokens[-1, ..., -1].min(1)
            return {"box": boxes[-1, torch.arange(len(best)), best], "confidence": 1 - no_object.exp()}
        projected = self.align_queries(decoded), self.align_words(memory[:, :length])
        first, second = (functional.normalize(part, dim=-1) for part in projected)
        alignment = (first @ second.transpose(1, 2)).to(boxes.dtype) / TEMPERATURE  # (layers, batch, queries, tokens)
        loss, matched = set_loss(boxes, tokens, alignment, words, target)
        return {"loss": loss + POINTER_WEIGHT * pointer_loss(pointers, objects[..., BOX], target, matched)}


def set_loss(
    boxes: torch.Tensor, tokens: torch.Tensor, alignment: torch.Tensor, words: torch.Tensor, target: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """MDETR's losses, summed over the decoder's layers, and which queries were matched.

    The whole text is the span that names the referent.
    """
    span = (words / words.sum(1, keepdim=True))[:, None]  # (batch, 1, tokens)
    on_words = tokens[..., : words.shape[1]]
    box_cost = L1_WEIGHT * (boxes - target[:, None]).abs().sum(-1) + GIOU_WEIGHT * (
        1 - overlaps(boxes, target[:, None])[1]
    )
    # An expression has one referent, so the Hungarian assignment is just the cheapest query.
    cheapest = (box_cost - (on_words.exp() * span).sum(-1)).argmin(-1)
    matched = functional.one_hot(cheapest, boxes.shape[2])  # (layers, batch, queries)
    soft_token = -matched * (on_words * span).sum(-1) - NO_OBJECT_WEIGHT * (1 - matched) * tokens[..., -1]
    to_words = alignment.masked_fill(~words[:, None], -1e4).log_softmax(-1)
    contrastive = -matched * ((to_words + alignment.log_softmax(-2)) * span).sum(-1) / 2
    return (matched * box_cost + soft_token + contrastive).sum((0, 2)).mean(), matched
