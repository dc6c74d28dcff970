"""The default training's wall time, against another checkout's, and both runs' test scores.

    git worktree add ../peer RELEASE
    python benchmarks/training_speed.py ../peer clevr-implicit --out speed

A shared machine's speed drifts by more than the gap to be measured. So the two runs take turns, each with every core
while the other is stopped, and each is timed over its own turns. The `seconds` in their curves include the waits.
"""

import argparse
import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from vl_common.files.kinds import SCOREBOARD

TURN = 45.0
"""In seconds. Shorter turns would make both save more often than usual."""


class Run:
    def __init__(self, checkout: Path, data: Path, out: Path) -> None:
        self.out, self.seconds = out, 0.0
        command = ["accelerate", "launch", "train_tie.py", "--data", str(data), "--out", str(out)]
        environment = {**os.environ, "PYTHONPATH": str(checkout)}
        with out.with_suffix(".log").open("w") as log:
            self.process = subprocess.Popen(
                command, cwd=checkout, env=environment, stdout=log, stderr=log, start_new_session=True
            )
        self.send(signal.SIGSTOP)

    def send(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def take_turn(self) -> None:
        started = time.perf_counter()
        self.send(signal.SIGCONT)
        with suppress(subprocess.TimeoutExpired):
            if self.process.wait(TURN):
                raise SystemExit(f"a run failed: see {self.out.with_suffix('.log')}")
        self.send(signal.SIGSTOP)
        self.seconds += time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("peer", type=Path, help="a checkout of the release to compare with")
    parser.add_argument("data", type=Path, help="the default dataset")
    parser.add_argument("--out", type=Path, required=True, help="a new folder for both runs and their logs")
    given = parser.parse_args()
    if given.out.exists():
        parser.error(f"{given.out} exists, and a run that resumes cannot be timed")
    given.out.mkdir(parents=True)
    data, out = given.data.resolve(), given.out.resolve()
    ours = Run(Path(__file__).resolve().parents[1], data, out / "tie")
    peer = Run(given.peer.resolve(), data, out / "peer")
    try:
        while unfinished := [run for run in (ours, peer) if run.process.returncode is None]:
            for run in unfinished:
                run.take_turn()
            print(f"ours {ours.seconds:.0f} s, the peer {peer.seconds:.0f} s", flush=True)
    finally:
        for run in (ours, peer):
            run.send(signal.SIGKILL)
    print(f"{peer.seconds / ours.seconds:.2f} times as fast\n{'':28}{'ours':>8}{'peer':>8}")
    first, second = (SCOREBOARD.read(run.out / "results" / "test" / "results.json")["scores"] for run in (ours, peer))
    for name in (name for name in first if name in second):
        print(f"{name:28}{first[name]['all']['mean']:8.2f}{second[name]['all']['mean']:8.2f}")


if __name__ == "__main__":
    main()
