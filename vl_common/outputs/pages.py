"""Fills templates. Every HTML page extends `page.html.j2`, in which users' text stays text."""

import base64
from collections.abc import Callable, Mapping
from typing import Any

import jinja2

from vl_common.outputs.text import interval_text


def fill_template(
    package: str, template: str, context: Mapping[str, Any], filters: Mapping[str, Callable[..., str]] | None = None
) -> str:
    """Fill a file of `package`'s templates folder. Values are escaped in HTML; Markdown brings its own `filters`."""
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(package), jinja2.PackageLoader("vl_common")]),
        autoescape=jinja2.select_autoescape(["html.j2"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        filters or {}, interval=interval_text, base64=lambda data: base64.b64encode(data).decode()
    )
    return environment.get_template(template).render(context)
