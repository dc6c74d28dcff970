"""The results of a study, as its results.json stores them."""

from typing import TypedDict

from tie_models.runs import RunSettings
from tie_models.scoreboard.measures.records import Scores
from tie_models.training.headline import Headline
from vl_common.bootstrap import StoredInterval


class JudgedClaim(TypedDict):
    """One of the paper's claims, with whether it holds here."""

    claim: str
    gap: StoredInterval | None
    """The difference that the claim is about, in points."""
    verdict: str


class DesignerScores(TypedDict):
    """How many generated texts a group has, and the percentage for which each designer gives the exact prompt."""

    texts: int
    t5: float
    rules: float


class StudyResults(TypedDict):
    """Everything that a study's report is made from."""

    data: str
    fingerprint: str | None
    preset: str
    designer: str
    best_grounder: str
    training: RunSettings
    versions: dict[str, str]
    parameters: dict[str, int]
    """The size of each stage, by its name."""
    scores: dict[str, Scores]
    """The scores on implicit expressions, by split."""
    refplus_source: str
    refplus: dict[str, Scores]
    """The scores on single-referent expressions, by split."""
    designers: dict[str, DesignerScores]
    errors: dict[str, dict[str, dict[str, int]]]
    """The number of misses, by family, arm and cause."""
    findings: list[JudgedClaim]
    headline: Headline
