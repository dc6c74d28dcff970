"""The type of a dataset's row."""

from typing import Any, TypedDict

ObjectRecord = dict[str, Any]
"""One entry of a row's `objects`: its `bbox`, a CLEVR object's `position`, and its value of each attribute.

The attributes' names come from the dataset's schema, so the keys cannot be listed here.
"""


class RunLengths(TypedDict):
    """An object's mask as COCO's compressed run lengths, which `pycocotools.mask.decode` reads."""

    size: list[int]
    """The image's height and width."""
    counts: str


class DatasetRow(TypedDict, total=False):
    """A row of a dataset or a stream. Each config has only some of these columns, so none is required.

    In a stream, a row with no referent has None in `explicit`, `values`, `bbox`, `target`, `partner` and
    `segmentation`. The stored `unanswerable` config has no such columns.
    """

    id: str
    image_id: str
    image: Any
    """A Pillow image, or `{"bytes": ..., "path": ...}` where the row was read without decoding it."""
    expression: str
    """The implicit text, which names attributes but none of their values."""
    prompt: str
    """The expression with a `[MASK]` for each value."""
    explicit: str
    """The prompt with its masks filled."""
    kind: str
    """A key of `COMPARISON_KINDS`. In the `explicit` config, it names the sentence's form instead."""
    attributes: list[str]
    values: list[str]
    side: str
    bbox: list[int]
    """The referent's `[x, y, width, height]` in pixels."""
    target: int
    """The referent's index in `objects`."""
    partner: int
    """The index of the other object of the pair."""
    objects: list[ObjectRecord]

    twin: str
    """The id of the row that has the same sentence and another answer. That row names this one in turn."""
    twin_of: str
    """In the `unanswerable` config: the id of the default config's row that has the same sentence."""
    status: str
    """`no match` or `ambiguous` for a row with no referent. A stream's other rows have `ok`."""
    pairs: int
    """The number of pairs that fit the expression."""
    segmentation: RunLengths
    """The referent's mask."""
    negative: bool
    """In the `cloze` config: whether the values lead to no pair."""

    noun: str
    """For a photograph: the group within which the expression compares, such as "white pieces"."""
    candidates: list[int]
    """For a photograph: the indices in `objects` of that group's members."""
    ruled_out: list[str]
    """In the `photographs` config: the nouns whose groups have members that are not labelled one by one."""
    credit: str
    """In the `photographs` config: the photograph's own licence and address."""
