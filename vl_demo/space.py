"""Writes a folder that is ready to push as a Hub Space."""

import shutil
from importlib import metadata, resources
from pathlib import Path

from vl_common.errors import writing_to
from vl_common.files.folders import staged_folder, write_atomic
from vl_common.files.formats import Format
from vl_common.outputs.pages import fill_template

SPACE = Format("demo Space", 1)
PACKAGES = ("vl_common", "hub_cards", "clevr_implicit_builder", "tie_models", "masking_bench", "vl_demo")


def write_space(out: str | Path, *, overwrite: bool = False) -> Path:
    """Write a Space's folder, with the project's own code and bundled models, since it cannot install them by name.

    Args:
        out: The folder to write.
        overwrite: Whether to replace a Space's folder that is already there.

    Returns:
        The folder.

    Example:
        write_space("my-space")
    """
    declared = metadata.requires("clevr-implicit") or []
    (gradio,) = (line for line in declared if line.startswith("gradio") and '"demo"' in line)
    context = {"gradio": gradio.partition(">=")[2].partition(";")[0].strip()}  # the Hub wants one exact release
    with staged_folder(Path(out), SPACE, {}, overwrite) as stage:
        for name in ("README.md", "app.py"):
            write_atomic(stage.result / name, fill_template("vl_demo", f"space-{name}.j2", context))
        write_atomic(
            stage.result / "requirements.txt", "".join(f"{line}\n" for line in declared if "extra" not in line)
        )
        with writing_to(Path(out)):
            for package in PACKAGES:
                ignored = shutil.ignore_patterns("__pycache__", "examples")
                shutil.copytree(str(resources.files(package)), stage.result / package, ignore=ignored)
    return Path(out)
