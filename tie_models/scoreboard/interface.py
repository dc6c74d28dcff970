"""The types that the steps of scoring hand to each other: rows, the queries made from them, and a model to ask."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict, cast

from PIL import Image
from pydantic import JsonValue

from clevr_implicit_builder.scenes.rows import DatasetRow
from clevr_implicit_builder.scenes.schema import Schema
from tie_models.runs import RunSettings, Stage
from tie_models.scoreboard.measures.records import Answer, Box, Label, Protocol, Rewriter, TieOutput
from tie_models.scoreboard.options import TEXTS, AnswerOptions
from vl_common.errors import UserError
from vl_common.models.cache import ReplyCache, image_digest
from vl_common.models.options import ModelOptions
from vl_common.replies import BoxFormat, named_format

if TYPE_CHECKING:
    import torch

ImageLoader = Callable[[], Image.Image]


@dataclass(frozen=True, slots=True)
class ReferringRow:
    """An expression that refers to one object of an image, or to none."""

    id: str
    image_id: str
    expression: str
    size: tuple[int, int]
    label: Label
    image: ImageLoader
    """The function that loads the image. Rows about one image share it."""
    cells: Mapping[str, Any] = field(default_factory=dict)
    """The row's columns as its dataset stores them, without the pixels."""

    @property
    def annotations(self) -> DatasetRow:
        """The `cells` of a row that is known to be CLEVR-Implicit's."""
        return cast(DatasetRow, self.cells)


class RowsDescription(TypedDict, total=False):
    """The fields of `EvaluationResults` that say which rows were scored."""

    data: str
    config: str
    split: str
    limit: int | None
    fingerprint: str | None
    recipe: dict[str, JsonValue] | None
    columns: dict[str, str] | None
    photographs: bool


@dataclass(frozen=True)
class ReferringSet:
    """The opened rows of a dataset."""

    data: str | Path
    description: RowsDescription
    rows: Sequence[ReferringRow]
    """The rows to score, which may be a sample."""
    whole_split: Sequence[ReferringRow]
    column_names: Collection[str]
    schema: Schema | None = None
    """The objects' attributes and their values. Only CLEVR-Implicit has a schema."""
    id_column: str | None = None
    """The user's name for the column of ids."""

    @property
    def has_unanswerable_rows(self) -> bool:
        """Whether some expression of the split refers to nothing."""
        return any(row.label.bbox is None for row in self.whole_split)

    @property
    def texts(self) -> tuple[str, ...]:
        """The wordings in which these rows can be put to a model. `implicit` is each row's own expression."""
        if self.schema is None:
            return ("implicit",)
        return ("implicit", "tie") if self.has_unanswerable_rows else TEXTS

    def check_text(self, text: str) -> None:
        """Refuse a wording that these rows do not have."""
        if text not in self.texts:
            raise UserError(f"`text` must be {' or '.join(self.texts)} for these rows, not {text!r}")


@dataclass(frozen=True, slots=True)
class Query:
    """All that a model gets of a row."""

    id: str
    image_id: str
    image: ImageLoader
    size: tuple[int, int]
    text: str
    candidates: Sequence[Box] = ()
    """The true boxes of the objects to choose from. Only the protocol `choice` has them."""


class Rewritten(NamedTuple):
    """The text that TIE wrote for one query."""

    text: str
    steps: TieOutput | None = None
    """The words that led to the text, where the scored model wrote it itself and so is scored on them."""
    failure: str | None = None
    """Why a request on the way to the text failed, if one did. The row is then a miss."""


class TieWriter(NamedTuple):
    """What writes the text `tie` for a model: a training run, or the model itself."""

    write: Callable[[Sequence[Query]], list[Rewritten]]
    described: Rewriter


@dataclass(frozen=True)
class PreparedRun:
    """A training run as a model to score, with what training has already computed for these rows."""

    folder: str | Path | None
    objects: Mapping[str, "torch.Tensor"] | None = None
    """The detector's tokens, by `image_id`."""
    prompts: Mapping[str, str] | None = None
    """The designer's prompts, by expression."""

    def __str__(self) -> str:
        """Return the folder, by which the kinds of model recognise a run."""
        return str(self.folder)


@dataclass(frozen=True)
class ModelRequest:
    """A model as the user named it, with the options, and the rows that it is opened for."""

    model: Any
    answering: AnswerOptions
    options: ModelOptions
    rows: ReferringSet
    cache: Callable[[], ReplyCache]
    """A function that gives the reply cache, which stays open until the results are written."""
    text: str | None = None
    """The one wording that the model will be asked in, if the user named one."""
    name: str | None = None
    """What the user wants results to call the model."""
    _digests: dict[ImageLoader, str] = field(default_factory=dict)

    def digest_of(self, image: ImageLoader) -> str:
        """Return the hash by which the reply cache knows an image. Each image is decoded for this only once."""
        if image not in self._digests:
            self._digests[image] = image_digest(image())
        return self._digests[image]

    def prompt(self) -> str | None:
        """Return the user's own wording of the question, if there is one."""
        if self.options.prompt is not None and "{text}" not in self.options.prompt:
            raise UserError("`prompt` must hold {text}, which stands for each row's expression")
        return self.options.prompt

    def protocol(self, what: str, *served: Protocol) -> Protocol:
        """Return the protocol that the user asked for, or else the first of those that `what` can serve."""
        for protocol in served:
            if self.answering.answer in (None, protocol):
                return protocol
        raise UserError(
            f"{what} cannot serve `answer={self.answering.answer}`: it answers with a {' or '.join(served)}"
        )

    def convention(self, what: str, protocol: Protocol, default: str | None = None) -> BoxFormat | None:
        """Return the format of the model's numbers. A choice needs one only if the model gives the chosen box."""
        name = self.answering.box_format or default
        if name is None and protocol != "choice":
            examples = "xy, xy-1, xy-100 or yx-1000" if protocol == "point" else "xywh, xyxy, xyxy-1 or yxyx-1000"
            raise UserError(f"{what} needs `box_format`, such as {examples}")
        if name is None:
            return None
        return named_format(name) if protocol == "point" else BoxFormat.named(name)


class ModelDescription(TypedDict, total=False):
    """The fields of `EvaluationResults` that only the model can give."""

    settings: Mapping[str, object]
    texts_cut_short: int
    preset: str
    designer: str | None
    best_grounder: str
    parameters: dict[str, int]
    training: RunSettings
    left_out: list[str]


@dataclass(frozen=True)
class OpenedModel:
    """Anything that can be scored. The engine knows a model only through these fields."""

    name: str
    kind: str
    """What results call this kind of model."""
    ask: Callable[[Sequence[Query]], list[Answer]]
    """A function that answers each query, without a verdict. Under a launcher, the processes share the work."""
    protocol: Protocol = "box"
    declared_format: BoxFormat | None = None
    """The format in which its replies are read, where that is the user's word and so may be mistaken."""
    describe: Callable[[Sequence[Query]], ModelDescription] = lambda queries: {}
    """A function that says how the model was set up. It is called once the queries have been asked."""
    default_text: str = "implicit"
    """The wording that it is scored on, unless the user names another."""
    grounders: Sequence[Stage] = ()
    """The stages that each give an answer of their own, in a model that has several."""
    trained_on: Callable[[Sequence[Any]], int | None] | None = None
    """A function that counts the rows of CLEVR-Implicit whose scenes the model was trained on."""
    tie_writer: TieWriter | None = None
    """What writes the text `tie` for it. Without one, it gets the expression, and makes the comparison itself."""
    leaves_out: Collection[str] = ()
    """The ids of rows that it is not to be scored on."""
