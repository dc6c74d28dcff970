"""The parts of an image to which a mask can be confined.

Regions that are compared with each other lose exactly the same number of pixels, so that only the place differs.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

Box = Sequence[float]
"""`[x, y, width, height]`, in pixels of the upright image."""

ANYWHERE = "anywhere"
OBJECTS, BACKGROUND = OBJECT_REGIONS = ("objects", "background")
"""The inside and the outside of all of an image's boxes."""
REFERENT, PARTNER, OTHERS = REFERRING_REGIONS = ("referent", "partner", "others")
"""The object that an expression means, the object that it is compared with, and the remaining objects."""
DEFAULT_REGIONS = (ANYWHERE, *OBJECT_REGIONS)
ALL_REGIONS = (*DEFAULT_REGIONS, *REFERRING_REGIONS)


class ReferringBoxes(NamedTuple):
    """The boxes that decide one expression's regions. A list is empty where the source has no such box."""

    referent: Sequence[Box] = ()
    partner: Sequence[Box] = ()
    others: Sequence[Box] = ()

    @property
    def regions(self) -> list[str]:
        """The regions for which there is a box."""
        return [region for region, boxes in zip(REFERRING_REGIONS, self, strict=True) if boxes]


@dataclass(frozen=True)
class MatchedRegions:
    """Regions that share no pixel. A mask's ratio is a share of the smallest, so that all of them lose equal area."""

    maps: Mapping[str, np.ndarray]
    """Each region's boolean (height, width) map, by its name."""

    @property
    def areas(self) -> dict[str, int]:
        """Each region's number of pixels."""
        return {region: int(np.count_nonzero(inside)) for region, inside in self.maps.items()}

    @property
    def smallest_area(self) -> int:
        """The number of pixels that each region loses at a ratio of 1."""
        return min(self.areas.values())


def pixel_edges(box: Box) -> tuple[int, int, int, int]:
    """Round a box to the left, top, right and bottom edges of the pixels that it covers."""
    x, y, width, height = box
    left, top, right, bottom = (max(0, round(edge)) for edge in (x, y, x + width, y + height))
    return left, top, right, bottom


def box_map(size: tuple[int, int], boxes: Sequence[Box]) -> np.ndarray:
    """Draw the union of some boxes as a boolean (height, width) map."""
    inside = np.zeros(size[::-1], bool)
    for left, top, right, bottom in map(pixel_edges, boxes):
        inside[top:bottom, left:right] = True
    return inside


def object_regions(size: tuple[int, int], boxes: Sequence[Box]) -> MatchedRegions:
    """Split an image into its objects, which are the pixels in any box, and its background."""
    inside = box_map(size, boxes)
    return MatchedRegions({OBJECTS: inside, BACKGROUND: ~inside})


def referring_regions(size: tuple[int, int], boxes: ReferringBoxes, wanted: Collection[str]) -> MatchedRegions:
    """Draw those of an expression's regions that are `wanted`.

    Boxes may overlap. A pixel in both the referent's box and the partner's belongs to no region, and a pixel in either
    never belongs to `others`. So only a mask on the referent touches the referent, and likewise for the partner.
    """
    referent, partner, others = (box_map(size, of_region) for of_region in boxes)
    maps = {REFERENT: referent & ~partner, PARTNER: partner & ~referent, OTHERS: others & ~referent & ~partner}
    return MatchedRegions({region: inside for region, inside in maps.items() if region in wanted})
