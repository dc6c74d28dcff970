"""A leaderboard's figures, and the sentences on who beats whom. Scores and differences are in percent."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import combinations, pairwise
from typing import Any

from tie_models.scoreboard.diagnosis.steps import read_diagnosis
from tie_models.scoreboard.folders import Evaluation, format_of
from tie_models.scoreboard.measures.judging import CAUSES
from tie_models.scoreboard.measures.records import TIE_RUN_KIND, Results
from tie_models.scoreboard.measures.scoring import (
    RIGHTLY_DECLINED,
    WRONGLY_DECLINED,
    answer_outcomes,
    score,
    shortcut_outcomes,
)
from tie_models.scoreboard.report import what_ran
from tie_models.scoreboard.reporting import LEVEL, accuracy_by_group, paired_difference
from vl_common.bootstrap import MIN_IMAGES, holm
from vl_common.files.kinds import DIAGNOSIS

RANKINGS = {"box": "Models that draw a box", "point": "Models that point", "choice": "Models given the true boxes"}
"""These are three different tasks, so each has its own ranking."""
_MOST_NAMED = 4

Figures = Mapping[str, Any]
"""What comparison.json holds: all of it, or one of its models or pairs."""


def _ranking_of(results: Results) -> str:
    return "choice" if results.given_true_boxes else results.protocol


def _label(results: Results, models: Sequence[Evaluation]) -> str:
    """Give the model's name, with its text where another model read another, unless the name already tells."""
    is_told = results.text == "implicit" or f"{results.text} text" in results.name or results.kind == TIE_RUN_KIND
    all_alike = all(model.results.text == results.text for model in models)
    return results.name if is_told or all_alike else f"{results.name} ({results.text} text)"


def _diagnosis(model: Evaluation) -> dict[str, Any] | None:
    if model.folder is None or not DIAGNOSIS.is_called(format_of(model.folder)):
        return None
    stored = read_diagnosis(model.folder)
    return {name: stored[name] for name in ("sentence", "steps")}


def accuracy_of(model: Figures) -> Figures:
    return model["scores"]["accuracy"]["all"]


def model_figures(models: Sequence[Evaluation], best_baseline: str | None) -> list[dict[str, Any]]:
    """Give each model's rank, scores and misses by cause. How often it declines is on all of its own rows."""
    figures = []
    hits = [(_ranking_of(model.results), sum(bool(row.hit) for row in model.rows)) for model in models]
    for model, (ranking, own_hits) in zip(models, hits, strict=True):
        results, rows = model.results, model.rows
        scores = score(rows, answer_outcomes)
        scores["accuracy"] |= accuracy_by_group(rows)
        if RIGHTLY_DECLINED in results.scores:
            scores |= {name: results.scores[name] for name in (RIGHTLY_DECLINED, WRONGLY_DECLINED)}
        causes, lead = Counter(row.cause for row in rows), None
        if best_baseline:
            points = [100 * (bool(row.hit) - dict(shortcut_outcomes(row.label))[best_baseline]) for row in rows]
            lead = paired_difference(points, rows)
        figures.append(
            {
                **results.model_dump(include={"name", "protocol", "given_true_boxes", "text", "settings"}),
                "label": _label(results, models),
                "ranking": ranking,
                "rank": 1 + sum(other == ranking and their_hits > own_hits for other, their_hits in hits),
                "description": what_ran(results),
                "scores": scores,
                "errors": {cause: causes[cause] for cause in CAUSES if causes[cause]},
                "over_best_baseline": lead,
                "diagnosis": _diagnosis(model),
            }
        )
    return figures


def paired_differences(models: Sequence[Evaluation]) -> list[dict[str, Any]]:
    """Give a's accuracy minus b's for every two models. Only two in the same ranking get Holm's p, and a verdict."""
    pairs: list[dict[str, Any]] = []
    for a, b in combinations(models, 2):
        points = [100 * (bool(x.hit) - bool(y.hit)) for x, y in zip(a.rows, b.rows, strict=True)]
        test = paired_difference(points, a.rows)
        pairs.append(
            {"a": a.results.name, "b": b.results.name, "difference": test.pop("mean"), **test}
            | {"only_a_right": points.count(100), "only_b_right": points.count(-100)}
            | {"same_ranking": _ranking_of(a.results) == _ranking_of(b.results)}
        )
    adjusted = holm([pair["p"] if pair["same_ranking"] else None for pair in pairs])
    return [{**pair, "p_holm": p} for pair, p in zip(pairs, adjusted, strict=True)]


def rankings(comparison: Figures) -> dict[str, list[Figures]]:
    """Give the models of each of the `RANKINGS` that has any, the best first."""
    ranked = sorted(comparison["models"], key=lambda model: -accuracy_of(model)["mean"])
    found = {name: [model for model in ranked if model.get("ranking", "box") == name] for name in RANKINGS}
    return {name: models for name, models in found.items() if models}


def label_of_model(model: Figures) -> str:
    return model.get("label", model["name"])


def pair_of(comparison: Figures, a: Figures, b: Figures) -> Figures:
    """Give the paired difference of two models, as a minus b."""
    pair = next(pair for pair in comparison["pairs"] if {pair["a"], pair["b"]} == {a["name"], b["name"]})
    if pair["a"] == a["name"]:
        return pair
    opposites = {"difference": "difference", "low": "high", "high": "low"}
    negated = {name: pair[opposite] and -pair[opposite] for name, opposite in opposites.items()}
    return {**pair, **negated, "only_a_right": pair["only_b_right"], "only_b_right": pair["only_a_right"]}


def is_clear(pair: Figures) -> bool:
    return pair["p_holm"] is not None and pair["p_holm"] < LEVEL


def _listed(models: Sequence[Figures]) -> str:
    names = list(map(label_of_model, models))
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED - 1 :] = [f"{len(names) - _MOST_NAMED + 1} others"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def verdict(comparison: Figures, ranked: Sequence[Figures]) -> list[str]:
    """Say who leads a ranking, whom it beats, who is too close to call, and who does not beat the best baseline."""
    leader, *others = ranked
    start = f"{label_of_model(leader)} scores {accuracy_of(leader)['mean']:.1f}%"
    if accuracy_of(leader)["low"] is None:
        return [f"{start}.", f"Fewer than {MIN_IMAGES} images give no interval, so no difference can be called."]
    beaten = [model for model in others if is_clear(pair_of(comparison, leader, model))]
    close = [model for model in others if model not in beaten]
    claims = [f"beats {_listed(beaten)}"] if beaten else []
    claims += [f"is too close to call against {_listed(close)}"] if close else []
    sentences = [f"{start}. It {', and '.join(claims)}." if claims else f"{start}."]
    for a, b in pairwise(others[:_MOST_NAMED]):
        first, second, clear = label_of_model(a), label_of_model(b), is_clear(pair_of(comparison, a, b))
        sentences.append(f"{first} beats {second}." if clear else f"{first} and {second} are too close to call.")
    if leader.get("over_best_baseline"):
        best = max(groups["all"]["mean"] for groups in comparison["baselines"].values())
        behind = [model for model in ranked if model["over_best_baseline"]["low"] <= 0]
        if behind:
            who = f"{_listed(behind) if others else 'It'} {'does' if len(behind) == 1 else 'do'} not clearly beat"
        else:
            who = "Every model beats" if others else "It beats"
        sentences.append(f"{who} the best baseline, which scores {best:.1f}%.")
    return sentences
