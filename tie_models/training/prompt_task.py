"""Fine-tunes T5 to turn expressions into prompts."""

import torch

from tie_models.examples import Examples
from tie_models.metrics import percent
from tie_models.presets import Preset
from tie_models.prompt.designer import T5Designer
from tie_models.training.loop import Task
from vl_common.seeds import Stream

VALIDATION_TEXTS = 48


def prompt_task(preset: Preset, train: Examples, validation: Examples) -> Task:
    # The texts repeat thousands of times. Each distinct one is one example, so rare ones get their turn.
    pairs = sorted({(row["expression"], row["prompt"]) for row in train.rows})
    if preset.prompt_model:
        designer = T5Designer.from_pretrained(preset.prompt_model)
        designer.model.shared.requires_grad_(False)  # a quarter of the weights, and the task needs no new words
    else:
        designer = T5Designer.tiny(expression for expression, _ in pairs)
    designer.model.config.fine_tuned_from = preset.prompt_model or "a tiny random T5"
    for module in designer.model.modules():
        # In a run this short, dropout only slows learning. T5's attention keeps its rate as a plain number.
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
        elif isinstance(getattr(module, "dropout", None), float):
            module.dropout = 0.0
    sample = Stream("prompt validation").shuffled(validation.rows)[:VALIDATION_TEXTS]

    def batch(chosen: torch.Tensor) -> dict[str, torch.Tensor]:
        return designer.training_batch(*zip(*(pairs[index] for index in chosen), strict=True))

    def validate() -> dict[str, float]:
        prompts = designer([row["expression"] for row in sample])
        return {"exact": percent([prompt == row["prompt"] for prompt, row in zip(prompts, sample, strict=True)])}

    return Task(designer.model, preset.prompt, len(pairs), batch, validate, designer.tokenizer, validations=3)
