"""Does what a Colab user does: starts from Colab's library versions, runs a notebook's first cell, then the notebooks.

python scripts/check_colab.py FOLDER

FOLDER becomes the second environment, on the Python that runs this script. It needs about 8 GB.
"""

import json
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
COLAB_PYTHON = (3, 13)
REQUIREMENTS = ROOT / "requirements-colab.txt"
TEST_TOOLS = ("pytest", "hypothesis", "nbclient", "ipykernel", "num2words")
TESTS = ("tests/test_notebooks.py", "tests/vl_common/models")
"""The second holds the models that need torchvision, which the first environment lacks."""


def pip(python: Path, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run([python, "-m", "pip", *arguments], stdout=subprocess.PIPE, text=True)


def differences(python: Path) -> list[str]:
    """Colab's versions that the environment does not hold, each beside what it does hold."""
    listed = json.loads(pip(python, "list", "--format", "json").stdout)
    installed = {package["name"].lower(): package["version"].partition("+")[0] for package in listed}
    wanted = (line.split("==") for line in REQUIREMENTS.read_text("utf-8").splitlines() if "==" in line)
    return [
        f"{name} is {installed.get(name, 'absent')}, not {version}"
        for name, version in wanted
        if installed.get(name) != version and name != "pyarrow"
    ]


def run_first_cell(uploads: Path) -> None:
    """Runs the first cell twice, in kernels that load pyarrow as they start, as Colab's do. Then uses `datasets`."""
    from jupyter_client.manager import start_new_kernel

    cells = json.loads(min((ROOT / "notebooks").glob("*.ipynb")).read_text("utf-8"))["cells"]
    first_cell = next("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    manager, client = start_new_kernel(cwd=uploads, startup_timeout=300)
    try:
        client.execute_interactive("import pyarrow; print('The kernel has loaded pyarrow', pyarrow.__version__)")
        client.execute_interactive(first_cell)
        deadline = time.monotonic() + 60
        while manager.is_alive() and time.monotonic() < deadline:
            time.sleep(0.5)
        if manager.is_alive():
            raise SystemExit("The first cell did not restart the kernel.")
        manager.restart_kernel(now=True)
        client.wait_for_ready(300)
        for code in ("import pyarrow", first_cell, "import datasets; print(datasets.Dataset.from_dict({'a': [1]}))"):
            if client.execute_interactive(code)["content"]["status"] != "ok":
                raise SystemExit("The restarted kernel fails.")
    finally:
        manager.shutdown_kernel(now=True)


def main(folder: Path) -> None:
    if sys.version_info[:2] != COLAB_PYTHON:
        print(f"This is Python {sys.version.split()[0]}, and Colab has 3.13: set COLAB_PYTHON to check that too.")
    if not (folder / "pyvenv.cfg").exists():
        venv.create(folder, with_pip=True, symlinks=sys.platform != "win32")
    python = folder.absolute() / ("Scripts" if sys.platform == "win32" else "bin") / "python"
    pip(python, "uninstall", "--yes", "clevr-implicit")
    if pip(python, "install", "--no-compile", "--requirement", REQUIREMENTS, *TEST_TOOLS).returncode:
        raise SystemExit("One of Colab's versions cannot be had here; pip names it above. Nothing was checked.")
    with tempfile.TemporaryDirectory() as uploads:
        pip(python, "wheel", "--no-deps", "--wheel-dir", uploads, ROOT).check_returncode()
        if subprocess.run([python, __file__, "--first-cell", uploads]).returncode:
            raise SystemExit("A notebook's first cell does not install the project beside Colab's versions.")
    if replaced := differences(python):
        raise SystemExit(f"Installing the project replaced Colab's versions: {'; '.join(replaced)}.")
    print("Installing the project left Colab's versions as they were, apart from pyarrow.", flush=True)
    raise SystemExit(subprocess.run([python, "-m", "pytest", *TESTS], cwd=ROOT).returncode)


if __name__ == "__main__":
    run_first_cell(Path(sys.argv[2])) if sys.argv[1] == "--first-cell" else main(Path(sys.argv[1]))
