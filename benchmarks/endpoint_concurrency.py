"""`tie evaluate`'s rate at concurrency 16 against one request at a time, on a loopback server with a fixed delay.

Each time covers the whole of `evaluate_model` with an empty cache: reading the rows, asking, storing and scoring.
Exits with status 1 below the target.
"""

import argparse
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from tie_models import evaluate_model

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from endpoint_stand_in import Endpoint

TARGET = 10


def seconds_to_score(data: str, rows: int, concurrency: int, delay: float) -> float:
    with Endpoint(lambda request: "[48, 160, 168, 240]", delay) as server, TemporaryDirectory() as cache:
        start = time.perf_counter()
        evaluate_model(
            data, "stand-in", endpoint=server.url, box_format="xyxy", concurrency=concurrency, limit=rows, cache=cache
        )
        seconds = time.perf_counter() - start
    if len(server.requests) != rows:
        raise SystemExit(f"{len(server.requests)} requests were made for {rows} rows; is the test split large enough?")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a built dataset")
    parser.add_argument("--rows", type=int, default=128)
    parser.add_argument("--delay", type=float, default=1.0, help="seconds that the server takes over each request")
    given = parser.parse_args()
    seconds_to_score(given.data, 2, 2, 0)  # pays for the imports
    rates = {}
    for concurrency in (1, 16):
        rates[concurrency] = given.rows / seconds_to_score(given.data, given.rows, concurrency, given.delay)
        print(f"concurrency {concurrency:2}: {rates[concurrency]:.2f} rows a second", flush=True)
    print(f"ratio {rates[16] / rates[1]:.1f} (target {TARGET})")
    raise SystemExit(rates[16] < TARGET * rates[1])


if __name__ == "__main__":
    main()
