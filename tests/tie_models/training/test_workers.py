import os
import subprocess
import sys
import time
from contextlib import suppress
from threading import get_native_id

import psutil
import pytest

from tie_models.runs import CLOZE, PROMPT, Stage
from tie_models.training.jobs import Report, Train
from tie_models.training.workers import NICENESS, side_by_side
from vl_common.errors import UserError

pytestmark = pytest.mark.slow

SLEEPS_IN_A_WORKER = """
import os, time
from tie_models.runs import CLOZE
from tie_models.training.jobs import Train
from tie_models.training.workers import side_by_side

side_by_side({Train(CLOZE): []}, lambda: lambda job: (print(os.getpid(), flush=True), time.sleep(600)), 1, 1)
"""


def logged(plan, folder, workers, may_add_one=False):
    """Each job's name, its worker and its priority, in the order in which they were done."""

    def do(job):
        with (folder / "log").open("a") as log:
            print(getattr(job, "stage", "report"), os.getpid(), psutil.Process(get_native_id()).nice(), file=log)

    side_by_side(plan, lambda: do, workers, 1, may_add_one)
    return [line.split() for line in (folder / "log").read_text().splitlines()]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux gives each thread a priority")
@pytest.mark.parametrize(("may_add_one", "workers"), [(True, 3), (False, 2)])
def test_the_last_job_gets_a_further_worker_only_if_allowed(tmp_path, may_add_one, workers):
    grounders = [Train(Stage(name)) for name in "abc"]
    lines = logged({**{job: [] for job in grounders}, Report("test"): grounders}, tmp_path, 2, may_add_one)
    assert (sorted(line[0] for line in lines[:-1]), lines[-1][0]) == (list("abc"), "report")
    assert len({line[1] for line in lines}) == workers


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux gives each thread a priority")
def test_t5_gives_way_and_the_next_job_does_not(tmp_path):
    lines = logged({Train(PROMPT): [], Train(CLOZE): []}, tmp_path, 1)
    assert [int(line[2]) for line in lines] == [min(19, os.nice(0) + NICENESS), os.nice(0)]


def test_a_killed_worker_gets_a_message():
    with pytest.raises(UserError, match="was killed"):
        side_by_side({Train(CLOZE): []}, lambda: lambda job: os._exit(9), 1, 1)


def test_a_worker_ends_when_its_run_is_killed():
    with subprocess.Popen([sys.executable, "-c", SLEEPS_IN_A_WORKER], stdout=subprocess.PIPE) as run:
        worker = psutil.Process(int(run.stdout.readline()))
        run.kill()
    deadline = time.monotonic() + 30
    with suppress(psutil.NoSuchProcess):
        while worker.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.1)
