"""Counts what fits a meaning among the detected objects, allowing for the detector's doubts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from clevr_implicit_builder.scenes.schema import Schema
from tie_models.modeling.tokens import BOX, SCORE
from tie_models.predictor.language.meaning import Meaning
from tie_models.predictor.result import AMBIGUOUS, NO_MATCH, OK

Array = NDArray[np.float64]

TEMPERATURE = 1.3
"""The detector is surer of its attributes than it should be."""
BENEFIT_OF_DOUBT = 20.0
"""People mostly ask for what is there, so "none" or "several" must be this many times likelier than "one"."""
_NEARLY_ONE = 1 - 1e-6


@dataclass(frozen=True)
class Match:
    status: str
    members: tuple[int, ...]
    """The likeliest referent's index and, in a comparison, its partner's."""
    chance: float
    """That they fit, and nothing else does."""
    count: int
    """How many objects or pairs probably fit."""
    lead: float = 1.0
    """How far the referent is beyond its nearest rival on the named side, as a share of the picture."""


def _values(tokens: Array, schema: Schema) -> dict[str, Array]:
    """Each attribute's probabilities, softened."""
    softened, start = {}, 0
    for name, values in schema.values.items():
        part = tokens[:, start : start + len(values)] ** (1 / TEMPERATURE)
        softened[name], start = part / part.sum(1, keepdims=True), start + len(values)
    return softened


def _towards(tokens: Array, side: str) -> Array:
    """How far each object is towards `side`. Depth goes by a point low in the box, near where it meets the ground."""
    x, y, _, height = tokens[:, BOX].T
    return {"left": -x, "right": x, "front": y + height / 4, "behind": -y - height / 4}[side]


def _alone(fits: Array) -> tuple[str, int, float]:
    """From the independent chances that each option fits: the status, the best option, and the chance of it alone."""
    misses = 1 - np.minimum(fits, _NEARLY_ONE)
    none = misses.prod()
    alone = none * fits / misses
    odds = {OK: BENEFIT_OF_DOUBT * alone.sum(), NO_MATCH: none, AMBIGUOUS: 1 - none - alone.sum()}
    return max(odds, key=odds.__getitem__), int(fits.argmax()), float(alone.max())


def _described(fits: Array, tokens: Array, side: str | None) -> Match:
    status, best, chance = _alone(fits)
    likely = np.flatnonzero(fits >= 0.5)
    if side is None or len(likely) < 2:
        return Match(status if side is None or status == NO_MATCH else OK, (best,), chance, len(likely))
    towards = _towards(tokens, side)
    best, rival = likely[np.argsort(-towards[likely])[:2]].tolist()
    chance = float(fits[best] * (1 - fits[towards > towards[best]]).prod())
    return Match(OK, (best,), chance, 1, float(towards[best] - towards[rival]))


def match(meaning: Meaning, objects: torch.Tensor, schema: Schema, among: Sequence[int] | None = None) -> Match:
    """`among` limits it to the objects with these indices."""
    tokens = objects.numpy().astype(float)
    values = _values(tokens, schema)
    fits = np.clip((tokens[:, SCORE] - 0.2) / 0.35, 0, 0.999)  # the chance that each detection is an object
    if among is not None:
        fits = fits * np.isin(np.arange(len(fits)), among)
    for name, value in meaning.values:
        fits = fits * values[name][:, schema.values[name].index(value)]
    if not meaning.compares:
        return _described(fits, tokens, meaning.side)
    if len(tokens) < 2:
        return Match(NO_MATCH, (0,), 0.0, 0)
    pairs = np.outer(fits, fits)
    for name in (*meaning.same, *meaning.different):
        agreement = values[name] @ values[name].T
        pairs *= agreement if name in meaning.same else 1 - agreement
    each_pair = np.triu(pairs, 1).ravel()
    status, best, chance = _alone(each_pair)
    first, second = divmod(best, len(tokens))
    count = int(np.count_nonzero(each_pair >= 0.5))
    if meaning.side is None:
        return Match(AMBIGUOUS if status == OK else status, (first, second), 0.0, count if status != OK else 1)
    towards = _towards(tokens, meaning.side)
    lead = float(towards[first] - towards[second])
    return Match(status, (first, second) if lead >= 0 else (second, first), chance, count, abs(lead))
