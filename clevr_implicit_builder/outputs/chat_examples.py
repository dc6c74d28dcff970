"""Turns rows into chat examples: a question about an image, and the answer that a model should learn to give."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal, TypedDict, TypeVar, get_args

import datasets
from datasets import Features, List, Value
from PIL import Image

from clevr_implicit_builder.expressions.descriptions import TEXTS, row_text
from clevr_implicit_builder.expressions.kinds import comparison_kind
from clevr_implicit_builder.scenes.rows import DatasetRow, ObjectRecord
from clevr_implicit_builder.scenes.schema import CLEVR, Schema
from vl_common.errors import UserError
from vl_common.images import image_size, load_image
from vl_common.replies import BoxFormat, PointFormat, named_format, question
from vl_common.replies.questions import usual_template

AnswerKind = Literal["box", "point"]
Reasoning = Literal["none", "tie"]
Rows = TypeVar("Rows", datasets.Dataset, datasets.IterableDataset)

SHORT_QUESTION = "Find: {text}"
_SHORT_SCALES = ("100", "1000")
_NAMING_ATTRIBUTES = ("color", "shape")
"""The attributes by which the short form calls an object, as in `gray cube`."""
_REASONS_TO_DECLINE = {"no match": "No pair fits.", "ambiguous": "More than one pair fits."}


class Message(TypedDict):
    """One turn of a conversation: the question by the `user`, or the answer by the `assistant`."""

    role: str
    content: str


class AttributeValues(TypedDict):
    """An attribute of a dataset's objects, and every value that it can have."""

    attribute: str
    values: list[str]


class ChatExample(TypedDict):
    """A row as trl's trainers take it. The columns after `completion` are for the rewards, and no model sees them."""

    id: str | None
    image_id: str | None
    images: list[Any]
    """The one image: a Pillow image, or `{"bytes": ..., "path": None}` where the row's was not decoded."""
    prompt: list[Message]
    completion: list[Message]
    kind: str | None
    bbox: list[float] | None
    """The true `[x, y, width, height]` in pixels, or None if the text refers to nothing."""
    box_format: str
    width: int
    height: int
    attributes: list[str] | None
    values: list[str] | None
    vocabulary: list[AttributeValues]


_TEXT, _PIXELS = Value("string"), Value("int32")
_MESSAGES = List({"role": _TEXT, "content": _TEXT})
CHAT_FEATURES = Features(
    {
        "id": _TEXT,
        "image_id": _TEXT,
        "images": List(datasets.Image()),
        "prompt": _MESSAGES,
        "completion": _MESSAGES,
        "kind": _TEXT,
        "bbox": List(Value("float64")),
        "box_format": _TEXT,
        "width": _PIXELS,
        "height": _PIXELS,
        "attributes": List(_TEXT),
        "values": List(_TEXT),
        "vocabulary": List({"attribute": _TEXT, "values": List(_TEXT)}),
    }
)


@dataclass(frozen=True, kw_only=True)
class ChatStyle:
    """How a question is asked, and how its answer is written. `chat_examples` explains each field."""

    answer: AnswerKind | None = None
    reasoning: Reasoning = "none"
    short: bool = False
    box_format: str | None = None
    may_decline: bool = False
    text: str = "implicit"
    prompt: str | None = None

    def __post_init__(self) -> None:
        choices = {"answer": get_args(AnswerKind), "reasoning": get_args(Reasoning), "text": TEXTS}
        for name, allowed in choices.items():
            if getattr(self, name) not in (None, *allowed):
                raise UserError(f"`{name}` must be {' or '.join(allowed)}, not {getattr(self, name)!r}")
        if self.reasoning == "tie" and self.text != "implicit":
            raise UserError("`reasoning` needs `text='implicit'`: any other prompt would already name the values")
        if self.prompt is not None and "{text}" not in self.prompt:
            raise UserError("`prompt` must hold {text}, which stands for each row's expression")
        if self.answer and isinstance(self.convention, PointFormat) != (self.answer == "point"):
            raise UserError(f"`box_format` {self.convention} is not a format for `answer={self.answer}`")
        if self.convention.scale not in _SHORT_SCALES and self.short:
            raise UserError(
                f"the short form is in hundredths or thousandths, so `box_format` cannot be {self.convention}"
            )

    @cached_property
    def convention(self) -> BoxFormat:
        """The format of the answer's numbers."""
        layout = "xy" if self.answer == "point" else "xyxy"
        return named_format(self.box_format or f"{layout}-{100 if self.short else 1}")

    @property
    def template(self) -> str:
        """The question, with `{text}` for a row's expression. To score a model as it was trained, ask it this."""
        if self.prompt is not None:
            return self.prompt
        return SHORT_QUESTION if self.short else usual_template(self.convention, self.may_decline)

    def place(self, box: Sequence[float], size: tuple[int, int]) -> str:
        """Write a box, or its centre, as the model should. The short form's numbers all have equally many digits."""
        numbers = self.convention.from_pixels(box, size)
        if not self.short:
            return str(numbers)
        largest = int(self.convention.scale) - 1
        return ",".join(str(min(max(round(number), 0), largest)).zfill(len(str(largest))) for number in numbers)

    def named_place(self, thing: ObjectRecord, size: tuple[int, int]) -> str:
        """Write an object in the short form, as in `gray cube=28,38`."""
        name = " ".join(thing[attribute] for attribute in _NAMING_ATTRIBUTES if thing.get(attribute))
        if not re.fullmatch(r"[a-z ]*[a-z]{2}", name):
            name = "object"
        return f"{name}={self.place(thing['bbox'], size)}"


def _reasoned_answer(row: DatasetRow, style: ChatStyle, size: tuple[int, int]) -> str:
    """Write TIE's steps as a model's own reasoning: the values, then the pair from left to right, then the answer."""
    if row.get("partner") is None:
        raise UserError("`reasoning` needs rows of CLEVR-Implicit that compare a pair, and so have 'explicit' text")
    referent, partner = row["objects"][row["target"]], row["objects"][row["partner"]]
    pair = sorted((referent, partner), key=lambda thing: 2 * thing["bbox"][0] + thing["bbox"][2])
    if not style.short:
        left, right = (style.place(thing["bbox"], size) for thing in pair)
        thinking = f"{row['explicit']}\nThe pair is {left} and {right}."
        return f"<think>\n{thinking}\n</think>\n\n{style.place(row['bbox'], size)}"
    members = pair[: comparison_kind(row["kind"]).masks]
    values = " ".join(thing[attribute] for attribute in row["attributes"] for thing in members)
    places = " ".join(style.named_place(thing, size) for thing in pair)
    return f"{values}: {places}; {style.named_place(referent, size)}"


def _answer(row: DatasetRow, style: ChatStyle, size: tuple[int, int]) -> str:
    if row.get("bbox") is not None:
        return _reasoned_answer(row, style, size) if style.reasoning == "tie" else style.place(row["bbox"], size)
    status = "ambiguous" if row.get("status") == "ambiguous" else "no match"
    if style.reasoning == "tie" and not style.short:
        return f"<think>\n{_REASONS_TO_DECLINE[status]}\n</think>\n\n{status}"
    return status


def _image_and_size(image: Any) -> tuple[Any, tuple[int, int]]:
    """Return a row's image, neither encoded nor decoded anew unless it is only a path, and its size."""
    if isinstance(image, Mapping) and image.get("bytes"):
        return {"bytes": image["bytes"], "path": None}, image_size(image["bytes"])
    if not isinstance(image, Image.Image):
        image = load_image(image["path"] if isinstance(image, Mapping) else image)
    return image, image.size


def _check_columns(names: Sequence[str]) -> None:
    """Refuse rows that lack a column. Without `bbox` or `status`, every row would seem to have no referent."""
    for either in (("image",), ("expression", "text"), ("bbox", "status")):
        if set(either).isdisjoint(names):
            raise UserError(f"a chat example needs the column '{either[0]}', and the rows have {', '.join(names)}")


def chat_example(row: Any, style: ChatStyle, schema: Schema = CLEVR) -> ChatExample:
    """Turn one row into a chat example.

    Args:
        row: A mapping with an `image`, an `expression` or a `text`, and a `bbox` as `[x, y, width, height]` in pixels.
            A row whose `bbox` is None is answered by declining. TIE's reasoning needs a row of CLEVR-Implicit.
        style: How the question and the answer are written.
        schema: The dataset's attributes and values, from `read_schema`.

    Returns:
        The question and the answer as trl takes them, with the columns that the rewards need.
    """
    _check_columns(list(row))
    image, size = _image_and_size(row["image"])
    words = row_text({"expression": row.get("text"), **row}, style.text, schema)
    box = row.get("bbox")
    if box is not None and len(box) != 4:
        raise UserError(f"the row {words!r} has the 'bbox' {box}, which is not [x, y, width, height]")
    return ChatExample(
        id=None if row.get("id") is None else str(row["id"]),
        image_id=None if row.get("image_id") is None else str(row["image_id"]),
        images=[image],
        prompt=[Message(role="user", content=question(words, style.convention, size, style.template))],
        completion=[Message(role="assistant", content=_answer(row, style, size))],
        kind=row.get("kind"),
        bbox=None if box is None else [float(value) for value in box],
        box_format=str(style.convention),
        width=size[0],
        height=size[1],
        attributes=row.get("attributes"),
        values=row.get("values"),
        vocabulary=[AttributeValues(attribute=name, values=list(values)) for name, values in schema.values.items()],
    )


def _has_rows_with_no_referent(rows: datasets.Dataset | datasets.IterableDataset) -> bool:
    """Say whether some rows have no referent. A stream cannot be searched, so its columns decide."""
    names = rows.column_names or ()
    if isinstance(rows, datasets.Dataset):
        return "bbox" not in names or None in rows["bbox"]
    return "status" in names


def chat_examples(
    rows: Rows,
    *,
    answer: AnswerKind | None = None,
    reasoning: Reasoning = "none",
    short: bool = False,
    box_format: str | None = None,
    may_decline: bool | None = None,
    text: str = "implicit",
    prompt: str | None = None,
    schema: Schema = CLEVR,
) -> Rows:
    """Turn a stored split or a stream into examples for trl's `SFTTrainer` and `GRPOTrainer`.

    Example:
        examples = chat_examples(stream(), answer="point", reasoning="tie", short=True)
        next(iter(examples))["completion"][0]["content"]  # gray: gray cube=28,38 gray sphere=81,45; gray cube=28,38

    Args:
        rows: Rows with an `image`, an `expression` or a `text`, and a `bbox` as `[x, y, width, height]` in pixels.
        answer: Whether the model gives a `box` or a `point`. It is a box unless `box_format` is one of points.
        reasoning: With `tie`, the answer first names the compared values and then locates the pair.
        short: Write few tokens: the question is `Find: {text}`, and the numbers are whole, as in `28,38`.
        box_format: The format of the numbers. By default they are fractions of the image, or hundredths with `short`.
        may_decline: Whether every question says how to decline. By default it does if some rows have no referent.
        text: Which text of a CLEVR-Implicit row is asked: `implicit`, `explicit`, `named` or `plain`.
        prompt: Your own question, which must hold `{text}`.
        schema: The dataset's attributes and values. For photographs, pass what `read_schema` gives.

    Returns:
        A dataset of the same class, whose rows are `ChatExample`s. A stream stays lazy, and encodes no image.
    """
    if rows.column_names:
        _check_columns(rows.column_names)
    if may_decline is None:
        may_decline = _has_rows_with_no_referent(rows)
    style = ChatStyle(
        answer=answer,
        reasoning=reasoning,
        short=short,
        box_format=box_format,
        may_decline=may_decline,
        text=text,
        prompt=prompt,
    )
    convert = partial(chat_example, style=style, schema=schema)
    if isinstance(rows, datasets.IterableDataset):
        names = rows.column_names or list(next(iter(rows)))
        return rows.map(convert, remove_columns=[name for name in names if name not in CHAT_FEATURES])
    if isinstance(rows.features["image"], datasets.Image):
        rows = rows.cast_column("image", datasets.Image(decode=False))
    return rows.map(convert, remove_columns=rows.column_names, features=CHAT_FEATURES, writer_batch_size=100)
