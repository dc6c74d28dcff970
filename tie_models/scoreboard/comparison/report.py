"""Lays a leaderboard out as blocks, for its page, its Markdown, its LaTeX and its card."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

from tie_models.scoreboard.breakdowns import MOST_LINES, breakdown_blocks
from tie_models.scoreboard.comparison.records import RANKINGS, Comparison, Standing
from tie_models.scoreboard.comparison.verdicts import Contest, verdict
from tie_models.scoreboard.curves import curve_blocks
from tie_models.scoreboard.diagnosis.records import STEPS
from tie_models.scoreboard.diagnosis.report import IOU, dataset_words
from tie_models.scoreboard.measures.catalogue import BOX_MEASURES
from tie_models.scoreboard.measures.judging import CAUSES
from tie_models.scoreboard.measures.records import Protocol
from tie_models.scoreboard.measures.scoring import CHANCE, RIGHTLY_DECLINED, SHORTCUTS, TWINS, WRONGLY_DECLINED
from tie_models.scoreboard.report import PROTOCOL_SENTENCES
from vl_common.bootstrap import SIGNIFICANCE, Difference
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
from vl_common.outputs.text import counted, interval_text, number_text, p_value_text

_HEADLINES = {"accuracy": "Accuracy", TWINS: "Both twins right"}
_WORDS = {
    "IoU": IOU,
    "Beats": f"The difference on the same rows has a Holm's p below {SIGNIFICANCE}. Otherwise two models are too close "
    "to call, which does not show them to be equal.",
    "Holm's p": "A p-value that allows for the number of pairs and steps that this page tests.",
}


def _where(comparison: Comparison) -> str:
    return f"{comparison.data} (config {comparison.config}, split {comparison.split})"


def _further_measures(comparison: Comparison, ranked: Sequence[Standing]) -> dict[str, str]:
    """Give the titles of the measures that stand beside the headline, by key."""
    titles = {"accuracy": "Accuracy on single rows"} | {key: measure.title for key, measure in BOX_MEASURES.items()}
    shared = [key for key in titles if all(key in model.scores for model in ranked)]
    return {key: titles[key] for key in shared if key != comparison.ranked_by}


def _ranking_blocks(comparison: Comparison, ranking: Protocol, ranked: Sequence[Standing]) -> list[Block]:
    """Give the verdict on a ranking, and its chart and table, in which the baselines stand among the models."""
    further, title = _further_measures(comparison, ranked), _HEADLINES[comparison.ranked_by]
    has_failures = any(model.failed_requests for model in ranked)
    header = ["Rank", "Model", title, *further.values(), *(["Failed requests"] if has_failures else [])]
    lines: list[tuple[Bar, list[str]]] = []
    for place, model in enumerate(ranked, 1):
        rank, score = str(model.rank or place), comparison.headline(model)
        means = [number_text(model.scores[key]["all"]["mean"]) for key in further]
        cells = [rank, model.label, interval_text(score), *means, f"{model.failed_requests:,}"]
        lines.append((Bar(f"{rank}. {model.label}", score), cells[: len(header)]))
    for name, score in comparison.headline_baselines.items():
        on_single_rows = {"accuracy": number_text(comparison.baselines[name]["all"]["mean"])}
        cells = ["", SHORTCUTS[name], interval_text(score), *(on_single_rows.get(key, "") for key in further), ""]
        lines.append((Bar(SHORTCUTS[name], score, is_baseline=True), cells[: len(header)]))
    bars, rows = zip(*sorted(lines, key=lambda line: -line[0].score["mean"]), strict=True)
    caption = f"{RANKINGS[ranking]}, on {_where(comparison)}: scores (%) with 95% intervals."
    baselines = [place for place, bar in enumerate(bars) if bar.is_baseline]
    first, *rest = verdict(comparison, ranked)
    return [
        Verdict(first),
        " ".join([*rest, PROTOCOL_SENTENCES[ranking]]),
        BarChart(f"ranking-{ranking}", f"{title} (%)", bars),
        Table(header, rows, f"{caption} {PROTOCOL_SENTENCES[ranking]}", baselines, label=f"ranking-{ranking}"),
    ]


def _called(gap: Difference) -> str:
    if gap.beats:
        return "A beats B"
    return "B beats A" if gap.is_beaten else "too close"


def _step_blocks(comparison: Comparison, ranking: Protocol, ranked: Sequence[Standing]) -> Iterator[Block]:
    """Show the diagnoses' scores at each step, and the test of every two of them at each."""
    diagnosed = [(model, model.diagnosis) for model in ranked if model.diagnosis]
    if not diagnosed:
        return
    scores = {model.label: model.steps or diagnosis.steps for model, diagnosis in diagnosed}
    steps = [step for step in STEPS if any(step in own for own in scores.values())]
    lines = [Line(label, list(map(own.get, steps))) for label, own in scores.items()]
    yield Heading("Step by step", 3)
    yield Glossary({model.label: diagnosis.sentence for model, diagnosis in diagnosed})
    yield LineChart(f"steps-{ranking}", "Accuracy (%)", "step", steps, lines[:MOST_LINES])
    caption = f"{RANKINGS[ranking]}: accuracy (%) at each step, with 95% intervals."
    cells = [[line.label, *map(interval_text, line.scores)] for line in lines]
    yield Table(["Model", *steps], cells, caption, label=f"steps-{ranking}")
    tests = [
        [
            f"{a.label} − {b.label}",
            step,
            interval_text(gap.interval, signed=True),
            _called(gap),
            p_value_text(gap.p_holm),
        ]
        for (a, _), (b, _) in combinations(diagnosed, 2)
        for step, gap in comparison.pair(a, b).gaps(a.name)[1].items()
    ]
    if tests:
        header, caption = ["A − B", "Step", "Points", "Verdict", "Holm's p"], "Paired differences at each step."
        yield Table(header, tests, f"{caption} The intervals are at 95%.", label=f"step-tests-{ranking}")


def _pair_blocks(comparison: Comparison, ranked: Sequence[Standing]) -> list[Block]:
    rows = []
    for a, b in combinations(ranked, 2):
        pair, contest = comparison.pair(a, b), Contest.between(a, b, comparison)
        called = _called(contest.headline) if contest.wins or contest.is_level else "it depends on the step"
        wins = [f"{pair.only_a_right:,}", f"{pair.only_b_right:,}"]
        tests = p_value_text(pair.p), p_value_text(pair.p_holm)
        difference = interval_text(contest.headline.interval, signed=True)
        rows.append([a.label, b.label, difference, called, *tests, *(wins if pair.a == a.name else reversed(wins))])
    header = ["A", "B", "A − B", "Verdict", "p", "Holm's p", "Only A right", "Only B right"]
    caption = f"{_HEADLINES[comparison.ranked_by]}: paired differences in points, with 95% intervals."
    return [Heading("Paired differences", 3), Table(header, rows, caption)] if rows else []


def _causes(models: Sequence[Standing]) -> list[str]:
    return list(dict.fromkeys(cause for model in models for cause, count in model.errors.items() if count))


def _miss_blocks(ranked: Sequence[Standing]) -> list[Block]:
    causes = _causes(ranked)
    counts = [[sum(model.errors.values()), *(model.errors.get(cause, 0) for cause in causes)] for model in ranked]
    rows = [[model.label, *map("{:,}".format, own)] for model, own in zip(ranked, counts, strict=True)]
    table = Table(["Model", "Misses", *map(str.capitalize, causes)], rows, "Misses by cause, in rows.")
    return [Heading("Misses by cause", 3), table] if causes else []


def _declining_blocks(ranked: Sequence[Standing]) -> list[Block]:
    rows = []
    for model in ranked:
        if RIGHTLY_DECLINED in model.scores:
            scores = (model.scores.get(name, {}).get("all") for name in (RIGHTLY_DECLINED, WRONGLY_DECLINED))
            rows.append([model.label, *map(interval_text, scores)])
    header = ["Model", "Rightly, on rows with no referent", "Wrongly, on ordinary rows"]
    table = Table(header, rows, "How often each model declines to answer (%), on its own rows.")
    return [Heading("Declining", 3), table, "Each model's figures are on its own rows."] if rows else []


def _detail_blocks(comparison: Comparison, ranking: Protocol, ranked: Sequence[Standing]) -> list[Block]:
    """Give a ranking's paired differences, breakdowns and misses. The breakdowns show the best baseline and chance."""
    models = {model.label: model.scores["accuracy"] for model in ranked}
    shown = [name for name in (*list(comparison.baselines)[:1], CHANCE) if name in comparison.baselines]
    baselines = {SHORTCUTS[name]: comparison.baselines[name] for name in shown}
    return [
        *_pair_blocks(comparison, ranked),
        *breakdown_blocks(models, baselines, f"objects-{ranking}", "Model"),
        *_miss_blocks(ranked),
        *_declining_blocks(ranked),
    ]


def _glossary(comparison: Comparison) -> Glossary:
    models = comparison.models
    words = {"Brackets": f"These are {comparison.method}.", **_WORDS}
    if "box" in comparison.rankings():
        words |= {measure.title: measure.meaning for measure in BOX_MEASURES.values()}
    if comparison.baselines:
        words["Baseline"] = "A rule that is given every object's true box, and compares no attributes."
    if comparison.is_clevr_implicit:
        steps = {step for model in models for step in (model.text, *model.steps)}
        words |= dataset_words({comparison.ranked_by, *steps})
    return Glossary(words | {cause.capitalize(): CAUSES[cause] for cause in _causes(models) if cause in CAUSES})


def _introduction(comparison: Comparison) -> str:
    rows, images = counted(comparison.rows, "row"), counted(comparison.images, "image")
    sentences = [f"Scores are in percent, on the same {rows} from {images}."]
    texts = {model.text for model in comparison.models}
    if comparison.is_clevr_implicit and len(texts) == 1:
        sentences.append(f"Every model reads the {min(texts)} text.")
    if comparison.ranked_by == TWINS:
        sentences.append("The rows are twins, so the models are ranked by how often they get both twins right.")
    if comparison.curves:
        sentences.append("The ranking counts the masked and the unmasked rows together.")
    return " ".join(sentences)


def comparison_blocks(comparison: Comparison) -> list[Block]:
    """Lay out a leaderboard: each ranking first, and then the details."""
    rankings = comparison.rankings()
    blocks: list[Block] = [
        Heading(f"{counted(len(comparison.models), 'model')} on {_where(comparison)}", 1),
        _introduction(comparison),
        *map(Caution, comparison.warnings),
        *comparison.notes,
    ]
    for ranking, ranked in rankings.items():
        blocks += [Heading(RANKINGS[ranking]), *_ranking_blocks(comparison, ranking, ranked)]
        blocks += _step_blocks(comparison, ranking, ranked)
    blocks += curve_blocks(comparison.curves)
    for ranking, ranked in rankings.items():
        blocks.append(Heading(f"In detail: {RANKINGS[ranking].lower()}" if len(rankings) > 1 else "In detail"))
        blocks += _detail_blocks(comparison, ranking, ranked)
    ran = Glossary({model.label: model.description for ranked in rankings.values() for model in ranked})
    return [*blocks, Heading("What ran"), ran, Heading("Words on this page"), _glossary(comparison)]


def comparison_markdown(comparison: Comparison | Mapping[str, Any]) -> str:
    """Write a leaderboard as Markdown, without its charts.

    Example:
        print(comparison_markdown(compare_models(["scores/mine", "scores/tie"])))

    Args:
        comparison: What `compare_models` returns, or what a comparison.json of any version holds.
    """
    return to_markdown(without_pictures(comparison_blocks(Comparison.model_validate(comparison))))
