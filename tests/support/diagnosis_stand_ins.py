"""Stand-in models with known faults, on which the diagnosis is checked.

A fault is drawn from a seed: how often it strikes, at which steps, what the wrong answer looks like, and whether it
strikes the same rows at every step.
"""

import random
from collections.abc import Callable
from typing import NamedTuple

from clevr_implicit_builder.checks.baselines import from_named_side
from tie_models.scoreboard.diagnosis.findings import AXES, analyse, looks_of
from tie_models.scoreboard.diagnosis.records import STEPS, TEXTS
from tie_models.scoreboard.measures.judging import judge, label_of
from tie_models.scoreboard.measures.records import Answer, ScoredRow

UNREADABLE, DECLINES = "I see several shapes.", "There is no such object in the image."
ATTRIBUTES = ("color", "size", "material", "shape")
STEP_FAULTS = {STEPS[text].weakness: TEXTS[number:] for number, text in enumerate(TEXTS)}
FAULTS = (
    *("no answer", "declining", "loose boxes", *AXES, *STEP_FAULTS, *ATTRIBUTES),
    *("same", "different", "many attributes", "crowding", "position", "chance"),
)


class Fault(NamedTuple):
    name: str
    answer: Callable
    """Gives the wrong answer from a row and a random generator."""
    texts: tuple = TEXTS
    concerns: Callable = lambda row: True
    rate: float = 1
    recurs: bool = False
    """Whether it strikes the same rows at every step."""


def guess(row, rng):
    return rng.choice(row["objects"])["bbox"]


def wrong_object(row, rng):
    return rng.choice([thing["bbox"] for thing in row["objects"] if thing["bbox"] != row["bbox"]])


def outside_the_pair(row, rng):
    pair = row["target"], row["partner"]
    return rng.choice([thing["bbox"] for place, thing in enumerate(row["objects"]) if place not in pair])


def partner(row, rng):
    return row["objects"][row["partner"]]["bbox"]


def outermost(row, rng):
    return from_named_side(row)[0]


def lowest(row, rng):
    return max((thing["bbox"] for thing in row["objects"]), key=lambda box: box[1] + box[3] / 2)


def loosened(scale, shift):
    def answer(row, rng):
        x, y, width, height = row["bbox"]
        left = x + width * ((1 - scale) / 2 + rng.choice([-shift, shift]))
        return [left, y + height * (1 - scale) / 2, width * scale, height * scale]

    return answer


def draw_fault(name, rng):
    """Draw one form of the fault whose finding should be `name`."""
    wrong = rng.choice([guess, guess, wrong_object, outside_the_pair])
    rate, recurs = rng.choice([0.5, 0.7, 1]), rng.random() < 0.3
    texts = rng.choice([TEXTS, TEXTS[1:], TEXTS[3:]])
    if name in ("no answer", "declining", "loose boxes"):
        loose = loosened(*rng.choice([(1.6, 0), (2.2, 0), (0.5, 0), (1, 0.4), (1.5, 0.2)]))
        answer = {"no answer": lambda *_: UNREADABLE, "declining": lambda *_: DECLINES, "loose boxes": loose}[name]
        return Fault(name, answer, texts, rate=rng.choice([0.3, 0.6, 1]), recurs=recurs)
    if name in AXES:
        return Fault(name, partner, rng.choice([TEXTS, TEXTS[1:]]), lambda row: row["side"] in AXES[name], rate, recurs)
    if name in STEP_FAULTS:  # a model that always guesses has the fault `chance`
        return Fault(name, wrong, STEP_FAULTS[name], rate=0.6 if name == "finding objects" else rate, recurs=recurs)
    if name == "position":
        return Fault(name, rng.choice([outermost, outermost, lowest]), rng.choice([TEXTS, TEXTS[1:]]))
    if name == "chance":
        return Fault(name, guess)
    most = rng.choice([5, 6, 7])
    groups = {
        "many attributes": lambda row: len(row["attributes"]) >= 3,
        "crowding": lambda row: len(row["objects"]) > most,
    }
    concerns = groups.get(name, lambda row: name in (row["kind"], *row["attributes"]))
    return Fault(name, wrong, texts, concerns, max(rate, 0.7), recurs)


def stand_in(names, noise=0.0, seed=0):
    """Make a rule from a row and a text's name to an answer. Where two faults strike, the first one drawn wins."""
    rng = random.Random(f"{seed} {names} {noise}")
    faults = [draw_fault(name, rng) for name in rng.sample(names, len(names))]
    slips = Fault("noise", rng.choice([guess, wrong_object]), rate=noise, recurs=rng.random() < 0.2)
    faults.insert(rng.choice([0, len(faults)]), slips)
    salt = rng.random()

    def rule(row, text):
        for fault in faults:
            if fault.rate and text in fault.texts and fault.concerns(row):
                own = random.Random(f"{salt} {fault.name} {row['id']} {'' if fault.recurs else text}")
                if own.random() < fault.rate:
                    return fault.answer(row, own)
        return row["bbox"]

    return rule


def findings_of(rule, rows):
    """Judge a rule's answers to a dataset's rows, and give the names of its weaknesses. No image is opened."""

    def scored(row, label, text):
        given = rule(row, text)
        answer = Answer(declined=given == DECLINES) if isinstance(given, str) else Answer(bbox=given)
        names = {name: row[name] for name in ("id", "image_id", "expression")}
        return ScoredRow(**names, label=label, **vars(judge(answer, label)))

    labelled = [(row, label_of(row)) for row in rows]
    answers = {text: [scored(*pair, text) for pair in labelled] for text in TEXTS}
    return [weakness.name for weakness in analyse(answers, list(map(looks_of, rows))).weaknesses]
