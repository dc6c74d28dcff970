"""The dataset's card, and the audit as Markdown."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hub_cards.cards import render_card, render_template
from hub_cards.dataset_folder import config_entries


def audit_markdown(audit: Mapping[str, Any]) -> str:
    return render_template("clevr_implicit_audit.md.j2", audit=audit)


def dataset_card(folder: Path, manifest: Mapping[str, Any], name: str) -> str:
    imported = manifest.get("imported")
    metadata = {
        "pretty_name": "CLEVR-Implicit",
        # Imported images keep whatever licence they came with.
        **({} if imported else {"license": "cc-by-4.0"}),
        "language": ["en"],
        "task_categories": ["zero-shot-object-detection"],
        "tags": ["referring-expression-comprehension", "visual-reasoning", "clevr", "synthetic"],
        "configs": config_entries(folder, manifest["configs"]),
    }
    return render_card(
        "clevr_implicit_dataset.md.j2",
        metadata,
        manifest=manifest,
        imported=imported,
        name=name,
        audit=manifest["audit"],
    )
