"""Runs a trained run's models over a split, and keeps what each one said."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from clevr_implicit_builder.scenes.schema import Schema
from tie_models.data.batches import shared_batches
from tie_models.data.examples import SplitWithDetections
from tie_models.modeling.cloze import Filler, Filling
from tie_models.modeling.grounder import Grounder
from tie_models.modeling.strategies import STRATEGIES
from tie_models.modeling.tokens import describe, to_pixels
from tie_models.predictor.matching import solve
from tie_models.runs import Stage
from tie_models.scoreboard.measures.records import TieOutput
from tie_models.scoreboard.options import DEFAULT_STRATEGY

Designer = Callable[[Sequence[str]], list[str]]
"""A function that adds masks to each of some expressions."""


def _over_scenes(
    model: Any, texts: Sequence[str], split: SplitWithDetections, description: str, **options: str
) -> list[Any]:
    """Run a model on each row's text and scene, in batches, and return its outputs in the rows' order."""

    def run(numbers: Sequence[int]) -> list[Any]:
        return model([texts[number] for number in numbers], split.scenes(numbers), **options)

    # Like rows share a batch, which saves padding.
    sizes = [0] * len(texts) if split.objects is None else split.scene_sizes()
    order = sorted(range(len(texts)), key=lambda number: (len(texts[number].split()), sizes[number]))
    answers = dict(zip(order, shared_batches(run, order, description, split.batch_size), strict=True))
    return [answers[number] for number in range(len(texts))]


def design(designer: Designer, texts: Sequence[str], known: Mapping[str, str] | None = None) -> list[str]:
    """Return each text with masks added. `known` holds the prompts that this designer has already given, by text."""
    prompts = dict(known or {})
    distinct = sorted(set(texts) - set(prompts), key=lambda text: (len(text), text))
    prompts.update(zip(distinct, shared_batches(designer, distinct, "Designing prompts", 64), strict=True))
    return [prompts[text] for text in texts]


def fill_prompts(
    filler: Filler, prompts: Sequence[str], seen: SplitWithDetections, strategy: str = DEFAULT_STRATEGY
) -> list[Filling]:
    """Fill the masks of each row's prompt from its image, by one of the paper's strategies."""
    return _over_scenes(filler, prompts, seen, f"Filling masks, {strategy}", strategy=strategy)


def ground(grounder: Grounder, texts: Sequence[str], seen: SplitWithDetections) -> list[list[float]]:
    """Return the box that a grounder gives for each row's text, in the pixels of its image."""
    found = _over_scenes(grounder, texts, seen, "Grounding")
    return [to_pixels(got.box, seen.size(number)) for number, got in enumerate(found)]


def tie_outputs(
    designer: Designer, filler: Filler, seen: SplitWithDetections, known_prompts: Mapping[str, str] | None = None
) -> list[TieOutput]:
    """Add masks to each row's expression, and fill them by every strategy. The outputs have no boxes yet.

    Args:
        seen: The rows, with what the models see of each image.
        known_prompts: What the designer has already said, by expression.
    """
    prompts = design(designer, seen.examples.column("expression"), known_prompts)
    fillings = {strategy: fill_prompts(filler, prompts, seen, strategy) for strategy in STRATEGIES}
    return [
        TieOutput(
            prompt=prompt,
            values={strategy: filled[number].values for strategy, filled in fillings.items()},
            explicit=fillings[DEFAULT_STRATEGY][number].explicit,
        )
        for number, prompt in enumerate(prompts)
    ]


def add_boxes(
    outputs: Sequence[TieOutput],
    grounders: Mapping[Stage, Callable[[], Grounder]],
    seen: SplitWithDetections,
    true_explicit: Sequence[str],
    schema: Schema,
) -> None:
    """Add to each row's output the box of each grounder, and what the detector and the exact solver found.

    Args:
        grounders: For each stage, a function that loads its model.
        true_explicit: Each row's true explicit text. Only the `explicit` grounder reads it, which is a ceiling.
        schema: The one that the models were trained on.
    """
    expressions, filled_texts = seen.examples.column("expression"), [output.explicit for output in outputs]
    texts = {"implicit": expressions, "tie": filled_texts, "explicit": true_explicit}
    for stage, load in grounders.items():
        for output, box in zip(outputs, ground(load(), texts[stage.arm], seen), strict=True):
            output.boxes.setdefault(stage.family, {})[stage.arm] = box
    if seen.objects is not None:
        for number, (output, objects) in enumerate(zip(outputs, seen.scenes(range(len(outputs))), strict=True)):
            output.objects = describe(objects, seen.size(number), schema)
            output.solver = to_pixels(solve(expressions[number], objects, schema), seen.size(number))
