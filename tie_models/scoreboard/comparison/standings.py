"""Computes a leaderboard's figures: each model's scores and rank, and the paired difference of every two models."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from tie_models.scoreboard.breakdowns import accuracy_by_group, baseline_scores
from tie_models.scoreboard.comparison.lineup import Entrant
from tie_models.scoreboard.comparison.records import DiagnosisSummary, Pair, Standing
from tie_models.scoreboard.diagnosis.records import IMPLICIT
from tie_models.scoreboard.diagnosis.steps import points_gap, step_hits, twin_places
from tie_models.scoreboard.measures.judging import CAUSES
from tie_models.scoreboard.measures.records import ScoredRow, Scores
from tie_models.scoreboard.measures.scoring import (
    RIGHTLY_DECLINED,
    TWINS,
    WRONGLY_DECLINED,
    Outcomes,
    answer_outcomes,
    mean_score,
    score,
    shortcut_outcomes,
    twin_scores,
)
from tie_models.scoreboard.report import what_ran
from vl_common.bootstrap import Difference, as_one_family


def _headline_step(rows: Sequence[ScoredRow]) -> str:
    """Name the step that ranks the models. Position alone often solves one twin, so on twins both must be right."""
    return TWINS if twin_places(rows) else IMPLICIT


def _hits(model: Entrant) -> dict[str, np.ndarray]:
    """Give each row 100 or 0 at each step. A model that is no diagnosis has its one text in the place of `implicit`."""
    return step_hits({**model.other_texts, IMPLICIT: model.rows})


def _headline_shortcuts(rows: Sequence[ScoredRow]) -> Outcomes:
    """Return the function that scores the shortcuts on a row as the models are ranked."""
    by_id = {row.id: row for row in rows} if twin_places(rows) else {}

    def outcomes(row: ScoredRow) -> Iterator[tuple[str, float]]:
        on_twin = dict(shortcut_outcomes(by_id[row.label.twin or ""].label)) if by_id else {}
        return ((name, hit * on_twin.get(name, 1)) for name, hit in shortcut_outcomes(row.label))

    return outcomes


def twin_baselines(rows: Sequence[ScoredRow]) -> Scores:
    """Score the shortcuts by whether they get both twins right. Rows that are no twins have no such scores."""
    return baseline_scores(rows, _headline_shortcuts(rows)) if twin_places(rows) else {}


def _scores(model: Entrant) -> Scores:
    """Score a model on the compared rows. How often it declines is on all of its own rows."""
    scores = score(model.rows, answer_outcomes) | twin_scores(model.rows)
    scores["accuracy"] |= accuracy_by_group(model.rows)
    if RIGHTLY_DECLINED in (own := model.results.scores):
        scores |= {name: own[name] for name in (RIGHTLY_DECLINED, WRONGLY_DECLINED) if name in own}
    return scores


def standings(models: Sequence[Entrant], best_baseline: str | None) -> list[Standing]:
    """Give each model's rank, its scores, its misses by cause and its lead over the best baseline."""
    rows, hits = models[0].rows, list(map(_hits, models))
    headlines, clusters = [own[_headline_step(rows)] for own in hits], [row.cluster for row in rows]
    leads: Sequence[Difference | None] = [None] * len(models)
    if best_baseline:
        baseline = 100 * np.array([dict(own)[best_baseline] for own in map(_headline_shortcuts(rows), rows)])
        leads = as_one_family([points_gap(own - baseline, rows) for own in headlines])
    found = []
    for model, by_step, headline, lead in zip(models, hits, headlines, leads, strict=True):
        causes, diagnosis = Counter(row.cause for row in model.rows), model.diagnosis
        rivals = [theirs for other, theirs in zip(models, headlines, strict=True) if other.ranking == model.ranking]
        standing = Standing(
            **model.results.model_dump(include={"name", "protocol", "given_true_boxes", "text", "settings"}),
            label=model.label,
            ranking=model.ranking,
            rank=1 + sum(bool(theirs.sum() > headline.sum()) for theirs in rivals),
            description=what_ran(model.results),
            scores=_scores(model),
            errors={cause: causes[cause] for cause in CAUSES if causes[cause]},
            failed_requests=sum(row.failed for row in model.rows),
            over_best_baseline=lead.stored() if lead else None,
        )
        if diagnosis:
            standing.diagnosis = DiagnosisSummary(sentence=diagnosis.sentence, steps=diagnosis.steps)
            standing.steps = {step: mean_score(own.tolist(), clusters) for step, own in by_step.items()}
        found.append(standing)
    return found


def paired_differences(models: Sequence[Entrant]) -> list[Pair]:
    """Give a's score minus b's for every two models, and at every step for every two diagnoses.

    All the tests within rankings are one family. Two models of different rankings get no Holm's p, and so no verdict.
    """
    rows, hits = models[0].rows, list(map(_hits, models))
    headline, every_two = _headline_step(rows), list(combinations(range(len(models)), 2))
    gaps: dict[tuple[int, int, str], Difference] = {}
    for a, b in every_two:
        are_diagnoses = models[a].diagnosis and models[b].diagnosis
        for step in hits[a]:
            if step == headline or (are_diagnoses and step in hits[b]):
                gaps[a, b, step] = points_gap(hits[a][step] - hits[b][step], rows)._replace(p_holm=None)
    judged = [(a, b, step) for a, b, step in gaps if models[a].ranking == models[b].ranking]
    gaps |= zip(judged, as_one_family([gaps[key] for key in judged]), strict=True)
    pairs = []
    for a, b in every_two:
        gap, points = gaps[a, b, headline].stored(), hits[a][headline] - hits[b][headline]
        pair = Pair(
            a=models[a].results.name,
            b=models[b].results.name,
            difference=gap["mean"],
            low=gap["low"],
            high=gap["high"],
            p=gap["p"],
            p_holm=gap["p_holm"],
            only_a_right=int((points > 0).sum()),
            only_b_right=int((points < 0).sum()),
            same_ranking=models[a].ranking == models[b].ranking,
        )
        if models[a].diagnosis and models[b].diagnosis:
            pair.steps = {step: gaps[a, b, step].stored() for step in hits[a] if step in hits[b]}
        pairs.append(pair)
    return pairs
