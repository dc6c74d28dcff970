import os
import subprocess
import sys
import threading
from unittest.mock import Mock

import pytest

from tie_models.training import workers
from tie_models.training.jobs import Train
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


@pytest.mark.parametrize(
    ("grounders", "may_add_one", "together"),
    [("abc", True, 3), ("ab", True, 2), ("abcd", False, 2), ("abc", False, 1)],
)
def test_the_last_job_gets_a_further_worker_only_if_allowed(monkeypatch, grounders, may_add_one, together):
    done, started, all_running = [], [], threading.Barrier(together, timeout=60)

    def do(job):
        if job != "report":
            all_running.wait()
        done.append(job)

    def start(setup, threads):
        started.append(Mock(do=do))
        return started[-1]

    monkeypatch.setattr(workers, "_Worker", start)
    workers.side_by_side({**{job: [] for job in grounders}, "report": list(grounders)}, (), 2, 1, may_add_one)
    assert (sorted(done[:-1]), done[-1]) == (list(grounders), "report")
    assert len(started) == max(2, together)
    assert all(worker.process.kill.called for worker in started)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux gives each thread a priority")
def test_t5_gives_way_and_the_next_job_does_not():
    usual, found = os.nice(0), []
    for stage in ("prompt", "cloze"):
        workers._do_at_its_priority(lambda _: found.append(os.nice(0)), Train(stage))
    assert found == [min(19, usual + workers.NICENESS), usual]
