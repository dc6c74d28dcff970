"""Loads the trained stages of a run, ready to predict."""

from pathlib import Path

import torch

from tie_models.loading.checkpoints import load_saved
from tie_models.modeling.cloze import Filler
from tie_models.modeling.detector import Detector
from tie_models.modeling.grounder import Grounder
from tie_models.modeling.prompt import RuleDesigner, T5Designer
from tie_models.modeling.regions import RegionDetector
from tie_models.runs import DETECTOR, PROMPT, Stage, TrainingRun


def _inference_dtype(run: TrainingRun, device: torch.device) -> torch.dtype:
    """Choose double precision for the small models, so that rounding never makes a prediction depend on its batch."""
    return torch.float32 if run.reads_pixels or device.type == "mps" else torch.float64


def load_detector(run: TrainingRun, device: torch.device) -> Detector:
    """Load a run's detector. Its weights are laid out as its inputs are, so that no convolution has to copy them."""
    return load_saved([Detector, RegionDetector], run.stage(DETECTOR)).to(device, memory_format=torch.channels_last)


def load_designer(run: TrainingRun, device: torch.device, name: str | Path | None = None) -> T5Designer | RuleDesigner:
    """Load what adds the masks. `name` is "rules" or a fine-tuned T5, and by default it is the run's own designer."""
    name = name or run.manifest.get("designer") or run.stage(PROMPT)
    if name == RuleDesigner.name:
        return RuleDesigner(run.schema)
    designer = T5Designer.from_pretrained(name)
    designer.model.to(device)
    return designer


def load_filler(run: TrainingRun, stage: Stage, device: torch.device) -> Filler:
    """Load a run's cloze model, with its tokenizer."""
    filler = Filler.from_pretrained(run.stage(stage))
    filler.model.to(device, _inference_dtype(run, device))
    return filler


def load_grounder(run: TrainingRun, stage: Stage, device: torch.device) -> Grounder:
    """Load one of a run's grounders, with its tokenizer."""
    custom = run.named_grounders.get(stage.family)
    grounder = Grounder.from_pretrained(run.stage(stage), custom)
    grounder.model.to(device, torch.float32 if custom else _inference_dtype(run, device))  # its code may count on that
    return grounder
