"""One model's scores as Markdown."""

from collections.abc import Mapping
from typing import Any

from tie_models.measures.answers import MEASURES, RIGHTLY_DECLINED, WRONGLY_DECLINED
from tie_models.measures.scoring import OUTERMOST, SHORTCUTS
from tie_models.outputs.report import INTERVALS, cells_in, leak_warning, shown
from vl_common.outputs.documents import Block, Heading, Table, to_markdown


def cautions(results: Mapping[str, Any]) -> list[str]:
    """What a reader must know before quoting the scores."""
    found = []
    if failed := results.get("failed_requests"):
        found.append(
            f"{failed:,} request(s) failed. Those rows are not scored, so the scores cover only the other "
            f"{results['rows']:,}. Run the command again to ask for them; predictions.jsonl has the reasons."
        )
    if hint := results.get("likelier_box_format"):
        found.append(
            "Check --box-format. Read as {box_format}, {accuracy:.0f}% of {rows:,} boxes would be hits, ".format(**hint)
            + f"against {hint['declared_accuracy']:.0f}% as {results['box_format']}. The scores are for the latter."
        )
    if cut_short := results.get("replies_cut_short"):
        found.append(f"Replies cut short by the limit on tokens: {cut_short:,}. --max-new-tokens raises it.")
    return found


def what_ran(results: Mapping[str, Any]) -> str:
    text, settings = results["text"], results["settings"]
    if results["tie"]:
        text += " (preset: {preset}; prompt designer: {designer})".format(**results["tie"])
    parts = [f"A {results['kind']}", f"Text: {text}", f"Box format: {results['box_format']}"]
    if results.get("name", results["model"]) != results["model"]:
        parts[0] += f": {results['model']}"
    shown_settings = ("column", "preset", "designer", "grounder")
    parts += [f"{name.capitalize()}: {settings[name]}" for name in shown_settings if name in settings]
    return ". ".join(parts) + "."


def _accuracy_table(scores: Mapping[str, Any]) -> Table:
    further = [metric for metric in MEASURES if metric != "accuracy" and metric in scores]
    rows = [
        [
            group,
            f"{scores['accuracy'][group]['rows']:,}",
            shown(scores, "accuracy", group),
            *(shown(scores, metric, group, interval=False) for metric in (*further, OUTERMOST)),
        ]
        for group in ("all", "same", "different", *cells_in(scores))
        if group in scores["accuracy"]
    ]
    titles = [MEASURES[metric].title for metric in ("accuracy", *further)]
    return Table(["Expressions", "Rows", *titles, SHORTCUTS[OUTERMOST]], rows)


def _declining_blocks(scores: Mapping[str, Any]) -> list[Block]:
    lines = [
        ("Rightly declines: unanswerable rows", RIGHTLY_DECLINED, "all"),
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
            "declines would score 100. Add its answers for the same split of the default config."
        )
    return [Table(["", "Rows", "Declined"], rows), follows]


def _counts(results: Mapping[str, Any]) -> str:
    counts = f"Missing predictions: {results['missing']:,}. Parse failures: {results['parse_failures']:,}."
    if results.get("declined") and WRONGLY_DECLINED in results["scores"] and not results["unanswerable_rows"]:
        counts += f" Wrongly declined: {shown(results['scores'], WRONGLY_DECLINED)}."
    if results["texts_cut_short"]:
        counts += f" Texts longer than the model reads, and so cut short: {results['texts_cut_short']:,}."
    return counts


def scoreboard_markdown(results: Mapping[str, Any]) -> str:
    scores, name = results["scores"], results.get("name", results["model"])
    blocks: list[Block] = [
        Heading(f"{name} on {results['data']} ({results['config']}, {results['split']})", 1),
        what_ran(results),
        *(f"Warning: {caution}" for caution in cautions(results)),
        *leak_warning(results.get("rows_trained_on") or (results["tie"] or {}).get("rows_trained_on")),
        *(_declining_blocks(scores) if RIGHTLY_DECLINED in scores else []),
        *([_accuracy_table(scores)] if "accuracy" in scores else []),
        _counts(results),
        f"Scores are in percent. A missing prediction or a parse failure is a miss. {INTERVALS}",
    ]
    return to_markdown(blocks)
