"""Shows a result as the paper's Figure 4 does: the original, then the same placement in each colour."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from masking_bench.benchmark import Masker
from masking_bench.masks import COLORS
from masking_bench.measures.words import mark_absent
from masking_bench.records import Original, Result
from masking_bench.runs import CaptionRun, to_jpeg

_SIDE = 320


@dataclass(frozen=True)
class Panel:
    result: Result
    jpeg: bytes
    pieces: Sequence[tuple[str, bool]]
    """The caption. Flagged words were lost (on the original) or added (on a masked copy)."""


@dataclass(frozen=True)
class Example:
    chosen: Result
    original: Original
    panels: Sequence[Panel]


def make_example(run: CaptionRun, results: Sequence[Result], chosen: Result) -> Example:
    """`results` are the chosen one's captioner's."""
    original, picture = run.originals[chosen.image_id], run.preview(chosen.image_id)
    picture.thumbnail((_SIDE, _SIDE))
    mask = Masker(original, chosen.block_size, chosen.repeat, run.grid).mask(chosen.ratio, chosen.region)
    shrunk = Image.fromarray(mask.astype(np.uint8) * 255).resize(picture.size, Image.Resampling.BOX)
    of_image = [result for result in results if result.image_id == chosen.image_id]
    unmasked = next(result for result in of_image if result.ratio == 0)
    panels = [Panel(unmasked, to_jpeg(picture), mark_absent(unmasked.caption, chosen.caption))]
    for result in of_image:
        if all(getattr(result, name) == getattr(chosen, name) for name in ("ratio", "block_size", "repeat", "region")):
            masked = picture.copy()
            masked.paste((COLORS[result.color],) * 3, mask=shrunk)
            panels.append(Panel(result, to_jpeg(masked), mark_absent(result.caption, unmasked.caption)))
    return Example(chosen, original, panels)
