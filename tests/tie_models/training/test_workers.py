import subprocess
import sys

import pytest

from tie_models.training import workers
from vl_common.errors import UserError


@pytest.fixture
def worker_that_prints(monkeypatch):
    start = subprocess.Popen

    def make(output):
        program = [sys.executable, "-c", f"print({output!r})"]
        monkeypatch.setattr(subprocess, "Popen", lambda _, **options: start(program, **options))
        return workers._Worker((), threads=1)

    return make


@pytest.mark.parametrize("before", ["", "a line\n", "\x1b[?25h"])
def test_a_jobs_end_is_seen_whatever_was_printed_before_it(worker_that_prints, before):
    worker_that_prints(before + workers._DONE).do("cloze")
    with pytest.raises(UserError, match=r"^no rows$"):
        worker_that_prints(before + workers._REFUSED + "no rows").do("cloze")
    with pytest.raises(RuntimeError, match="the process that ran cloze ended"):
        worker_that_prints(before).do("cloze")
