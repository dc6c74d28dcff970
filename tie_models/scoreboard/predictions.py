"""Runs a trained run's models over a split, and keeps what each one said."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from clevr_implicit_builder.expressions.annotation import Row
from clevr_implicit_builder.scenes.schema import CLEVR, Schema
from tie_models.data.examples import SplitWithDetections
from tie_models.modeling.batches import shared_batches
from tie_models.modeling.cloze import Filler, Filling
from tie_models.modeling.grounder import Grounder
from tie_models.modeling.strategies import STRATEGIES
from tie_models.modeling.tokens import describe, to_pixels
from tie_models.predictor.matching import solve

Designer = Callable[[Sequence[str]], list[str]]


def _over_scenes(
    model: Any, texts: Sequence[str], split: SplitWithDetections, description: str, **options: str
) -> list[Any]:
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
    filler: Filler, prompts: Sequence[str], seen: SplitWithDetections, strategy: str = "multi-step"
) -> list[Filling]:
    return _over_scenes(filler, prompts, seen, f"Filling masks, {strategy}", strategy=strategy)


def ground(grounder: Grounder, texts: Sequence[str], seen: SplitWithDetections) -> list[list[float]]:
    found = _over_scenes(grounder, texts, seen, "Grounding")
    return [to_pixels(got.box, seen.size(number)) for number, got in enumerate(found)]


def predict(
    designer: Designer,
    filler: Filler,
    grounders: Mapping[tuple[str, str], Callable[[], Grounder]],
    seen: SplitWithDetections,
    schema: Schema = CLEVR,
    known_prompts: Mapping[str, str] | None = None,
) -> list[Row]:
    """Return what each stage says about each row, from the image and the expression, as the fields of `TieOutput`.

    The one exception is the `explicit` grounder, a ceiling that by definition reads the true explicit text.

    Args:
        grounders: By family and arm, a function that loads the model.
        seen: The rows, with what the models see of each image.
        schema: The one that the models were trained on.
        known_prompts: What the designer has already said, by expression.
    """
    expressions = seen.examples.column("expression")
    prompts = design(designer, expressions, known_prompts)
    fillings = {strategy: fill_prompts(filler, prompts, seen, strategy) for strategy in STRATEGIES}
    texts = {"implicit": expressions, "tie": [filling.explicit for filling in fillings["multi-step"]]}
    answers: list[Row] = [
        {
            "prompt": prompts[k],
            "values": {strategy: filled[k].values for strategy, filled in fillings.items()},
            "explicit": texts["tie"][k],
            "boxes": {},
        }
        for k in range(len(expressions))
    ]
    for (family, arm), load in grounders.items():
        boxes = ground(load(), seen.examples.column("explicit") if arm == "explicit" else texts[arm], seen)
        for answer, box in zip(answers, boxes, strict=True):
            answer["boxes"].setdefault(family, {})[arm] = box
    if seen.objects is not None:
        for k, (answer, objects) in enumerate(zip(answers, seen.scenes(range(len(answers))), strict=True)):
            answer["objects"] = describe(objects, seen.size(k), schema)
            answer["solver"] = to_pixels(solve(expressions[k], objects, schema), seen.size(k))
    return answers
