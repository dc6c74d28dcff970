"""Builds the page, with a tab for each paper, and serves it."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING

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
    from vl_demo.large_models import LargeModels
    from vl_demo.masking_tab import MaskingTab

    models = LargeModels()
    with gr.Blocks(title=TITLE, analytics_enabled=False, fill_width=True, delete_cache=(_AN_HOUR, _AN_HOUR)) as page:
        gr.Markdown(f"# {TITLE}")
        with gr.Tab("Find an object"):
            gr.Markdown("Say which object you mean, by how it compares with another or by what it looks like.")
            GroundingTab(settings, page, models)
        with gr.Tab("Mask a picture"):
            gr.Markdown("Can a captioner still describe a picture that is partly covered?")
            MaskingTab(settings, page, models)
    return page


def _theme() -> gr.Theme:
    """Return a theme with local fonts, and colours that give hints and buttons a contrast of 4.5 to 1 or more."""
    import gradio as gr

    fonts, mono_fonts = ["system-ui", "sans-serif"], ["ui-monospace", "monospace"]
    return gr.themes.Default(primary_hue="blue", font=fonts, font_mono=mono_fonts).set(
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
        settings: The models that the page uses.
        host: The address to listen on. "0.0.0.0" admits other computers.
        port: The port. The default is the first free one from 7860.
        browser: Whether to open the page in a browser too.
        wait: Whether to go on serving until Ctrl-C. With False, the call returns at once.

    Returns:
        The page. Its `local_url` is the address, and its `close()` stops it.
    """
    if not find_spec("gradio"):
        raise UserError("the page needs the `demo` extra: run pip install '.[demo]' in the project's folder")
    from vl_demo import scenes
    from vl_demo.uploads import MAX_MEGABYTES, UPLOAD_STYLE

    page = _build_page(settings or DemoSettings())
    note("Drawing an example. The first time, this compiles the renderer.")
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
            css=UPLOAD_STYLE,
            footer_links=[],
            ssr_mode=False,
        )
    except OSError as error:
        raise UserError(f"cannot listen on {host}, port {port or 'any'}: try another `host` or `port`") from error
    print(f"Open {page.local_url}", flush=True)
    if wait:
        page.block_thread()
    return page
