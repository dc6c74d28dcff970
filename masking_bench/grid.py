"""The grid says which masks a benchmark holds: every combination of a ratio, a block size, a fill and a repeat."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from numbers import Integral
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np

from masking_bench.masks import COLORS, FILLS, PLACEMENTS, FillFunction
from masking_bench.regions import ALL_REGIONS, DEFAULT_REGIONS, OBJECT_REGIONS, REFERRING_REGIONS
from vl_common.errors import UserError
from vl_common.privacy import without_private_details
from vl_common.seeds import Stream

MAX_MASKS_PER_IMAGE = 100_000
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


class Mask(NamedTuple):
    """One combination of the grid's values."""

    block_size: int
    repeat: int
    region: str
    ratio: float
    color: str


class StoredGrid(TypedDict):
    """A `Grid` as a manifest holds it."""

    ratios: Sequence[float]
    block_sizes: Sequence[int]
    colors: Sequence[str]
    repeats: int
    regions: Sequence[str]
    seed: int
    exact: bool
    placement: NotRequired[str]
    masks_per_image: NotRequired[int | None]


@dataclass(frozen=True)
class Grid:
    """The masks of a benchmark. Every combination of these values is one masked copy of each image.

    The order of the values does not matter, and neither do duplicates.

    >>> Grid(ratios=[0.5], colors=["blur", "gray"]).flags()
    '--ratios 0.5 --blocks 64 --colors gray,blur --repeats 1 --seed 0 --exact --placement uniform'
    """

    ratios: Sequence[float] = (0.25, 0.5, 0.75)
    """The shares of the image to cover, above 0 and up to 1."""
    block_sizes: Sequence[int] = (64,)
    """The sides of the squares, in pixels."""
    colors: Sequence[Any] = ("gray",)
    """The fills: each is one of `FILLS`, a `FillFunction`, or `file.py:function`. A grid keeps their names here."""
    repeats: int = 1
    """The number of independent placements for each block size."""
    regions: Sequence[str] = DEFAULT_REGIONS
    """Where masks may fall. `objects` and `background` apply to images that have boxes, and `referent`, `partner` and
    `others` to a referring set."""
    seed: int = 0
    """The seed that decides the placements, and which images are sampled."""
    exact: bool = True
    """Whether the last block is trimmed to meet the ratio."""
    placement: str = "uniform"
    """How blocks fall: `uniform` favours no pixel, `squares` lie wholly inside the image, and `grid` hides cells."""
    masks_per_image: int | None = None
    """The number of combinations that each image gets, as a balanced share of the grid. With None it gets them all."""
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
        built_in = [fill_named(each, "colors") for each in self.colors if each not in own]
        tidy = {
            "ratios": tuple(sorted(set(map(float, self.ratios)))),
            "block_sizes": tuple(sorted(set(map(int, self.block_sizes)))),
            "colors": (*_among(built_in, FILLS, "colors"), *sorted(functions)),
            "regions": _among(map(str.lower, self.regions), ALL_REGIONS, "regions"),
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
        if self.referring_regions and (self.masks_per_image or 0) % len(self.regions):
            raise UserError(
                f"`masks_per_image` must be a multiple of {len(self.regions)}, so that each region gets the same masks"
            )

    @property
    def referring_regions(self) -> list[str]:
        """Those of the regions that only a referring set has."""
        return [region for region in self.regions if region in REFERRING_REGIONS]

    @property
    def masks_per_region(self) -> int:
        """The number of combinations of a ratio, a block size, a fill and a repeat."""
        return len(self.ratios) * len(self.block_sizes) * len(self.colors) * self.repeats

    def masks(self, size: tuple[int, int], has_objects: bool, position: int) -> list[Mask]:
        """List one image's masks. Those that share a placement come together.

        Args:
            size: The image's width and height. Blocks that do not fit are left out.
            has_objects: Whether the image has both objects and background to mask.
            position: The image's place in its source, which decides its share under `masks_per_image`.
        """
        blocks = [block_size for block_size in self.block_sizes if block_size <= min(size)]
        regions = [region for region in self.regions if has_objects or region not in OBJECT_REGIONS]
        factors = blocks, range(self.repeats), regions, self.ratios, self.colors
        if self.masks_per_image is None or self.masks_per_image >= math.prod(map(len, factors)):
            return list(map(Mask._make, product(*factors)))
        # Regions that are compared get the same share, so that their masks stay paired.
        each, spare = divmod(self.masks_per_image, len(regions))
        counts = dict.fromkeys(regions, each)
        if not self.referring_regions:
            counts[regions[0]] += spare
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

    def without(self, regions: Collection[str]) -> Grid:
        """Drop some referring regions. Under `masks_per_image`, the remaining regions keep their shares."""
        kept, share = [region for region in self.regions if region not in regions], self.masks_per_image
        if share and regions:
            share = share // len(self.regions) * len(kept)
        return replace(self, regions=kept, masks_per_image=share)

    def flags(self) -> str:
        """Spell out the command-line options that give this grid."""
        lists = {"ratios": self.ratios, "blocks": self.block_sizes, "colors": self.colors}
        if self.regions != DEFAULT_REGIONS:
            lists["regions"] = self.regions
        words = [f"--{flag} {','.join(map(str, values))}" for flag, values in lists.items()]
        words += [f"--repeats {self.repeats} --seed {self.seed}", "--exact" if self.exact else "--no-exact"]
        words.append(f"--placement {self.placement}")
        if self.masks_per_image:
            words.append(f"--masks-per-image {self.masks_per_image}")
        return " ".join(words)

    def stored(self) -> StoredGrid:
        """Give the grid as a manifest holds it."""
        return StoredGrid(
            ratios=self.ratios,
            block_sizes=self.block_sizes,
            colors=self.colors,
            repeats=self.repeats,
            regions=self.regions,
            seed=self.seed,
            exact=self.exact,
            placement=self.placement,
            masks_per_image=self.masks_per_image,
        )

    @classmethod
    def from_stored(cls, stored: StoredGrid) -> Grid:
        """Read a manifest's grid. Format version 1 named the placement only where it was not `squares`."""
        whole: StoredGrid = {"placement": "squares", **stored}
        return cls(**whole)


def fill_named(name: str, argument: str) -> str:
    """Give the usual spelling of a built-in fill. A refusal calls the user's argument `argument`."""
    fill = name.lower().replace("grey", "gray")
    if fill not in FILLS:
        raise UserError(f"`{argument}`: {name!r} is not one of {', '.join(FILLS)}, and is not a function")
    return fill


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
    """A named choice of a grid, and of the embedder that scores its captions."""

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
    """Look up one of `PRESETS` by the name that the user gave."""
    if name not in PRESETS:
        raise UserError(f"`preset`: {name!r} is not one of {', '.join(PRESETS)}")
    return PRESETS[name]
