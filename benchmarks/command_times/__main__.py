"""Times every command and its Python function from a cold start, on a small input and a large one.

    python benchmarks/command_times --page docs/results/speed.md  # everything, and rewrite that page's tables
    python benchmarks/command_times diagnose compare --again  # only these, measured afresh

The measurements are kept in --work, so the same command goes on where it stopped. It needs Linux or macOS.
"""

import argparse
import os
import platform
import re
import statistics
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

from jobs import FLOORS, JOBS, SMALL_JOBS, Job
from timing import ROOT, YARDSTICK, Bench, JobFailed, Measurement

SIZES, WAYS, SMALL = ("small", "large"), ("command", "function"), "small-jobs"
_TABLES = re.compile(r"(<!-- measured (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]], words: int) -> str:
    """Write a table in which the first `words` columns hold text, and the others numbers."""
    rule = ["---"] * words + ["--:"] * (len(header) - words)
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))


def commands_table(measured: Mapping[str, Measurement], clock: str) -> str:
    """Write the table of every job that has been measured."""

    def seconds(key: str) -> str:
        return f"{getattr(measured[key], clock):.1f}" if key in measured else ""

    def megabytes(job: Job, size: str) -> str:
        peaks = [measured[key].megabytes for way in WAYS if (key := f"{job.name}/{size}/{way}") in measured]
        return f"{round(max(peaks), -1):,.0f}" if peaks else ""

    def row(job: Job) -> list[str]:
        numbers = " and ".join(f"{number:,}" for size in SIZES if (number := job.number(size)))
        cells = [job.title, f"{numbers} {job.unit}", seconds(f"floor/{job.floor}")]
        for size in SIZES:
            cells += [*(seconds(f"{job.name}/{size}/{way}") for way in WAYS), megabytes(job, size)]
        return cells

    header = ["Job", "Small and large input", "Floor (s)"]
    header += [
        f"{size.capitalize()}: {what}" for size in SIZES for what in ("command (s)", "Python (s)", "memory (MB)")
    ]
    done = {key.partition("/")[0] for key in measured}
    return markdown(header, (row(job) for job in JOBS.values() if job.name in done), words=2)


def small_jobs_table(measured: Mapping[str, Measurement], clock: str) -> str:
    """Write the median time of each small job, also as a multiple of the time that `import datasets` takes."""
    medians = {}
    for title in (YARDSTICK, *(job.title for job in SMALL_JOBS)):
        if times := [getattr(each, clock) for key, each in measured.items() if key.startswith(f"{SMALL}/{title}/")]:
            medians[title] = statistics.median(times)
    rows = ([title, f"{taken:.2f}", f"{taken / medians[YARDSTICK]:.1f}"] for title, taken in medians.items())
    return markdown(["Job", "Seconds", f"Multiple of {YARDSTICK}"], rows, words=1)


def machine(clock: str) -> str:
    """Say what the times are, and on what they were measured."""
    processors = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", processors.read_text()) if processors.is_file() else None
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = f", with `OMP_NUM_THREADS={limit}`" if (limit := os.environ.get("OMP_NUM_THREADS")) else ""
    return (
        f"The times are {'CPU' if clock == 'cpu_seconds' else 'wall-clock'} seconds on {cores} cores of an "
        f"{named[1] if named else platform.machine()}, under Python {platform.python_version()}{threads}.\n"
    )


def steps(bench: Bench, names: Sequence[str], options: argparse.Namespace) -> Iterable[Callable[[], None]]:
    """Yield what there is to measure, in order."""
    for job in (JOBS[name] for name in names if name != SMALL):
        for size in [options.size] if options.size else SIZES:
            for way in [options.way] if options.way else WAYS:
                repeats_the_command = job.command and job.loads_models and (size, way) == ("large", "function")
                if options.full or not repeats_the_command:
                    yield partial(bench.time_job, job, size, way)
        yield partial(bench.time_floor, job.floor)
    if SMALL in names:
        yield partial(bench.time_small_jobs, options.rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    everything = [*JOBS, SMALL]
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of {', '.join(everything)}; by default all")
    parser.add_argument("--work", type=Path, default=ROOT / "runs" / "command-times", help="for inputs and results")
    parser.add_argument("--page", type=Path, help="a Markdown page whose tables are rewritten")
    parser.add_argument("--again", action="store_true", help="measure the jobs afresh, even if they were measured")
    parser.add_argument("--size", choices=SIZES, help="take only this input")
    parser.add_argument("--way", choices=WAYS, help="time only the commands, or only the functions")
    parser.add_argument("--full", action="store_true", help="also give large inputs to functions that load a model")
    parser.add_argument("--rounds", type=int, default=3, help="how often each small job runs")
    parser.add_argument("--cpu", action="store_true", help="show CPU seconds, which a busy machine changes less")
    parser.add_argument("--seed", type=int, default=4711, help="chooses the inputs of a new --work")
    options = parser.parse_args()
    if unknown := set(options.jobs) - set(everything):
        parser.error(f"there is no job called {unknown.pop()}")

    bench, names, failures = Bench(options.work, options.seed), options.jobs or everything, 0
    for name in [*names, *([] if options.jobs else ["floor"])] if options.again else []:
        bench.forget(name)
    bench.warm_up()
    for step in steps(bench, names, options):
        try:
            step()
        except JobFailed as failure:
            failures += 1
            print(f"FAILED: {failure}", file=sys.stderr, flush=True)

    clock = "cpu_seconds" if options.cpu else "seconds"
    tables = {
        "machine": machine(clock),
        "commands": commands_table(bench.measured, clock),
        "small": small_jobs_table(bench.measured, clock),
        "floors": "".join(f"- {name.capitalize()}: `{code}`\n" for name, code in FLOORS.items()),
    }
    print("", tables["machine"], tables["commands"], tables["small"], sep="\n")
    if failures:
        sys.exit(f"{failures} job(s) failed, and no page was written. The same command tries only those again.")
    if options.page:
        text = _TABLES.sub(lambda old: f"{old[1]}\n{tables[old[2]]}\n{old[3]}", options.page.read_text("utf-8"))
        options.page.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
