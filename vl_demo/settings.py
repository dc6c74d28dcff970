"""Which models the page uses."""

from dataclasses import dataclass

from masking_bench.measures.scoring import Embedder
from vl_common.models.captioners import CaptionerLike


@dataclass(frozen=True)
class DemoSettings:
    """The names of the page's models. None gives the default of `tie predict` or of `masking-bench run`."""

    model: str | None = None
    """The folder or Hub name of a training run, for "Trained TIE"."""
    detector: str | None = None
    """The model that finds the objects in a photograph."""
    reader: str | None = None
    """The model that gives each of those objects' attributes."""
    endpoint: str | None = None
    """The address of the server that serves the reader, if it is not local."""
    api_key_env: str | None = None
    """The environment variable that holds that server's key."""
    captioner: CaptionerLike | None = None
    """The model that captions the pictures in the masking tab."""
    embedder: str | Embedder | None = None
    """The sentence-transformers model that compares the two captions."""
    device: str | None = None
    """Where the models run, such as "cpu" or "cuda:1"."""
