"""What the engine's steps hand to each other: rows, the questions made from them, and a model that answers."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from PIL import Image

from clevr_implicit_builder.scenes.schema import Schema
from tie_models.scoreboard.measures.records import Answer, Box, Label, Protocol
from tie_models.scoreboard.options import AnswerOptions
from vl_common.errors import UserError
from vl_common.models.cache import ReplyCache
from vl_common.models.options import ModelOptions
from vl_common.replies import BoxFormat, PointFormat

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
    """Rows about one image share this function."""
    cells: Mapping[str, Any] = field(default_factory=dict)
    """The whole row, if it is one of CLEVR-Implicit."""


@dataclass(frozen=True)
class ReferringSet:
    """The opened rows of a dataset."""

    data: str | Path
    description: Mapping[str, Any]
    """The fields of `Results` that say which rows these are."""
    rows: Sequence[ReferringRow]
    """The rows to score, which may be a sample."""
    whole_split: Sequence[ReferringRow]
    column_names: Collection[str]
    schema: Schema | None = None
    """The objects' attributes. Only CLEVR-Implicit has one."""

    @property
    def has_unanswerable_rows(self) -> bool:
        return any(row.label.bbox is None for row in self.whole_split)

    @property
    def texts(self) -> tuple[str, ...]:
        """The ways in which these rows can be put to a model. `implicit` is each row's own expression."""
        if self.schema is None:
            return ("implicit",)
        return ("implicit", "tie", *(() if self.has_unanswerable_rows else ("explicit", "named", "plain")))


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
    explicit: str | None = None
    """The true explicit text. Only a training run's ceiling reads it."""


@dataclass(frozen=True)
class ModelRequest:
    """A model as the user named it, with the options, and the rows that it is opened for."""

    model: Any
    answering: AnswerOptions
    options: ModelOptions
    rows: ReferringSet
    cache: Callable[[], ReplyCache]
    """Gives the reply cache, which stays open until the results are written."""
    text: str | None = None
    """The one text that it will be asked, if the user named one."""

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
        return (PointFormat if protocol == "point" else BoxFormat).named(name) if name else None


@dataclass(frozen=True)
class OpenedModel:
    """Anything that can be scored."""

    name: str
    kind: str
    ask: Callable[[Sequence[Query]], list[Answer]]
    """Gives an answer to each query, not yet judged. Under a launcher, the processes share the work."""
    protocol: Protocol = "box"
    declared_format: BoxFormat | None = None
    """The format in which its replies are read, where that is the user's word and so may be mistaken."""
    describe: Callable[[Sequence[Query]], Mapping[str, Any]] = lambda queries: {}
    """Gives further fields of `Results`, such as `settings`, once the queries have been asked."""
    trained_on: Callable[[Sequence[Any]], int | None] | None = None
    """Counts the rows of CLEVR-Implicit whose scenes it was trained on."""
    rewrite: Callable[[Sequence[Query]], tuple[list[str], dict[str, Any]]] | None = None
    """Gives the texts that TIE writes for it, and says which run wrote them."""
    leaves_out: Collection[str] = ()
    """The ids of rows that it is not to be scored on."""
