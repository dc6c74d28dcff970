"""The settings that both grounders share."""

from typing import Any

from transformers import PretrainedConfig


class GrounderConfig(PretrainedConfig):
    """With `backbone` and `text_encoder`, which are those models' own settings, a grounder reads pixels.

    Without them it reads object tokens and a word-level vocabulary.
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
    text_encoder: dict[str, Any] | None = None
    learns_pairs: bool = False
    """For a control: whether training also tells it which two objects are compared."""

    @property
    def reads_pixels(self) -> bool:
        return self.backbone is not None
