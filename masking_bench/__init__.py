"""The masked-caption benchmark: how well does an image captioner see through masks?"""

from importlib import import_module
from typing import Any

# Imported on first use, so that the command line starts quickly.
_HOMES = {
    "Captioner": "captioners",
    "FunctionCaptioner": "captioners",
    "Grid": "grid",
    "HubCaptioner": "hub_captioner",
    "Selection": "sources.listing",
    "build_benchmark": "builder",
    "load_run": "runs",
    "run_benchmark": "runner",
    "summarize": "summary",
    "write_report": "report",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
