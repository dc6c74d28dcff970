"""Checks the diagnosis on stand-in models with known faults: each fault alone, each pair of faults, and noise alone."""

import argparse
import sys
import tempfile
from itertools import combinations
from pathlib import Path

from clevr_implicit_builder import build_dataset
from clevr_implicit_builder.storage.dataset import annotations, load_split
from vl_common.outputs.documents import Table, markdown_table

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from diagnosis_stand_ins import FAULTS, findings_of, stand_in

ROWS = 224
NOISE = (0.0, 0.1, 0.2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a dataset with the config diagnostic; by default one is built")
    parser.add_argument("--seed", type=int, default=1000, help="the first seed of the stand-ins")
    parser.add_argument("--repeats", type=int, default=3, help="stand-ins for each single fault and level of noise")
    parser.add_argument("--errors", action="store_true", help="also print each run whose leading finding is wrong")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        data = arguments.data or Path(folder, "data")
        if not arguments.data:
            build_dataset(data, images=10, seed=11, configs=["diagnostic"], diagnostic_rows=ROWS)
        rows = list(annotations(load_split(data, "test", "diagnostic")))[:ROWS]

    panels = {
        "None": [()] * 20 * arguments.repeats,
        "One": [(name,) for name in FAULTS] * arguments.repeats,
        "Two": list(combinations(FAULTS, 2)),
    }
    lines = []
    for title, planted in panels.items():
        for noise in NOISE if title != "None" else NOISE[1:]:
            runs = []
            for seed, names in enumerate(planted, arguments.seed):
                found = findings_of(stand_in(names, noise, seed), rows)
                is_right = found[0] in names if found else not names
                runs.append((is_right, set(names) <= set(found), not set(found) <= set(names)))
                if arguments.errors and not is_right:
                    print(f"planted {names}, noise {noise}, seed {seed}: found {found}", file=sys.stderr)
            shares = [f"{100 * sum(column) / len(runs):.0f}" for column in zip(*runs, strict=True)]
            lines.append([title, f"{noise:.0%}", str(len(runs)), *shares])
    header = ["Faults", "Noise", "Runs", "Right verdict", "Every fault is listed", "Something else is listed"]
    print(markdown_table(Table(header, lines)))


if __name__ == "__main__":
    main()
