"""The masked-caption benchmark: how well does an image captioner see through masks?"""

from vl_common import public_names

__getattr__, __dir__, __all__ = public_names(
    __name__,
    {
        "builder": ["build_benchmark"],
        "measures.summary": ["compare", "summarize"],
        "merging": ["merge_runs"],
        "captioning": ["FunctionCaptioner"],
        "grid": ["Grid"],
        "report.page": ["write_report"],
        "runner": ["run_benchmark"],
        "sources.listing": ["Selection"],
        "runs": ["load_run"],
    },
)
