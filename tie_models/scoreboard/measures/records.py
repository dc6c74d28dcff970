"""The one record of a scored row, and the results that follow from such records.

A line of predictions.jsonl is a `ScoredRow`, and results.json is a `Results`. Boxes are `[x, y, width, height]` in the
pixels of the dataset's image.
"""

from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, model_validator

Box = Annotated[list[float], Field(min_length=4, max_length=4)]
Point = Annotated[list[float], Field(min_length=2, max_length=2)]
Scores = dict[str, dict[str, dict[str, Any]]]
"""By measure and group of rows: `mean`, `low` and `high` in percent, and the number of `rows`."""

Protocol = Literal["box", "point", "choice"]
"""How a model answers: it draws a box, gives a point, or chooses among the true boxes."""
PROTOCOLS: tuple[Protocol, ...] = get_args(Protocol)
OK, MISSING, PARSE_FAILURE, REQUEST_FAILED = "ok", "missing", "parse failure", "request failed"
TIE_RUN_KIND = "TIE run"
"""The `kind` of the results of a training run that was scored stage by stage."""


class Label(BaseModel):
    """What an answer is judged against. The referent is the object that the expression refers to."""

    bbox: Box | None
    """The referent's box, or None if the expression refers to nothing."""
    boxes: list[Box] | None = None
    """Every object's box, where the dataset has them."""
    candidates: list[int] | None = None
    """The places in `boxes` of the objects that the expression's noun names."""

    # Only CLEVR-Implicit has the rest. Most are its columns of the same names.
    kind: str | None = None
    attributes: list[str] | None = None
    values: list[str] | None = None
    side: str | None = None
    prompt: str | None = None
    status: str | None = None
    twin: str | None = None
    partner: Box | None = None
    """The other object of the compared pair."""
    outermost: Box | None = None
    """The candidate that lies furthest to the named side."""
    held_out: bool | None = None
    """Whether it compares attributes that the training split never does, in a dataset that holds some out."""
    learned_shortcut_hits: bool | None = None
    scene_detected: bool | None = None
    """Whether a training run's detector found every object and read it right."""

    @property
    def candidate_boxes(self) -> list[Box]:
        return [self.boxes[place] for place in self.candidates or range(len(self.boxes))] if self.boxes else []


class TieOutput(BaseModel):
    """What the stages of a training run said about a row."""

    prompt: str
    values: dict[str, list[str]]
    """The cloze model's words for the prompt's masks, by strategy."""
    explicit: str
    boxes: dict[str, dict[str, Box]]
    """By the grounder's family, and then by the text that it read."""
    objects: list[dict[str, Any]] | None = None
    """What the detector saw, in a run that has one."""
    solver: Box | None = None
    """The box that exact reasoning over `objects` gives."""


class Answer(BaseModel):
    """A model's answer to one row, and the verdict on it."""

    protocol: Protocol = "box"
    text: str | None = None
    """What the model read."""
    reply: str | None = None
    """What the model gave, as text."""
    shown_size: list[int] | None = None
    """The size at which the model saw the image, if it was scaled down."""
    bbox: Box | None = None
    """The box that it drew or chose."""
    point: Point | None = None
    status: str = OK
    reason: str | None = None
    """Why the request failed."""
    declined: bool = False
    cut_short: bool = False
    boxes_in_reply: int = 0
    reused: bool = Field(default=False, exclude=True)

    iou: float | None = None
    """None for a point, and where there is no referent."""
    hit: bool | None = None
    """None if the request failed. Where there is no referent, declining is the hit."""
    cause: str | None = None
    """Of a miss: one of `judging.CAUSES`."""

    # A training run has several answers. The fields above repeat that of its best grounder after TIE.
    answers: dict[str, "Answer"] | None = None
    """By names such as `mdetr/tie` and `solver`."""
    predicted: TieOutput | None = None


class ScoredRow(Answer):
    """A row of a dataset, with a model's judged answer to it."""

    id: str
    image_id: str
    expression: str
    label: Label

    @property
    def cluster(self) -> str:
        """Rows about one image, or about two twin scenes, succeed and fail together, so intervals count them as one."""
        return min(self.id, self.label.twin) if self.label.twin else self.image_id

    @property
    def misread_scene(self) -> bool:
        """Whether a run's detector misread the scene so badly that even exact reasoning misses."""
        solver = (self.answers or {}).get("solver")
        return solver is not None and not solver.hit and not self.label.scene_detected

    def with_answer(self, answer: Answer) -> "ScoredRow":
        """Return the same row with another answer as its own."""
        return self.model_copy(update=dict(answer))


class Results(BaseModel):
    """What was scored, how, and the scores. A field that an older release did not store has its default."""

    model_config = ConfigDict(extra="ignore")

    # The rows
    data: str
    fingerprint: str | None = None
    recipe: dict[str, Any] | None = None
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
    settings: dict[str, Any] = {}
    tie: dict[str, Any] | None = None
    """The run that rewrote the text for another model."""

    # A training run
    preset: str | None = None
    designer: str | None = None
    best_grounder: str | None = None
    parameters: dict[str, int] | None = None
    training: dict[str, Any] | None = None
    left_out: list[str] = []
    """The `file.py:Class` of each of its grounders that was not scored, since the user did not name that code."""

    # Counts of rows
    rows: int
    """Those that were scored, which leaves out failed requests."""
    unanswerable_rows: int = 0
    rows_trained_on: int | None = None
    missing: int = 0
    parse_failures: int = 0
    declined: int = 0
    failed_requests: int = 0
    replies_cut_short: int = 0
    replies_with_several_boxes: int = 0
    replies_that_are_points: int = 0
    replies_reused: int = 0
    texts_cut_short: int = 0
    causes: dict[str, int] = {}

    likelier_box_format: dict[str, Any] | None = None
    command: str | None = None
    versions: dict[str, str] = {}
    scores: Scores

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, stored: Any) -> Any:
        """Older results may lack a name, and a training run's may lack the headline accuracy."""
        if not isinstance(stored, dict) or not isinstance(scores := stored.get("scores"), dict):
            return stored
        model = stored.get("model", "TIE")
        if headline := scores.get(f"grounding/{stored.get('best_grounder')}/tie"):
            scores = {"accuracy": headline, **scores}
        return {**stored, "model": model, "name": stored.get("name") or model, "scores": scores}

    @property
    def is_clevr_implicit(self) -> bool:
        return self.columns is None
