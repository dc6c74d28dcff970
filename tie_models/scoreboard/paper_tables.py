"""Sets the scores of TIE's stages, a training run's or a chat model's own, beside the paper's Tables 3 and 4."""

from collections.abc import Iterator, Mapping

from clevr_implicit_builder.expressions.comparisons import TABLE_2, cell_name
from clevr_implicit_builder.expressions.kinds import COMPARISON_KINDS, PAPER_KINDS
from tie_models.runs import CLOZE, RunSettings, Stage, shown_size
from tie_models.scoreboard.measures.judging import answer_name, named_stages
from tie_models.scoreboard.measures.paper import TABLE_3, TABLE_4
from tie_models.scoreboard.measures.records import SELF, EvaluationResults, Scores
from tie_models.scoreboard.measures.scoring import HELD_OUT_GROUPS, SHORTCUTS, SOLVER
from vl_common.bootstrap import METHOD, Difference
from vl_common.outputs.documents import Block, Heading, Table
from vl_common.outputs.text import MISSING, counted, interval_text, number_text

ARM_NAMES = {"implicit": "before TIE", "tie": "after TIE", "explicit": "true explicit text"}
KIND_GROUPS = (*PAPER_KINDS, "all")
"""The columns of the paper's Table 3."""
CELLS = [cell_name(*cell) for cell in TABLE_2]
"""The groups of the paper's Table 2, such as `same-2`."""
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
_CLOZE_TITLE = "Cloze accuracy"

Parameters = Mapping[str, int] | None
"""The number of parameters of each stage, by its name, where results record it."""


def shown(scores: Scores, metric: str, group: str = "all", interval: bool = True) -> str:
    """Write one score for a table, or a dash where it was not measured."""
    found = scores.get(metric, {}).get(group)
    if not found:
        return MISSING
    return interval_text(found) if interval else number_text(found["mean"])


def kinds_in(scores: Scores) -> list[str]:
    """List the kinds of comparison that have rows."""
    return [kind for kind in COMPARISON_KINDS if any(kind in groups for groups in scores.values())]


def cells_in(scores: Scores) -> list[str]:
    """List the groups such as `same-2` that have rows. Each is a kind of comparison with a number of attributes."""
    groups = {group for by_group in scores.values() for group in by_group}
    counts = sorted({int(last) for group in groups if (last := group.rpartition("-")[2]).isdigit()})
    cells = (cell_name(kind, count) for kind in kinds_in(scores) for count in counts)
    return [cell for cell in cells if cell in groups]


def caveat(training: RunSettings) -> str:
    """Say how a run with these stored settings differs from the paper."""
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
    config = training["config"]
    columns = "columns of Table 3" if config == "default" else f"columns; it trained on the {config} config alone"
    return f"{NOT_COMPARABLE} {models} One cloze model serves all strategies and {columns}. {INTERVALS}"


def _papers(figure: float | None) -> str:
    """Write one of the paper's figures, with the two decimals that it has there."""
    return number_text(figure, 2)


def cloze_table(scores: Scores, paper_split: str | None, whose: str = "ours", caption: str = "") -> Table:
    """Tabulate each scored strategy's accuracy. With no `paper_split`, the paper's figures are left out."""
    groups, rows = [*dict.fromkeys([*PAPER_KINDS, *kinds_in(scores)]), "all"], []
    for strategy, theirs in TABLE_3[paper_split or "test"].items():
        if f"cloze/{strategy}" not in scores:
            continue
        name, measured = strategy.capitalize(), [shown(scores, f"cloze/{strategy}", group) for group in groups]
        if paper_split:
            rows.append([f"{name}, {whose}", *measured])
            rows.append([f"{name}, paper", *(_papers(theirs.get(group)) for group in groups)])
        else:
            rows.append([name, *measured])
    return Table(["Strategy", *map(str.capitalize, groups)], rows, caption, label="cloze")


def grounder_name(family: str, arm: str, parameters: Parameters = None) -> str:
    """Name a grounder with its size, where that is known, and its text.

    >>> grounder_name("mdetr", "tie", {"mdetr-tie": 200_000})
    'MDETR 0.2M, after TIE'
    """
    size = (parameters or {}).get(Stage(family, arm).name)
    model = f"{family.upper()} {shown_size(size)}" if size else family.upper()
    return f"{model}, {ARM_NAMES[arm]}"


def _grounders(scores: Scores, parameters: Parameters) -> dict[str, Stage]:
    """Return the grounders that were scored, by the names that tables give them."""
    answers = [measure.removeprefix("grounding/") for measure in scores if measure.startswith("grounding/")]
    return {grounder_name(*stage, parameters): stage for stage in named_stages(answers)}


def _references(scores: Scores) -> dict[str, str]:
    """Return the measures that a grounder is held against, by their titles."""
    titles = {SOLVER: "Detector and exact solver (not TIE)", **SHORTCUTS}
    return {title: metric for metric, title in titles.items() if metric in scores}


def grounding_table(scores: Scores, paper_split: str | None, parameters: Parameters = None, caption: str = "") -> Table:
    """Tabulate each grounder's accuracy. With no `paper_split`, the paper's figures are left out."""
    header = ["Model and text", *(["Ours", "Paper"] if paper_split else ["Accuracy"]), "Mean IoU"]
    rows = []
    for name, stage in _grounders(scores, parameters).items():
        papers = [_papers(TABLE_4[paper_split].get(stage.family, {}).get(stage.arm))] if paper_split else []
        overlap = shown(scores, f"iou/{answer_name(stage)}", interval=False)
        rows.append([name, shown(scores, f"grounding/{answer_name(stage)}"), *papers, overlap])
    for name, metric in _references(scores).items():
        rows.append([name, shown(scores, metric), *[MISSING] * (len(header) - 2)])
    return Table(header, rows, caption, label="grounding")


def cell_table(scores: Scores, parameters: Parameters = None) -> Table:
    """Tabulate the accuracies by the kind of comparison and its number of attributes."""
    metrics = {
        "Cloze, Multi-step": "cloze/multi-step",
        **{name: f"grounding/{answer_name(stage)}" for name, stage in _grounders(scores, parameters).items()},
        **_references(scores),
    }
    cells = [*(group for group in HELD_OUT_GROUPS if group in scores.get("accuracy", ())), *cells_in(scores)]
    rows = [
        [name, *(shown(scores, metric, cell, False) for cell in cells)]
        for name, metric in metrics.items()
        if metric in scores
    ]
    return Table(["", *cells], rows)


def _paper_split(results: EvaluationResults) -> str | None:
    """Name the paper's split that these rows are held against. It has no figures for photographs or masked images."""
    if results.photographs or results.curves:
        return None
    return "validation" if results.split == "validation" else "test"


def _titled(title: str, number: int, results: EvaluationResults) -> tuple[Heading, str]:
    """Return the heading of one of the paper's two tables, and its caption for LaTeX."""
    heading = f"{title} (the paper's Table {number})" if _paper_split(results) else title
    rows = f"{results.data} ({results.config}, {results.split})"
    return Heading(heading), f"{title} (%) of {results.credited_name} on {rows}, with 95% intervals."


def run_blocks(results: EvaluationResults) -> Iterator[Block]:
    """Report each stage of a training run."""
    scores, parameters = results.scores, results.parameters or {}
    paper_split = _paper_split(results)
    has_cloze = "prompt" in scores
    sentences = [f"Exact prompts: {shown(scores, 'prompt')}."] if has_cloze else []
    if "detector" in scores:
        sentences.append(f"Expressions whose whole scene was detected: {shown(scores, 'detector')}.")
    if CLOZE.name in parameters:
        sentences.append(f"Cloze model: {shown_size(parameters[CLOZE.name])} parameters.")
    yield " ".join(sentences)
    if paper_split:
        yield f"The paper's figures are from its {paper_split} split. {PAPERS_SIZES}"
    if has_cloze:
        heading, caption = _titled(_CLOZE_TITLE, 3, results)
        yield from (heading, cloze_table(scores, paper_split, caption=caption))
    heading, caption = _titled("Grounding accuracy at IoU 0.5", 4, results)
    yield from (heading, grounding_table(scores, paper_split, parameters, caption), _SHORTCUTS_EXPLAINED)
    if {"implicit", "tie"} <= {stage.arm for stage in _grounders(scores, parameters).values()}:
        yield UNEQUAL_ARMS
    yield Heading("By kind and number of attributes")
    yield cell_table(scores, parameters)
    if results.training:
        yield from _training_sentences(results, results.training)


def _training_sentences(results: EvaluationResults, training: RunSettings) -> Iterator[str]:
    """Say what a reader must know about the data that a run's models learned from."""
    if not results.photographs:
        yield caveat(training).removesuffix(INTERVALS)
        return
    if "detector" in results.scores:
        yield "The detector trained on the training photographs' boxes and labels."
    if (training["preset"].get("small") or {}).get("dealt_rows"):
        yield "The cloze model and the grounders trained on synthetic scenes: new values on those photographs' boxes."


def _own_grounding_table(results: EvaluationResults, caption: str) -> Table:
    """Tabulate one model's accuracy on each text of the paper's Table 4, above the paper's own grounders."""
    measured = [shown(results.scores, f"grounding/{answer_name(Stage(SELF, arm))}") for arm in ARM_NAMES]
    rows = [[results.name, *measured]]
    for family, theirs in TABLE_4.get(_paper_split(results) or "", {}).items():
        rows.append([f"{family.upper()}, paper", *(_papers(theirs[arm]) for arm in ARM_NAMES)])
    header = ["Model", *(title[0].upper() + title[1:] for title in ARM_NAMES.values())]
    return Table(header, rows, caption, baselines=range(1, len(rows)), label="grounding")


def _gain_sentence(results: EvaluationResults) -> Iterator[str]:
    """Say what the model gained by its own TIE, if that was measured, and whether the gain is clear."""
    if (gain := results.tie_gain) is None:
        return
    if gain["low"] is None:
        verdict = "There are too few images to say whether that is more than chance"
    elif gain["beats"]:
        verdict = "That is a clear gain"
    elif Difference.of(gain).is_beaten:
        verdict = "That is a clear loss"
    else:
        verdict = "That is no clear gain"
    rows = "the rows whose implicit text got a reply" if results.failed_requests else "the same rows"
    yield f"After TIE the accuracy changes by {interval_text(gain, signed=True)} points, on {rows}. {verdict}."


def own_tie_blocks(results: EvaluationResults) -> Iterator[Block]:
    """Report a chat model that filled the masks itself, and then found the box."""
    paper_split = _paper_split(results)
    heading, caption = _titled(_CLOZE_TITLE, 3, results)
    yield heading
    yield "A cloze is right if every word that the model put in place of a mask is right."
    yield cloze_table(results.scores, paper_split, "this model", caption)
    yield (
        f"The model's words were unusable on {counted(results.rows_not_rewritten, 'row')}. Such a row counts as a "
        "wrong cloze, and the model is asked for the box with the implicit text."
    )
    heading, caption = _titled("Grounding accuracy", 4, results)
    yield from (heading, _own_grounding_table(results, caption))
    yield from _gain_sentence(results)
    yield "The true explicit text is a ceiling: it comes from the dataset's labels, and names the right values."
    if paper_split:
        yield f"The paper's figures are from its {paper_split} split, and from models that it trained. {NOT_COMPARABLE}"
