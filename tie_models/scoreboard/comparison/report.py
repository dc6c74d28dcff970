"""A leaderboard as blocks, for its page, its Markdown, its LaTeX and its card."""

from collections.abc import Sequence
from itertools import combinations

from tie_models.scoreboard.comparison.standings import (
    RANKINGS,
    Figures,
    accuracy_of,
    is_clear,
    label_of_model,
    pair_of,
    rankings,
    verdict,
)
from tie_models.scoreboard.diagnosis.findings import STEPS
from tie_models.scoreboard.diagnosis.report import step_words
from tie_models.scoreboard.measures.judging import CAUSES
from tie_models.scoreboard.measures.scoring import CHANCE, MEASURES, RIGHTLY_DECLINED, SHORTCUTS, WRONGLY_DECLINED
from tie_models.scoreboard.report import PROTOCOL_SENTENCES
from tie_models.scoreboard.reporting import LEVEL, MOST_LINES, WORDS, breakdown_blocks
from vl_common.outputs.charts import Bar, BarChart, Line, LineChart
from vl_common.outputs.documents import (
    Block,
    Caution,
    Glossary,
    Heading,
    Table,
    Verdict,
    to_markdown,
    without_pictures,
)
from vl_common.outputs.text import MISSING, counted, interval_text, number_text, p_value_text

_WORDS = {
    "IoU": "The area that two boxes share, divided by the area that they cover together.",
    "Baseline": "A rule that is given every object's true box, and compares no attributes.",
    "Beats": f"The difference on the same rows has a Holm's p below {LEVEL}. Otherwise two models are too close to "
    "call, which does not show them to be equal.",
    "Holm's p": "A p-value that allows for the number of pairs on this page.",
}


def _baselines(comparison: Figures) -> dict[str, Figures]:
    return {SHORTCUTS[name]: groups for name, groups in comparison["baselines"].items()}


def _ranking_blocks(comparison: Figures, ranking: str, ranked: Sequence[Figures]) -> list[Block]:
    further = [name for name in MEASURES if name != "accuracy" and ranking == "box"]
    lines: list[tuple[Bar, list[str]]] = []
    for place, model in enumerate(ranked, 1):
        rank, label, accuracy = str(model.get("rank", place)), label_of_model(model), accuracy_of(model)
        means = [number_text(model["scores"][name]["all"]["mean"]) for name in further]
        cells = [rank, label, interval_text(accuracy), *means]
        lines.append((Bar(f"{rank}. {label}", accuracy), cells))
    for title, groups in _baselines(comparison).items():
        cells = ["", title, interval_text(groups["all"]), *[MISSING] * len(further)]
        lines.append((Bar(title, groups["all"], is_baseline=True), cells))
    bars, rows = zip(*sorted(lines, key=lambda line: -line[0].score["mean"]), strict=True)
    header = ["Rank", "Model", "Accuracy", *(MEASURES[name] for name in further)]
    caption = (
        f"{RANKINGS[ranking]}, on {_where(comparison)}: accuracy (%) with 95% intervals. {PROTOCOL_SENTENCES[ranking]}"
    )
    first, *rest = verdict(comparison, ranked)
    return [
        Verdict(first),
        " ".join([*rest, PROTOCOL_SENTENCES[ranking]]),
        BarChart(f"ranking-{ranking}", "Accuracy (%)", bars),
        Table(header, rows, caption, baselines=[place for place, bar in enumerate(bars) if bar.is_baseline]),
    ]


def _step_blocks(ranking: str, ranked: Sequence[Figures]) -> list[Block]:
    diagnoses = {label_of_model(model): model["diagnosis"] for model in ranked if model.get("diagnosis")}
    if not diagnoses:
        return []
    steps = [step for step in STEPS if any(step in each["steps"] for each in diagnoses.values())]
    lines = [Line(label, [each["steps"].get(step) for step in steps]) for label, each in diagnoses.items()]
    rows = [[line.label, *map(interval_text, line.scores)] for line in lines]
    return [
        Heading("Step by step", 3),
        Glossary({label: each["sentence"] for label, each in diagnoses.items()}),
        LineChart(f"steps-{ranking}", "Accuracy (%)", "step", steps, lines[:MOST_LINES]),
        Table(["Model", *steps], rows, f"{RANKINGS[ranking]}: accuracy (%) at each step, with 95% intervals."),
        "Each model's steps are on the rows of its own diagnosis.",
    ]


def _pair_blocks(comparison: Figures, ranked: Sequence[Figures]) -> list[Block]:
    rows = []
    for a, b in combinations(ranked, 2):
        pair = pair_of(comparison, a, b)
        difference = interval_text({**pair, "mean": pair["difference"]}, signed=True)
        called = "A beats B" if is_clear(pair) else "too close"
        tests = p_value_text(pair["p"]), p_value_text(pair["p_holm"])
        wins = f"{pair['only_a_right']:,}", f"{pair['only_b_right']:,}"
        rows.append([label_of_model(a), label_of_model(b), difference, called, *tests, *wins])
    header = ["A", "B", "A − B", "Verdict", "p", "Holm's p", "Only A right", "Only B right"]
    caption = "Paired differences in points of accuracy, with 95% intervals." * (len(rows) <= 30)  # a float is one page
    return [Heading("Paired differences", 3), Table(header, rows, caption)] if rows else []


def _causes(models: Sequence[Figures]) -> list[str]:
    return list(dict.fromkeys(cause for model in models for cause, count in model["errors"].items() if count))


def _miss_blocks(ranked: Sequence[Figures]) -> list[Block]:
    causes = _causes(ranked)
    counts = [[sum(model["errors"].values()), *(model["errors"].get(cause, 0) for cause in causes)] for model in ranked]
    rows = [[label_of_model(model), *map("{:,}".format, own)] for model, own in zip(ranked, counts, strict=True)]
    table = Table(["Model", "Misses", *map(str.capitalize, causes)], rows, "Misses by cause, in rows.")
    return [Heading("Misses by cause", 3), table] if causes else []


def _declining_blocks(ranked: Sequence[Figures]) -> list[Block]:
    rows = [
        [label_of_model(model), *(interval_text(scores[name]["all"]) for name in (RIGHTLY_DECLINED, WRONGLY_DECLINED))]
        for model in ranked
        if RIGHTLY_DECLINED in (scores := model["scores"])
    ]
    header = ["Model", "Rightly, on rows with no referent", "Wrongly, on ordinary rows"]
    table = Table(header, rows, "How often each model declines to answer (%), on its own rows.")
    return [Heading("Declining", 3), table, "Each model's figures are on its own rows."] if rows else []


def _detail_blocks(comparison: Figures, ranking: str, ranked: Sequence[Figures]) -> list[Block]:
    models = {label_of_model(model): model["scores"]["accuracy"] for model in ranked}
    baselines = _baselines(comparison)
    shown = {title: baselines[title] for title in (*list(baselines)[:1], SHORTCUTS[CHANCE]) if title in baselines}
    return [
        *_pair_blocks(comparison, ranked),
        *breakdown_blocks(models, shown, f"objects-{ranking}", "Model"),
        *_miss_blocks(ranked),
        *_declining_blocks(ranked),
    ]


def _where(comparison: Figures) -> str:
    return f"{comparison['data']} (config {comparison['config']}, split {comparison['split']})"


def _glossary(comparison: Figures) -> Glossary:
    models = comparison["models"]
    words = {"Brackets": f"These are {comparison['method']}.", **_WORDS}
    if not comparison["baselines"]:
        del words["Baseline"]
    if comparison.get("is_clevr_implicit"):
        texts = {model.get("text") for model in models} - {"implicit"}
        steps = {step for model in models for step in (model.get("diagnosis") or {}).get("steps", ())}
        words |= WORDS | step_words(texts | steps)
    return Glossary(words | {cause.capitalize(): CAUSES[cause] for cause in _causes(models) if cause in CAUSES})


def comparison_blocks(comparison: Figures) -> list[Block]:
    """Lay out what `compare_models` returns: each ranking first, and then the details."""
    found, models = rankings(comparison), comparison["models"]
    texts = {model.get("text", "implicit") for model in models}
    read = f" Every model reads the {min(texts)} text." if len(texts) == 1 else ""
    blocks: list[Block] = [
        Heading(f"{counted(len(models), 'model')} on {_where(comparison)}", 1),
        f"Scores are in percent, on the same {counted(comparison['rows'], 'row')} "
        f"from {counted(comparison['images'], 'image')}.{read * comparison.get('is_clevr_implicit', False)}",
        *map(Caution, comparison["warnings"]),
    ]
    for ranking, ranked in found.items():
        blocks += [Heading(RANKINGS[ranking]), *_ranking_blocks(comparison, ranking, ranked)]
        blocks += _step_blocks(ranking, ranked)
    for ranking, ranked in found.items():
        blocks.append(Heading("In detail" + f": {RANKINGS[ranking].lower()}" * (len(found) > 1)))
        blocks += _detail_blocks(comparison, ranking, ranked)
    ran = Glossary({label_of_model(model): model["description"] for ranked in found.values() for model in ranked})
    return [*blocks, Heading("What ran"), ran, Heading("Words on this page"), _glossary(comparison)]


def comparison_markdown(comparison: Figures) -> str:
    """Write what `compare_models` returns as Markdown, without its charts.

    Example:
        print(comparison_markdown(compare_models(["scores/mine", "scores/tie"])))
    """
    return to_markdown(without_pictures(comparison_blocks(comparison)))
