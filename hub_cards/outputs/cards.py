"""Renders cards from the templates in this package."""

import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import yaml

from vl_common.files.folders import card_seal, keep_edited_card, write_atomic
from vl_common.files.kinds import CARD
from vl_common.outputs.pages import fill_template
from vl_common.outputs.text import markdown_text

PREVIEW = "preview.png"
"""The picture at the top of a dataset's card."""
# Marks the line of a snippet that names the artifact, so that a push can put the repository's name there.
_NAME_COMMENT = "  # the folder's path, or its name on the Hub"
_NAME = re.compile(r'"(?:[^"\\\n]|\\.)*"(?=\)?' + re.escape(_NAME_COMMENT) + ")")


def render_template(template: str, **context: Any) -> str:
    """Fill a Markdown template. In the template, pass users' strings through `| text`."""
    filters: dict[str, Callable[..., str]] = {
        "text": markdown_text,
        "thousands": "{:,}".format,
        "named": lambda name: json.dumps(name) + _NAME_COMMENT,
    }
    return fill_template("hub_cards", template, context, filters)


def render_card(template: str, metadata: Mapping[str, Any], **context: Any) -> str:
    """Render a README with `metadata` as its YAML header."""
    header = yaml.safe_dump(dict(metadata), sort_keys=False, allow_unicode=True)
    return f"---\n{header}---\n\n{render_template(template, **context)}"


def local_name(folder: Path) -> str:
    """Name a folder for a snippet, until it is published: by its path from the current folder, or else by its name."""
    folder, here = folder.resolve(), Path.cwd().resolve()
    return folder.relative_to(here).as_posix() if folder.is_relative_to(here) else folder.name


def with_name(card: str, name: str) -> str:
    """Return the card with snippets that load the artifact by `name`."""
    return _NAME.sub(lambda _: json.dumps(name), card)


def write_card(folder: Path, card: str) -> None:
    """Write the folder's README. One that the user wrote or edited is kept beside it, as `README.md.old`."""
    content = card.encode("utf-8", "backslashreplace")
    keep_edited_card(folder)
    write_atomic(folder / CARD, content + card_seal(content))
