"""Captions with any `transformers` image-to-text model, here or behind an endpoint."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from PIL import Image

from vl_common.errors import UserError
from vl_common.models.captioners import open_captioner
from vl_common.models.local.model import LocalModel
from vl_common.models.options import ModelOptions
from vl_common.models.protocol import Failure, ImageModel
from vl_common.replies.thinking import without_thinking


class ModelCaptioner:
    """A model, and the one prompt that it is asked about every image."""

    def __init__(self, model: ImageModel, prompt: str | None) -> None:
        self.name, self.model, self.prompt = model.name, model, prompt

    @property
    def settings(self) -> dict[str, Any]:
        return {**self.model.settings, "prompt": self.prompt}

    def caption(self, images: Sequence[Image.Image]) -> list[str]:
        captions = []
        for outcome in self.model.replies(images, [self.prompt] * len(images)):
            if isinstance(outcome, Failure):
                raise UserError(f"{self.name} gave no caption: {outcome.reason}")
            captions.append(without_thinking(outcome.text).strip())
        return captions


class _NamedCaptioner(ModelCaptioner):
    def __init__(self, name: str, decoding: Mapping[str, Any] | None = None, **options: Any) -> None:
        opened = open_captioner(name, ModelOptions(**options, **(decoding or {})))
        super().__init__(opened.model, opened.prompt)


class ServedCaptioner(_NamedCaptioner):
    """A chat model behind an OpenAI-compatible endpoint."""

    def __init__(self, name: str, endpoint: str, **options: Any) -> None:
        super().__init__(name, endpoint=endpoint, **options)


class HubCaptioner(_NamedCaptioner):
    """An image-to-text model, by short name, Hub name (`owner/name[@revision]`) or folder."""

    model: LocalModel

    def load(self) -> None:
        _ = self.model.network

    def unload(self) -> None:
        self.model.unload()
