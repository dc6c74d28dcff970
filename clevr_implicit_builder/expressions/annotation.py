"""Turns comparisons into rows, by choosing a side and an attribute order for each."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from clevr_implicit_builder.expressions.comparisons import (
    Cell,
    Comparison,
    clearly_beside,
    clearly_beyond,
    group_comparisons,
)
from clevr_implicit_builder.expressions.kinds import comparison_kind
from clevr_implicit_builder.expressions.wording import texts
from clevr_implicit_builder.scenes.rows import DatasetRow, ObjectRecord, RunLengths
from clevr_implicit_builder.scenes.scene import SceneObject
from clevr_implicit_builder.scenes.schema import CLEVR, Schema, Thing
from vl_common.seeds import Stream


@dataclass
class Annotated:
    """One image's annotations, in plain JSON types."""

    image_id: str
    objects: list[ObjectRecord]
    expressions: list[DatasetRow]
    """The image's rows, without the columns that they share."""
    refexps: list[DatasetRow] = field(default_factory=list)
    """Single-referent expressions from CLEVR-Ref+, when the source has them."""
    ruled_out: list[str] = field(default_factory=list)
    """The nouns of groups that have members beyond `objects`, such as a crowd."""
    credit: str = ""
    """A photograph's own licence and address, where its source states them."""
    masks: list[RunLengths] = field(default_factory=list)
    """Each object's mask, where masks were asked for and the source has them."""

    def rows(self, with_masks: bool = False) -> list[DatasetRow]:
        """Give the image's rows with every column but the image itself, and with `segmentation` if asked."""
        objects = self.objects
        if with_masks:
            objects = [{**thing, "segmentation": mask} for thing, mask in zip(objects, self.masks, strict=True)]
        rows: list[DatasetRow] = [{**row, "image_id": self.image_id, "objects": objects} for row in self.expressions]
        for row in rows:
            if with_masks and "target" in row:
                row["segmentation"] = self.masks[row["target"]]
        return rows


def scene_objects(records: Sequence[ObjectRecord]) -> list[SceneObject]:
    """Turn a CLEVR row's `objects` column back into scene objects. Their rotations are not stored."""
    return [SceneObject(o["color"], o["shape"], o["material"], o["size"], tuple(o["position"])) for o in records]


def pair_values(objects: Sequence[Thing], kind: str, pair: Sequence[int], attributes: Sequence[str]) -> list[str]:
    """List the words that fill the masks, in the order of `objects`, which says nothing about the referent."""
    members = sorted(pair)[: comparison_kind(kind).masks]
    return [objects[index][name] for name in attributes for index in members]


def referents(
    objects: Sequence[Thing], boxes: Sequence[Sequence[int]], pair: tuple[int, int], width: int, schema: Schema = CLEVR
) -> dict[str, tuple[int, int]]:
    """Give the referent and its partner for each side that can be named without doubt."""
    found = {}
    for side in schema.sides:
        for target, partner in (pair, pair[::-1]):
            if schema.photographs:
                clear = clearly_beside(boxes[target], boxes[partner], side, width)
            else:
                clear = clearly_beyond(objects, boxes, target, partner, side, width)
            if clear:
                found[side] = target, partner
    return found


def expression_row(
    objects: Sequence[Thing], boxes: Sequence[Sequence[int]], comparison: Comparison, side: str, schema: Schema = CLEVR
) -> DatasetRow:
    """Make the columns of one expression. The comparison has the referent first, and attributes in sentence order."""
    kind, attributes, (target, partner) = comparison.kind, list(comparison.attributes), comparison.pair
    values = pair_values(objects, kind, comparison.pair, attributes)
    worded = texts(kind, side, attributes, values, noun=comparison.noun)
    row: DatasetRow = {
        "expression": worded.expression,
        "prompt": worded.prompt,
        "explicit": worded.explicit,
        "kind": kind,
        "attributes": attributes,
        "values": values,
        "side": side,
        "bbox": list(boxes[target]),
        "target": target,
        "partner": partner,
    }
    if schema.photographs:
        row.update({"noun": comparison.noun, "candidates": schema.group(comparison.noun).members(objects) or []})
    return row


def object_records(
    objects: Sequence[Thing], boxes: Sequence[Sequence[int]], schema: Schema = CLEVR
) -> list[ObjectRecord]:
    """Make a row's `objects` column."""
    return [
        {name: thing[name] for name in schema.attributes}
        | {"bbox": list(box)}
        | ({} if schema.photographs else {"position": list(thing["position"])})
        for thing, box in zip(objects, boxes, strict=True)
    ]


class Annotator:
    """Annotates images in turn. To balance the sides, it names the one least used so far for such a comparison."""

    def __init__(self, stream: Stream, schema: Schema = CLEVR) -> None:
        self._stream, self._schema = stream, schema
        self._used: Counter[tuple[Cell, str]] = Counter()

    def annotate(
        self,
        image_id: str,
        objects: Sequence[Thing],
        boxes: Sequence[Sequence[int]],
        comparisons: Sequence[Comparison],
        width: int,
    ) -> Annotated:
        """Make a row for each comparison. Each must have a side that `referents` can name."""
        expressions: list[DatasetRow] = [
            {"id": f"{image_id}-{number}", **self._expression(objects, boxes, comparison, width)}
            for number, comparison in enumerate(comparisons)
        ]
        return Annotated(image_id, object_records(objects, boxes, self._schema), expressions)

    def annotate_all(
        self, image_id: str, objects: Sequence[ObjectRecord], width: int, ruled_out: Collection[str] = ()
    ) -> Annotated:
        """Make a row for each unique comparison that has a clear side. `objects` are as in a row's column."""
        boxes = [thing["bbox"] for thing in objects]
        offered = group_comparisons(objects, self._schema, ruled_out)
        clear = [each for each in offered if referents(objects, boxes, each.pair, width, self._schema)]
        annotated = self.annotate(image_id, objects, boxes, clear, width)
        annotated.ruled_out = list(ruled_out)
        return annotated

    def _expression(
        self, objects: Sequence[Thing], boxes: Sequence[Sequence[int]], comparison: Comparison, width: int
    ) -> DatasetRow:
        options = referents(objects, boxes, comparison.pair, width, self._schema)
        side = min(options, key=lambda side: (self._used[comparison.cell, side], self._stream.random()))
        self._used[comparison.cell, side] += 1
        ordered = replace(
            comparison, pair=options[side], attributes=tuple(self._stream.shuffled(comparison.attributes))
        )
        return expression_row(objects, boxes, ordered, side, self._schema)


def rows_for(
    objects: Sequence[ObjectRecord], schema: Schema, width: int, stream: Stream, image_id: str = "scene"
) -> list[DatasetRow]:
    """Make the rows, without the image, that a build would give for these objects in an image of this width.

    Args:
        objects: The scene, as in a row's `objects` column.
        schema: The dataset's, from `read_schema`.
        width: The image's width in pixels, which sets how far apart two objects must be for a side to be named.
        stream: The random draws that choose each row's side and its order of attributes.
        image_id: The start of each row's id.

    Returns:
        One row for each comparison that singles out a pair. There may be none.

    Example:
        >>> [each["expression"] for each in rows_for(row["objects"], read_schema("clevr-implicit"), 480, Stream(0))]
        ['The left one of the only two objects with the same color']
    """
    return Annotator(stream, schema).annotate_all(image_id, objects, width).rows()
