"""ViLT's masked language model, over patches as in the paper, or small and over object tokens."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional
from transformers import ViltConfig, ViltForMaskedLM

from tie_models.modeling.pairs import PairHead
from tie_models.modeling.perception.tokens import appearance, is_object
from tie_models.modeling.words import MAX_TOKENS
from tie_models.presets import Transformer


class PatchVilt(ViltForMaskedLM):
    def forward(self, input_ids: torch.Tensor, scenes: torch.Tensor, labels: torch.Tensor | None = None) -> Any:
        """`scenes` are pixels from 0 to 1, and are squeezed into ViLT's square."""
        pixels = functional.interpolate(scenes, (self.config.image_size,) * 2, mode="bicubic", antialias=True)
        # ViLT's own embedding shuffles patches with the global generator, even in evaluation. These stay in order.
        embeddings = self.vilt.embeddings
        patches = embeddings.patch_embeddings(2 * pixels - 1).flatten(2).transpose(1, 2)
        tokens = torch.cat([embeddings.cls_token.expand(len(patches), -1, -1), patches], 1)
        return super().forward(
            input_ids=input_ids,
            attention_mask=(input_ids > 0).long(),
            image_embeds=embeddings.dropout(tokens + embeddings.position_embeddings),
            pixel_mask=input_ids.new_ones(tokens.shape[:2]),
            labels=labels,
        )


class ObjectVilt(ViltForMaskedLM):
    """It reads each object's attributes and not its box: no mask depends on where things are."""

    def __init__(self, config: ViltConfig) -> None:
        super().__init__(config)
        self.object_norm = nn.LayerNorm(config.hidden_size)
        self.pair_head = PairHead(config.hidden_size)
        self.post_init()

    @classmethod
    def of_size(cls, size: Transformer, vocab_size: int) -> "ObjectVilt":
        config = ViltConfig(
            vocab_size=vocab_size,
            hidden_size=size.width,
            num_hidden_layers=size.layers,
            num_attention_heads=size.heads,
            intermediate_size=size.feed_forward,
            max_position_embeddings=MAX_TOKENS,
            initializer_range=0.1,  # at this width, the usual 0.02 learns far more slowly
            image_size=1,  # the patch embedding goes unused, so it is as small as it can be
            patch_size=1,
            pad_token_id=0,
        )
        return cls(config)

    def forward(
        self,
        input_ids: torch.Tensor,
        scenes: torch.Tensor,
        labels: torch.Tensor | None = None,
        in_pair: torch.Tensor | None = None,
    ) -> Any:
        """`in_pair`, (batch, objects), marks the compared objects, for a second loss in training only.

        Masked words alone are too sparse a signal for a model this small to learn to compare within minutes.
        """
        words, present = self.get_input_embeddings().weight, is_object(scenes)
        output = super().forward(
            input_ids=input_ids,
            attention_mask=(input_ids > 0).long(),
            image_embeds=self.object_norm(appearance(scenes, words)),
            pixel_mask=present.long(),
            labels=labels,
            output_hidden_states=in_pair is not None,
        )
        if in_pair is not None:
            # Read before the last layer, which is then free to copy the pair's values into the masks.
            objects = output.hidden_states[-2][:, input_ids.shape[1] :]
            output["loss"] = output.loss + self.pair_head.loss(objects, in_pair, present)
        return output
