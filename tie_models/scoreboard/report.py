"""The one report of a scored model. That of a training run also sets each stage beside the paper's figures."""

from collections.abc import Iterator, Mapping
from typing import Any

from clevr_implicit_builder.expressions.comparisons import TABLE_2, cell_name
from tie_models.runs import grounder_stage, shown_size
from tie_models.scoreboard.measures.judging import CAUSES
from tie_models.scoreboard.measures.paper import TABLE_3, TABLE_4
from tie_models.scoreboard.measures.records import TIE_RUN_KIND, Results
from tie_models.scoreboard.measures.scoring import (
    CHANCE,
    HELD_OUT_GROUPS,
    MEASURES,
    OUTERMOST,
    RIGHTLY_DECLINED,
    SHORTCUTS,
    SOLVER,
    TWINS,
    WRONGLY_DECLINED,
)
from vl_common.bootstrap import METHOD
from vl_common.console import with_flags
from vl_common.outputs.documents import Block, Caution, Heading, Table, to_markdown
from vl_common.outputs.text import counted, interval_text

PROTOCOL_SENTENCES = {
    "box": "The model draws a box, which is a hit at an IoU of 0.5 or more with the true one.",
    "point": "The model gives a point, which is a hit if it lies in the true box.",
    "choice": "The model was given the true boxes and chooses one, so its score is not comparable with a drawn box's.",
}
ARM_NAMES = {"implicit": "before TIE", "tie": "after TIE", "explicit": "true explicit text"}
KIND_GROUPS = ("same", "different", "all")
CELLS = [cell_name(*cell) for cell in TABLE_2]
NOT_COMPARABLE = "Our images and supervision differ from the paper's."
INTERVALS = f"Brackets are {METHOD}."
PAPERS_SIZES = "The paper's MDETR and VLTVG have over 150M parameters, and its ViLT over 100M."
UNEQUAL_ARMS = (
    "A grounder after TIE also gains from the cloze model's training, so the gap between before and after "
    "overstates TIE's gain. For fair controls on CLEVR scenes, run: tie reproduce"
)
_SHORTCUTS_EXPLAINED = (
    "The rows marked 'true boxes' are shortcuts. They choose among the objects that the noun names, and compare no "
    "attributes."
)
_STRAY_POINTS = 0.02
"""A model that draws boxes may still give a point in this share of its replies."""

Parameters = Mapping[str, int] | None
"""Each stage's size, where results record it."""


def shown(scores: Mapping[str, Any], metric: str, group: str = "all", interval: bool = True) -> str:
    found = scores.get(metric, {}).get(group)
    if not found:
        return "–"
    return interval_text(found) if interval else f"{found['mean']:.1f}"


def caveat(training: Mapping[str, Any]) -> str:
    """Say how a run with these settings differs from the paper."""
    if training["preset"].get("pretrained"):
        models = "The paper's grounders start from grounding-pretrained checkpoints, and these from DETR."
    elif (training["preset"].get("small") or {}).get("backbone"):
        models = (
            "The models here read object tokens from a detector on a frozen, pretrained ResNet, which learned only "
            "from the referents' boxes and the cloze words."
        )
    else:
        models = (
            "The models here read object tokens from a detector that was trained on box and attribute labels, "
            "which the paper's ViLT never sees."
        )
    config = training.get("config", "default")
    columns = "columns of Table 3" if config == "default" else f"columns; it trained on the {config} config alone"
    return f"{NOT_COMPARABLE} {models} One cloze model serves all strategies and {columns}. {INTERVALS}"


def cloze_table(scores: Mapping[str, Any], paper_split: str | None) -> Table:
    """Tabulate each strategy's accuracy. With no `paper_split`, the paper's figures are left out."""
    rows = []
    for strategy, theirs in TABLE_3[paper_split or "test"].items():
        name, ours = strategy.capitalize(), [shown(scores, f"cloze/{strategy}", group) for group in KIND_GROUPS]
        papers = [f"{theirs[group]:.2f}" for group in KIND_GROUPS]
        rows += [[f"{name}, ours", *ours], [f"{name}, paper", *papers]] if paper_split else [[name, *ours]]
    return Table(["Strategy", "Same", "Different", "All"], rows)


def grounder_name(family: str, arm: str, parameters: Parameters = None) -> str:
    """Name a grounder as in "MDETR 0.2M, after TIE"."""
    size = (parameters or {}).get(grounder_stage(arm, family))
    return f"{family.upper()}{f' {shown_size(size)}' if size else ''}, {ARM_NAMES[arm]}"


def cells_in(scores: Mapping[str, Any]) -> list[str]:
    """List the groups that have rows, such as `same-2`: the kind of comparison, and its number of attributes."""
    found = {group for groups in scores.values() for group in groups if group.rpartition("-")[2].isdigit()}
    return sorted(found, key=lambda cell: (not cell.startswith("same"), int(cell.rpartition("-")[2])))


def _arms(scores: Mapping[str, Any], parameters: Parameters) -> dict[str, tuple[str, str]]:
    families = dict.fromkeys(name.split("/")[1] for name in scores if name.startswith("grounding/"))
    return {
        grounder_name(family, arm, parameters): (family, arm)
        for family in families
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
        theirs = TABLE_4.get(paper_split or "", {}).get(family)
        papers = [f"{theirs[arm]:.2f}" if theirs else "–"] if paper_split else []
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
    cells = [*(group for group in HELD_OUT_GROUPS if group in scores.get("accuracy", ())), *cells_in(scores)]
    rows = [[name, *(shown(scores, metric, cell, False) for cell in cells)] for name, metric in metrics.items()]
    return Table(["", *cells], rows)


def _stage_blocks(results: Results) -> Iterator[Block]:
    """Report a training run's stages. The paper has no figures for photographs."""
    scores, parameters, training = results.scores, results.parameters or {}, results.training or {"preset": {}}
    paper_split = None if results.photographs else "validation" if results.split == "validation" else "test"
    size = f" Cloze model: {shown_size(parameters['cloze'])} parameters." if "cloze" in parameters else ""
    detected = f" Expressions whose whole scene was detected: {shown(scores, 'detector')}." * ("detector" in scores)
    yield f"Exact prompts: {shown(scores, 'prompt')}.{detected}{size}"
    if paper_split:
        yield f"The paper's figures are from its {paper_split} split. {PAPERS_SIZES}"
    yield Heading("Cloze accuracy" + " (the paper's Table 3)" * bool(paper_split))
    yield cloze_table(scores, paper_split)
    yield Heading("Grounding accuracy at IoU 0.5" + " (the paper's Table 4)" * bool(paper_split))
    yield grounding_table(scores, paper_split, parameters)
    yield _SHORTCUTS_EXPLAINED
    if {"implicit", "tie"} <= {arm for _, arm in _arms(scores, parameters).values()}:
        yield UNEQUAL_ARMS
    yield Heading("By kind and number of attributes")
    yield cell_table(scores, parameters)
    if paper_split:
        yield caveat(training).removesuffix(INTERVALS)
        return
    if "detector" in scores:
        yield "The detector trained on the training photographs' boxes and labels."
    if (training["preset"].get("small") or {}).get("dealt_rows"):
        yield "The cloze model and the grounders trained on made-up scenes: new values on those photographs' boxes."


def _failure_caution(results: Results) -> str:
    """Say how many requests failed, and what that does to the scores."""
    failed = results.failed_requests
    if results.leaves_out_failures:
        return (
            f"{failed:,} request(s) failed, and these stored scores leave those rows out, which can flatter the model. "
            "`read_evaluation` and `tie compare` count them as misses."
        )
    return (
        f"{failed:,} request(s) failed, of {results.rows:,}. They count as misses, so the model may do better than "
        "these scores say. Run the command again to ask only for them; predictions.jsonl has the reasons."
    )


def cautions(results: Results) -> list[str]:
    """Return what a reader must know before quoting the scores."""
    found = []
    if results.failed_requests:
        found.append(_failure_caution(results))
    if hint := results.likelier_box_format:
        found.append(
            "Check the box format. Read as {box_format}, {accuracy:.0f}% of {rows:,} answers would be hits, ".format(
                **hint
            )
            + f"against {hint['declared_accuracy']:.0f}% as {results.box_format}. The scores are for the latter."
        )
    if (points := results.replies_that_are_points) > _STRAY_POINTS * results.rows:
        found.append(
            f"Replies that are points, where boxes were expected: {points:,}. They count as misses. To score points, "
            "set `answer=point`, and a `box_format` such as xy, xy-100 or yx-1000."
        )
    if cut_short := results.replies_cut_short:
        found.append(f"Replies cut short by the limit on tokens: {cut_short:,}. `max_new_tokens` raises it.")
    if trained_on := results.rows_trained_on or (results.tie or {}).get("rows_trained_on"):
        found.append(
            f"{trained_on:,} of these rows are on scenes that TIE's models trained on, which flatters the scores. "
            "For fresh scenes, use the run's own test split, or build the dataset with another seed."
        )
    for code in results.left_out:
        found.append(f"The run's grounder {code} is left out, since its code runs only when you pass it as `grounder`.")
    return [with_flags(caution).replace("`", "") for caution in found]


def what_ran(results: Results) -> str:
    """Say in a few sentences which model was asked, and how."""
    text = results.text
    if results.tie:
        text += " (preset: {preset}; prompt designer: {designer})".format(**results.tie)
    settings, columns = results.settings, results.columns or {}
    parts = {
        "Model": results.model if results.name != results.model else None,
        "Protocol": results.protocol,
        "Text": text if results.is_clevr_implicit else f"the column '{columns.get('text_column')}'",
        "Truth": columns and f"the column '{columns.get('box_column')}', as {columns.get('truth_format')}",
        "Box format": results.box_format,
        "Column": settings.get("column"),
        "Preset": results.preset or settings.get("preset"),
        "Prompt designer": results.designer or settings.get("designer"),
        "Grounder": settings.get("grounder"),
    }
    return " ".join([f"A {results.kind}.", *(f"{name}: {value}." for name, value in parts.items() if value)])


def _accuracy_table(results: Results) -> Table:
    scores = results.scores
    titles = {**MEASURES, OUTERMOST: SHORTCUTS[OUTERMOST]}
    if results.protocol != "box":
        titles |= {"accuracy": "Accuracy", CHANCE: SHORTCUTS[CHANCE]}
    measures = [measure for measure in titles if measure in scores]
    rows = [
        [
            group,
            f"{scores['accuracy'][group]['rows']:,}",
            *(shown(scores, each, group, each == "accuracy") for each in measures),
        ]
        for group in ("all", *HELD_OUT_GROUPS, "same", "different", *cells_in(scores))
        if group in scores["accuracy"]
    ]
    return Table(["Expressions", "Rows", *(titles[measure] for measure in measures)], rows)


def _declining_blocks(scores: Mapping[str, Any]) -> list[Block]:
    lines = [
        ("Rightly declines: rows with no referent", RIGHTLY_DECLINED, "all"),
        ("… where no pair fits", RIGHTLY_DECLINED, "no match"),
        ("… where several pairs fit", RIGHTLY_DECLINED, "ambiguous"),
        ("Wrongly declines: ordinary rows", WRONGLY_DECLINED, "all"),
    ]
    rows = [
        [title, f"{scores[metric][group]['rows']:,}", shown(scores, metric, group)]
        for title, metric, group in lines
        if group in scores.get(metric, {})
    ]
    follows = "The accuracy below is on the ordinary rows."
    if WRONGLY_DECLINED not in scores:
        follows = (
            "No ordinary row was answered, so how often the model wrongly declines is not known, and one that always "
            "declines would score 100."
        )
    return [Table(["", "Rows", "Declined"], rows), follows]


def _miss_blocks(results: Results) -> list[Block]:
    title = "Misses"
    if results.best_grounder:
        title += f" of {grounder_name(results.best_grounder, results.text if results.text in ARM_NAMES else 'tie')}"
    rows = [[cause, f"{count:,}", CAUSES.get(cause, "")] for cause, count in results.causes.items()]
    return [Heading(title), Table(["Cause", "Rows", "Meaning"], rows)]


def _counts(results: Results) -> str:
    others = {
        "Declined": results.declined,
        "Replies that held several boxes": results.replies_with_several_boxes,
        "Replies reused from an earlier run": results.replies_reused,
        "Texts longer than the model reads, and so cut short": results.texts_cut_short,
    }
    counts = {"Missing predictions": results.missing, "Parse failures": results.parse_failures}
    counts |= {title: count for title, count in others.items() if count}
    return " ".join(f"{title}: {count:,}." for title, count in counts.items())


def _report_blocks(results: Results) -> Iterator[Block]:
    has_config = results.is_clevr_implicit or results.config != "default"
    where = f"{results.config}, {results.split}" if has_config else results.split
    yield Heading(f"{results.name} on {results.data} ({where}): {counted(results.rows, 'expression')}", 1)
    yield f"{what_ran(results)} {PROTOCOL_SENTENCES[results.protocol]}"
    yield from map(Caution, cautions(results))
    if RIGHTLY_DECLINED in results.scores:
        yield from _declining_blocks(results.scores)
    if TWINS in results.scores:
        both = shown(results.scores, TWINS)
        yield f"Both twins right: {both}. That is the score on these rows, and the figures below count single rows."
    if results.kind == TIE_RUN_KIND:
        yield from _stage_blocks(results)
    elif "accuracy" in results.scores:
        yield _accuracy_table(results)
    if results.is_clevr_implicit and "accuracy" in results.scores:
        yield "A name such as same-2 gives the kind of comparison and its number of attributes."
    if results.causes:
        yield from _miss_blocks(results)
    if results.kind != TIE_RUN_KIND:
        yield _counts(results)
    yield f"Scores are in percent. {INTERVALS}"


def results_markdown(results: Results | Mapping[str, Any]) -> str:
    """Report what `evaluate`, `evaluate_model` or `train_tie` returns, or a results.json of any version.

    Example:
        print(results_markdown(evaluate("clevr-implicit", limit=50)))
    """
    return to_markdown(list(_report_blocks(Results.model_validate(results))))
