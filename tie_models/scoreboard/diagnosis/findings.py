"""Reads a model's weaknesses from its answers at each step, and words them. Each claim rests on a test over images.

A weakness on one attribute or one pair of sides also makes the model drop between two steps. So those are looked
for first, their misses are then forgiven, and a drop is a finding only if it remains.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tie_models.scoreboard.measures.judging import ANOTHER_OBJECT, NO_ANSWER, PARTNER, is_on
from tie_models.scoreboard.measures.records import ScoredRow
from tie_models.scoreboard.reporting import LEVEL, paired_difference
from vl_common.bootstrap import MIN_IMAGES, clustered_interval, clustered_p_value, holm

TWINS = "twins"
STEPS = ("plain", "named", "explicit", "implicit", TWINS)
"""Each but the last is a text. The last takes the answers to the implicit text in pairs."""

_DEMANDS = {
    "named": ("picking a side", "when it must pick a side"),
    "explicit": ("wording", "when the text is worded as a comparison"),
    "implicit": ("comparing", "when it must compare"),
}
"""For each step: the weakness that a drop at it shows, and the words that end its sentence."""
_FINDS_OBJECTS = 80
"""From this accuracy on plain text, a model is said to find described objects."""
_BEYOND_CHANCE = 20
"""This many points above chance is well above it."""
_HABIT = 80
"""A habit, such as answering by position, holds on this percentage of rows, and on measurably more than half."""

Answers = Mapping[str, Sequence[ScoredRow]]
"""By text step, a model's answers to the same rows in the same order."""
Steps = Mapping[str, Mapping[str, Any]]
Hits = dict[str, np.ndarray]
"""By step, 100 or 0 for each row."""


class Finding(NamedTuple):
    weakness: str
    clause: str
    """The rest of a sentence that starts with "It"."""
    points: float
    """Roughly what the weakness costs, by which findings are ordered."""


def _twin_places(rows: Sequence[ScoredRow]) -> list[int] | None:
    """Give the place of each row's twin, if the rows are twins."""
    places = {row.id: place for place, row in enumerate(rows)}
    return [places[row.label.twin] for row in rows if row.label.twin] or None


def _hits(answers: Answers) -> Hits:
    hits = {step: np.array([100.0 * bool(row.hit) for row in rows]) for step, rows in answers.items()}
    if twins := _twin_places(answers["implicit"]):
        hits[TWINS] = np.minimum(hits["implicit"], hits["implicit"][twins])
    return hits


def _chance(rows: Sequence[ScoredRow]) -> np.ndarray:
    return np.array([100 / len(row.label.candidate_boxes) for row in rows])


def _interval(percent: np.ndarray, rows: Sequence[ScoredRow]) -> dict[str, Any]:
    """Give a mean and its interval, with as many draws as a scored folder takes, so that the two agree."""
    return clustered_interval(percent.tolist(), [row.cluster for row in rows], 1000, bounds=(0, 100)).stored()


def _paired_tests(points: Mapping[str, np.ndarray], rows: Sequence[ScoredRow]) -> dict[str, dict[str, Any]]:
    """Test several differences as one family. A difference is clear if it is above 0 by Holm's p."""
    tests = [paired_difference(each.tolist(), rows) for each in points.values()]
    for test, p in zip(tests, holm([test["p"] for test in tests]), strict=True):
        test |= {"p_holm": p, "is_clear": p is not None and p < LEVEL and test["low"] > 0}
    return dict(zip(points, tests, strict=True))


def _clear(points: Mapping[str, np.ndarray], rows: Sequence[ScoredRow]) -> list[str]:
    return [name for name, test in _paired_tests(points, rows).items() if test["is_clear"]]


def _drops(hits: Hits) -> Hits:
    return {step: hits[before] - hits[step] for before, step in pairwise(hits)}


def step_scores(answers: Answers) -> dict[str, dict[str, Any]]:
    """Give each step's accuracy, what a random choice of object would get, and the paired drop from the step before."""
    hits, rows = _hits(answers), answers["implicit"]
    chance = {step: _chance(rows) ** 2 / 100 if step == TWINS else _chance(rows) for step in hits}
    above_chance = _clear({step: hits[step] - chance[step] for step in hits}, rows)
    drops = _paired_tests(_drops(hits), rows)
    return {
        step: _interval(hits[step], rows)
        | {
            "rows": len(rows),
            "chance": float(chance[step].mean()),
            "above_chance": step in above_chance,
            "drop": drops.get(step),
        }
        for step in hits
    }


def _habit(has_it: Sequence[bool], rows: Sequence[ScoredRow]) -> float | None:
    """Give the percentage of rows that show a habit, if they are enough to call it one."""
    if not rows:
        return None
    share = _interval(100.0 * np.array(has_it), rows)
    return share["mean"] if (share["low"] or 0) > 50 and share["mean"] >= _HABIT else None


def _objects_under(row: ScoredRow) -> set[int]:
    """Give the places of the objects that the answer is on. Twins list their objects in the same order."""
    return {place for place, box in enumerate(row.label.candidate_boxes) if (row.bbox or row.point) and is_on(row, box)}


def _position(rows: Sequence[ScoredRow]) -> str | None:
    """Give the evidence that the answers follow the layout and not the attributes, if they do."""
    if twins := _twin_places(rows):
        # Twins share their partner, so a model that only mistakes the side also picks one object in both.
        same = [bool(_objects_under(row) & _objects_under(rows[twin])) for row, twin in zip(rows, twins, strict=True)]
        telling = [place for place, row in enumerate(rows) if row.cause != PARTNER]
        is_habit = _habit([same[place] for place in telling], [rows[place] for place in telling])
        return f"it picks the same object in both scenes of {np.mean(same):.0%} of the twins" if is_habit else None
    inner = [(row, box) for row in rows if (box := row.label.outermost) and box != row.label.bbox]
    outermost = [row.label.candidate_boxes.index(box) in _objects_under(row) for row, box in inner]
    share = _habit(outermost, [row for row, _ in inner])
    return f"it picks the outermost object on {share:.0f}% of the rows where that is wrong" if share else None


def _harder(features: Mapping[str, np.ndarray], accuracy: np.ndarray, rows: Sequence[ScoredRow]) -> str | None:
    """Name the feature whose rows are most clearly the harder ones, if any are.

    They must be harder outright, and also among rows of one kind and number of attributes, since those matter too.
    """
    alike: dict[Hashable, list[int]] = defaultdict(list)
    for place, row in enumerate(rows):
        alike[row.label.kind, len(row.label.attributes or ())].append(place)

    def harm(has_it: np.ndarray, groups: Iterable[Sequence[int]]) -> list[float]:
        """Give each row's share of the covariance of the feature and the misses, within groups."""
        result = np.zeros(len(rows))
        for places in map(list, groups):
            result[places] = (has_it[places] - has_it[places].mean()) * (accuracy[places].mean() - accuracy[places])
        return result.round(9).tolist()

    p_values, sizes = {}, {}
    for name, has_it in features.items():
        both = harm(has_it, [range(len(rows))]), harm(has_it, alike.values())
        p_values[name] = max(clustered_p_value(each, [row.cluster for row in rows]) or 1 for each in both)
        sizes[name] = min(map(sum, both))
    adjusted = dict(zip(features, holm(list(p_values.values())), strict=True))
    found = [name for name in features if (adjusted[name] or 1) < LEVEL and sizes[name] > 0]
    return max(found, key=sizes.__getitem__, default=None)


def _weak_attributes(answers: Answers, hits: Hits) -> Iterator[Finding]:
    """Find the attributes that the model fails on, the worst first, and forgive their rows in `hits`.

    An attribute explains nothing unless the model is well above chance on the other rows.
    """
    rows, comparing = answers["implicit"], [step for step in reversed(list(answers)) if step != "plain"]
    accuracy, left = np.mean([hits[step] for step in comparing], axis=0), np.arange(len(rows))
    names = sorted({name for row in rows for name in row.label.attributes or ()})
    while True:
        remaining = [rows[place] for place in left.tolist()]
        features = {name: np.array([name in (row.label.attributes or ()) for row in remaining]) for name in names}
        if (name := _harder(features, accuracy[left], remaining)) is None:
            return
        weak, left = left[features[name]], left[~features[name]]
        if (accuracy - _chance(rows))[left].mean() < _BEYOND_CHANCE:
            return
        gaps = {step: hits[step][left].mean() - hits[step][weak].mean() for step in comparing}
        worst = max(gaps, key=gaps.__getitem__)
        on_it, rest = hits[worst][weak].mean(), hits[worst][left].mean()
        clause = f"is weak on {name}: it gets {on_it:.0f}% of the {worst} texts about it, and {rest:.0f}% of the rest"
        yield Finding(name, clause, gaps[worst] * len(weak) / len(rows))
        for step in hits:
            hits[step][weak] = 100


def _confused_sides(answers: Answers, hits: Hits) -> Iterator[Finding]:
    """Find the sides on which the model picks the wrong one of the right pair, and forgive that in `hits`."""
    first = next(step for step in answers if step != "plain")
    rows, missed = answers[first], hits[first] == 0
    partner = 100.0 * np.array([row.cause == PARTNER for row in rows]) * missed
    wrong_objects = np.array([len(row.label.candidate_boxes) - 1 for row in rows])
    by_luck = 100 * np.array([row.cause in (PARTNER, ANOTHER_OBJECT) for row in rows]) * missed / wrong_objects
    across = np.array([row.label.side in ("left", "right") for row in rows])
    axes = {"left and right": across, "front and rear": ~across}
    swapped = _clear({name: (partner - hits[first]) * on_it for name, on_it in axes.items()}, rows)
    # With two candidates every miss is the partner, so only a swap can show.
    confused = _clear({name: (partner - by_luck) * on_it for name, on_it in axes.items()}, rows)
    for name in dict.fromkeys(swapped + confused):
        share = np.mean([row.cause == PARTNER for row, on_it in zip(rows, axes[name], strict=True) if on_it])
        clause = f"confuses {name}: it picks the wrong one of the right pair on {share:.0%} of those rows"
        yield Finding(name, clause, float((partner * axes[name]).mean()))
        for step, answered in answers.items():
            hits[step][axes[name] & np.array([row.cause == PARTNER for row in answered])] = 100


def _costly_steps(steps: Steps, hits: Hits, rows: Sequence[ScoredRow]) -> Iterator[Finding]:
    """Find the drops that remain in `hits`. One that a later step makes up for shows only a dislike of that text."""
    remaining = _drops(hits)
    lasting = _clear({step: hits[before] - hits["implicit"] for before, step in pairwise(hits)}, rows)
    for step in _clear(remaining, rows):
        if (drop := steps[step]["drop"])["is_clear"]:
            weakness, when = _DEMANDS[step] if step in lasting else (f"{step} text", f"on the {step} text")
            yield Finding(weakness, f"loses {drop['mean']:.0f} points {when}", float(remaining[step].mean()))


def _crowding(answers: Answers, hits: Hits) -> Iterator[Finding]:
    """Find whether scenes with more than the median number of objects are harder."""
    rows = answers["implicit"]
    counts = np.array([len(row.label.candidate_boxes) for row in rows])
    few = int(np.median(counts))
    if _harder({"crowding": counts > few}, hits["implicit"], rows):
        accuracy = _hits(answers)["implicit"]
        sparse, crowded = accuracy[counts <= few].mean(), accuracy[counts > few].mean()
        clause = f"falls from {sparse:.0f}% to {crowded:.0f}% on the implicit text in scenes of more than {few} objects"
        if crowded < sparse:
            yield Finding("crowding", clause, (sparse - crowded) * float((counts > few).mean()))


def _spread_losses(answers: Answers, steps: Steps) -> Iterator[Finding]:
    """Find what there is to say of a model that has no particular weakness."""
    hits, first = _hits(answers), next(iter(answers))
    loss = hits[first] - hits["implicit"]
    if _clear({first: loss}, answers["implicit"]):
        clause = f"loses {loss.mean():.0f} points by the implicit text, though no one step clearly explains it"
        yield Finding("several steps", clause, float(loss.mean()))
    elif TWINS in steps and steps[TWINS]["drop"]["is_clear"]:
        clause = (
            f"solves {steps['implicit']['mean']:.0f}% of the comparisons, but {steps[TWINS]['mean']:.0f}% of the twins"
        )
        yield Finding(TWINS, clause, steps[TWINS]["drop"]["mean"])


def weaknesses(answers: Answers, steps: Steps) -> list[Finding]:
    """List what the answers show to be wrong with the model, the most costly first. A perfect model has nothing."""
    rows, implicit = answers["implicit"], steps["implicit"]
    if implicit["low"] is None:
        return []
    every_answer = [row for own in answers.values() for row in own]
    if share := _habit([row.cause == NO_ANSWER for row in every_answer], every_answer):
        return [Finding("no answer", f"gives no readable answer to {share:.0f}% of the questions", share)]
    hits = {step: each for step, each in _hits(answers).items() if step != TWINS}
    found = list(_weak_attributes(answers, hits))
    position = None if found else _position(rows)
    if position and _position(answers.get("named", rows)):
        return [Finding("position", f"answers by position: {position}", 100 - implicit["mean"])]
    if not found and not any(step["above_chance"] for step in steps.values()):
        clause = f"is not measurably above chance ({implicit['chance']:.0f}%) at any step"
        return [Finding("chance", clause, 100 - implicit["mean"])]
    found += [*_confused_sides(answers, hits), *_costly_steps(steps, hits, rows)]
    if position:
        found.append(Finding("position", f"falls back on position when it must compare: {position}", 0))
    elif implicit["above_chance"]:
        found += _crowding(answers, hits)
    return sorted(found or _spread_losses(answers, steps), key=lambda finding: -finding.points)


def opening_sentence(steps: Steps, findings: Sequence[Finding]) -> str:
    """Say in one sentence how well the model finds described objects, and what costs it most after that."""
    plain, implicit = steps.get("plain"), f"{steps['implicit']['mean']:.0f}%"
    if steps["implicit"]["low"] is None:
        return (
            f"It gets {implicit} on the implicit text, but fewer than {MIN_IMAGES} images or twins support no finding."
        )
    if findings and (plain is None or findings[0].weakness in ("chance", "no answer")):
        return f"It {findings[0].clause}."
    if plain is None:
        return f"It gets {implicit} on the implicit text, and no weakness shows."
    if not plain["above_chance"]:
        start = f"It is not measurably above chance on described objects ({plain['mean']:.0f}%)"
    elif plain["mean"] >= _FINDS_OBJECTS:
        start = f"It finds described objects ({plain['mean']:.0f}%)"
    else:
        start = f"It finds {plain['mean']:.0f}% of described objects"
    if findings:
        return f"{start} and {findings[0].clause}."
    is_level = all(step["drop"]["low"] <= 0 for step in steps.values() if step["drop"])
    return f"{start} and gets {implicit} when it must compare{', with no measurable drop at any step' * is_level}."
