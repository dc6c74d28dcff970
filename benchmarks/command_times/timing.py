"""Runs each job in a new process, and keeps its measurements, so that a stopped benchmark can go on."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from jobs import FLOORS, INPUTS, JOBS, SMALL_JOBS, Job

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = {
    "clevr-implicit": "clevr_implicit_builder",
    "tie": "tie_models",
    "masking-bench": "masking_bench",
    "hub-cards": "hub_cards",
}
PACKAGES = (*PROGRAMS.values(), "vl_common", "vl_demo")
YARDSTICK = "`import datasets`"


class Measurement(NamedTuple):
    """What one process took."""

    seconds: float
    cpu_seconds: float
    megabytes: float
    """The peak resident memory of the process, or of its largest child."""


class JobFailed(Exception):
    """A job ended with the wrong exit status. The message holds the end of its output."""


def command_line(command: str) -> list[str]:
    """Turn a command as the manual shows it into the arguments for Python."""
    program, *arguments = shlex.split(command)
    return ["-m", PROGRAMS[program], *arguments]


def python_line(code: str) -> list[str]:
    """Turn some Python into the arguments that run it, after importing those of our packages that it names."""
    return ["-c", "".join(f"import {name}; " for name in PACKAGES if re.search(rf"\b{name}\.", code)) + code]


class Bench:
    """A work folder, which holds the jobs' results and the measurements so far."""

    def __init__(self, folder: Path, seed: int) -> None:
        self.folder, self.seed = folder.resolve(), seed
        self.folder.mkdir(parents=True, exist_ok=True)
        self._file = self.folder / "measurements.json"
        stored = json.loads(self._file.read_text()) if self._file.is_file() else {}
        self.measured = {key: Measurement(*values) for key, values in stored.items()}

    def warm_up(self) -> None:
        """Compile the Python files, as pip does when it installs them, and the renderer, as a first build does."""
        self._run(["-m", "compileall", "-q", *(str(ROOT / name) for name in PACKAGES)])
        self._run(python_line("clevr_implicit_builder.stream().scene(0)"))

    def forget(self, name: str) -> None:
        """Drop a job's measurements, so that it runs again."""
        self.measured = {key: value for key, value in self.measured.items() if key.partition("/")[0] != name}

    def time_floor(self, name: str) -> None:
        """Time the imports of one of `FLOORS`."""
        self._measure(f"floor/{name}", ["-c", FLOORS[name]])

    def time_job(self, job: Job, size: str, way: str) -> None:
        """Time a job's `command` or its `function`, after whatever it needs."""
        key, text = f"{job.name}/{size}/{way}", job.command if way == "command" else job.function
        if text is None or job.number(size) is None or key in self.measured:
            return
        self._prepare(job.needs, size)
        is_kept = way == "command" or job.command is None
        out = self._cleared(f"{job.name}-{size}" if is_kept else "scratch")
        text = text.format(out=out, size=size, n=job.number(size), seed=self.seed)
        if way == "command":
            self._measure(key, command_line(text), out=out, ready=job.ready, compiles=job.compiles)
        else:
            self._measure(key, python_line(text), out=out)

    def time_small_jobs(self, rounds: int) -> None:
        """Time the small jobs and `import datasets` in turns, so that a busy moment slows them all alike."""
        for job in SMALL_JOBS:
            self._prepare(job.needs, "small")
        for number in range(rounds):
            self._measure(f"small-jobs/{YARDSTICK}/{number}", ["-c", FLOORS["datasets"]])
            for job in SMALL_JOBS:
                command = command_line(job.command.format(out=self._cleared("scratch"), seed=self.seed))
                self._measure(f"small-jobs/{job.title}/{number}", command, status=job.status)

    def _prepare(self, needs: tuple[str, ...], size: str) -> None:
        for name in needs:
            if name != INPUTS:
                job = JOBS[name]
                self.time_job(job, size if job.number(size) else "small", "command" if job.command else "function")
            elif f"{INPUTS}/{size}" not in self.measured:
                self._prepare(("build", "twins"), size)
                script, out = Path(__file__).with_name("inputs.py"), self._cleared(f"{INPUTS}-{size}")
                self._measure(f"{INPUTS}/{size}", [str(script), size, str(self.seed), out])

    def _cleared(self, out: str) -> str:
        """Remove what an earlier run left under a name, finished or not, and return the name."""
        for name in (out, f".{out}.partial"):
            shutil.rmtree(self.folder / name, ignore_errors=True)
        for suffix in (".html", ".jsonl"):
            (self.folder / f"{out}{suffix}").unlink(missing_ok=True)
        return out

    def _measure(
        self,
        key: str,
        arguments: list[str],
        *,
        out: str | None = None,
        status: int = 0,
        ready: str | None = None,
        compiles: bool = False,
    ) -> None:
        """Time a process with the network off. If it lacks a model, an untimed run downloads that first."""
        if key in self.measured:
            return
        try:
            taken = self._run(arguments, status, ready, compiles)
        except JobFailed as failure:
            if out is None or not re.search("cannot load the model|offline", str(failure), re.IGNORECASE):
                raise
            for is_online in (True, False):
                self._cleared(out)
                taken = self._run(arguments, status, ready, compiles, is_online)
        self.measured[key] = taken
        (partial := self._file.with_suffix(".partial")).write_text(json.dumps(self.measured, indent=1))
        partial.replace(self._file)
        print(f"{key}: {taken.seconds:.1f} s, {taken.cpu_seconds:.1f} CPU-s, {taken.megabytes:.0f} MB", flush=True)

    def _run(
        self,
        arguments: list[str],
        status: int = 0,
        ready: str | None = None,
        compiles: bool = False,
        is_online: bool = False,
    ) -> Measurement:
        """Run Python with empty caches of replies and datasets, until it ends or prints a line that starts `ready`."""
        with tempfile.TemporaryDirectory() as home:
            environment = _environment(Path(home), compiles, is_online)
            start, lines = time.perf_counter(), []
            with subprocess.Popen(
                [sys.executable, *arguments],
                cwd=self.folder,
                env=environment,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            ) as process:
                for line in process.stdout or ():
                    lines.append(line)
                    if ready and line.startswith(ready):
                        with suppress(ProcessLookupError):
                            os.kill(process.pid, signal.SIGKILL)
                        status = -signal.SIGKILL
                        break
                _, ending, usage = os.wait4(process.pid, 0)
                seconds, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(ending)
        if process.returncode != status:
            raise JobFailed(f"python {shlex.join(arguments)} ended with {process.returncode}:\n{''.join(lines[-12:])}")
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return Measurement(seconds, usage.ru_utime + usage.ru_stime, peak / 1e6)


def _environment(home: Path, compiles: bool, is_online: bool) -> dict[str, str]:
    """Make the environment of a job: this clone's code, the user's downloaded models, and nothing else cached."""
    users_home = Path(os.environ.get("HF_HOME", "~/.cache/huggingface")).expanduser()
    return {
        "HF_HUB_CACHE": str(users_home / "hub"),
        **os.environ,
        "PYTHONPATH": str(ROOT),
        "HF_HOME": str(home),
        "HF_DATASETS_CACHE": str(home / "datasets"),
        "HF_HUB_OFFLINE": str(int(not is_online)),
        **({"NUMBA_CACHE_DIR": str(home / "numba")} if compiles else {}),
    }
