"""The steps of a diagnosis, and the record that diagnosis.json holds. Scores are in percent."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, JsonValue

from tie_models.scoreboard.measures.records import Protocol, Score, ScoredRow
from tie_models.scoreboard.measures.scoring import TWINS
from vl_common.bootstrap import StoredDifference
from vl_common.files.formats import validated
from vl_common.files.kinds import DIAGNOSIS

PLAIN, NAMED, EXPLICIT, IMPLICIT, TIE = "plain", "named", "explicit", "implicit", "tie"
TEXTS = (PLAIN, NAMED, EXPLICIT, IMPLICIT)
"""The texts from which findings are read. Each asks for the same referent, and adds one demand to the one before it."""
STEP_FOLDER = "steps/{text}"
"""The folder of a diagnosis that holds the answers to one text."""


class Step(NamedTuple):
    """What a step asks of a model."""

    demand: str
    weakness: str = ""
    """The name of the finding for stray answers that begin at this step."""


STEPS = {
    PLAIN: Step("find a described object", "finding objects"),
    NAMED: Step("find a named pair, and pick a side", "finding the pair"),
    EXPLICIT: Step("read the wording of a comparison", "wording"),
    IMPLICIT: Step("make the comparison", "comparing"),
    TWINS: Step("get both twins right"),
    TIE: Step("first fill in the values, then find the box"),
}
"""`twins` takes the answers to the implicit text in pairs. `tie` is asked only if the user names its writer."""

Answers = Mapping[str, Sequence[ScoredRow]]
"""By text, a model's judged answers to the same rows in the same order."""


class Drop(StoredDifference):
    """The points lost since the step before, on the same rows. The step before `tie` is `implicit`."""

    is_clear: bool
    """Whether the drop is measurable, and is the model's own doing."""


class StepScore(Score):
    """The accuracy at one step."""

    chance: float
    """What picking one of the objects at random would score."""
    above_chance: bool
    drop: Drop | None


class TwinCheck(BaseModel):
    """Whether twins cost a model more than its accuracy on single rows implies."""

    expected: float
    """The score on twins of a model that is right on each row independently: the square of its accuracy."""
    shortfall: StoredDifference
    """`expected` minus the score on twins."""


class Finding(BaseModel):
    """One weakness. A diagnosis of version 1 has only the first two fields."""

    weakness: str
    sentence: str
    outcome: str | None = None
    """What becomes of the answers, such as `declined` or `another object`."""
    step: str | None = None
    """The step at which it is told."""
    rows: str | None = None
    """The rows on which it happens, in words."""
    points: float | None = None
    """The points that it explains at `step`."""
    points_by_step: dict[str, float] = {}


class Diagnosis(BaseModel):
    """What diagnosis.json holds. A field that version 1 did not store has its default."""

    sentence: str
    findings: list[Finding]
    """The one that explains the most points is first."""
    steps: dict[str, StepScore]
    account: dict[str, dict[str, float]] = {}
    """By step and outcome, the points lost. With the step's accuracy, they add up to 100."""
    noise: float | None = None
    """The percentage of answers that are on a wrong object or on none, and that no finding explains."""
    twins: TwinCheck | None = None
    judged_by_crops: bool = False
    """Whether the model saw one crop at a time, so that only plain text says anything about it."""
    tie_credit: str | None = None
    """Who made the comparison at the step `tie`, in words."""
    notes: list[str] = []
    """What a reader should know about how this kind of model is asked."""
    warnings: list[str]

    # The rows
    data: str
    fingerprint: str | None
    recipe: dict[str, JsonValue] | None
    config: str
    split: str
    limit: int | None
    photographs: bool | None
    rows: int
    example: dict[str, str]
    """One row's text at each step."""

    # The model
    name: str
    model: str
    stage: str | None = None
    """The grounder that answered, if the model is a training run."""
    protocol: Protocol
    given_true_boxes: bool
    settings: dict[str, JsonValue]
    description: str
    failed_requests: int
    replies_reused: int

    # Details
    causes: dict[str, dict[str, int]]
    """By step, the number of misses of each of the causes that `tie evaluate` gives. `account` is finer."""
    groups: dict[str, dict[str, Score]]
    """By step and group of rows, the accuracy."""
    chance: dict[str, Score]
    """By group of rows, what picking an object at random would score."""
    method: str
    command: str | None
    versions: dict[str, str]

    def stored(self) -> dict[str, Any]:
        """Return what diagnosis.json holds."""
        return DIAGNOSIS.stamp(self.model_dump())


def read_diagnosis(folder: Path) -> Diagnosis:
    """Read a folder's diagnosis.json, of any version."""
    path = folder / "diagnosis.json"
    diagnosis: Diagnosis = validated(DIAGNOSIS.read(path), Diagnosis, path)
    return diagnosis
