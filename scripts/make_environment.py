"""Makes the virtual environment of `make install`, and installs the project into it.

python3 scripts/make_environment.py .venv

This file runs on old versions of Python too, so that it can say that they are too old.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
OLDEST_PYTHON = (3, 11)
CPU_BUILDS_OF_TORCH = "https://download.pytorch.org/whl/cpu"


def python_in(environment: Path) -> Path:
    return environment / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def is_usable(environment: Path) -> bool:
    """Say whether the environment exists, with pip and a Python that is new enough."""
    check = f"import pip, sys; sys.exit(sys.version_info < {OLDEST_PYTHON})"
    python = python_in(environment)
    return python.exists() and subprocess.call([str(python), "-c", check], stderr=subprocess.DEVNULL) == 0


def create(environment: Path) -> None:
    """Make the environment with this Python. One that an earlier try left unusable is replaced."""
    if is_usable(environment):
        return
    if tuple(sys.version_info[:2]) < OLDEST_PYTHON:
        needed, found = (".".join(map(str, version[:2])) for version in (OLDEST_PYTHON, sys.version_info))
        sys.exit(
            f"error: this project needs Python {needed} or later, and {sys.executable} is Python {found}. "
            f"Name a newer one, as in: make install PYTHON=python{needed}"
        )
    replacing = ["--clear"] if (environment / "pyvenv.cfg").exists() else []
    if subprocess.call([sys.executable, "-m", "venv", *replacing, str(environment)]):
        sys.exit(f"error: {sys.executable} could not make the environment {environment}")


def has_no_use_for_cuda() -> bool:
    """Say whether this is Linux without NVIDIA's driver. There, the usual torch brings gigabytes that never run."""
    return sys.platform == "linux" and not shutil.which("nvidia-smi")


def install(environment: Path) -> None:
    """Install the project and its development tools."""
    pip = [str(python_in(environment)), "-m", "pip", "install", "--quiet", "-c", str(ROOT / "constraints.txt")]
    index = os.environ.get("TORCH_INDEX", CPU_BUILDS_OF_TORCH if has_no_use_for_cuda() else "")
    if index and subprocess.call([*pip, "--no-deps", "--retries", "0", "--index-url", index, "torch"]):
        print(f"warning: {index} gave no torch, so the usual build is installed, which is larger", file=sys.stderr)
    if subprocess.call([*pip, "-e", f"{ROOT}[dev]"]):
        sys.exit("error: the installation failed. Run `make install` again once its cause is mended")


if __name__ == "__main__":
    create(Path(sys.argv[1]))
    install(Path(sys.argv[1]))
