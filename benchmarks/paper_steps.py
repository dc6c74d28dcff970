"""Real optimizer steps for each stage of the paper preset, at full size, on one small batch.

python benchmarks/paper_steps.py clevr-implicit

It shows that the pretrained weights load and that each loss falls. It measures no accuracy.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device
from transformers import AutoTokenizer, ViltConfig, ViltForMaskedLM

from clevr_implicit_builder.storage.dataset import load_split
from tie_models.data.examples import Examples, SplitWithDetections
from tie_models.presets import PAPER, FullSizeModels
from tie_models.runs import GROUNDER_FAMILIES
from tie_models.training.loop import Task, fit, make_accelerator
from tie_models.training.options import LoopOptions
from tie_models.training.tasks.cloze import cloze_task
from tie_models.training.tasks.grounder import grounder_task
from tie_models.training.tasks.prompt import prompt_task

ROWS = 2


def losses(task: Task, steps: int, folder: Path, accelerator: Accelerator) -> tuple[float, float]:
    """The batch's loss without dropout, before and after the training loop has stepped on it."""
    batch = task.batch(torch.arange(ROWS))

    @torch.no_grad()
    def loss() -> float:
        return float(task.model.eval()(**send_to_device(batch, task.model.device))["loss"])

    before, schedule = loss(), replace(task.schedule, steps=steps, epochs=0)
    on_one_batch = replace(task, schedule=schedule, batch=lambda _: batch, validate=dict, validations=1)
    fit(on_one_batch, folder, accelerator, 0, LoopOptions())
    return before, loss()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--random-vilt", action="store_true", help="a full-size ViLT with random weights")
    given = parser.parse_args()
    torch.manual_seed(0)
    examples, preset, sources = Examples(load_split(given.data, "train").take(ROWS)), PAPER, FullSizeModels()
    scenes, texts, accelerator, fell = (
        SplitWithDetections(examples, None),
        examples.column("explicit"),
        make_accelerator(),
        [],
    )
    names = {"prompt": PAPER.prompt_model, "cloze": "a random ViLT-B/32" if given.random_vilt else sources.cloze}
    names |= {family: f"{sources.detr} and {getattr(sources, f'{family}_text')}" for family in GROUNDER_FAMILIES}
    with TemporaryDirectory() as scratch:
        if given.random_vilt:
            for part in (ViltForMaskedLM(ViltConfig()), AutoTokenizer.from_pretrained(sources.vltvg_text)):
                part.save_pretrained(scratch)
            preset = preset.with_cloze_model(scratch)
        for stage, name in names.items():
            if stage in GROUNDER_FAMILIES:
                task = grounder_task(preset, stage, scenes, scenes, texts, texts)
            else:
                task = (
                    cloze_task(preset, scenes, scenes) if stage == "cloze" else prompt_task(preset, examples, examples)
                )
            before, after = losses(task, given.steps, Path(scratch, stage), accelerator)
            size = task.model.num_parameters() / 1e6
            print(f"{stage}, from {name}, {size:.0f}M parameters: loss {before:.3f} to {after:.3f}", flush=True)
            fell.append(after < before)
    sys.exit(0 if all(fell) else "a loss did not fall")


if __name__ == "__main__":
    main()
