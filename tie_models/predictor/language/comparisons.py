"""Works out which attributes a sentence says are the same, and which different."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tie_models.predictor.language.meaning import Comparison
from tie_models.predictor.language.words import NotUnderstood, Token

CUES = {"same": True, "different": False, "odd": False, "unique": False}
"""The tags that say how objects compare, and whether each means "same"."""
_JOINTS = ("and", "but", "or", "comma", "stop", "except")


@dataclass
class _Clause:
    """One statement, such as "do not share color". In "color and shape", "shape" is a clause with no cue of its own."""

    joint: str = ""
    tags: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    cue: bool | None = None
    """Whether its cue is a word for "same"."""
    negated: bool = False

    @property
    def cue_is_last(self) -> bool:
        """Whether the cue follows the attribute, as in "the colors match"."""
        return next(tag for tag in self.tags if tag == "attribute" or tag in CUES) == "attribute"


def _clauses(tokens: Sequence[Token]) -> list[_Clause]:
    clauses = [_Clause()]
    for token, following in zip(tokens, [*tokens[1:], Token("stop")], strict=False):
        last = clauses[-1]
        # In "share no color" the "no" belongs to the cue before it. In "twins that do not differ" it starts afresh.
        denies_anew = token.tag == "not" and last.cue is not None and following.tag != "every"
        denies_anew = denies_anew and bool(last.names or following.tag in CUES or not last.cue)
        contradicts = token.tag in CUES and last.cue not in (None, CUES[token.tag])
        if token.tag in _JOINTS or contradicts or denies_anew:
            clauses.append(last := _Clause(token.tag))
        last.tags.append("any" if token.value == "any" else token.tag)
        last.names += [token.value] if token.tag == "attribute" else []
        last.cue = CUES.get(token.tag, last.cue)
        last.negated ^= token.tag in ("not", "except")
    return [clause for clause in clauses if set(clause.tags) - set(_JOINTS)]


def _lend_cues(clauses: Sequence[_Clause]) -> None:
    """Give a clause with no cue that of the clause before it or, where cues follow their attributes, after it."""
    cued = [place for place, clause in enumerate(clauses) if clause.cue is not None]
    for place, clause in enumerate(clauses):
        if clause.cue is not None:
            continue
        before, after = [k for k in cued if k < place], [k for k in cued if k > place]
        if after and clause.tags[-2:] == ["not", "attribute"] and clauses[after[0]].cue_is_last:
            for denied in clauses[place : after[0] + 1]:  # "no color or size in common"
                denied.cue, denied.negated = clauses[after[0]].cue, True
            continue
        looks_ahead = after and (not before or clauses[before[-1]].cue_is_last)
        lender = clauses[after[0]] if looks_ahead else clauses[place - 1]
        clause.cue, clause.negated = lender.cue, clause.negated != lender.negated


def read_comparison(tokens: Sequence[Token], attributes: Sequence[str]) -> Comparison:
    """Return the comparison that a sentence's cues, attributes, negations and joints make, in their order.

    `attributes` are those that "identical" or "completely different" covers.
    """
    clauses = _clauses(tokens)
    if all(clause.cue is None for clause in clauses):
        raise NotUnderstood(tokens, 'since nothing says "same" or "different"')
    _lend_cues(clauses)
    is_same: dict[str, bool] = {}
    for clause in clauses:
        for name in clause.names:
            if is_same.setdefault(name, clause.cue != clause.negated) != (clause.cue != clause.negated):
                raise NotUnderstood(tokens, "which contradicts itself")
    named = set(is_same.values())
    for clause in clauses:
        same = clause.cue != clause.negated
        if clause.names and "only" in clause.tags:  # "differ only in color"
            is_same |= {name: not same for name in attributes if name not in is_same}
        elif not clause.names and same not in named:  # "identical", "nothing in common"
            covers_all = same or "any" in clause.tags
            if "every" in clause.tags:
                covers_all = not clause.negated
            if not covers_all or not attributes:
                raise NotUnderstood(tokens, "which does not say in which attributes")
            is_same |= {name: same for name in attributes if name not in is_same}
    listed = [clause for clause in clauses if clause.names][1:]
    either = any(clause.joint == "or" and not clause.negated for clause in listed)
    if either and any(clause.joint in ("and", "but") for clause in listed):
        raise NotUnderstood(tokens, 'which mixes "and" with "or"')
    same_names, different_names = (tuple(name for name in is_same if is_same[name] == kind) for kind in (True, False))
    return Comparison(same_names, different_names, either)
