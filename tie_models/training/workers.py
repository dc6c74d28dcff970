"""Runs independent jobs side by side, each in a process of its own.

The small models gain little from a second thread, so on a CPU this nearly divides the time by the cores. The processes
are loky's, because those of `multiprocessing` would run the user's script again.
"""

import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress

import psutil
from loky import BrokenProcessPool, ProcessPoolExecutor

from tie_models.runs import GENERAL_PROMPT, PROMPT
from tie_models.training.jobs import DesignPrompts, Job, Plan, Train
from vl_common.errors import UserError

LOW_PRIORITY_JOBS = (Train(PROMPT), DesignPrompts(), Train(GENERAL_PROMPT))
"""The jobs whose results are needed late. They take the time that the detector and its data worker leave."""
NICENESS = 10

SetUp = Callable[[], Callable[[Job], None]]
"""A function that each worker calls once, and that returns the function which does a job."""

_do: Callable[[Job], None] | None = None


def _start(parent: int) -> None:
    for launchers_sign in ("LOCAL_WORLD_SIZE", "ACCELERATE_MIXED_PRECISION"):  # they would overrule OMP_NUM_THREADS
        os.environ.pop(launchers_sign, None)

    def end_with_parent() -> None:
        """End this worker when its parent is killed, or it would race with the run that resumes."""
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()


def _work(set_up: SetUp, job: Job) -> None:
    global _do
    _do = _do or set_up()
    if job in LOW_PRIORITY_JOBS and sys.platform == "linux":
        # A priority cannot be raised again, but on Linux each thread has its own.
        with ThreadPoolExecutor(1, initializer=os.nice, initargs=(NICENESS,)) as thread:
            thread.submit(_do, job).result()
    else:
        _do(job)


def _new_worker(threads: int) -> ProcessPoolExecutor:
    # Several progress bars would overwrite each other, so workers report in lines.
    # A worker keeps the dataset in memory between jobs, which loky would take for a leak.
    environment = {"OMP_NUM_THREADS": str(threads), "TTY_COMPATIBLE": "0", "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}
    return ProcessPoolExecutor(1, initializer=_start, initargs=(os.getpid(),), env=environment)


def side_by_side(plan: Plan, set_up: SetUp, workers: int, threads: int, may_add_one: bool = False) -> None:
    """Do every job of `plan`, each once those that it waits for are done. Earlier jobs go first.

    With `may_add_one`, a job that would be left to run alone gets a further worker at once, and shares the cores.
    """
    everyone = [_new_worker(threads) for _ in range(workers)]
    idle, waiting = list(everyone), list(plan)
    running: dict[Future[None], tuple[Job, ProcessPoolExecutor]] = {}
    try:
        while waiting or running:
            unfinished = {*waiting, *(job for job, _ in running.values())}
            ready = [job for job in waiting if unfinished.isdisjoint(plan[job])]
            one_is_left_over = len(ready) == len(idle) + 1 and len(everyone) == workers
            if may_add_one and one_is_left_over and all(job in ready or ready[-1] in plan[job] for job in waiting):
                everyone.append(_new_worker(threads))
                idle.insert(0, everyone[-1])
            for job in ready[: len(idle)]:
                waiting.remove(job)
                worker = idle.pop()
                running[worker.submit(_work, set_up, job)] = job, worker
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                future.result()
                idle.append(running.pop(future)[1])
    except BrokenProcessPool as error:
        raise UserError(
            "a training process was killed, most likely for lack of memory. "
            "Run the same command to resume, with `workers=1` if it happens again"
        ) from error
    finally:
        for worker in everyone:
            worker.shutdown(kill_workers=bool(running))  # a killed worker leaks its semaphores, with a warning
