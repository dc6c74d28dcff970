"""Seeds that depend on names, never on the order in which work happens."""

import hashlib
import random
from collections.abc import Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")


def derive_seed(*parts: object) -> int:
    """Make a 63-bit seed from numbers and strings. It is the same in every process and on every machine."""
    digest = hashlib.sha256("\x1f".join(map(str, parts)).encode("utf-8", "surrogatepass")).digest()
    return int.from_bytes(digest[:8], "big") >> 1


class Stream:
    """A source of random draws that stay the same across Python and NumPy releases.

    Python promises a stable sequence only for `random()`, and NumPy promises none for `Generator`,
    so everything here derives from that one call.
    """

    def __init__(self, *parts: object) -> None:
        self.random = random.Random(derive_seed(*parts)).random

    def uniform(self, low: float, high: float) -> float:
        """Draw a number from `low` up to `high`."""
        return low + (high - low) * self.random()

    def below(self, count: int) -> int:
        """Draw a whole number from 0 to `count` - 1."""
        return int(self.random() * count)

    def choice(self, options: Sequence[T]) -> T:
        """Draw one of the options."""
        return options[self.below(len(options))]

    def shuffled(self, items: Iterable[T]) -> list[T]:
        """Return the items in a random order."""
        return sorted(items, key=lambda _: self.random())
