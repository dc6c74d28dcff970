"""MDETR (Kamath et al., 2021).

Words and image places become tokens of one width, and one encoder reads both together. Each of a few learned queries
then attends to the result, and gives a box and the words that the box stands for. `forward` takes these steps in order.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel

from .grounder_parts import (
    Attention,
    EncoderLayer,
    Features,
    GrounderConfig,
    Residual,
    box_cost,
    make_box_head,
    make_inputs,
    placed,
    pointer_cost,
)
from .tokens import PairHead
from .words import MAX_TOKENS

NO_OBJECT_WEIGHT = 0.1
ALIGNMENT_SIZE, TEMPERATURE = 64, 0.07


class MdetrConfig(GrounderConfig):
    model_type = "tie-mdetr"


class DecoderLayer(EncoderLayer):
    """A decoder layer, in which the queries attend to each other and then to the encoder's tokens."""

    def __init__(self, config: GrounderConfig) -> None:
        super().__init__(config)
        self.to_memory, self.around_to_memory = Attention(config), Residual(config)

    def forward(  # type: ignore[override]
        self, queries: Tensor, positions: Tensor | None, memory: Tensor, keys: Tensor, present: Tensor
    ) -> Tensor:
        queries = self.attend_to_each_other(queries, None, positions)
        queries = self.around_to_memory(queries, lambda x: self.to_memory(placed(x, positions), keys, memory, present))
        return self.around_feed_forward(queries, self.feed_forward)


class Mdetr(PreTrainedModel):
    """The MDETR grounder, over pixels or over object tokens."""

    config_class = MdetrConfig

    def __init__(self, config: MdetrConfig) -> None:
        super().__init__(config)
        width = config.width
        self.inputs = make_inputs(config)  # ResNet and RoBERTa, or embeddings of object tokens and words
        self.encoder = nn.ModuleList(EncoderLayer(config) for _ in range(config.layers))
        self.memory_norm = nn.Identity() if config.reads_pixels else nn.LayerNorm(width)
        self.query_embeddings = nn.Embedding(config.queries, width)
        self.decoder = nn.ModuleList(DecoderLayer(config) for _ in range(config.decoder_layers))
        self.query_norm = nn.LayerNorm(width)
        self.boxes = make_box_head(config)  # DETR's regression, or a pointer at one object token's box
        self.token_head = nn.Linear(width, MAX_TOKENS + 1)  # the last class is "no object"
        self.align_queries = nn.Linear(width, ALIGNMENT_SIZE)
        self.align_words = nn.Linear(width, ALIGNMENT_SIZE)
        if config.learns_pairs:
            self.pair_head = PairHead(width)
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        """Keep PyTorch's own starting weights."""

    def forward(
        self, input_ids: Tensor, scenes: Tensor, target: Tensor | None = None, in_pair: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Return the `loss` against a `target` (batch, 4), or without one each text's `box` and its `confidence`."""
        features = self.inputs(input_ids, scenes)
        memory, queries = self.decode(features)
        text, image = memory[:, : input_ids.shape[1]], memory[:, input_ids.shape[1] :]
        boxes, pointers = self.boxes(queries, image, features)  # (layers, batch, queries, 4 or objects)
        tokens = self.token_head(queries).to(boxes.dtype).log_softmax(-1)
        if target is None:
            return _answer(boxes[-1], tokens[-1], None if pointers is None else pointers[-1])

        # Every decoder layer answers, and every layer's answer is trained.
        alignment = self._similarity(queries, text).to(boxes.dtype) / TEMPERATURE
        losses, matched = set_loss(boxes, tokens, alignment, features.text_mask, target)
        losses = losses + matched * pointer_cost(pointers, features, target)  # 0 for pixels
        loss = losses.sum((0, 2)).mean()
        if in_pair is not None:
            loss = loss + self.pair_head.loss(image, in_pair, features.object_mask)
        return {"loss": loss}

    def decode(self, features: Features) -> tuple[Tensor, Tensor]:
        """Return the joint encoder's tokens, text first, and each layer's queries, (layers, batch, queries, width)."""
        memory = torch.cat([features.text, features.image], 1)
        present = torch.cat([features.text_mask, features.object_mask], 1)
        queries = self.query_embeddings.weight.expand(len(memory), -1, -1)
        positions = query_positions = None
        if features.positions is not None:  # as in DETR: words have no place, and the queries start at zero
            positions = functional.pad(features.positions, (0, 0, features.text.shape[1], 0))
            queries, query_positions = torch.zeros_like(queries), queries

        for layer in self.encoder:
            memory = layer(memory, present, positions)
        memory = self.memory_norm(memory)

        decoded = []
        for layer in self.decoder:
            queries = layer(queries, query_positions, memory, placed(memory, positions), present)
            decoded.append(queries)
        return memory, self.query_norm(torch.stack(decoded))

    def _similarity(self, queries: Tensor, text: Tensor) -> Tensor:
        """Return the cosine of each query and each word, as (layers, batch, queries, tokens)."""
        queries, text = self.align_queries(queries), self.align_words(text)
        return functional.normalize(queries, dim=-1) @ functional.normalize(text, dim=-1).transpose(1, 2)


def _answer(boxes: Tensor, tokens: Tensor, pointers: Tensor | None) -> dict[str, Tensor]:
    """Choose the box of the query that is least likely to mean "no object". The arguments are the last layer's."""
    no_object, best = tokens[..., -1].min(1)
    rows = torch.arange(len(best), device=best.device)
    confidence = 1 - no_object.exp()
    if pointers is not None:
        confidence = confidence * pointers[rows, best].amax(-1).exp()
    return {"box": boxes[rows, best], "confidence": confidence}


def set_loss(boxes: Tensor, tokens: Tensor, alignment: Tensor, words: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Return MDETR's three losses, summed, and which queries were matched, both as (layers, batch, queries).

    The whole text is the span that names the referent.
    """
    span = (words / words.sum(1, keepdim=True))[:, None]  # (batch, 1, tokens)
    on_words, on_nothing = tokens[..., : words.shape[1]], tokens[..., -1]

    # 1. The box: 5·L1 + 2·(1 − GIoU). With one referent, the Hungarian assignment is just the cheapest query.
    box_loss = box_cost(boxes, target)
    matching_cost = box_loss - (on_words.exp() * span).sum(-1)
    matched = functional.one_hot(matching_cost.argmin(-1), boxes.shape[2])

    # 2. Soft tokens: the matched query predicts the span's places, and the others "no object".
    soft_token = -matched * (on_words * span).sum(-1) - NO_OBJECT_WEIGHT * (1 - matched) * on_nothing

    # 3. Contrastive alignment: the matched query picks out the span's words, and they pick out that query.
    to_words = alignment.masked_fill(~words[:, None], -1e4).log_softmax(-1)
    to_queries = alignment.log_softmax(-2)
    contrastive = -matched * ((to_words + to_queries) * span).sum(-1) / 2

    return matched * box_loss + soft_token + contrastive, matched
