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
STAGES = {"cloze": "cloze/multi-step", "mdetr-tie": "grounding/mdetr/tie", "vltvg-tie": "grounding/vltvg/tie"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=300, help="for each stage, on all eight rows")
    parser.add_argument("--random-vilt", action="store_true", help="a full-size ViLT with random weights")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="as in tie train")
    given = parser.parse_args()
    rows, run, vilt = (given.out / name for name in ("rows", "run", "random-vilt"))
    if not rows.exists():
        chosen = load_split(given.data, "train").shuffle(seed=0).select(range(ROWS))
        for split in ("train", "validation"):
            chosen.to_parquet(rows / f"{split}.parquet")
    if given.random_vilt and not vilt.exists():
        set_seed(0)
        for part in (ViltForMaskedLM(ViltConfig()), AutoTokenizer.from_pretrained(FullSizeModels().vltvg_text)):
            part.save_pretrained(vilt)
    preset = PAPER.with_cloze_model(str(vilt) if given.random_vilt else None)
    settings = {"steps": given.steps, "batch_size": ROWS, "rule_prompts": True, **parse_assignments(given.set)}
    for stage in STAGES:
        train_tie(rows, run, preset=preset, stage=stage, settings=settings)
    scores = evaluate(rows, run, split="validation")["scores"]
    right = {stage: round(scores[metric]["all"]["mean"] * ROWS / 100) for stage, metric in STAGES.items()}
    for stage, count in right.items():
        print(f"{stage}: {count} of {ROWS} rows after {given.steps} steps")
    sys.exit(0 if min(right.values()) >= ENOUGH else f"each stage should get {ENOUGH}")


if __name__ == "__main__":
    main()
