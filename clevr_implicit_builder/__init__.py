"""Generates, imports and checks the CLEVR-Implicit dataset."""

from vl_common import public_names

__getattr__, __dir__, __all__ = public_names(
    __name__,
    {
        "build": ["build_dataset", "merge_shards"],
        "checks.audit": ["audit_dataset"],
        "checks.verify": ["verify_dataset"],
        "expressions.annotation": ["rows_for"],
        "expressions.descriptions": ["row_text"],
        "outputs.card": ["audit_markdown"],
        "outputs.exports": ["export_dataset"],
        "outputs.gallery": ["write_gallery"],
        "scenes.schema": ["Schema"],
        "sources.redraw": ["render_scenes"],
        "storage.dataset": ["load_split", "load_splits", "read_schema"],
    },
)
