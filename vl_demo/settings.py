"""Which models the page uses."""

from dataclasses import dataclass

from masking_bench.measures.scoring import Embedder
from vl_common.models.captioners import CaptionerLike


@dataclass(frozen=True)
class DemoSettings:
    """Each is loaded at its first use. None is the default of the command that the tab stands for."""

    model: str | None = None
    """A training run."""
    detector: str | None = None
    reader: str | None = None
    endpoint: str | None = None
    """Where the reader is served."""
    captioner: CaptionerLike | None = None
    embedder: str | Embedder | None = None
    device: str | None = None
