"""The Python names that the manual shows keep working."""

import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import pytest

NAMES = Path(__file__).with_name("documented_names.txt").read_text("utf-8").split()


@pytest.mark.parametrize("name", NAMES)
def test_a_documented_name_resolves(name):
    assert resolve_name(name) is not None


def test_the_metrics_are_found_after_importing_the_package_alone():
    program = "import tie_models; print(tie_models.evaluate_modules.path('cloze_accuracy'))"
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert Path(printed.strip()).is_file()
