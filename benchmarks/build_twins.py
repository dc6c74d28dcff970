"""The time to build diagnostic rows, against that for as many ordinary images. Each includes its files and audit."""

import argparse
import tempfile
import time
from typing import Any

from clevr_implicit_builder import build_dataset


def measure(**options: Any) -> tuple[float, float]:
    """Build a dataset, and give the seconds that it took on the clock and of CPU."""
    with tempfile.TemporaryDirectory() as folder:
        clock, cpu = time.perf_counter(), time.process_time()
        build_dataset(f"{folder}/out", **options)
        return time.perf_counter() - clock, time.process_time() - cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1000)
    rows = parser.parse_args().rows
    measure(images=3)  # compiles the renderer
    ordinary, twins = measure(images=rows), measure(images=3, configs=["diagnostic"], diagnostic_rows=rows)
    for name, (clock, cpu) in (("ordinary images", ordinary), ("diagnostic rows", twins)):
        print(f"{rows:,} {name}: {clock:.1f} s, {cpu:.1f} s of CPU")
    print(
        f"Diagnostic rows take {twins[0] / ordinary[0]:.2f} times the time, {twins[1] / ordinary[1]:.2f} times the CPU"
    )


if __name__ == "__main__":
    main()
