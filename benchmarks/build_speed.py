"""Times a build, the stream and the renderer's first compile, against another checkout of this project.

    git worktree add ../other REVISION
    python benchmarks/build_speed.py ../other

Each figure is from a fresh process. It is given by the clock and in CPU seconds, since the clock means little on a busy
machine.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent.parent
_TIMED = """
import json, time
import datasets
from clevr_implicit_builder.render import encode_png
from clevr_implicit_builder.sources.selection import select_scenes
{before}
clock, cpu = time.perf_counter(), time.process_time()
{work}
print(json.dumps([time.perf_counter() - clock, time.process_time() - cpu]))
"""
_ONE_IMAGE = "next(select_scenes(0, range(1)))[1].pixels()"
_FILES = "[encode_png(scene[1].pixels()) for k in range(0, 500, 50) for scene in select_scenes(1, range(k, k + 50))]"
_OPEN_STREAM = "from clevr_implicit_builder import stream\nrows = iter(stream(1))\nnext(rows)"
_STREAM = "for _ in range(500): next(rows)"


class Seconds(NamedTuple):
    clock: float
    cpu: float


def run(checkout: Path, *arguments: str, **variables: str) -> tuple[Seconds, str]:
    """Run Python on a checkout's code with every core, and give the time that it took and what it printed."""
    environment = {**os.environ, "PYTHONPATH": str(checkout), **variables}
    environment.pop("OMP_NUM_THREADS", None)
    clock, cpu = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    printed = subprocess.check_output([sys.executable, *arguments], cwd=checkout, env=environment, text=True)
    return Seconds(time.perf_counter() - clock, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu), printed


def timed(checkout: Path, work: str, before: str = "", **variables: str) -> Seconds:
    """Time the statements `work` alone, without the imports or the statements `before`."""
    return Seconds(*json.loads(run(checkout, "-c", _TIMED.format(before=before, work=work), **variables)[1]))


def first_compile(checkout: Path) -> Seconds:
    with tempfile.TemporaryDirectory() as empty:
        return timed(checkout, _ONE_IMAGE, NUMBA_CACHE_DIR=empty)


def build(checkout: Path, images: int) -> tuple[Seconds, str]:
    """Time the whole command, and give the dataset's fingerprint too."""
    with tempfile.TemporaryDirectory() as folder:
        command = "-m", "clevr_implicit_builder", "build", "--images", str(images), "--out", f"{folder}/out"
        seconds, _ = run(checkout, *command)
        return seconds, json.loads(Path(folder, "out", "manifest.json").read_text())["fingerprint"]


def report(what: str, first: Seconds, second: Seconds) -> None:
    clock, cpu = (f"{a:.1f} s and {b:.1f} s, a ratio of {a / b:.2f}" for a, b in zip(first, second, strict=True))
    print(f"{what}\n  clock: {clock}\n  CPU:   {cpu}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("other", type=lambda path: Path(path).resolve(), help="the checkout to compare with")
    parser.add_argument("--images", type=int, default=3000, help="the size of the build")
    arguments = parser.parse_args()
    other, images = arguments.other, arguments.images
    for checkout in (other, HERE):
        timed(checkout, _ONE_IMAGE)  # fills the cache of compiled kernels
    report("The first compile, there and here", first_compile(other), first_compile(HERE))
    streaming = timed(HERE, _STREAM, _OPEN_STREAM)
    report("500 images drawn and encoded there, and streamed here", timed(other, _FILES, _ONE_IMAGE), streaming)
    report(
        "A build of 10 images here, and `import datasets`", build(HERE, 10)[0], run(HERE, "-c", "import datasets")[0]
    )
    (theirs, their_fingerprint), (ours, our_fingerprint) = build(other, images), build(HERE, images)
    report(f"A build of {images:,} images, there and here", theirs, ours)
    print(f"Fingerprints: {their_fingerprint} and {our_fingerprint}")


if __name__ == "__main__":
    main()
