"""What every model that answers a prompt about an image has in common."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from PIL import Image


@dataclass(frozen=True)
class Reply:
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


class ImageModel(Protocol):
    """What `ask` needs of a model."""

    @property
    def name(self) -> str: ...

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
