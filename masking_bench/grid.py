"""The grid says which masks a benchmark holds: every combination of a ratio, a block size, a fill and a repeat."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from itertools import product
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from masking_bench.masks import COLORS, FILLS, PLACEMENTS, FillFunction
from vl_common.errors import UserError
from vl_common.provenance import without_private_details
from vl_common.seeds import Stream

ANYWHERE, OBJECTS, BACKGROUND = REGIONS = ("anywhere", "objects", "background")
MAX_MASKS_PER_IMAGE = 100_000
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


class Mask(NamedTuple):
    """One combination of the grid's values."""

    block_size: int
    repeat: int
    region: str
    ratio: float
    color: str


@dataclass(frozen=True)
class Grid:
    """Every combination of these values is one masked image. Their order and any duplicates do not matter.

    >>> Grid(ratios=[0.5], colors=["blur", "gray"]).flags()
    '--ratios 0.5 --blocks 64 --colors gray,blur --repeats 1 --seed 0 --exact --placement uniform'
    """

    ratios: Sequence[float] = (0.25, 0.5, 0.75)
    """Shares of the image to cover, above 0 and up to 1."""
    block_sizes: Sequence[int] = (64,)
    """Sides of the squares, in pixels."""
    colors: Sequence[Any] = ("gray",)
    """What fills a mask: one of `FILLS`, a `FillFunction`, or `file.py:function`. A grid keeps their names here."""
    repeats: int = 1
    """Independent placements for each block size."""
    regions: Sequence[str] = REGIONS
    """`objects` and `background` apply only to images that have boxes."""
    seed: int = 0
    exact: bool = True
    """Whether the last block is trimmed to meet the ratio."""
    placement: str = "uniform"
    """How blocks fall: `uniform` favours no pixel, `squares` lie wholly inside the image, and `grid` hides cells."""
    masks_per_image: int | None = None
    """Gives each image only this many of the combinations, as a balanced share."""
    functions: Mapping[str, str | FillFunction] = field(default_factory=dict, compare=False, repr=False)
    """The user's own fills as they were given, by their names in `colors`. They are never stored."""

    def __post_init__(self) -> None:
        for ratio in self.ratios:
            if not 0 < ratio <= 1:
                raise UserError(f"`ratios`: {ratio:g} is not above 0 and at most 1 (write 25% as 0.25)")
        counts = [("block_sizes", size) for size in self.block_sizes] + [("repeats", self.repeats)]
        if self.masks_per_image is not None:
            counts.append(("masks_per_image", self.masks_per_image))
        for name, count in counts:
            if not isinstance(count, Integral) or count < 1:
                raise UserError(f"`{name}`: {count} is not a whole number, 1 or more")
        own = [each for each in dict.fromkeys(self.colors) if callable(each) or ":" in each]
        functions = {_fill_name(each): self.functions.get(each, each) for each in own}
        if len(functions) < len(own):
            raise UserError("`colors`: two of the functions have the same name")
        built_in = [each.lower().replace("grey", "gray") for each in self.colors if each not in own]
        tidy: dict[str, Any] = {
            "ratios": tuple(sorted(set(map(float, self.ratios)))),
            "block_sizes": tuple(sorted(set(map(int, self.block_sizes)))),
            "colors": (*_among(built_in, (*FILLS, "file.py:function"), "colors"), *sorted(functions)),
            "regions": _among(self.regions, REGIONS, "regions"),
            "placement": _among([self.placement.lower()], [*PLACEMENTS], "placement")[0],
        }
        for name, values in tidy.items():
            if not values:
                raise UserError(f"the grid has no `{name}`")
            object.__setattr__(self, name, values)
        object.__setattr__(self, "functions", functions)
        if self.masks_per_region > MAX_MASKS_PER_IMAGE:
            raise UserError(
                f"the grid has {self.masks_per_region:,} masks an image; the limit is {MAX_MASKS_PER_IMAGE:,}"
            )

    @property
    def masks_per_region(self) -> int:
        return len(self.ratios) * len(self.block_sizes) * len(self.colors) * self.repeats

    def masks(self, size: tuple[int, int], has_regions: bool, position: int) -> list[Mask]:
        """List the masks of the image at `position` in its source. Those that share a placement come together."""
        blocks = [block_size for block_size in self.block_sizes if block_size <= min(size)]
        regions = [region for region in self.regions if has_regions or region == ANYWHERE]
        factors = blocks, range(self.repeats), regions, self.ratios, self.colors
        if self.masks_per_image is None or self.masks_per_image >= math.prod(map(len, factors)):
            return list(map(Mask._make, product(*factors)))
        # Objects and background get the same share, so that their masks stay paired.
        each, spare = divmod(self.masks_per_image, len(regions))
        counts = {region: each + spare * (region == regions[0]) for region in regions}
        chosen = [
            Mask(block_size, repeat, region, ratio, color)
            for region, count in counts.items()
            for block_size, color, repeat, ratio in self._share(blocks, position * count, count)
        ]
        return sorted(set(chosen))

    def _share(self, blocks: Sequence[int], start: int, count: int) -> Iterator[list[Any]]:
        """Take a stretch of one endless order of the grid, in which each factor runs through its values in turn.

        So an image gets each value about equally often, and consecutive images use every combination equally often.
        """
        stream = Stream("share of the grid", self.seed)
        # Steps of the golden ratio spread any few neighbours over the whole range of ratios.
        ranks = np.argsort(np.argsort((stream.random() + _GOLDEN_RATIO * np.arange(len(self.ratios))) % 1))
        factors: list[Sequence[Any]] = [stream.shuffled(each) for each in (blocks, self.colors, range(self.repeats))]
        factors.append([self.ratios[rank] for rank in ranks])
        for step in range(start, start + count):
            combination, combinations = [], 1
            for values in factors:
                turn = step % (combinations * len(values))
                # Where the factors would fall back into step before all have met, this one skips a value.
                combination.append(values[(turn + turn // math.lcm(combinations, len(values))) % len(values)])
                combinations *= len(values)
            yield combination

    def flags(self) -> str:
        """Spell out the command-line options that give this grid."""
        lists = {"ratios": self.ratios, "blocks": self.block_sizes, "colors": self.colors}
        if self.regions != REGIONS:
            lists["regions"] = self.regions
        words = [f"--{flag} {','.join(map(str, values))}" for flag, values in lists.items()]
        words += [f"--repeats {self.repeats} --seed {self.seed}", "--exact" if self.exact else "--no-exact"]
        words.append(f"--placement {self.placement}")
        if self.masks_per_image:
            words.append(f"--masks-per-image {self.masks_per_image}")
        return " ".join(words)

    def stored(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self) if each.compare}

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Grid:
        """Read a manifest's grid. Format version 1 named the placement only where it was not `squares`."""
        return cls(**{"placement": "squares", **stored})


def _fill_name(fill: str | FillFunction) -> str:
    if callable(fill):
        return f"{getattr(fill, '__module__', 'python')}:{getattr(fill, '__name__', type(fill).__name__)}"
    return without_private_details(fill)


def _among(given: Iterable[str], known: Sequence[str], argument: str) -> tuple[str, ...]:
    chosen = set(given)
    if unknown := sorted(chosen - set(known)):
        raise UserError(f"`{argument}`: {unknown[0]!r} is not one of {', '.join(known)}")
    return tuple(name for name in known if name in chosen)


@dataclass(frozen=True)
class Preset:
    grid: Grid
    embedder: str


_PAPER_RATIOS = [percent / 100 for percent in range(5, 100, 5)]
PRESETS: Mapping[str, Preset] = {
    "default": Preset(Grid(), "sentence-transformers/all-MiniLM-L6-v2"),
    "paper": Preset(
        Grid(_PAPER_RATIOS, (4, 8, 16, 64, 128, 256), [*COLORS], exact=False, placement="squares"), "thenlper/gte-base"
    ),
}


def find_preset(name: str) -> Preset:
    if name not in PRESETS:
        raise UserError(f"`preset`: {name!r} is not one of {', '.join(PRESETS)}")
    return PRESETS[name]
