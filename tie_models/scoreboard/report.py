"""The report of one scored model: what ran, what a reader must know first, and the tables of scores."""

from collections.abc import Iterator, Mapping

from tie_models.runs import Stage
from tie_models.scoreboard.curves import curve_blocks
from tie_models.scoreboard.measures.judging import CAUSES, answer_name
from tie_models.scoreboard.measures.records import BUNDLED_RUN, SELF, EvaluationResults, LikelierFormat, Scores
from tie_models.scoreboard.measures.scoring import (
    CHANCE,
    HELD_OUT_GROUPS,
    MEASURES,
    OUTERMOST,
    RIGHTLY_DECLINED,
    SHORTCUTS,
    TWINS,
    WRONGLY_DECLINED,
)
from tie_models.scoreboard.paper_tables import (
    ARM_NAMES,
    INTERVALS,
    cells_in,
    grounder_name,
    kinds_in,
    own_tie_blocks,
    run_blocks,
    shown,
)
from vl_common.console import with_flags
from vl_common.outputs.documents import Block, Caution, Heading, Table, to_markdown, without_pictures
from vl_common.outputs.text import counted
from vl_common.replies.box_formats import OLLAMA_FORMAT

PROTOCOL_SENTENCES = {
    "box": "A box is a hit if it overlaps the true one at an IoU (intersection over union) of 0.5 or more.",
    "point": "A point is a hit if it lies in the true box.",
    "choice": "The model was given the true boxes and chooses one, so its score is not comparable with a drawn box's.",
}
_STRAY_POINTS = 0.02
"""The share of its replies in which a model that draws boxes may give a point, before that gets a caution."""


def _failure_caution(results: EvaluationResults) -> str:
    """Say how many requests failed, and what that does to the scores."""
    failed = results.failed_requests
    if results.leaves_out_failures:
        return (
            f"{failed:,} request(s) failed, and these stored scores leave those rows out, which can flatter the model. "
            "`read_evaluation` and `tie compare` count them as misses."
        )
    return (
        f"{failed:,} request(s) failed, among {counted(results.rows, 'row')}. They count as misses, so the model may "
        "do better than these scores say. The same command asks only for those again; predictions.jsonl has the "
        "reasons."
    )


def _format_caution(likelier: LikelierFormat, declared: str | None) -> str:
    """Say that the replies would score far higher in another format."""
    caution = (
        f"Check the box format. Read as {likelier['box_format']}, {likelier['accuracy']:.0f}% of {likelier['rows']:,} "
        f"answers would be hits, against {likelier['declared_accuracy']:.0f}% as {declared}. The scores are for "
        f"{declared}."
    )
    if likelier["box_format"] == str(OLLAMA_FORMAT):
        caution += " The other format is how Qwen2.5-VL answers behind Ollama."
    return caution


def cautions(results: EvaluationResults) -> list[str]:
    """Return what a reader must know before quoting the scores."""
    found = []
    if results.tie and results.tie.get("by") != SELF:
        advice = " For a chat model, `tie=self` lets it compare." if results.tie.get("by") == BUNDLED_RUN else ""
        found.append(
            f"These scores do not show that the model can compare: {results.credit}, and wrote the values into the "
            f"text. The model only found the object.{advice}"
        )
    if results.failed_requests:
        found.append(_failure_caution(results))
    if results.likelier_box_format:
        found.append(_format_caution(results.likelier_box_format, results.box_format))
    if (points := results.replies_that_are_points) > _STRAY_POINTS * results.rows:
        found.append(
            f"Replies that are points, where boxes were expected: {points:,}. They count as misses. To score points, "
            "set `answer=point`, and a `box_format` such as xy, xy-100 or yx-1000."
        )
    if cut_short := results.replies_cut_short:
        found.append(f"Replies cut short by the limit on tokens: {cut_short:,}. `max_new_tokens` raises it.")
    if trained_on := (results.tie.get("rows_trained_on") if results.tie else None) or results.rows_trained_on:
        found.append(
            f"{trained_on:,} of these rows are on scenes that TIE's models trained on, which flatters the scores. "
            "For fresh scenes, use the run's own test split, or build the dataset with another seed."
        )
    for code in results.left_out:
        found.append(f"The run's grounder {code} is left out, since its code runs only when you pass it as `grounder`.")
    return [with_flags(caution).replace("`", "") for caution in found]


def _text_read(results: EvaluationResults) -> str:
    """Name the text that the model read, and who wrote it if TIE did."""
    if results.columns is not None:
        return f"the column '{results.columns.get('text_column')}'"
    if results.tie is None:
        return results.text
    details = {"preset": results.tie.get("preset"), "prompt designer": results.tie["designer"]}
    if results.tie.get("by") != SELF:
        details["strategy"] = results.tie.get("strategy")
    listed = "; ".join(f"{name}: {value}" for name, value in details.items() if value)
    return f"{results.text} ({results.credit}; {listed})"


def what_ran(results: EvaluationResults) -> str:
    """Say in a few sentences which model was asked, and how."""
    settings, columns = results.settings, results.columns or {}
    parts = {
        "Model": results.model if results.name != results.model else None,
        "Text": _text_read(results),
        "Truth": columns and f"the column '{columns.get('box_column')}', as {columns.get('truth_format')}",
        "Box format": results.box_format,
        "Column": settings.get("column"),
        "Preset": results.preset or settings.get("preset"),
        "Prompt designer": results.designer or settings.get("designer"),
        "Grounder": settings.get("grounder"),
    }
    return " ".join(
        [
            f"A {results.kind}, which answers with a {results.protocol}.",
            *(f"{name}: {value}." for name, value in parts.items() if value),
        ]
    )


def _where(results: EvaluationResults) -> str:
    """Name the dataset with its split, and with its config where it has several."""
    has_config = results.is_clevr_implicit or results.config != "default"
    return f"{results.data} ({results.config}, {results.split})" if has_config else f"{results.data} ({results.split})"


def _main_answer(results: EvaluationResults) -> str | None:
    """Name the grounder whose answer stands for a training run."""
    if results.best_grounder is None:
        return None
    return grounder_name(results.best_grounder, results.text if results.text in ARM_NAMES else "tie")


def _accuracy_blocks(results: EvaluationResults) -> Iterator[Block]:
    """Tabulate every measure of the model's answer, for each group of rows."""
    scores = results.scores
    titles = {**MEASURES, OUTERMOST: SHORTCUTS[OUTERMOST]}
    if results.protocol != "box":
        titles |= {"accuracy": "Accuracy", CHANCE: SHORTCUTS[CHANCE]}
    measures = [measure for measure in titles if measure in scores]
    rows = [
        [
            group,
            f"{scores['accuracy'][group]['rows']:,}",
            *(shown(scores, measure, group, interval=measure == "accuracy") for measure in measures),
        ]
        for group in ("all", *HELD_OUT_GROUPS, *kinds_in(scores), *cells_in(scores))
        if group in scores["accuracy"]
    ]
    main = _main_answer(results)
    caption = f"Scores (%) of {main or results.credited_name} on {_where(results)}, with 95% intervals."
    yield Heading(f"Scores of {main or results.credited_name}")
    yield Table(["Expressions", "Rows", *(titles[measure] for measure in measures)], rows, caption, label="scores")
    if results.is_clevr_implicit:
        yield "A name such as same-2 gives the kind of comparison and its number of attributes."


def _declining_blocks(scores: Scores) -> list[Block]:
    """Tabulate how often the model declines, on rows with no referent and on ordinary ones."""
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


def _miss_blocks(results: EvaluationResults) -> list[Block]:
    """Tabulate the misses by their cause."""
    main = _main_answer(results)
    rows = [[cause, f"{count:,}", CAUSES.get(cause, "")] for cause, count in results.causes.items()]
    return [Heading(f"Misses of {main}" if main else "Misses"), Table(["Cause", "Rows", "Meaning"], rows)]


def _counts(results: EvaluationResults) -> str:
    """Count the replies that were not plain answers."""
    others = {
        "Failed requests": results.failed_requests,
        "Declined": results.declined,
        "Replies that held several boxes": results.replies_with_several_boxes,
        "Replies reused from an earlier run": results.replies_reused,
        "Texts longer than the model reads, and so cut short": results.texts_cut_short,
    }
    counts = {"Missing predictions": results.missing, "Parse failures": results.parse_failures}
    counts |= {title: count for title, count in others.items() if count}
    return " ".join(f"{title}: {count:,}." for title, count in counts.items())


def report_blocks(results: EvaluationResults) -> Iterator[Block]:
    """Lay out the report. Each section is there if the results hold its scores."""
    yield Heading(f"{results.credited_name} on {_where(results)}: {counted(results.rows, 'expression')}", 1)
    yield f"{what_ran(results)} {PROTOCOL_SENTENCES[results.protocol]}"
    yield from map(Caution, cautions(results))
    if RIGHTLY_DECLINED in results.scores:
        yield from _declining_blocks(results.scores)
    if TWINS in results.scores:
        both = shown(results.scores, TWINS)
        yield f"Both twins right: {both}. That is the score on these rows, and the figures below count single rows."
    if results.curves:
        yield from curve_blocks(results.curves)
        yield "The tables below count the masked and the unmasked rows together."
    if results.best_grounder:
        yield from run_blocks(results)
    elif f"grounding/{answer_name(Stage(SELF, 'tie'))}" in results.scores:
        yield from own_tie_blocks(results)
    if "accuracy" in results.scores:
        yield from _accuracy_blocks(results)
    if results.causes:
        yield from _miss_blocks(results)
    yield _counts(results)
    yield f"Scores are in percent. {INTERVALS}"


def results_markdown(results: EvaluationResults | Mapping[str, object]) -> str:
    """Write a scored model's report as Markdown, without its charts.

    Example:
        print(results_markdown(evaluate("clevr-implicit", limit=50)))

    Args:
        results: What `evaluate`, `evaluate_model` or `train_tie` returns, or what a results.json of any version holds.

    Returns:
        The text that `tie evaluate` prints.
    """
    return to_markdown(without_pictures(list(report_blocks(EvaluationResults.model_validate(results)))))


scoreboard_markdown = results_markdown
