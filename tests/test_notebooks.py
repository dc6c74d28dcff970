import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import nbformat
import pytest
from IPython.core.inputtransformer2 import TransformerManager
from nbclient import NotebookClient

import tiny_chat
import tiny_models
from endpoint_stand_in import Endpoint
from tiny_contrastive import save_contrastive

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
SCRIPTED_MODELS = """
import numpy as np
from types import SimpleNamespace

CAPTIONER = lambda image: str(np.asarray(image).mean((0, 1)).round())
count_digits = lambda texts: np.array([[text.count(digit) for digit in "0123456789"] for text in texts], float)
EMBEDDER = SimpleNamespace(name="digits", revision="1", encode=count_digits)
JUDGE = None
"""
BRIEF_TRAINING = """
import tie_models.finetuning.material

tie_models.finetuning.material.VALIDATION_SCENES = 1
TRAINING = {"steps": 2, "batch_size": 1, "check_rows": 2}
"""
# What follows each notebook's parameters, and the kind of repository that it then publishes.
SMALL = {
    "1_explore_the_dataset": ("DATA, IMAGES = 'fresh', 6", None),
    "2_train_and_use_tie": ("PRESET, BUDGET, REPO_ID = 'smoke', 0.4, 'owner/name'", "model"),
    "3_score_your_own_model": ("import os\nMODEL, LIMIT, ENDPOINT = 'siglip', 6, os.environ['STAND_IN']", None),
    "4_run_the_masking_benchmark": (f"RATIOS, REPO_ID = [0.5], 'owner/name'\n{SCRIPTED_MODELS}", "dataset"),
    "5_from_a_labelled_folder_to_a_score": ("PICTURES, BUDGET, SETTINGS = 30, 0.004, {'small.dealt_rows': 200}", None),
    "6_diagnose_and_teach_a_model": (f"MODEL, ROWS, REPO_ID = 'chat', 2, 'owner/name'\n{BRIEF_TRAINING}", "model"),
}


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def test_notebooks_hold_no_outputs_and_share_one_install_cell():
    assert [path.stem for path in NOTEBOOKS] == list(SMALL)
    cells = [code_cells(nbformat.read(path, 4)) for path in NOTEBOOKS]
    assert not any(cell.outputs or cell.execution_count for each in cells for cell in each)
    assert len({each[0].source for each in cells}) == 1


def test_notebooks_import_from_the_top_of_our_packages():
    code = "\n".join(cell.source for path in NOTEBOOKS for cell in code_cells(nbformat.read(path, 4)))
    assert re.findall(r"from (?:clevr_implicit_builder|tie_models|masking_bench|hub_cards|vl_common)\.\S+", code) == []


@pytest.mark.parametrize(
    ("repository", "installed"),
    [("https://git.example/project", "git+https://git.example/project"), ("", "clevr_implicit-1-py3-none-any.whl")],
)
def test_the_first_cell_installs_an_address_or_a_wheel_and_restarts(tmp_path, monkeypatch, repository, installed):
    (tmp_path / "clevr_implicit-1-py3-none-any.whl").touch()
    monkeypatch.chdir(tmp_path)
    steps = []
    shell = SimpleNamespace(
        run_line_magic=lambda name, line: steps.append(f"{name} {line.format(**names)}"),
        kernel=SimpleNamespace(do_shutdown=lambda restart: steps.append("restart")),
    )
    names = {"get_ipython": lambda: shell}
    cell = code_cells(nbformat.read(NOTEBOOKS[0], 4))[0].source.replace('= ""', f"= {repository!r}")
    monkeypatch.setattr("importlib.util.find_spec", lambda name: bool(steps))
    with pytest.raises(SystemExit, match="again from the top"):
        exec(TransformerManager().transform_cell(cell), names)
    exec(TransformerManager().transform_cell(cell), names)
    assert steps == [f'pip install --quiet "{installed}"', "restart"]


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_shows_pictures(path, hub, tiny_dataset, tmp_path, monkeypatch):
    shutil.copytree(tiny_dataset, tmp_path / "clevr-implicit")
    save_contrastive(tmp_path / "siglip")
    tiny_models.save(tiny_chat.smolvlm, tmp_path / "chat", spread=0.2)
    notebook, (overrides, published) = nbformat.read(path, 4), SMALL[path.stem]
    (parameters,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", []))
    parameters.source += f"\n{overrides}"
    with Endpoint(lambda request: "[0.1, 0.2, 0.4, 0.6]") as server:
        monkeypatch.setenv("STAND_IN", server.url)
        NotebookClient(notebook, timeout=900, startup_timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    assert len(server.requests) == (6 if path.stem.startswith("3") else 0)
    shown = [kind for cell in code_cells(notebook) for output in cell.outputs for kind in output.get("data", {})]
    assert shown.count("image/png") >= 2
    assert [kind for kind, _ in hub.repos] == ([published] if published else [])
