"""Rows with no referent: no pair fits their expression, or several do.

Each one repeats the sentence of an answerable row, which is its twin, so the text cannot tell the two apart. A rendered
scene's twin is drawn by `sources/unanswerable_twins.py`. An imported image cannot be changed, so `borrowed_rows` asks
the sentence about another image instead.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations

from clevr_implicit_builder.expressions.annotation import Annotated, referents
from clevr_implicit_builder.expressions.comparisons import whole_groups
from clevr_implicit_builder.expressions.kinds import comparison_kind
from clevr_implicit_builder.expressions.recipe import Recipe
from clevr_implicit_builder.scenes.rows import DatasetRow, ObjectRecord
from clevr_implicit_builder.scenes.schema import CLEVR, EVERYTHING, Schema, Thing
from vl_common.seeds import Stream

NO_MATCH, AMBIGUOUS = STATUSES = ("no match", "ambiguous")
MAX_GROUP = 64
"""The most members of a group that is asked about. Listing a larger one's pairs for every sentence would be slow."""
IMAGES_TRIED = 40
"""The most images about which one sentence is asked, in search of one where it has no referent."""


def fitting_pairs(
    objects: Sequence[Thing], candidates: Sequence[int], kind: str, attributes: Sequence[str]
) -> list[tuple[int, int]]:
    """List the pairs among `candidates`, which are indices in `objects`, that a comparison is true of."""
    fits = comparison_kind(kind).fits
    return [(i, j) for i, j in combinations(candidates, 2) if fits(objects[i], objects[j], attributes)]


def unanswerable_row(
    twin: DatasetRow, objects: Sequence[ObjectRecord], width: int, schema: Schema = CLEVR
) -> DatasetRow | None:
    """Ask an answerable row's sentence about other objects, and make the row if it has no referent among them.

    The result is None if one pair fits, or if several do but agree on the referent, as a box could then be right.
    The caller adds the row's `id` and its image's columns.
    """
    noun = twin.get("noun", EVERYTHING)
    candidates = schema.group(noun).members(objects) or []
    pairs = fitting_pairs(objects, candidates, twin["kind"], twin["attributes"])
    boxes = [thing["bbox"] for thing in objects]
    sides = (referents(objects, boxes, pair, width, schema) for pair in pairs)
    targets = {found[twin["side"]][0] for found in sides if twin["side"] in found}
    if pairs and len(targets) < 2:
        return None
    row = DatasetRow(
        expression=twin["expression"],
        prompt=twin["prompt"],
        kind=twin["kind"],
        attributes=list(twin["attributes"]),
        side=twin["side"],
        status=AMBIGUOUS if pairs else NO_MATCH,
        pairs=len(pairs),
        twin=twin["id"],
    )
    if schema.photographs:
        row.update({"noun": noun, "candidates": candidates})
    return row


def borrowed_rows(
    images: Sequence[Annotated], widths: Mapping[str, int], schema: Schema, seed: int, recipe: Recipe
) -> dict[str, list[DatasetRow]]:
    """Ask each answerable row's sentence about another of a split's images, in which it has no referent.

    The rows are listed by the `image_id` that they ask about. A sentence for which no image is found gives no row.
    """
    with_group = defaultdict(list)
    for image in images:
        for group, members in whole_groups(image.objects, schema, image.ruled_out):
            if len(members) <= MAX_GROUP and recipe.allows(objects=len(members)):
                with_group[group.noun].append(image)
    rows: dict[str, list[DatasetRow]] = defaultdict(list)
    for twin in (row for image in images for row in image.expressions):
        stream, others = Stream("unanswerable", seed, twin["id"]), with_group[twin.get("noun", EVERYTHING)]
        wanted, start, chosen = stream.choice(STATUSES), stream.below(len(others)), None
        for step in range(min(IMAGES_TRIED, len(others))):
            image = others[(start + step) % len(others)]
            if any(row["expression"] == twin["expression"] for row in rows[image.image_id]):
                continue
            if row := unanswerable_row(twin, image.objects, widths[image.image_id], schema):
                chosen = image, row
                if row["status"] == wanted:
                    break
        if chosen:
            image, row = chosen
            row_id = f"{image.image_id}-unanswerable-{len(rows[image.image_id])}"
            rows[image.image_id].append({**row, "id": row_id, "image_id": image.image_id, "objects": image.objects})
    return rows
