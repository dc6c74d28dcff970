"""The interface of a model that answers a prompt about an image, and the types of its answers and settings."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypedDict

from PIL import Image
from pydantic import JsonValue


@dataclass(frozen=True)
class Reply:
    """What a model answered to one question."""

    text: str
    """All that the model wrote. Thinking that a server sends apart comes first, between `<think>` tags."""
    cut_short: bool | None = False
    """Whether the limit on new tokens ended it. None where that is not known, as for a function's caption."""
    reused: bool = field(default=False, compare=False)
    """Whether it came from the cache, and not from the model just now."""


@dataclass(frozen=True)
class Failure:
    """A request that got no reply, even after retries. It is not the model's answer, and is never cached."""

    reason: str


class Decoding(TypedDict):
    """The arguments that a local model's `generate` gets."""

    do_sample: bool
    num_beams: int
    max_new_tokens: int


class ModelSettings(TypedDict, total=False):
    """All that can change a reply of one of our models, as results record it. Each kind of model has some of these."""

    revision: str | None
    """What names the weights: a Hub commit, a hash of a folder, or the user's own label."""
    decoding: dict[str, JsonValue]
    """Every decoding setting that applies, including those that a checkpoint brings with it."""
    max_side: int

    # A local model
    dtype: str
    image_options: dict[str, bool]
    square: str
    """How an image was made square: `padded` or `stretched`."""
    keep_special_tokens: bool
    adapter_of: str
    """The name of a LoRA adapter's base model."""

    # A served model
    endpoint: str
    model: str
    extra_body: dict[str, JsonValue]

    # A function
    code: str
    """A hash of its source."""


class ImageModel(Protocol):
    """What `ask` needs of a model."""

    @property
    def name(self) -> str:
        """What messages and results call the model."""

    @property
    def settings(self) -> Mapping[str, Any]:
        """All that can change a reply, apart from its image and prompt, as JSON. It holds no secret.

        Replies outlast their run only if it has a `revision`, which must change whenever the weights do.
        """

    @property
    def batch_size(self) -> int:
        """The most images in one call of `replies`."""

    @property
    def concurrency(self) -> int:
        """The most calls of `replies` at once."""

    def replies(self, images: Sequence[Image.Image], prompts: Sequence[str | None]) -> Sequence[Reply | Failure]:
        """Answer `prompts[i]` about the RGB image `images[i]`. A fault that no later call can escape is raised."""
