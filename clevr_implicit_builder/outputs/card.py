"""The dataset's card, and the audit as Markdown."""

from pathlib import Path

from PIL import Image

from clevr_implicit_builder.expressions.kinds import COMPARISON_KINDS
from clevr_implicit_builder.outputs.gallery import with_pair
from clevr_implicit_builder.scenes.schema import Schema
from clevr_implicit_builder.storage.dataset import parquet_rows
from clevr_implicit_builder.storage.manifest import Audit, DatasetManifest
from hub_cards.outputs.cards import render_card, render_template
from hub_cards.storage.data_configs import config_entries
from vl_common.images import load_image
from vl_common.outputs.drawing import picture_row


def audit_markdown(audit: Audit) -> str:
    """Write the result of `audit_dataset` as the Markdown tables that a dataset's card holds.

    Args:
        audit: What `audit_dataset` returned.

    Returns:
        The text.

    Example:
        >>> audit_markdown(audit_dataset("clevr-implicit")).splitlines()[0]
        '### Counts'
    """
    return render_template("clevr_implicit_audit.md.j2", audit=audit, kinds=COMPARISON_KINDS)


def dataset_picture(folder: Path, manifest: DatasetManifest) -> bytes:
    """Draw the card's preview: the first row of each kind."""
    shards = [
        next(iter(manifest["configs"][kind].values()))[0] for kind in COMPARISON_KINDS if kind in manifest["configs"]
    ]
    return picture_row([_first_row(folder / shard) for shard in shards], width=480)


def _first_row(shard: Path) -> tuple[Image.Image, str]:
    row = next(parquet_rows(shard))
    return with_pair(load_image(row["image"]["bytes"]), row), row["expression"]


def _is_of_photographs(manifest: DatasetManifest) -> bool:
    return Schema.from_stored(manifest.get("schema")).photographs


def dataset_title(manifest: DatasetManifest) -> str:
    """Name a dataset for its card."""
    return (
        f"Implicit comparisons in {manifest['imported']['name']}" if _is_of_photographs(manifest) else "CLEVR-Implicit"
    )


def dataset_card(folder: Path, manifest: DatasetManifest, name: str) -> str:
    """Write a dataset's README.md. `name` is what its snippets pass to `load_dataset`."""
    imported, photographs = manifest.get("imported"), _is_of_photographs(manifest)
    tags = ["photographs"] if photographs else ["clevr", "synthetic"]
    metadata = {
        "pretty_name": dataset_title(manifest),
        # Imported images keep whatever licence they came with.
        **({} if imported else {"license": "cc-by-4.0"}),
        "language": ["en"],
        "task_categories": ["zero-shot-object-detection"],
        "tags": ["referring-expression-comprehension", "visual-reasoning", *tags],
        "configs": config_entries(folder, manifest["configs"]),
    }
    template = "clevr_implicit_photographs.md.j2" if photographs else "clevr_implicit_dataset.md.j2"
    return render_card(
        template,
        metadata,
        manifest=manifest,
        imported=imported,
        name=name,
        audit=manifest["audit"],
        kinds=COMPARISON_KINDS,
    )
