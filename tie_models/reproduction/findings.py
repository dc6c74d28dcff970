"""Whether the paper's findings hold here, judged by rule from paired intervals."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from tie_models.reproduction.experiments import RefplusRow, implicit_outcomes, refplus_outcomes
from tie_models.reproduction.results import JudgedClaim
from tie_models.runs import CONTROL_ARMS, GROUNDER_FAMILIES
from tie_models.scoreboard.measures.records import ScoredRow, Scores
from tie_models.scoreboard.measures.scoring import Outcomes
from tie_models.training.headline import ARM_TITLES
from vl_common.bootstrap import SIGNIFICANCE, Difference, as_one_family, paired_difference

MARGIN = 2.0
"""The gap, in points, up to which two scores are level. The paper calls gaps of about this size comparable."""
RULE = (
    "A gap is the first score minus the second on the same rows, in points. A claim that one is higher holds when it "
    f"beats the other: the gap is above 0, with p below {SIGNIFICANCE} after Holm's correction over all such claims. "
    f"A claim of no difference or no harm holds when the gap's interval stays within {MARGIN:g} points. These are of "
    "the run's own seed, and the intervals leave out the variation between seeds."
)


class Claim(NamedTuple):
    """A statement about two scores on the same rows."""

    text: str
    first: str
    second: str
    expects: str = "higher"
    """What the first score should be against the second: `higher`, `equal` or `no lower`."""
    split: str = "test"
    kind: str | None = None


_CLOZE_CLAIMS = (
    Claim("Multi-step beats Base on same (Table 3)", "cloze/multi-step", "cloze/base", kind="same"),
    Claim("Multi-step beats Base on different (Table 3)", "cloze/multi-step", "cloze/base", kind="different"),
    Claim("Path-select is level with Multi-step (Table 3)", "cloze/path-select", "cloze/multi-step", "equal"),
)
_ON_VALIDATION = partial(Claim, split="validation")
_GROUNDER_CLAIMS = (
    Claim("TIE beats implicit text, which gets fewer samples (Table 4)", "tie", "implicit"),
    Claim("true explicit text beats TIE (Table 4)", "explicit", "tie"),
    Claim("implicit training beats single-referent training (Table 5)", "implicit", "refplus-on-implicit"),
    _ON_VALIDATION("on TIE's text, explicit training wins (Table 7)", "explicit-on-tie", "implicit-on-tie"),
    _ON_VALIDATION("after explicit training, TIE's text wins (Table 7)", "explicit-on-tie", "explicit-on-implicit"),
    *(Claim(f"TIE beats {ARM_TITLES[arm]} (our control)", "tie", arm) for arm in CONTROL_ARMS),
)
_HARMLESS = Claim("VLTVG: TIE does no harm to explicit text (Table 6)", "refplus-tie", "refplus", "no lower")


def _grounder_claims(scores: Scores) -> Iterator[Claim]:
    """Make each claim about each family, as far as the run has trained its grounders."""
    for family, claim in product(GROUNDER_FAMILIES, _GROUNDER_CLAIMS):
        first, second = f"grounding/{family}/{claim.first}", f"grounding/{family}/{claim.second}"
        if second in scores:
            yield claim._replace(text=f"{family.upper()}: {claim.text}", first=first, second=second)


def verdict(gap: Difference, expects: str) -> str:
    """Say whether a claim holds, given the gap between its two scores."""
    interval = gap.interval
    if not interval.has_ends:
        return "too few images"
    if expects == "higher":
        if gap.beats:
            return "holds"
        return "does not hold: reversed" if gap.is_beaten else "does not hold: no clear gap"
    ceiling = MARGIN if expects == "equal" else float("inf")
    if interval.low >= -MARGIN and interval.high <= ceiling:
        return "holds"
    return "does not hold" if interval.high < -MARGIN or interval.low > ceiling else "unclear"


def _gap(claim: Claim, records: Sequence[Any], outcomes: Outcomes) -> Difference | None:
    """Measure a claim's first score minus its second, or return None where no row bears on it."""
    records = [record for record in records if claim.kind is None or record.label.kind == claim.kind]
    if not records:
        return None
    gaps = [100 * (scores[claim.first] - scores[claim.second]) for scores in map(dict, map(outcomes, records))]
    return paired_difference(gaps, [record.cluster for record in records], bounds=(-100, 100))


def _ranking(scores: Scores) -> JudgedClaim:
    """Judge the claim of Figure 3, about the easiest and the hardest rows."""
    cells = {cell: found["mean"] for cell, found in scores["cloze/multi-step"].items() if cell.startswith("same-")}
    best, worst = ([cell for cell in cells if cells[cell] == pick(cells.values())] for pick in (max, min))
    outcome = "holds" if (best, worst) == (["same-1"], ["same-3"]) else "does not hold"
    return {
        "claim": "Multi-step is best on same-1 and worst on same-3 (Figure 3; by means alone)",
        "gap": None,
        "verdict": f"{outcome}: best {', '.join(best)}; worst {', '.join(worst)}",
    }


def findings(
    implicit: Mapping[str, Sequence[ScoredRow]], refplus: Sequence[RefplusRow], scores: Scores
) -> list[JudgedClaim]:
    """Judge every claim. `implicit` holds each split's records; `refplus` and `scores` are the test split's."""
    claims = [*_CLOZE_CLAIMS, *_grounder_claims(scores)]
    gaps = {claim: _gap(claim, implicit[claim.split], implicit_outcomes) for claim in claims}
    gaps[_HARMLESS] = _gap(_HARMLESS, refplus, refplus_outcomes)
    tested = {claim: gap for claim, gap in gaps.items() if gap and claim.expects == "higher"}
    gaps.update(zip(tested, as_one_family(list(tested.values())), strict=True))
    judged = [
        JudgedClaim(claim=claim.text, gap=gap.interval.stored(), verdict=verdict(gap, claim.expects))
        if gap
        else JudgedClaim(claim=claim.text, gap=None, verdict="no rows")
        for claim, gap in gaps.items()
    ]
    return [*judged, _ranking(scores)]
