"""The table of TIE against its controls, which opens a study's report and its run's card."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from tie_models.runs import grounder_stage, shown_size
from vl_common.outputs.documents import Block, Heading, Table

ARM_TITLES = {
    "implicit": "implicit text",
    "matched": "implicit text, matched samples",
    "paired": "implicit text, matched samples, pair loss",
    "tie": "after TIE",
    "explicit": "true explicit text",
}


def model_title(results: Mapping[str, Any], family: str) -> str:
    """Name a family of grounders with its size, as in "MDETR 0.2M"."""
    parameters = results.get("parameters", {}).get(grounder_stage("tie", family))
    return f"{family.upper()} {shown_size(parameters)}" if parameters else family.upper()


def _over_seeds(values: Sequence[float], sign: str = "") -> list[str]:
    spread = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
    return [f"{statistics.mean(values):{sign}.1f}{spread}", ", ".join(f"{value:{sign}.1f}" for value in values)]


def headline_blocks(results: Mapping[str, Any]) -> list[Block]:
    seeds, rows, gains = results["headline"]["seeds"], [], []
    for family, arms in results["headline"]["families"].items():
        model = model_title(results, family)
        for arm, found in arms.items():
            rows.append([f"{model}, {ARM_TITLES[arm]}", f"{found['samples']:,}", *_over_seeds(found["accuracies"])])
            if arm != "tie":
                gaps = [tie - other for tie, other in zip(arms["tie"]["accuracies"], found["accuracies"], strict=True)]
                gains.append([f"{model}, {ARM_TITLES[arm]}", *_over_seeds(gaps, "+")])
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
