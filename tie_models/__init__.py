"""TIE: T5 adds masks to an implicit expression, ViLT fills them from the image, and a grounder finds the box."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tie_models.pipeline import TiePipeline, TieResult

__all__ = ["TiePipeline", "TieResult"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `--help` does not wait for torch.
    if name in __all__:
        from tie_models import pipeline

        return getattr(pipeline, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
