"""Renders cards from the templates in this package."""

import re
from collections.abc import Mapping
from typing import Any

import jinja2
import yaml


def as_text(value: object) -> str:
    """Escape a user's text so that Markdown shows it as it is, on one line."""
    text = " ".join(str(value).split())
    return re.sub(r"[\\`*_\[\]<>|#&!~$:@]", lambda match: f"&#{ord(match.group())};", text)


def render_template(template: str, **context: Any) -> str:
    """Fill a Markdown template. In the template, pass users' strings through `| text`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hub_cards"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["text"] = as_text
    environment.filters["thousands"] = "{:,}".format
    return environment.get_template(template).render(**context)


def render_card(template: str, metadata: Mapping[str, Any], **context: Any) -> str:
    """A README with `metadata` as its YAML header."""
    header = yaml.safe_dump(dict(metadata), sort_keys=False, allow_unicode=True)
    return f"---\n{header}---\n\n{render_template(template, **context)}"
