"""Which models the page uses."""

from dataclasses import dataclass

from masking_bench.measures.scoring import Embedder
from vl_common.models.captioners import CaptionerLike


@dataclass(frozen=True)
class DemoSettings:
    """The page's models. Each is loaded at its first use, and None gives the default of the matching command."""

    model: str | None = None
    """A training run."""
    detector: str | None = None
    reader: str | None = None
    endpoint: str | None = None
    """Where the reader is served."""
    api_key_env: str | None = None
    """The environment variable that holds that server's key."""
    captioner: CaptionerLike | None = None
    embedder: str | Embedder | None = None
    device: str | None = None
