"""Builds the page, with a tab for each paper, and serves it."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from vl_common.console import note
from vl_common.errors import UserError
from vl_demo.settings import DemoSettings

if TYPE_CHECKING:
    import gradio as gr

LOOPBACK = "127.0.0.1"
TITLE = "CLEVR-Implicit"
_AN_HOUR = 3600


def _build_page(settings: DemoSettings) -> gr.Blocks:
    import gradio as gr

    from vl_demo.grounding_tab import GroundingTab
    from vl_demo.masking_tab import MaskingTab

    with gr.Blocks(title=TITLE, analytics_enabled=False, delete_cache=(_AN_HOUR, _AN_HOUR)) as page:
        gr.Markdown(f"# {TITLE}")
        with gr.Tab("Find an object"):
            gr.Markdown("Say which object you mean, by how it compares with another or by what it looks like.")
            grounding = GroundingTab(settings, page)
        with gr.Tab("Mask a picture"):
            gr.Markdown("Can a captioner still describe a picture that is partly covered?")
            MaskingTab(settings, page)
    _ = grounding.trained  # a wrong model fails now, and not at a visitor's first click
    return page


def _theme() -> gr.Theme:
    """Local fonts, and colours that give hints and buttons a contrast of 4.5 to 1 or more."""
    import gradio as gr

    fonts: dict[str, Any] = {"font": ["system-ui", "sans-serif"], "font_mono": ["ui-monospace", "monospace"]}
    return gr.themes.Default(primary_hue="blue", **fonts).set(
        body_text_color_subdued="*neutral_600",
        body_text_color_subdued_dark="*neutral_300",
        input_placeholder_color="*neutral_500",
        input_placeholder_color_dark="*neutral_400",
        button_primary_background_fill="*primary_600",
        button_primary_background_fill_hover="*primary_700",
    )


def launch_demo(
    settings: DemoSettings | None = None,
    *,
    host: str = LOOPBACK,
    port: int | None = None,
    browser: bool = False,
    wait: bool = True,
) -> gr.Blocks:
    """Serve the page, by default to this computer alone.

    Example:
        page = launch_demo(wait=False)
        page.close()

    Args:
        port: By default the first free one from 7860.
        browser: Also open it.
        wait: Without this, return at once: the result's `local_url` is the address, and `close()` stops it.
    """
    if not find_spec("gradio"):
        raise UserError("the page needs the `demo` extra: run pip install '.[demo]' in the project's folder")
    from vl_demo import scenes
    from vl_demo.tab import MAX_MEGABYTES

    page = _build_page(settings or DemoSettings())
    note("Drawing an example. The first time, this compiles the renderer, which takes about a minute.")
    scenes.example(scenes.EXAMPLES[0])
    try:
        page.launch(
            server_name=host,
            server_port=port,
            share=False,
            inbrowser=browser,
            prevent_thread_lock=True,
            quiet=True,
            max_file_size=f"{MAX_MEGABYTES}mb",
            theme=_theme(),
            footer_links=[],
            ssr_mode=False,
        )
    except OSError as error:
        raise UserError(f"cannot listen on {host}, port {port or 'any'}: try another `host` or `port`") from error
    print(f"Open {page.local_url}", flush=True)
    if wait:
        page.block_thread()
    return page
