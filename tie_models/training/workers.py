"""Runs independent jobs side by side, each in a process of its own.

The small models gain little from a second thread, so on a CPU this nearly divides the time by the cores.
A worker is this module run as a program: `multiprocessing` would import the user's script again.
"""

import os
import pickle
import queue
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from tie_models.presets import Preset
from tie_models.runs import TrainingRun
from tie_models.training.jobs import DesignPrompts, Job, Train
from tie_models.training.loop import LoopOptions
from vl_common.console import note
from vl_common.errors import UserError

J = TypeVar("J", bound=Job | str)
Setup = tuple[TrainingRun, Preset, str | Path] | tuple[TrainingRun, Preset, str | Path, LoopOptions]
"""The arguments of `Stages`, less the accelerator."""

_DONE, _REFUSED = "\0done", "\0refused "
UNHURRIED = (Train("prompt"), DesignPrompts())
"""Their results are needed late, so they take the time that the detector and its data worker leave."""
NICENESS = 10


class _Worker:
    def __init__(self, setup: Setup, threads: int) -> None:
        environment = {**os.environ, "OMP_NUM_THREADS": str(threads), "PYTHONIOENCODING": "utf-8"}
        for launcher_sign in ("LOCAL_WORLD_SIZE", "ACCELERATE_MIXED_PRECISION"):
            environment.pop(launcher_sign, None)
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.process: Any = subprocess.Popen([sys.executable, "-u", "-m", __name__], env=environment, **pipes)
        self._send(setup)

    def _send(self, message: object) -> None:
        with suppress(OSError):  # a dead worker shows when its output ends
            pickle.dump(message, self.process.stdin)
            self.process.stdin.flush()

    def do(self, job: Job | str) -> None:
        self._send(job)
        for raw in self.process.stdout:
            # A mark may follow output that no newline ended, such as a progress bar's control codes.
            line, refused, reason = raw.decode(errors="replace").rstrip().partition(_REFUSED)
            if refused:
                raise UserError(reason)
            if line.endswith(_DONE):
                return
            note(line)
        raise RuntimeError(f"the process that ran {job} ended with status {self.process.wait()}")


def side_by_side(
    needs: Mapping[J, Sequence[J]], setup: Setup, workers: int, threads: int, may_add_one: bool = False
) -> None:
    """Run every job of `needs`, each once those that it waits for are done. Earlier jobs go first.

    With `may_add_one`, a job that would be left to run alone gets a further worker at once, and shares the cores.
    """
    everyone = [_Worker(setup, threads) for _ in range(workers)]
    idle, waiting = list(everyone), list(needs)
    running: dict[Future[None], tuple[J, _Worker]] = {}
    with ThreadPoolExecutor(workers + 1) as pool:
        try:
            while waiting or running:
                unfinished = {*waiting, *(job for job, _ in running.values())}
                ready = [job for job in waiting if unfinished.isdisjoint(needs[job])]
                if may_add_one and len(ready) == len(idle) + 1 and len(everyone) == workers:
                    later = [job for job in waiting if job not in ready]
                    if all(ready[-1] in needs[job] for job in later):
                        everyone.append(_Worker(setup, threads))
                        idle.insert(0, everyone[-1])
                for job in ready[: len(idle)]:
                    waiting.remove(job)
                    worker = idle.pop()
                    running[pool.submit(worker.do, job)] = job, worker
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    future.result()
                    idle.append(running.pop(future)[1])
        finally:
            for worker in everyone:
                worker.process.kill()
                worker.process.wait()


def _do_at_its_priority(do: Callable[[Job | str], None], job: Job | str) -> None:
    """A priority cannot be raised again, but on Linux each thread has its own."""
    if job in UNHURRIED and sys.platform == "linux":
        with ThreadPoolExecutor(1, initializer=os.nice, initargs=(NICENESS,)) as thread:
            thread.submit(do, job).result()
    else:
        do(job)


def _serve() -> None:
    from tie_models.modeling.batches import use_all_cores
    from tie_models.modeling.checkpoints import quiet_transformers
    from tie_models.training.stages import Stages, make_accelerator

    messages: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def listen() -> None:
        # Not `sys.stdin`: a forked data worker closes that, and would wait for ever for this thread's lock on it.
        with suppress(EOFError), open(sys.stdin.fileno(), "rb", closefd=False) as incoming:
            while True:
                messages.put(pickle.load(incoming))
        os._exit(1)  # the parent was killed; going on would race with the run that resumes it

    threading.Thread(target=listen, daemon=True).start()
    run, preset, data, *options = messages.get()
    quiet_transformers()
    use_all_cores()
    stages = Stages(run, preset, data, make_accelerator(preset), *options)
    while True:
        try:
            _do_at_its_priority(stages.do, messages.get())
            print(_DONE)
        except UserError as error:
            print(_REFUSED + " ".join(str(error).split()))


if __name__ == "__main__":
    try:
        _serve()
    except BaseException:
        traceback.print_exc()
        os._exit(1)  # a normal exit would wait for the listener's lock
