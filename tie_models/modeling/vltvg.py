"""VLTVG (Yang et al., 2022), written from the paper's description.

The text and the image are encoded apart. Each image place is then scored against the words and given its context, and
one query looks at the result in several stages, each of which gives a box. `forward` takes these steps in order.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel, initialization

from .grounder_parts import (
    Attention,
    EncoderLayer,
    Features,
    GrounderConfig,
    Residual,
    box_cost,
    feed_forward,
    make_box_head,
    make_inputs,
    placed,
    pointer_cost,
    sinusoids,
)
from .tokens import PairHead

OFFSET_FEATURES = 8
"""How many features encode the offset between two places, along each axis."""


class VltvgConfig(GrounderConfig):
    model_type = "tie-vltvg"


class Verification(nn.Module):
    """Scores how well each image token agrees with the words that it attends to: α·exp(−(1−cos)²/2σ²)."""

    def __init__(self, config: GrounderConfig) -> None:
        super().__init__()
        self.to_text = Attention(config)
        # What the image shows and what the text says, in one space. Checkpoints hold these two names.
        self.seen, self.said = nn.Linear(config.width, config.width), nn.Linear(config.width, config.width)
        self.alpha, self.sigma = nn.Parameter(torch.tensor([1.0])), nn.Parameter(torch.tensor([0.5]))

    def forward(self, image: Tensor, text: Tensor, words: Tensor) -> Tensor:
        """Return each place's score, as (batch, places, 1)."""
        attended = self.to_text(image, text, text, words)
        cosine = functional.cosine_similarity(self.seen(image), self.said(attended), -1)
        distance = 1 - cosine[..., None]
        return self.alpha * (-distance.square() / (2 * self.sigma.square())).exp()


class ContextEncoder(nn.Module):
    """Lets each image token gather the others that the text makes relevant, knowing where they lie from it."""

    def __init__(self, config: GrounderConfig) -> None:
        super().__init__()
        self.to_text, self.to_image = Attention(config), Attention(config)
        self.offsets = nn.Linear(2 * OFFSET_FEATURES, config.width, bias=False)

    def forward(self, image: Tensor, text: Tensor, features: Features) -> Tensor:
        guided = image + self.to_text(image, text, text, features.text_mask)
        queries = self.to_image.split(self.to_image.query(guided))  # (batch, heads, places, width / heads)
        apart = features.centres[:, :, None] - features.centres[:, None]
        codes = sinusoids(24 * apart, OFFSET_FEATURES, 0.04).flatten(-2)  # (batch, places, places, features)
        # The offsets' keys would be (batch, places, places, width), so the queries are projected instead.
        asked = queries @ self.offsets.weight.unflatten(0, (queries.shape[1], -1))
        bias = (asked.transpose(1, 2) @ codes.mT).transpose(1, 2) / queries.shape[-1] ** 0.5
        return self.to_image.attend(
            queries, guided, image, bias.masked_fill(~features.object_mask[:, None, None], -1e4)
        )


class DecoderStage(nn.Module):
    """One round of decoding, in which the query reads the words and with them looks at the image."""

    def __init__(self, config: GrounderConfig) -> None:
        super().__init__()
        self.to_text, self.to_image, self.around_attention = Attention(config), Attention(config), Residual(config)
        self.feed_forward, self.around_feed_forward = feed_forward(config), Residual(config)

    def forward(self, query: Tensor, text: Tensor, fused: Tensor, image: Tensor, features: Features) -> Tensor:
        def gather(query: Tensor) -> Tensor:
            wanted = self.to_text(query, text, text, features.text_mask)
            return self.to_image(wanted, placed(fused, features.positions), image, features.object_mask)

        return self.around_feed_forward(self.around_attention(query, gather), self.feed_forward)


class Vltvg(PreTrainedModel):
    """The VLTVG grounder, over pixels or over object tokens."""

    config_class = VltvgConfig

    def __init__(self, config: VltvgConfig) -> None:
        super().__init__(config)
        self.inputs = make_inputs(config)  # ResNet and BERT, or embeddings of object tokens and words
        # Bare word embeddings need layers of their own, in place of BERT.
        self.text_layers = nn.ModuleList(EncoderLayer(config) for _ in range(0 if config.reads_pixels else 2))
        self.encoder = nn.ModuleList(EncoderLayer(config) for _ in range(config.layers))
        self.verification, self.context = Verification(config), ContextEncoder(config)
        self.query_embeddings = nn.Embedding(1, config.width)
        self.stages = nn.ModuleList(DecoderStage(config) for _ in range(config.decoder_layers))
        norms = (nn.LayerNorm(config.width) for _ in range(4))
        self.text_norm, self.image_norm, self.context_norm, self.query_norm = norms
        self.boxes = make_box_head(config)  # DETR's regression, or a pointer at one object token's box
        if config.learns_pairs:
            self.pair_head = PairHead(config.width)
        if config.reads_pixels:
            self._start_with_the_image()
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        """Keep the starting weights that `__init__` chose."""

    def _start_with_the_image(self) -> None:
        """Start as DETR's decoder does: with a query of zeros, and layers that keep their inputs' scale.

        A random query is the same for every image, and would drown what attention brings to it from this one.
        """
        initialization.zeros_(self.query_embeddings.weight)
        for layer in nn.ModuleList([self.verification, self.context, self.stages]).modules():
            if isinstance(layer, nn.Linear):
                initialization.xavier_uniform_(layer.weight)
                if layer.bias is not None:
                    initialization.zeros_(layer.bias)

    def forward(
        self, input_ids: Tensor, scenes: Tensor, target: Tensor | None = None, in_pair: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Return the `loss` against a `target` (batch, 4), or without one each text's `box` and its `confidence`."""
        features = self.inputs(input_ids, scenes)
        text, image = self._encode(features)
        scores = self.verification(image, text, features.text_mask)
        context = self.context_norm(self.context(image, text, features))
        fused = (image + context) * scores
        queries = self._decode(text, fused, image, features)
        boxes, pointers = self.boxes(queries, fused, features)  # (stages, batch, 1, 4 or objects)
        if target is None:
            # With one query there is no "no object". From pixels, the best verification score stands in.
            confidence = (scores / self.verification.alpha).amax(1) if pointers is None else pointers[-1].amax(-1).exp()
            return {"box": boxes[-1, :, 0], "confidence": confidence[:, 0]}

        # Every stage's box is trained, by 5·L1 + 2·(1 − GIoU). Over object tokens, so is its choice of token.
        losses = box_cost(boxes, target) + pointer_cost(pointers, features, target)
        loss = losses.sum((0, 2)).mean()
        if in_pair is not None:
            loss = loss + self.pair_head.loss(fused, in_pair, features.object_mask)
        return {"loss": loss}

    def _encode(self, features: Features) -> tuple[Tensor, Tensor]:
        """Encode the text and the image, each without the other."""
        text, image = features.text, features.image
        for layer in self.text_layers:
            text = layer(text, features.text_mask)
        for layer in self.encoder:
            image = layer(image, features.object_mask, features.positions)
        return self.text_norm(text), self.image_norm(image)

    def _decode(self, text: Tensor, fused: Tensor, image: Tensor, features: Features) -> Tensor:
        """Return the query after each stage, as (stages, batch, 1, width)."""
        query = self.query_embeddings.weight.expand(len(image), -1, -1)
        decoded = []
        for stage in self.stages:
            query = stage(query, text, fused, image, features)
            decoded.append(query)
        return self.query_norm(torch.stack(decoded))
