"""How long the training loop waits for the paper preset's batches, when a step is as short as a GPU's.

python benchmarks/paper_feeding.py clevr-implicit

The batches are real: 16 images decoded, mirrored and stacked. The model is a stand-in that sleeps, as a CPU does while
its GPU works. Waiting is all the time between the end of one optimizer step and the start of the next forward pass.
"""

import argparse
import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from transformers import PretrainedConfig, PreTrainedModel

from clevr_implicit_builder.storage.dataset import load_split
from tie_models.data.examples import Examples, SplitWithDetections
from tie_models.modeling.grounder import Grounder
from tie_models.presets import PAPER
from tie_models.training.loop import fit, make_accelerator
from tie_models.training.options import LoopOptions
from tie_models.training.tasks import grounder
from tie_models.training.vocabulary import build_tokenizer

TARGET = 0.1
WARM_UP_STEPS = 2


class StandIn(PreTrainedModel):
    config_class = PretrainedConfig

    def __init__(self, seconds: float) -> None:
        super().__init__(PretrainedConfig())
        self.weight, self.seconds, self.starts = torch.nn.Parameter(torch.ones(1)), seconds, list[float]()
        self.post_init()

    def forward(self, **batch: torch.Tensor) -> dict[str, torch.Tensor]:
        self.starts.append(time.monotonic())
        time.sleep(self.seconds)
        return {"loss": self.weight.square().sum()}


def waiting_share(split: SplitWithDetections, steps: int, seconds: float, workers: int) -> float:
    model, texts, ends = StandIn(seconds), split.examples.column("expression"), list[float]()
    with patch.object(grounder, "starting_grounder", return_value=Grounder(model, build_tokenizer(texts))):
        task = grounder.grounder_task(PAPER, "mdetr", split, split, texts, texts)
    task = replace(task, schedule=replace(task.schedule, steps=steps, epochs=0), validate=dict, validations=1)
    with TemporaryDirectory() as scratch, register_optimizer_step_post_hook(lambda *_: ends.append(time.monotonic())):
        fit(task, Path(scratch, "stage"), make_accelerator(), 0, LoopOptions(data_workers=workers))
    starts = model.starts[WARM_UP_STEPS:]
    waits = [start - max(end for end in ends if end <= start) for start in starts]
    return sum(waits) / (ends[-1] - starts[0] + waits[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--step-ms", type=float, default=150, help="the stand-in's time for a batch")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--workers", type=int, default=2)
    given = parser.parse_args()
    split = SplitWithDetections(Examples(load_split(given.data, "train")), None)
    for workers in (0, given.workers):
        share = waiting_share(split, given.steps, given.step_ms / 1000, workers)
        print(f"Steps of {given.step_ms:g} ms, {workers} data workers: the loop waits {share:.1%} of the time")
    sys.exit(0 if share < TARGET else f"the loop should wait under {TARGET:.0%} of the time")


if __name__ == "__main__":
    main()
