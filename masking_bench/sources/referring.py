"""Lists the images of a referring set, each with the expressions that refer to its objects."""

from __future__ import annotations

from pathlib import Path

from masking_bench.grid import Grid
from masking_bench.regions import REFERRING_REGIONS
from masking_bench.sources.clevr import holds_expressions, list_expressions
from masking_bench.sources.dispatch import Source, checked_listing, is_clevr_implicit
from masking_bench.sources.listing import Listing, Selection
from vl_common.errors import UserError


def list_referring_set(source: Source, selection: Selection, grid: Grid, scratch: Path) -> Listing | None:
    """List a source that `locate` returned as a referring set, or give None if it is to be read as plain images.

    A CLEVR-Implicit folder says by itself whether it holds expressions. A table of texts and boxes may as well hold
    captions, so it is a referring set only if the user asks for a referring region or names its column of texts.
    """
    is_asked_for = bool(grid.referring_regions)
    listing = Listing(scratch)
    if is_clevr_implicit(source):
        if not (is_asked_for or holds_expressions(source, selection)):
            return None
        list_expressions(listing, source, selection, grid.seed)
    elif is_asked_for:
        raise UserError(f"`regions`: {', '.join(REFERRING_REGIONS)} need a referring set")
    else:
        return None
    return checked_listing(listing, source)
