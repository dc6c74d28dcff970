"""Fine-tunes T5 to turn expressions into prompts."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

import torch
from transformers import T5Config, T5ForConditionalGeneration

from clevr_implicit_builder.expressions.recipe import NO_LIMITS, Recipe
from tie_models.data.examples import Examples
from tie_models.data.prompt_corpus import GROUPS, Pair, prompt_pairs
from tie_models.loading.checkpoints import load_t5
from tie_models.modeling.prompt import T5Designer
from tie_models.presets import Preset
from tie_models.scoreboard.measures.metrics import percent
from tie_models.training.loop import Task, labelled_tokens
from tie_models.training.vocabulary import build_tokenizer
from vl_common.models.hub import public_name
from vl_common.seeds import Stream

VALIDATION_TEXTS = 60
CORPUS_TEXTS = dict(zip(GROUPS, (600, 150, 800, 200, 750), strict=True))


def tiny_designer(texts: Iterable[str]) -> T5Designer:
    """Make a tiny random T5 for the smoke preset, which needs no download."""
    tokenizer = build_tokenizer(texts, end_of_text=True)
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
    ids = {"pad_token_id": 0, "decoder_start_token_id": 0, "eos_token_id": tokenizer.eos_token_id}
    return T5Designer(T5ForConditionalGeneration(T5Config(vocab_size=len(tokenizer), **sizes, **ids)), tokenizer)


def prompt_task(preset: Preset, train: Examples, validation: Examples, recipe: Recipe = NO_LIMITS) -> Task:
    """Prepare T5's training, on the dataset's expressions and on generated texts."""

    def generated(split: str, counts: Mapping[str, int]) -> list[Pair]:
        """Generate texts, without those that make a comparison which the dataset holds out."""
        pairs = (pair for group, count in counts.items() for pair in prompt_pairs(split, group, count))
        return [(text, prompt) for text, prompt in pairs if not recipe.holds_out(re.findall(r"\] (\w+)", prompt))]

    # The dataset's texts repeat thousands of times. Each distinct one is one example, so rare ones get their turn.
    pairs = sorted({(row["expression"], row["prompt"]) for row in train.rows})
    pairs += generated("train", CORPUS_TEXTS)
    if preset.prompt_model:
        designer = load_t5(preset.prompt_model)
        designer.model.shared.requires_grad_(False)  # a quarter of the weights, and the task needs no new words
    else:
        designer = tiny_designer(expression for expression, _ in pairs)
    designer.model.config.fine_tuned_from = public_name(preset.prompt_model or "a tiny random T5")
    for module in designer.model.modules():
        # In a run this short, dropout only slows learning. T5's attention keeps its rate as a plain number.
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
        elif isinstance(getattr(module, "dropout", None), float):
            module.dropout = 0.0
    rows = Stream("prompt validation").shuffled(validation.rows)[:VALIDATION_TEXTS]
    own = [(row["expression"], row["prompt"]) for row in rows]
    unseen = generated("validation", dict.fromkeys(GROUPS, VALIDATION_TEXTS // 3))

    def batch(chosen: torch.Tensor) -> dict[str, torch.Tensor]:
        return designer.training_batch(*zip(*(pairs[index] for index in chosen), strict=True))

    def exact(sample: list[Pair]) -> float:
        prompts = designer([text for text, _ in sample])
        return percent([prompt == true for prompt, (_, true) in zip(prompts, sample, strict=True)])

    def validate() -> dict[str, float]:
        return {"exact": exact(own), "held-out": exact(unseen)}

    lengths = [len(prompt.split()) for _, prompt in pairs]
    task = Task(designer.model, preset.prompt, len(pairs), batch, validate, designer.tokenizer, validations=3)
    return replace(task, lengths=lengths, loss_terms=labelled_tokens, overflows_float16=True)
