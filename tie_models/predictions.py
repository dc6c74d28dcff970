"""Runs a trained run's models over a split, and keeps what each one said."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from clevr_implicit_builder.annotation import Row
from clevr_implicit_builder.baselines import from_named_side
from tie_models.box_ops import to_pixels
from tie_models.cloze.filler import Filler, Filling
from tie_models.cloze.strategies import STRATEGIES
from tie_models.examples import Examples
from tie_models.grounding.grounder import Grounder
from tie_models.metrics import scene_matches
from tie_models.perception.tokens import describe
from tie_models.pipeline import TiePipeline
from tie_models.sharing import shared_batches

Sizes = Sequence[tuple[int, int]]


def _over_scenes(
    model: Callable[..., list[Any]],
    texts: Sequence[str],
    scenes: Sequence[torch.Tensor],
    description: str,
    **options: str,
) -> list[Any]:
    pairs = list(zip(texts, scenes, strict=True))
    return shared_batches(lambda batch: model(*zip(*batch, strict=True), **options), pairs, description)


def design(designer: Callable[[Sequence[str]], list[str]], texts: Sequence[str]) -> list[str]:
    distinct = sorted(set(texts), key=lambda text: (len(text), text))
    prompts = dict(zip(distinct, shared_batches(designer, distinct, "Designing prompts", 64), strict=True))
    return [prompts[text] for text in texts]


def fill_prompts(
    filler: Filler, prompts: Sequence[str], scenes: Sequence[torch.Tensor], strategy: str = "multi-step"
) -> list[Filling]:
    return _over_scenes(filler, prompts, scenes, f"Filling masks, {strategy}", strategy=strategy)


def ground(grounder: Grounder, texts: Sequence[str], scenes: Sequence[torch.Tensor], sizes: Sizes) -> list[list[float]]:
    found = _over_scenes(grounder, texts, scenes, "Grounding")
    return [to_pixels(got.box, size) for got, size in zip(found, sizes, strict=True)]


def predict(
    pipeline: TiePipeline, grounders: Mapping[str, Grounder], examples: Examples, objects: Mapping[str, torch.Tensor]
) -> list[Row]:
    """Every model's answer for each row, from `objects` (the detector's tokens) and the expression.

    The one exception is the `explicit` arm, a ceiling that by definition reads the true explicit text.
    """
    image_ids, expressions = examples.column("image_id"), examples.column("expression")
    scenes, sizes = [objects[name] for name in image_ids], [examples.sizes[name] for name in image_ids]
    prompts = design(pipeline.designer, expressions)
    fillings = {strategy: fill_prompts(pipeline.filler, prompts, scenes, strategy) for strategy in STRATEGIES}
    texts = {"implicit": expressions, "tie": [filling.explicit for filling in fillings["multi-step"]]}
    if "explicit" in grounders:
        texts["explicit"] = examples.column("explicit")
    boxes = {arm: ground(grounder, texts[arm], scenes, sizes) for arm, grounder in grounders.items()}
    return [
        {
            "prompt": prompts[k],
            "values": {strategy: filled[k].values for strategy, filled in fillings.items()},
            "explicit": texts["tie"][k],
            "boxes": {"mdetr": {arm: found[k] for arm, found in boxes.items()}},
            "objects": describe(scenes[k], sizes[k]),
        }
        for k in range(len(expressions))
    ]


def with_labels(row: Row, predicted: Row) -> Row:
    """A line of predictions.jsonl. It holds all that scoring needs."""
    label = {name: row[name] for name in ("prompt", "kind", "attributes", "values", "side", "bbox")}
    return {
        **{name: row[name] for name in ("id", "image_id", "expression")},
        "predicted": predicted,
        "label": {
            **label,
            "outermost": from_named_side(row)[0],
            "scene_detected": scene_matches(predicted["objects"], row["objects"]),
        },
    }
