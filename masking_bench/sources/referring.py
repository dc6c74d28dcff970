"""Lists the images of a referring set, each with the expressions that refer to its objects."""

from __future__ import annotations

import io
from collections.abc import Sequence
from pathlib import Path

import datasets

from masking_bench.grid import Grid
from masking_bench.records import Annotations, Expression, ReferringSource, storable
from masking_bench.regions import Box, ReferringBoxes, pixel_edges
from masking_bench.sources.clevr import holds_expressions, list_expressions
from masking_bench.sources.dispatch import Source, checked_listing, is_clevr_implicit
from masking_bench.sources.listing import DEFAULT_DATASET_SAMPLE, TABLE_OPTIONS, Listing, Selection, seeded_sample
from vl_common.console import note
from vl_common.errors import UserError
from vl_common.referring.options import TableOptions
from vl_common.referring.sets import ReferringTable, TableRow, read_referring_table

_BOX = datasets.List(datasets.Value("float64"))
_KEPT_COLUMNS = {
    "expression": datasets.Value("string"),
    "bbox": _BOX,
    "partner_bbox": _BOX,
    "candidates": datasets.List(_BOX),
}


def list_referring_set(source: Source, selection: Selection, grid: Grid, scratch: Path) -> Listing | None:
    """List a source that `locate` returned as a referring set, or give None if it is to be read as plain images.

    A CLEVR-Implicit folder says by itself whether it holds expressions. A table of texts and boxes may as well hold
    captions, so it is a referring set only if the user asks for a referring region or names its column of texts.
    """
    listing = Listing(scratch)
    if is_clevr_implicit(source) and (grid.referring_regions or holds_expressions(source, selection)):
        selection.warn_if_given(TABLE_OPTIONS, f"{source} is a CLEVR-Implicit dataset, whose columns are known")
        list_expressions(listing, source, selection, grid.seed)
    elif not is_clevr_implicit(source) and (grid.referring_regions or selection.text_column):
        _list_table(listing, source, selection, grid.seed)
    else:
        return None
    return checked_listing(listing, source)


def _list_table(listing: Listing, source: Source, selection: Selection, seed: int) -> None:
    """Add a seeded sample of the images of any referring set that `tie evaluate` can read."""
    name = "dataset"
    if isinstance(source, datasets.Dataset | datasets.DatasetDict):
        source.save_to_disk(str(listing.scratch / name))
        source = listing.scratch / name
    elif isinstance(source, str | Path):
        name = storable(source.resolve().name) if isinstance(source, Path) else source
    else:
        raise UserError("these `regions` need a referring set: a CLEVR-Implicit folder, or a table of texts and boxes")
    selection.warn_if_given(["caption_column"], f"{name} is read as a referring set, whose texts are `text_column`")
    table = _read_table(source, selection)
    by_image = _rows_by_image(table.rows)
    for image_id in seeded_sample(by_image, selection.sample or DEFAULT_DATASET_SAMPLE, seed):
        rows, encoded = by_image[image_id], io.BytesIO()
        try:
            rows[0].image().save(encoded, "PNG", compress_level=1)
        except UserError as error:
            listing.skip(image_id, error)
            continue
        known = _distinct([box for row in rows for box in (row.bbox, row.partner_bbox, *(row.candidates or ())) if box])
        expressions = [_expression(row, known) for row in rows]
        listing.add_bytes(image_id, name, encoded.getvalue(), Annotations(boxes=known), expressions)
    note(f"Took {len(listing.files):,} of {len(by_image):,} images from {name}, split {table.split}.")
    listing.kept_columns = _KEPT_COLUMNS
    listing.referring = ReferringSource(
        data=name,
        config=selection.config or "default",
        split=table.split,
        clevr_implicit=False,
        fingerprint=None,
        settings=None,
        schema=None,
    )


def _read_table(source: str | Path, selection: Selection) -> ReferringTable:
    options = TableOptions(
        split=selection.split,
        config=selection.config,
        truth_format=selection.box_format,
        images=selection.images,
        id_column=selection.id_column,
        image_column=selection.image_column,
        text_column=selection.text_column,
        box_column=selection.box_column,
    )
    try:
        return read_referring_table(source, options)
    except UserError as error:
        cause = str(error).replace("`truth_format`", "`box_format`")  # no model has a format here, so one name will do
        raise UserError(f"the source cannot be read as a referring set of images, texts and boxes: {cause}") from error


def _rows_by_image(rows: Sequence[TableRow]) -> dict[str, list[TableRow]]:
    """Group rows by their picture. Where a table gives two pictures one id, the later one gets its row's id too."""
    names, groups = {}, dict[str, list[TableRow]]()
    for row in rows:
        if row.image not in names:
            names[row.image] = storable(f"{row.image_id} ({row.id})" if row.image_id in groups else row.image_id)
        groups.setdefault(names[row.image], []).append(row)
    return groups


def _distinct(boxes: Sequence[Box]) -> list[Box]:
    return list({pixel_edges(box): box for box in boxes}.values())


def _expression(row: TableRow, of_image: Sequence[Box]) -> Expression:
    """Give a row its regions' boxes. The others are its `candidates`, or else every box that is known of its image."""
    referent, partner = [row.bbox] if row.bbox else [], [row.partner_bbox] if row.partner_bbox else []
    pair = set(map(pixel_edges, referent + partner))
    others = [box for box in row.candidates or of_image if pixel_edges(box) not in pair]
    cells = {name: getattr(row, name) for name in _KEPT_COLUMNS}
    return Expression(id=storable(row.id), boxes=ReferringBoxes(referent, partner, others), cells=cells)
