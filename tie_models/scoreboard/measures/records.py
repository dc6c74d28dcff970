"""The records that scoring stores: a scored row, and the results that follow from such rows.

A line of predictions.jsonl is a `ScoredRow`, and results.json is an `EvaluationResults`. Boxes are
`[x, y, width, height]` in the pixels of the dataset's image.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, NotRequired, get_args

from pydantic import BaseModel, ConfigDict, Field, JsonValue, computed_field, model_validator
from typing_extensions import TypedDict

from clevr_implicit_builder.scenes.rows import ObjectRecord
from tie_models.runs import RunSettings
from vl_common.bootstrap import StoredDifference, StoredInterval
from vl_common.files.kinds import SCOREBOARD

Box = Annotated[list[float], Field(min_length=4, max_length=4)]
Point = Annotated[list[float], Field(min_length=2, max_length=2)]

Protocol = Literal["box", "point", "choice"]
"""How a model answers: it draws a box, gives a point, or chooses among the true boxes."""
PROTOCOLS: tuple[Protocol, ...] = get_args(Protocol)
OK, MISSING, PARSE_FAILURE, REQUEST_FAILED = "ok", "missing", "parse failure", "request failed"
TIE_RUN_KIND = "TIE run"
"""The `kind` of the results of a training run that was scored stage by stage."""
CONTRASTIVE_KIND = "contrastive model"
SELF, BUNDLED_RUN = "self", "bundled"
"""The names of two writers of the text `tie`: the scored model itself, and the run that comes with the package."""


class Score(StoredInterval):
    """A measure's mean over a group of rows, in percent, with its 95% interval. Too few images give no interval."""

    rows: int


Scores = dict[str, dict[str, Score]]
"""Scores by measure and then by group of rows, as in `scores["accuracy"]["all"]`."""


class Gap(StoredDifference):
    """One accuracy minus another on the same images, in points, with its 95% interval and its test."""

    beats: bool
    """Whether the first accuracy is clearly the higher."""


class CurvePoint(Score):
    """The accuracy with one share of a region masked."""

    ratio: float


class Curves(TypedDict):
    """One model's accuracy against the masked ratio."""

    regions: dict[str, list[CurvePoint]]
    costs: dict[str, Gap]
    """For the partner and the referent, the accuracy with the other objects masked minus that with this one masked."""


class Masking(BaseModel):
    """How a row's image was masked, in a referring set that `masking-bench build` made."""

    source_image_id: str
    """The image from which this one was made. Intervals count all rows of one source image as one."""
    twin_image_id: str | None = None
    """The source image of the row's twin, if it has one. Intervals count the two images as one."""
    region: str
    """Where the mask lies, such as `referent`, `partner` or `others`. It means nothing where the ratio is 0."""
    ratio: float
    """The share that was to be masked, from 0 to 1. The unmasked image has 0."""


class Label(BaseModel):
    """What an answer is judged against. The referent is the object that the expression refers to."""

    bbox: Box | None
    """The referent's box, or None if the expression refers to nothing."""
    boxes: list[Box] | None = None
    """Every object's box, where the dataset has them."""
    candidates: list[int] | None = None
    """The places in `boxes` of the objects that the expression's noun names."""
    masking: Masking | None = None

    # Only CLEVR-Implicit has the rest. Most are its columns of the same names.
    kind: str | None = None
    attributes: list[str] | None = None
    values: list[str] | None = None
    side: str | None = None
    prompt: str | None = None
    status: str | None = None
    twin: str | None = None
    partner: Box | None = None
    """The box of the other object of the compared pair."""
    outermost: Box | None = None
    """The box of the candidate that lies furthest to the named side."""
    held_out: bool | None = None
    """Whether the row compares attributes that the training split never does, in a dataset that holds some out."""
    learned_shortcut_hits: bool | None = None
    """Whether the shortcut that learns from positions and text, and sees no attribute, gets this row right."""
    scene_detected: bool | None = None
    """Whether a training run's detector found every object and read it right."""

    @property
    def candidate_boxes(self) -> list[Box]:
        """The boxes of the objects that the noun names, which are all objects unless `candidates` lists some."""
        if not self.boxes:
            return []
        return [self.boxes[place] for place in self.candidates or range(len(self.boxes))]


class TieOutput(BaseModel):
    """What TIE's stages said about a row, whether they are a training run's or one chat model's."""

    prompt: str | None = None
    """The expression with a mask for each value that it leaves unsaid. It is None where the dataset's was used."""
    values: dict[str, list[str]]
    """The words that filled the prompt's masks, by strategy. An empty list means that none were usable."""
    explicit: str
    """The text that the grounder read after TIE."""
    boxes: dict[str, dict[str, Box]] = {}
    """A training run's boxes, by the grounder's family and then by the text that it read."""
    objects: list[ObjectRecord] | None = None
    """The objects that the detector saw, in a run that has one, each with its box and its attributes."""
    solver: Box | None = None
    """The box that exact reasoning over `objects` gives."""
    failures: dict[str, str] | None = None
    """Why a chat model's request failed, for each strategy that such a failure stopped."""


class Answer(BaseModel):
    """A model's answer to one row, and the verdict on it."""

    protocol: Protocol = "box"
    text: str | None = None
    """The text that the model read."""
    reply: str | None = None
    """What the model gave, as text."""
    shown_size: list[int] | None = None
    """The size at which the model saw the image, if it was scaled down."""
    bbox: Box | None = None
    """The box that the model drew or chose."""
    point: Point | None = None
    status: str = OK
    reason: str | None = None
    """Why the request failed, if it did."""
    declined: bool = False
    cut_short: bool = False
    boxes_in_reply: int = 0
    reused: bool = Field(default=False, exclude=True)

    iou: float | None = None
    """The overlap with the true box. It is None for a point, and where there is no referent."""
    hit: bool | None = None
    """Whether the answer is right, or None before it is judged. Where there is no referent, declining is right."""
    cause: str | None = None
    """The cause of a miss, which is one of `judging.CAUSES`."""

    answers: dict[str, "Answer"] | None = None
    """Each answer of a model that gives several, by names such as `mdetr/tie`. The fields above repeat the main one."""
    predicted: TieOutput | None = None

    @property
    def failed(self) -> bool:
        """Whether the request got no reply, or ran out of tokens before any answer. Such a row is a miss."""
        return self.status == REQUEST_FAILED

    @property
    def is_incomplete(self) -> bool:
        """Whether any request for this row failed: for its main answer, for another, or for a mask's word."""
        others_failed = any(answer.failed for answer in (self.answers or {}).values())
        return self.failed or others_failed or bool(self.predicted and self.predicted.failures)


class ScoredRow(Answer):
    """A row of a dataset, with a model's judged answer to it."""

    id: str
    image_id: str
    expression: str
    label: Label

    @property
    def cluster(self) -> str:
        """The name of the group of rows that intervals count as one, because they succeed and fail together.

        Such a group is the rows about one image, about all masked copies of one image, or about two twin scenes.
        """
        if self.label.masking:
            source = self.label.masking.source_image_id
            return min(source, self.label.masking.twin_image_id or source)
        return min(self.id, self.label.twin) if self.label.twin else self.image_id

    @property
    def misread_scene(self) -> bool:
        """Whether a run's detector misread the scene so badly that even exact reasoning misses."""
        solver = (self.answers or {}).get("solver")
        return solver is not None and not solver.hit and not self.label.scene_detected

    def with_answer(self, answer: Answer) -> "ScoredRow":
        """Return the same row with another answer as its own."""
        return self.model_copy(update=dict(answer))


class LikelierFormat(TypedDict):
    """A box format in which a model's replies would score far higher than in the declared one."""

    box_format: str
    accuracy: float
    declared_accuracy: float
    rows: int


class Rewriter(TypedDict):
    """Who made the comparison, where a model was scored on the text that TIE wrote."""

    by: NotRequired[str]
    """`SELF`, `BUNDLED_RUN` or the name of a training run. Older results do not say."""
    strategy: NotRequired[str]
    """The strategy whose words are in the text."""
    strategies: NotRequired[list[str]]
    """Every strategy that a chat model was scored on."""
    designer: str
    preset: NotRequired[str]
    revision: NotRequired[str]
    """A hash of the run's weights."""
    rows_trained_on: NotRequired[int | None]


class EvaluationResults(BaseModel):
    """What was scored, how, and the scores. A field that an older release did not store has its default."""

    model_config = ConfigDict(extra="ignore")

    format_version: int = Field(default=SCOREBOARD.version, exclude=True)

    # The rows
    data: str
    fingerprint: str | None = None
    recipe: dict[str, JsonValue] | None = None
    """The settings that built a CLEVR-Implicit dataset."""
    columns: dict[str, str] | None = None
    """How any other dataset was read, by the names of the options that say so."""
    config: str
    split: str
    limit: int | None = None
    photographs: bool | None = False

    # The model
    name: str
    model: str
    kind: str = TIE_RUN_KIND
    protocol: Protocol = "box"
    given_true_boxes: bool = False
    text: str = "implicit"
    box_format: str | None = None
    settings: Mapping[str, object] = {}
    """All that could change the model's replies, such as its weights' revision, its question and its decoding."""
    tie: Rewriter | None = None

    # A training run
    preset: str | None = None
    designer: str | None = None
    best_grounder: str | None = None
    parameters: dict[str, int] | None = None
    training: RunSettings | None = None
    left_out: list[str] = []
    """The `file.py:Class` of each of its grounders that was not scored, since the user did not name that code."""

    # Counts of rows
    rows: int
    """The number of rows that were scored."""
    unanswerable_rows: int = 0
    rows_trained_on: int | None = None
    missing: int = 0
    parse_failures: int = 0
    declined: int = 0
    failed_requests: int = 0
    """The number of rows on which some request failed."""
    replies_cut_short: int = 0
    replies_with_several_boxes: int = 0
    replies_that_are_points: int = 0
    replies_reused: int = 0
    texts_cut_short: int = 0
    rows_not_rewritten: int = 0
    """The number of rows on which TIE gave no usable words, so that the grounder read the implicit text."""
    causes: dict[str, int] = {}

    likelier_box_format: LikelierFormat | None = None
    command: str | None = None
    versions: dict[str, str] = {}
    scores: Scores
    tie_gain: Gap | None = None
    """The accuracy after a chat model's own TIE, minus that on the implicit text."""
    curves: dict[str, Curves] = {}
    """On a masked referring set, the curves of the model, or of each of a run's grounders, by their names."""

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, stored: Any) -> Any:
        """Fill in what older results may lack: a name, and a training run's headline accuracy."""
        if not isinstance(stored, dict) or not isinstance(scores := stored.get("scores"), dict):
            return stored
        model = stored.get("model", "TIE")
        if headline := scores.get(f"grounding/{stored.get('best_grounder')}/tie"):
            scores = {"accuracy": headline, **scores}
        return {**stored, "model": model, "name": stored.get("name") or model, "scores": scores}

    @property
    def is_clevr_implicit(self) -> bool:
        """Whether the rows are CLEVR-Implicit's, and not those of another referring set."""
        return self.columns is None

    @property
    def leaves_out_failures(self) -> bool:
        """Whether these scores leave failed requests out, as those before version 4 did, and do not count them."""
        return self.format_version < 4 and self.failed_requests > 0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def credit(self) -> str | None:
        """Words that say who made the comparison, where the model read TIE's text. They go wherever its score goes."""
        if self.tie is None:
            return None
        writer = self.tie.get("by")
        if writer == SELF:
            return f"after its own TIE, {self.tie.get('strategy')}"
        if writer == BUNDLED_RUN:
            return "our bundled model made the comparison"
        return f"the TIE run {writer} made the comparison" if writer else "a TIE run made the comparison"

    @property
    def credited_name(self) -> str:
        """The model's name, followed by its `credit` if it has one."""
        return f"{self.name} ({self.credit})" if self.credit else self.name
