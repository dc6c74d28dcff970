import os
import subprocess
import sys

import pytest

from vl_common.boxes import iou
from vl_common.seeds import derive_seed
from vl_common.threads import cores_per_process, in_threads


def test_iou():
    assert iou([0, 0, 4, 4], [2, 0, 4, 4]) == pytest.approx(1 / 3)
    assert iou([0, 0, 4, 4], [5, 5, 4, 4]) == iou([0, 0, 0, 0], [0, 0, 0, 0]) == 0


def test_seed_parts_do_not_run_together():
    assert derive_seed(1, 23) != derive_seed(12, 3)


def test_threads_keep_the_order():
    assert list(in_threads(str, range(20), workers=3)) == list(map(str, range(20)))


@pytest.mark.parametrize(("asked", "threads"), [("", 8), ("1", 1), ("2,1", 2), ("64", 8), ("many", 8)])
def test_the_users_thread_setting_holds_within_the_cpu_allowance(monkeypatch, asked, threads):
    monkeypatch.setattr("loky.cpu_count", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    monkeypatch.delenv("ACCELERATE_MIXED_PRECISION", raising=False)
    assert cores_per_process() == threads


@pytest.mark.parametrize(("users", "threads"), [({}, 4), ({"OMP_NUM_THREADS": "1"}, 1)])
def test_a_single_thread_under_a_launcher_is_kept_only_if_the_user_asked_for_it(users, threads):
    worker = "from vl_common import threads; threads.usable_cores = lambda: 8; print(threads.cores_per_process())"
    launcher = (
        "import os, subprocess, sys; os.environ.update(OMP_NUM_THREADS='1', LOCAL_WORLD_SIZE='2');"
        f"subprocess.run([sys.executable, '-c', {worker!r}])"
    )
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"} | users
    assert int(subprocess.check_output([sys.executable, "-c", launcher], env=environment)) == threads
