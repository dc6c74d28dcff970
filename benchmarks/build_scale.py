"""Time and peak memory of a build, against one with a tenth of the images."""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import psutil


def measure(images: int) -> tuple[float, float]:
    """Seconds and megabytes."""
    with tempfile.TemporaryDirectory() as folder:
        command = [
            sys.executable,
            "-m",
            "clevr_implicit_builder",
            "build",
            "--images",
            str(images),
            "--out",
            f"{folder}/out",
        ]
        started, peak = time.monotonic(), 0
        process = psutil.Popen(command, stdout=subprocess.DEVNULL)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.05)
        if process.returncode:
            raise SystemExit(f"the build of {images} images failed")
        return time.monotonic() - started, peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=1000, help="the smaller build")
    images = parser.parse_args().images
    measure(3)  # compiles the renderer
    small, large = measure(images), measure(10 * images)
    for count, (seconds, megabytes) in ((images, small), (10 * images, large)):
        print(f"{count:,} images: {seconds:.0f} s, {megabytes:.0f} MB")
    print(f"Ten times the images: {large[0] / small[0]:.1f} times the time, {large[1] / small[1]:.2f} times the memory")


if __name__ == "__main__":
    main()
