"""Results as Markdown, ours beside the paper's."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from clevr_implicit_builder.comparisons import TABLE_2, cell_name
from hub_cards.cards import as_text
from tie_models.paper import TABLE_3, TABLE_4
from tie_models.scoring import OUTERMOST

ARM_NAMES = {"implicit": "before TIE", "tie": "after TIE", "explicit": "true explicit text"}
CAVEAT = (
    "Our images and supervision differ from the paper's. The models here read object tokens from a detector that was "
    "trained on box and attribute labels, which the paper's ViLT never sees, and one cloze model serves all three "
    "columns of Table 3. Brackets are 95% intervals, bootstrapped by image."
)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, *rows]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def results_markdown(results: Mapping[str, Any]) -> str:
    scores, split = results["scores"], results["split"]
    paper_split = "validation" if split == "validation" else "test"

    def ours(metric: str, group: str = "all", interval: bool = True) -> str:
        found = scores[metric].get(group)
        return (
            "–" if not found else ("{mean:.2f} [{low:.1f}, {high:.1f}]" if interval else "{mean:.1f}").format(**found)
        )

    groups = "same", "different", "all"
    cloze = []
    for strategy, theirs in TABLE_3[paper_split].items():
        cloze.append([f"{strategy.capitalize()}, ours", *(ours(f"cloze/{strategy}", group) for group in groups)])
        cloze.append([f"{strategy.capitalize()}, paper", *(f"{theirs[group]:.2f}" for group in groups)])
    arms = {
        f"MDETR, {name}": (f"mdetr/{arm}", TABLE_4[paper_split]["mdetr"][arm])
        for arm, name in ARM_NAMES.items()
        if f"grounding/mdetr/{arm}" in scores
    }
    grounding = [
        [name, ours(f"grounding/{key}"), f"{theirs:.2f}", ours(f"iou/{key}", interval=False)]
        for name, (key, theirs) in arms.items()
    ]
    grounding.append(["Outermost object (true boxes)", ours(OUTERMOST), "–", "–"])
    cells = [cell_name(*cell) for cell in TABLE_2]
    by_cell = {
        "Cloze, Multi-step": "cloze/multi-step",
        **{name: f"grounding/{key}" for name, (key, _) in arms.items()},
        "Outermost object": OUTERMOST,
    }
    data, config, preset, designer = (as_text(results[key]) for key in ("data", "config", "preset", "designer"))
    sections = [
        f"# TIE on {data} ({config}, {as_text(split)}): {results['rows']:,} expressions",
        f"Preset: {preset}. Prompt designer: {designer}. Scores are in percent; "
        f"the paper's are from its {paper_split} split.",
        f"Exact prompts: {ours('prompt')}. Expressions whose whole scene was detected: {ours('detector')}.",
        "## Cloze accuracy (the paper's Table 3)",
        _table(["Strategy", "Same", "Different", "All"], cloze),
        "## Grounding accuracy at IoU 0.5 (the paper's Table 4)",
        _table(["Model and text", "Ours", "Paper", "Mean IoU"], grounding),
        "## By cell of Table 2",
        _table(
            ["", *cells], ([name, *(ours(metric, cell, False) for cell in cells)] for name, metric in by_cell.items())
        ),
        CAVEAT,
    ]
    return "\n\n".join(sections) + "\n"
