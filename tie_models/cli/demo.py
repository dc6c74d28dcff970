"""`tie demo`. The page serves both papers, so its code lies above this package, and this command only launches it."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from tie_models.cli.options import Detector, Device, Model, Reader
from tie_models.cli.predicting import check_models
from vl_common.models.options import warn_of_unused


def demo(
    model: Model = None,
    detector: Detector = None,
    reader: Reader = None,
    endpoint: Annotated[str | None, typer.Option(metavar="URL", help="The server that serves --reader.")] = None,
    api_key_env: Annotated[str | None, typer.Option(metavar="NAME", help="The variable with its API key.")] = None,
    captioner: Annotated[str | None, typer.Option(help="Captions the pictures; SmolVLM-256M by default.")] = None,
    embedder: Annotated[str | None, typer.Option(help="Compares the captions; MiniLM by default.")] = None,
    device: Device = None,
    host: Annotated[str | None, typer.Option(help="The default, 127.0.0.1, admits only this computer.")] = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="The default is a free one from 7860.")] = None,
    space: Annotated[Path | None, typer.Option(metavar="DIR", help="Only write a folder to push as a Space.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier --space.")] = False,
) -> None:
    """Open a page for trying TIE and the masking benchmark on your own words and pictures."""
    check_models(model, None, detector, None if endpoint else reader)
    import vl_demo

    settings = vl_demo.DemoSettings(model, detector, reader, endpoint, api_key_env, captioner, embedder, device)
    if space:
        given = {**vars(settings), "host": host, "port": port}
        warn_of_unused(given, "with --space: edit its app.py")
        print(f"Wrote {vl_demo.write_space(space, overwrite=overwrite)}. Its README.md says how to push it.")
        return
    warn_of_unused({"overwrite": overwrite}, "without --space")
    vl_demo.launch_demo(settings, host=host or "127.0.0.1", port=port, browser=sys.stdout.isatty())
