"""Loads the trained stages of a run. It always uses the installed classes, and never the code in a run's folder."""

from collections.abc import Sequence
from pathlib import Path

import torch
from transformers import PreTrainedModel

from clevr_implicit_builder.expressions.kinds import COMPARISON_KINDS
from clevr_implicit_builder.scenes.schema import Schema
from tie_models.loading.checkpoints import load_saved, load_t5, load_tokenizer, reporting_bad_input
from tie_models.loading.custom_grounder import CustomGrounder
from tie_models.modeling.cloze import Filler, Filling
from tie_models.modeling.detector import Detector
from tie_models.modeling.grounder import Grounder
from tie_models.modeling.prompt import RuleDesigner, T5Designer
from tie_models.modeling.rewriter import Rewriter
from tie_models.modeling.tie import Designer, Tie
from tie_models.modeling.tie_model import STEP_CLASSES
from tie_models.runs import CLOZE, DETECTOR, GENERAL_ARM, GENERAL_CLOZE, GENERAL_PROMPT, PROMPT, Stage, TrainingRun
from vl_common.console import warn


class _CheckedFiller(Filler):
    """A `Filler` that refuses bad input with a `UserError`."""

    def __call__(
        self, prompts: Sequence[str], scenes: Sequence[torch.Tensor], strategy: str = "multi-step"
    ) -> list[Filling]:
        with reporting_bad_input():
            return super().__call__(prompts, scenes, strategy)


class _CheckedGrounder(Grounder):
    """A `Grounder` that refuses bad input with a `UserError`."""

    def encode(self, texts: Sequence[str]) -> torch.Tensor:
        with reporting_bad_input():
            return super().encode(texts)


def _load_model(run: TrainingRun, stage: Stage) -> PreTrainedModel:
    return load_saved(STEP_CLASSES["grounder" if stage.is_grounder else stage.family], run.stage(stage))


def load_stage(run: str | Path | None, stage: str) -> PreTrainedModel:
    """Load one stage of a training run as a `transformers` model.

    Args:
        run: The run's folder or Hub name, or None for the models that come with the package.
        stage: The stage's name, such as "detector", "prompt", "cloze" or "mdetr-tie".

    Returns:
        The model, on the CPU and in evaluation mode.

    Example:
        grounder = load_stage("runs/tie", "mdetr-tie")
    """
    return _load_model(TrainingRun.open(run), Stage.named(stage))


def _inference_dtype(run: TrainingRun, device: torch.device) -> torch.dtype:
    """Choose double precision for the small models, so that rounding never makes a prediction depend on its batch."""
    return torch.float32 if run.reads_pixels or device.type == "mps" else torch.float64


def load_detector(run: TrainingRun, device: torch.device) -> Detector:
    """Load a run's detector. Its weights are laid out as its inputs are, so that no convolution has to copy them."""
    return _load_model(run, DETECTOR).to(device, memory_format=torch.channels_last)


def rule_designer(schema: Schema) -> RuleDesigner:
    """Make the rules for a dataset's attributes, and for every kind of comparison."""
    return RuleDesigner(schema.attributes, {kind.cue.split()[-1]: kind.masks for kind in COMPARISON_KINDS.values()})


def load_designer(run: TrainingRun, device: torch.device, name: str | Path | None = None) -> Designer:
    """Load what adds the masks. `name` is "rules" or a fine-tuned T5, and by default it is the run's own designer."""
    if not name and run.manifest.get("is_general_copy"):
        return _load_rewriter(run, PROMPT, device)
    name = name or run.manifest.get("designer") or run.stage(PROMPT)
    if name == RuleDesigner.name:
        return rule_designer(run.schema)
    designer = load_t5(name)
    designer.model.to(device)
    return designer


def _load_rewriter(run: TrainingRun, stage: Stage, device: torch.device) -> Rewriter:
    return Rewriter(_load_model(run, stage).to(device), load_tokenizer(run.stage(stage)))


def load_filler(run: TrainingRun, stage: Stage, device: torch.device) -> Filler:
    """Load a run's cloze model, with its tokenizer."""
    model = _load_model(run, stage).to(device, _inference_dtype(run, device))
    with reporting_bad_input():
        return _CheckedFiller(model, load_tokenizer(run.stage(stage)))


def load_grounder(run: TrainingRun, stage: Stage, device: torch.device) -> Grounder:
    """Load one of a run's grounders, with its tokenizer."""
    if code := run.named_grounders.get(stage.family):  # it stays in float32, which its code may count on
        model = CustomGrounder.from_pretrained(run.stage(stage), code).to(device)
    else:
        model = _load_model(run, stage).to(device, _inference_dtype(run, device))
    return _CheckedGrounder(model, load_tokenizer(run.stage(stage)))


def load_tie(
    run: TrainingRun, device: torch.device, *, designer: str | Path | None = None, grounder: str | None = None
) -> Tie:
    """Load the models that answer a text for this run.

    Args:
        designer: "rules", or a fine-tuned T5. The default is the run's own.
        grounder: A family or a stage, for `TrainingRun.answering_grounder`. Some answer alone, without TIE.
    """
    stage = run.answering_grounder(grounder, designer)
    detector = None if run.reads_pixels else load_detector(run, device)
    if not stage.reads_tie_text:
        if designer:
            warn(f"`designer` has no effect, since {stage} reads the text as it is")
        return Tie(detector, None, None, load_grounder(run, stage, device))
    if stage.arm == GENERAL_ARM:
        if designer:
            warn(f"`designer` has no effect, since {stage} reads what {GENERAL_PROMPT} writes")
        rewriter, filler = _load_rewriter(run, GENERAL_PROMPT, device), load_filler(run, GENERAL_CLOZE, device)
        return Tie(detector, rewriter, filler, load_grounder(run, stage, device))
    filler, finder = load_filler(run, CLOZE, device), load_grounder(run, stage, device)
    adds_masks = load_designer(run, device, designer)
    if isinstance(adds_masks, T5Designer):  # a user's text may be explicit already, which a scored row's never is
        adds_masks.values = filler.answers
    return Tie(detector, adds_masks, filler, finder)
