"""A run's part of the originals, when several machines share a study."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple, TypeVar

from vl_common.errors import UserError

T = TypeVar("T")


class Shard(NamedTuple):
    """Every `parts`-th original, from the one at `number`."""

    number: int = 0
    parts: int = 1

    @classmethod
    def parse(cls, text: str | None) -> Shard:
        if text is None:
            return WHOLE
        number, _, parts = "".join(text.split()).partition("/")
        if not all(re.fullmatch(r"\d{1,6}", each) for each in (number, parts)) or int(number) >= int(parts):
            raise UserError(f"--shard: {text!r} is not I/N with I from 0 to N-1, such as 0/4")
        return cls(int(number), int(parts))

    def __str__(self) -> str:
        return f"{self.number}/{self.parts}"

    def of(self, originals: Sequence[T]) -> list[T]:
        if originals and self.number >= len(originals):
            raise UserError(f"--shard {self} is empty: the source has only {len(originals):,} images")
        return list(originals[self.number :: self.parts])


WHOLE = Shard()


def are_whole(shards: Collection[Shard]) -> bool:
    """Whether they hold every part of some one division."""
    return any(sum(other.parts == parts for other in set(shards)) == parts for parts in {each.parts for each in shards})
