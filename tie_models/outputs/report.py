"""A run's results, ours beside the paper's."""

from collections.abc import Mapping
from typing import Any

from clevr_implicit_builder.expressions.comparisons import TABLE_2, cell_name
from tie_models.measures.paper import TABLE_3, TABLE_4
from tie_models.measures.scoring import SHORTCUTS, SOLVER
from tie_models.runs import FAMILIES, grounder_stage, shown_size
from vl_common.bootstrap import METHOD
from vl_common.outputs.documents import Block, Heading, Table, to_markdown
from vl_common.outputs.text import interval_text

ARM_NAMES = {"implicit": "before TIE", "tie": "after TIE", "explicit": "true explicit text"}
KIND_GROUPS = ("same", "different", "all")
CELLS = [cell_name(*cell) for cell in TABLE_2]
NOT_COMPARABLE = "Our images and supervision differ from the paper's."
INTERVALS = f"Brackets are {METHOD}."
PAPERS_SIZES = "The paper's MDETR and VLTVG have over 150M parameters, and its ViLT over 100M."
UNEQUAL_ARMS = (
    "The after-TIE arm also has the cloze model's training samples and its loss on the pair, so the gap between "
    "before and after overstates TIE's gain. For fair controls, run: tie reproduce"
)

Parameters = Mapping[str, int] | None
"""Each stage's size, where results record it."""


def shown(scores: Mapping[str, Any], metric: str, group: str = "all", interval: bool = True) -> str:
    found = scores.get(metric, {}).get(group)
    if not found:
        return "–"
    return interval_text(found) if interval else f"{found['mean']:.1f}"


def caveat(training: Mapping[str, Any]) -> str:
    """How a run with these settings differs from the paper."""
    if training["preset"].get("pretrained"):
        models = "The paper's grounders start from grounding-pretrained checkpoints, and these from DETR."
    else:
        models = (
            "The models here read object tokens from a detector that was trained on box and attribute labels, "
            "which the paper's ViLT never sees."
        )
    config = training.get("config", "default")
    columns = "columns of Table 3" if config == "default" else f"columns; it trained on the {config} config alone"
    return f"{NOT_COMPARABLE} {models} One cloze model serves all strategies and {columns}. {INTERVALS}"


def leak_warning(count: int | None) -> list[Block]:
    if not count:
        return []
    return [
        f"Warning: {count:,} of these rows are on scenes that TIE's models trained on, which flatters the scores. "
        "For fresh scenes, use the run's own test split, or build with another --seed."
    ]


def cloze_table(scores: Mapping[str, Any], paper_split: str) -> Table:
    rows = []
    for strategy, theirs in TABLE_3[paper_split].items():
        name = strategy.capitalize()
        rows.append([f"{name}, ours", *(shown(scores, f"cloze/{strategy}", group) for group in KIND_GROUPS)])
        rows.append([f"{name}, paper", *(f"{theirs[group]:.2f}" for group in KIND_GROUPS)])
    return Table(["Strategy", "Same", "Different", "All"], rows)


def grounder_name(family: str, arm: str, parameters: Parameters = None) -> str:
    """As in "MDETR 0.2M, after TIE"."""
    size = (parameters or {}).get(grounder_stage(arm, family))
    return f"{family.upper()}{f' {shown_size(size)}' if size else ''}, {ARM_NAMES[arm]}"


def cells_in(scores: Mapping[str, Any]) -> list[str]:
    """The cells that have rows, such as `same-2`. Other schemas have some that Table 2 lacks."""
    found = {group for groups in scores.values() for group in groups if group.rpartition("-")[2].isdigit()}
    return sorted(found, key=lambda cell: (not cell.startswith("same"), int(cell.rpartition("-")[2])))


def _arms(scores: Mapping[str, Any], parameters: Parameters) -> dict[str, tuple[str, str]]:
    return {
        grounder_name(family, arm, parameters): (family, arm)
        for family in FAMILIES
        for arm in ARM_NAMES
        if f"grounding/{family}/{arm}" in scores
    }


def _references(scores: Mapping[str, Any]) -> dict[str, str]:
    titles = {SOLVER: "Detector and exact solver (not TIE)", **SHORTCUTS}
    return {title: metric for metric, title in titles.items() if metric in scores}


def grounding_table(scores: Mapping[str, Any], paper_split: str | None, parameters: Parameters = None) -> Table:
    """With no `paper_split`, the paper's figures are left out."""
    rows = []
    for name, (family, arm) in _arms(scores, parameters).items():
        papers = [f"{TABLE_4[paper_split][family][arm]:.2f}"] if paper_split else []
        overlap = shown(scores, f"iou/{family}/{arm}", interval=False)
        rows.append([name, shown(scores, f"grounding/{family}/{arm}"), *papers, overlap])
    header = ["Model and text", *(["Ours", "Paper"] if paper_split else ["Accuracy"]), "Mean IoU"]
    rows += [[name, shown(scores, metric), *"–" * (len(header) - 2)] for name, metric in _references(scores).items()]
    return Table(header, rows)


def cell_table(scores: Mapping[str, Any], parameters: Parameters = None) -> Table:
    metrics = {
        "Cloze, Multi-step": "cloze/multi-step",
        **{name: f"grounding/{family}/{arm}" for name, (family, arm) in _arms(scores, parameters).items()},
        **_references(scores),
    }
    cells = cells_in(scores)
    rows = [[name, *(shown(scores, metric, cell, False) for cell in cells)] for name, metric in metrics.items()]
    return Table(["", *cells], rows)


def _unequal_arms(scores: Mapping[str, Any]) -> list[Block]:
    has_both = any(all(f"grounding/{family}/{arm}" in scores for arm in ("implicit", "tie")) for family in FAMILIES)
    return [UNEQUAL_ARMS] if has_both else []


def _beside_the_paper(results: Mapping[str, Any]) -> list[Block]:
    scores, parameters = results["scores"], results.get("parameters")
    paper_split = "validation" if results["split"] == "validation" else "test"
    return [
        f"The paper's figures are from its {paper_split} split. {PAPERS_SIZES}",
        Heading("Cloze accuracy (the paper's Table 3)"),
        cloze_table(scores, paper_split),
        Heading("Grounding accuracy at IoU 0.5 (the paper's Table 4)"),
        grounding_table(scores, paper_split, parameters),
        *_unequal_arms(scores),
        Heading("By cell of Table 2"),
        cell_table(scores, parameters),
        caveat(results["training"]),
    ]


def _on_photographs(results: Mapping[str, Any]) -> list[Block]:
    """The paper has no figures for these."""
    scores, parameters = results["scores"], results.get("parameters")
    cloze = [
        [strategy.capitalize(), *(shown(scores, f"cloze/{strategy}", group) for group in KIND_GROUPS)]
        for strategy in TABLE_3["test"]
    ]
    how = "The detector trained on the training photographs' boxes and labels. " * ("detector" in scores)
    if (results["training"]["preset"].get("small") or {}).get("dealt_rows"):
        how += "The cloze model and the grounders trained on values dealt onto those boxes. "
    return [
        Heading("Grounding accuracy at IoU 0.5"),
        grounding_table(scores, None, parameters),
        "The rows marked 'true boxes' are shortcuts. They choose among the objects that the noun names, and compare "
        "no attributes. The after-TIE arm also has the cloze model's training, which the other arm lacks.",
        Heading("Cloze accuracy"),
        Table(["Strategy", "Same", "Different", "All"], cloze),
        Heading("By kind and number of attributes"),
        cell_table(scores, parameters),
        how + INTERVALS,
    ]


def results_markdown(results: Mapping[str, Any]) -> str:
    scores, size = results["scores"], results.get("parameters", {}).get("cloze")
    where = f"{results['data']} ({results['config']}, {results['split']})"
    cloze = f" Cloze model: {shown_size(size)} parameters." if size else ""
    detected = f" Expressions whose whole scene was detected: {shown(scores, 'detector')}."
    blocks: list[Block] = [
        Heading(f"{results.get('name') or 'TIE'} on {where}: {results['rows']:,} expressions", 1),
        f"Preset: {results['preset']}. Prompt designer: {results['designer']}.{cloze} Scores are in percent.",
        *leak_warning(results.get("rows_trained_on")),
        f"Exact prompts: {shown(scores, 'prompt')}.{detected if 'detector' in scores else ''}",
        *(_on_photographs(results) if results.get("photographs") else _beside_the_paper(results)),
    ]
    return to_markdown(blocks)
