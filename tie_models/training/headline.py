"""The table of TIE against its controls, which opens a study's report and its run's card."""

import statistics
from collections.abc import Mapping, Sequence
from typing import TypedDict

from tie_models.runs import Stage, shown_size
from vl_common.outputs.documents import Block, Heading, Table

ARM_TITLES = {
    "implicit": "implicit text",
    "matched": "implicit text, matched samples",
    "paired": "implicit text, matched samples, pair loss",
    "tie": "after TIE",
    "explicit": "true explicit text",
}


class ArmResult(TypedDict):
    """How one grounder did over the seeds."""

    samples: int
    """The number of training samples behind it."""
    accuracies: list[float]
    """Its test accuracy in percent, for each seed."""


class Headline(TypedDict):
    """TIE and its controls over the seeds of a study."""

    seeds: list[int]
    families: dict[str, dict[str, ArmResult]]
    """The results by family and then by arm."""


def model_title(parameters: Mapping[str, int], family: str) -> str:
    """Name a family of grounders with its size, as in "MDETR 0.2M". `parameters` has each stage's size."""
    size = parameters.get(Stage(family, "tie").name)
    return f"{family.upper()} {shown_size(size)}" if size else family.upper()


def _over_seeds(values: Sequence[float], sign: str = "") -> list[str]:
    spread = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
    return [f"{statistics.mean(values):{sign}.1f}{spread}", ", ".join(f"{value:{sign}.1f}" for value in values)]


def headline_blocks(headline: Headline, parameters: Mapping[str, int]) -> list[Block]:
    """Tabulate each arm's accuracy, and TIE's gain over each of the others."""
    seeds, rows, gains = headline["seeds"], [], []
    for family, arms in headline["families"].items():
        for arm, result in arms.items():
            title = f"{model_title(parameters, family)}, {ARM_TITLES[arm]}"
            rows.append([title, f"{result['samples']:,}", *_over_seeds(result["accuracies"])])
            if arm != "tie":
                gaps = [tie - other for tie, other in zip(arms["tie"]["accuracies"], result["accuracies"], strict=True)]
                gains.append([title, *_over_seeds(gaps, "+")])
    spread = "± is the standard deviation between seeds, which share the first one's T5 and any detector."
    spread = spread if len(seeds) > 1 else "One seed shows no spread: see --seeds."
    each = f"By seed ({', '.join(map(str, seeds))})"
    return [
        Heading("TIE against its controls"),
        "The grounder after TIE builds on the cloze model, so its samples count that model's too. The matched controls "
        f"read the implicit text on as many samples. Test accuracy at IoU 0.5. {spread}",
        Table(["Model and text", "Training samples", "Mean", each], rows),
        Table(["TIE's gain over", "Mean", each], gains),
    ]
