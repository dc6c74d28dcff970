"""Which masks a benchmark holds."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from numbers import Integral
from typing import Any

from masking_bench.masks import COLORS, PLACEMENTS, SQUARES
from vl_common.errors import UserError

ANYWHERE, OBJECTS, BACKGROUND = REGIONS = ("anywhere", "objects", "background")
MAX_MASKS_PER_IMAGE = 100_000


@dataclass(frozen=True)
class Grid:
    """Every combination of these is one masked image. The order of values and any duplicates do not matter."""

    ratios: Sequence[float] = (0.25, 0.5, 0.75)
    """Shares of the image to cover, above 0 and up to 1."""
    block_sizes: Sequence[int] = (64,)
    """Sides of the squares, in pixels."""
    colors: Sequence[str] = ("gray",)
    repeats: int = 1
    """Independent placements for each block size."""
    regions: Sequence[str] = REGIONS
    """`objects` and `background` apply only to images that have boxes."""
    seed: int = 0
    exact: bool = False
    """Trim the last block to hit each ratio."""
    placement: str = SQUARES
    """How blocks fall: `squares` wholly inside the image, `uniform` favouring no pixel, or `grid` on whole cells."""

    def __post_init__(self) -> None:
        for ratio in self.ratios:
            if not 0 < ratio <= 1:
                raise UserError(f"--ratios: {ratio:g} is not above 0 and at most 1 (write 25% as 0.25)")
        for size in self.block_sizes:
            if not isinstance(size, Integral) or size < 1:
                raise UserError(f"--blocks: {size} is not a whole number of pixels, 1 or more")
        if self.repeats < 1:
            raise UserError(f"--repeats: {self.repeats} is less than 1")
        tidy: dict[str, tuple[Any, ...]] = {
            "ratios": tuple(sorted(set(map(float, self.ratios)))),
            "block_sizes": tuple(sorted(set(map(int, self.block_sizes)))),
            "colors": _among((color.lower().replace("grey", "gray") for color in self.colors), [*COLORS], "--colors"),
            "regions": _among(self.regions, REGIONS, "--regions"),
        }
        for name, values in tidy.items():
            if not values:
                raise UserError(f"the grid has no {name}")
            object.__setattr__(self, name, values)
        (placement,) = _among([self.placement.lower()], [*PLACEMENTS], "--placement")
        object.__setattr__(self, "placement", placement)
        if self.masks_per_region > MAX_MASKS_PER_IMAGE:
            raise UserError(
                f"the grid has {self.masks_per_region:,} masks an image; the limit is {MAX_MASKS_PER_IMAGE:,}"
            )

    @property
    def masks_per_region(self) -> int:
        return len(self.ratios) * len(self.block_sizes) * len(self.colors) * self.repeats

    def flags(self) -> str:
        """The command-line options that give this grid."""
        lists = {"ratios": self.ratios, "blocks": self.block_sizes, "colors": self.colors}
        if self.regions != REGIONS:
            lists["regions"] = self.regions
        words = [f"--{flag} {','.join(map(str, values))}" for flag, values in lists.items()]
        words.append(f"--repeats {self.repeats} --seed {self.seed}")
        if self.exact:
            words.append("--exact")
        if self.placement != SQUARES:
            words.append(f"--placement {self.placement}")
        return " ".join(words)

    def stored(self) -> dict[str, Any]:
        """For a manifest. The default placement is left out, so that releases without the option can read it."""
        return {name: value for name, value in asdict(self).items() if (name, value) != ("placement", SQUARES)}


def _among(given: Iterable[str], known: Sequence[str], flag: str) -> tuple[str, ...]:
    chosen = set(given)
    if unknown := sorted(chosen - set(known)):
        raise UserError(f"{flag}: {unknown[0]!r} is not one of {', '.join(known)}")
    return tuple(name for name in known if name in chosen)


@dataclass(frozen=True)
class Preset:
    grid: Grid
    embedder: str


PRESETS: Mapping[str, Preset] = {
    "default": Preset(Grid(), "sentence-transformers/all-MiniLM-L6-v2"),
    "paper": Preset(
        Grid([percent / 100 for percent in range(5, 100, 5)], (4, 8, 16, 64, 128, 256), [*COLORS]), "thenlper/gte-base"
    ),
}


def find_preset(name: str) -> Preset:
    if name not in PRESETS:
        raise UserError(f"--preset: {name!r} is not one of {', '.join(PRESETS)}")
    return PRESETS[name]
