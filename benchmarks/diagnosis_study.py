"""Diagnoses pretrained models and our own grounders on the same twins, for the table in the manual.

Run it again to resume: a finished diagnosis is kept, and an unfinished one asks only what is left.
"""

import argparse
from pathlib import Path

from clevr_implicit_builder import build_dataset
from tie_models import compare_models, diagnose
from tie_models.scoreboard.diagnosis.records import TEXTS, TWINS, read_diagnosis
from vl_common.outputs.documents import Table, markdown_table
from vl_common.outputs.text import interval_text

STEPS = (*TEXTS, TWINS)
ROWS = 224
"""Each 32 rows hold both kinds of comparison at every number of objects."""
SEED = 7
"""Our grounders trained on the scenes of seed 0."""
PRETRAINED = {
    "SigLIP": "google/siglip-base-patch16-224",
    "SmolVLM-256M": "HuggingFaceTB/SmolVLM-256M-Instruct",
    "SmolVLM-500M": "HuggingFaceTB/SmolVLM-500M-Instruct",
}
GROUNDERS = ("mdetr-implicit", "mdetr-tie", "vltvg-implicit", "vltvg-tie")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/diagnosis-study"))
    parser.add_argument("--run", type=Path, default=Path("runs/tie"), help="a run that `tie train` finished")
    parser.add_argument("--only", nargs="+", choices=[*PRETRAINED, *GROUNDERS], default=[*PRETRAINED, *GROUNDERS])
    arguments = parser.parse_args()
    out, data = arguments.out, arguments.out / "twins"
    if not data.exists():
        build_dataset(data, images=30, seed=SEED, configs=["diagnostic"], diagnostic_rows=ROWS)
    for name in arguments.only:
        if (out / name).exists():
            continue
        if name in PRETRAINED:
            diagnose(data, PRETRAINED[name], answer="choice", name=name, out=out / name)
        else:
            diagnose(data, arguments.run, stage=name, out=out / name)

    folders = [out / name for name in (*PRETRAINED, *GROUNDERS) if (out / name).exists()]
    compare_models(folders, out / "comparison", overwrite=True)
    diagnoses = list(map(read_diagnosis, folders))
    rows = [[each.name, *(interval_text(each.steps[step], 0) for step in STEPS)] for each in diagnoses]
    print(markdown_table(Table(["Model", *STEPS], rows)))
    for each in diagnoses:
        print(f"{each.name}: {each.sentence}", *(finding.sentence for finding in each.findings[1:]))


if __name__ == "__main__":
    main()
