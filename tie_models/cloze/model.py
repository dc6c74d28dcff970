"""ViLT's masked language model, over object tokens instead of patches.

It reads each object's attributes and not its box: no mask depends on where things are.
"""

from typing import Any

import torch
from torch import nn
from torch.nn import functional
from transformers import ViltConfig, ViltForMaskedLM

from tie_models.perception.tokens import appearance, is_object
from tie_models.presets import Transformer
from tie_models.words import MAX_TOKENS

PAIR_WEIGHT = 0.3


class ObjectVilt(ViltForMaskedLM):
    def __init__(self, config: ViltConfig) -> None:
        super().__init__(config)
        self.object_norm = nn.LayerNorm(config.hidden_size)
        self.pair_head = nn.Sequential(nn.LayerNorm(config.hidden_size), nn.Linear(config.hidden_size, 1))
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
        objects: torch.Tensor,
        labels: torch.Tensor | None = None,
        in_pair: torch.Tensor | None = None,
    ) -> Any:
        """`in_pair`, (batch, objects), marks the compared objects, for a second loss in training only.

        Masked words alone are too sparse a signal for a model this small to learn to compare within minutes.
        """
        words, present = self.get_input_embeddings().weight, is_object(objects)
        output = super().forward(
            input_ids=input_ids,
            attention_mask=(input_ids > 0).long(),
            image_embeds=self.object_norm(appearance(objects, words)),
            pixel_mask=present.long(),
            labels=labels,
            output_hidden_states=in_pair is not None,
        )
        if in_pair is not None:
            # Read before the last layer, which is then free to copy the pair's values into the masks.
            logits = self.pair_head(output.hidden_states[-2][:, input_ids.shape[1] :])[..., 0]
            losses = functional.binary_cross_entropy_with_logits(logits, in_pair.float(), reduction="none")
            output["loss"] = output.loss + PAIR_WEIGHT * (losses * present).sum(1).mean()
        return output
