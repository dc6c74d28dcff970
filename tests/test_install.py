"""`make install` on other people's machines."""

import runpy
import sys
from pathlib import Path

import pytest

SCRIPT = runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "make_environment.py"))


def test_an_old_python_is_named_and_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "version_info", (3, 9, 2))
    with pytest.raises(SystemExit, match=r"needs Python 3\.11 or later.* is Python 3\.9\..*PYTHON=python3\.11"):
        SCRIPT["create"](tmp_path / "venv")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_an_environment_that_a_failed_try_left_is_made_again_and_then_kept(tmp_path):
    (tmp_path / "pyvenv.cfg").write_text("version = 3.9.2")
    python = SCRIPT["python_in"](tmp_path)
    python.parent.mkdir()
    python.write_text("#!/bin/sh\nexit 1\n")
    python.chmod(0o755)
    SCRIPT["create"](tmp_path)
    assert SCRIPT["is_usable"](tmp_path)
    (tmp_path / "installed-package").touch()
    SCRIPT["create"](tmp_path)
    assert (tmp_path / "installed-package").exists()


@pytest.mark.parametrize(("driver", "indexes"), [(None, [SCRIPT["CPU_BUILDS_OF_TORCH"]]), ("nvidia-smi", [])])
def test_linux_gets_torch_without_cuda_only_where_there_is_no_gpu(tmp_path, monkeypatch, driver, indexes):
    commands = []
    monkeypatch.delenv("TORCH_INDEX", raising=False)
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr("shutil.which", lambda name: driver)
    monkeypatch.setattr("subprocess.call", commands.append)
    SCRIPT["install"](tmp_path)
    assert [words[words.index("--index-url") + 1] for words in commands if "--index-url" in words] == indexes
    assert commands[-1][-1].endswith("[dev]")
