"""Seeds that depend on names, never on the order in which work happens."""

import hashlib
import random
from collections.abc import Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")


def derive_seed(*parts: object) -> int:
    """A 63-bit seed from numbers and strings, equal in every process and on every machine."""
    digest = hashlib.sha256("\x1f".join(map(str, parts)).encode("utf-8", "surrogatepass")).digest()
    return int.from_bytes(digest[:8], "big") >> 1


class Stream:
    """Random draws that stay the same across Python and NumPy releases.

    Python promises a stable sequence only for `random()`, and NumPy promises none for `Generator`,
    so everything here derives from that one call.
    """

    def __init__(self, *parts: object) -> None:
        self.random = random.Random(derive_seed(*parts)).random

    def uniform(self, low: float, high: float) -> float:
        return low + (high - low) * self.random()

    def below(self, count: int) -> int:
        return int(self.random() * count)

    def choice(self, options: Sequence[T]) -> T:
        return options[self.below(len(options))]

    def shuffled(self, items: Iterable[T]) -> list[T]:
        return sorted(items, key=lambda _: self.random())
