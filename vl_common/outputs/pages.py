"""Fills templates. Every HTML page extends `page.html.j2`, in which users' text stays text."""

import base64
from collections.abc import Callable, Mapping
from functools import cache

import jinja2

from vl_common.outputs.text import interval_text


@cache
def _environment(package: str) -> jinja2.Environment:
    """Make a package's environment once, so that each template is compiled once."""
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(package), jinja2.PackageLoader("vl_common")]),
        autoescape=jinja2.select_autoescape(["html.j2"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(interval=interval_text, base64=lambda data: base64.b64encode(data).decode())
    return environment


def fill_template(
    package: str, template: str, context: Mapping[str, object], filters: Mapping[str, Callable[..., str]] | None = None
) -> str:
    """Fill a file of `package`'s templates folder. Values are escaped in HTML; Markdown brings its own `filters`."""
    environment = _environment(package)
    environment.filters.update(filters or {})
    return environment.get_template(template).render(context)
