"""Whether the paper preset's full-size models can learn: each must fit eight rows, and is then scored on them.

    python benchmarks/paper_fit.py clevr-implicit --out runs/fit --random-vilt

The cloze model and each grounder after TIE must get seven of the eight right, as `tie evaluate` scores them. This is a
check of the code and not a result. Run it again to resume.
"""

import argparse
import sys
from pathlib import Path

from transformers import AutoTokenizer, ViltConfig, ViltForMaskedLM, set_seed

from clevr_implicit_builder.storage.dataset import load_split
from tie_models import evaluate, train_tie
from tie_models.presets import PAPER, FullSizeModels
from tie_models.training.overrides import parse_assignments

ROWS, ENOUGH = 8, 7
STEPS = {"cloze": 50, "mdetr": 50, "vltvg": 300}
"""MDETR starts from DETR's decoder and box head, which VLTVG has to learn."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--random-vilt", action="store_true", help="a full-size ViLT with random weights")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="as in tie train")
    given = parser.parse_args()
    rows, vilt = given.out / "rows", given.out / "random-vilt"
    if not rows.exists():
        chosen = load_split(given.data, "train").shuffle(seed=0).select(range(ROWS))
        for split in ("train", "validation"):
            chosen.to_parquet(rows / f"{split}.parquet")
    if given.random_vilt and not vilt.exists():
        set_seed(0)
        for part in (ViltForMaskedLM(ViltConfig()), AutoTokenizer.from_pretrained(FullSizeModels().vltvg_text)):
            part.save_pretrained(vilt)
    preset = PAPER.with_cloze_model(str(vilt) if given.random_vilt else None)
    right = {}
    for family in ("vltvg", "mdetr"):  # a run gives all of its grounders one schedule, so each has its own run
        steps = {"cloze.steps": STEPS["cloze"], "grounder.steps": STEPS[family]}
        settings = {"batch_size": ROWS, "rule_prompts": True, **steps, **parse_assignments(given.set)}
        for stage in ("cloze", f"{family}-tie"):
            train_tie(rows, given.out / family, preset=preset, stage=stage, settings=settings)
        scores = evaluate(rows, given.out / family, split="validation")["scores"]
        for metric in ("cloze/multi-step", f"grounding/{family}/tie"):
            right[metric] = round(scores[metric]["all"]["mean"] * ROWS / 100)
    for metric, count in right.items():
        print(f"{metric}: {count} of {ROWS} rows")
    sys.exit(0 if min(right.values()) >= ENOUGH else f"each stage should get {ENOUGH}")


if __name__ == "__main__":
    main()
