"""The record that comparison.json holds. Scores and differences are in percent."""

from typing import Any, Literal

from pydantic import BaseModel, JsonValue

from tie_models.scoreboard.diagnosis.records import StepScore
from tie_models.scoreboard.measures.records import Curves, Protocol, Score, Scores
from vl_common.bootstrap import Difference, StoredDifference
from vl_common.files.kinds import COMPARISON

RANKINGS: dict[Protocol, str] = {
    "box": "Models that draw a box",
    "point": "Models that point",
    "choice": "Models given the true boxes",
}
"""The title of each ranking. The three ways to answer are different tasks, so they are never ranked together."""

Headline = Literal["accuracy", "twins"]
"""The measure that ranks the models. On twins, a row counts only if its twin is right too."""


class DiagnosisSummary(BaseModel):
    """What a leaderboard repeats of a model's own diagnosis."""

    sentence: str
    steps: dict[str, StepScore]


class Standing(BaseModel):
    """One model's figures. A field that an older release did not store has its default."""

    name: str
    label: str = ""
    """The name in tables and charts, which also says what sets this model's task apart from the others'."""
    ranking: Protocol = "box"
    rank: int | None = None
    protocol: Protocol = "box"
    given_true_boxes: bool = False
    text: str = "implicit"
    settings: dict[str, JsonValue]
    description: str
    scores: Scores
    errors: dict[str, int]
    """The number of misses of each cause."""
    failed_requests: int = 0
    """The number of compared rows on which its request failed. They are misses."""
    over_best_baseline: StoredDifference | None = None
    diagnosis: DiagnosisSummary | None = None
    steps: dict[str, Score] = {}
    """For a diagnosis, its accuracy at each step on the compared rows."""

    def model_post_init(self, _context: object) -> None:
        self.label = self.label or self.name


class Pair(BaseModel):
    """The score of model `a` minus that of model `b`, on the same rows."""

    a: str
    b: str
    difference: float
    low: float | None
    high: float | None
    p: float | None
    p_holm: float | None
    """None for two models of different rankings, which get no verdict."""
    only_a_right: int
    only_b_right: int
    same_ranking: bool = True
    steps: dict[str, StoredDifference] = {}
    """For two diagnoses, the difference at each step that both have."""

    def gaps(self, first: str) -> tuple[Difference, dict[str, Difference]]:
        """Give the headline's difference and each step's, as the model called `first` minus the other."""
        stored = StoredDifference(mean=self.difference, low=self.low, high=self.high, p=self.p, p_holm=self.p_holm)
        headline, *steps = (
            gap if first == self.a else gap.swapped() for gap in map(Difference.of, (stored, *self.steps.values()))
        )
        return headline, dict(zip(self.steps, steps, strict=True))


class Comparison(BaseModel):
    """What comparison.json holds. A field that an older release did not store has its default."""

    data: str
    fingerprint: str | None
    recipe: dict[str, JsonValue] | None = None
    config: str
    split: str
    photographs: bool | None
    is_clevr_implicit: bool = False
    rows: int
    images: int
    ranked_by: Headline = "accuracy"
    method: str
    warnings: list[str]
    notes: list[str] = []
    """What a reader should know about these kinds of model."""
    verdicts: dict[str, str] = {}
    """For each ranking, the sentences that say who beats whom."""
    pairs: list[Pair]
    models: list[Standing]
    baselines: Scores
    """By baseline and group of rows, the accuracy on single rows."""
    twin_baselines: Scores = {}
    """The same on both twins, where that ranks the models."""
    curves: dict[str, Curves] = {}
    """On a masked referring set, each model's accuracy against the masked ratio, by its label."""
    disagreements: dict[str, JsonValue]
    command: str | None = None
    versions: dict[str, str]

    @property
    def headline_baselines(self) -> dict[str, Score]:
        """The baselines' scores on the measure that ranks the models, the best first."""
        baselines = self.twin_baselines if self.ranked_by == "twins" else self.baselines
        return {name: groups["all"] for name, groups in baselines.items()}

    def headline(self, model: Standing) -> Score:
        """Return the score that ranks a model."""
        return model.scores[self.ranked_by]["all"]

    def rankings(self) -> dict[Protocol, list[Standing]]:
        """Give the models of each ranking that has any, the best first."""
        ranked = sorted(self.models, key=lambda model: -model.scores["accuracy"]["all"]["mean"])
        ranked.sort(key=lambda model: -self.headline(model)["mean"])
        found = {name: [model for model in ranked if model.ranking == name] for name in RANKINGS}
        return {name: models for name, models in found.items() if models}

    def pair(self, first: Standing, second: Standing) -> Pair:
        """Return the pair of these two models, in whichever order it holds them."""
        return next(pair for pair in self.pairs if {pair.a, pair.b} == {first.name, second.name})

    def stored(self) -> dict[str, Any]:
        """Return what comparison.json holds."""
        return COMPARISON.stamp(self.model_dump())
