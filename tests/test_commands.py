import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    "module", ["clevr_implicit_builder", "tie_models", "tie_models.train", "masking_bench", "hub_cards"]
)
def test_help_imports_no_torch(module):
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", module, "--help"], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "typer" in imported
    assert "torch" not in imported
