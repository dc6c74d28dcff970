"""Measures whether the masking curves tell a model that needs the partner from one that ignores it.

Two stand-ins answer a masked referring set. Each reads an object rightly with a chance that equals the share of its
pixels that the mask left. One needs to read the referent and its partner, and the other only the referent. Both slip on
hard images, and both are disturbed by a mask anywhere, so a drop in accuracy alone does not tell them apart.

Each seed draws its own source images and its own luck. Exits with status 1 if more than one seed in twenty gives either
stand-in the wrong verdict. partner_curves.py gives the command that builds the masked set.
"""

import argparse
import random
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from masking_bench.regions import box_map
from tie_models.scoreboard.engine import score_texts
from tie_models.scoreboard.interface import OpenedModel, Query, ReferringSet
from tie_models.scoreboard.measures.records import Answer, Box, Gap
from tie_models.scoreboard.rows import open_rows
from vl_common.outputs.text import interval_text

WORST_SLIP, DISTURBANCE = 0.4, 0.1
"""The chance of a miss on the hardest image, and the further chance that any mask adds."""


class Sight(NamedTuple):
    """What a mask left of one row's picture."""

    referent: float
    partner: float
    is_masked: bool


def sights(masked: ReferringSet) -> dict[str, Sight]:
    """Hold each row's pixels against those of its unmasked row, and return what is left, by the row's id."""
    rows = {row.id: row for row in masked.rows}
    found, source_id, source = {}, None, np.empty(0)
    for row in sorted(masked.rows, key=lambda row: row.cells["source_id"]):
        if row.cells["source_id"] != source_id:
            source_id = row.cells["source_id"]
            source = np.asarray(rows[source_id].image())
        kept = (np.asarray(row.image()) == source).all(axis=2)
        referent, partner = (kept[box_map(row.size, [box or []])].mean() for box in (row.label.bbox, row.label.partner))
        found[row.id] = Sight(referent, partner, not kept.all())
    return found


def partner_cost(masked: ReferringSet, seen: Mapping[str, Sight], needs_partner: bool, seed: int) -> Gap:
    """Score a stand-in, and return what masking the partner costs it beyond masking the other objects."""
    rows, luck = {row.id: row for row in masked.rows}, random.Random(f"{seed} {needs_partner}")

    def box_for(query: Query) -> Box | None:
        row, sight = rows[query.id], seen[query.id]
        chance = sight.referent * (1 - WORST_SLIP * random.Random(f"{seed} {row.cells['image_id']}").random())
        if needs_partner:
            chance *= sight.partner
        if sight.is_masked:
            chance *= 1 - DISTURBANCE
        return row.label.bbox if luck.random() < chance else luck.choice(row.label.candidate_boxes)

    def ask(queries: Sequence[Query]) -> list[Answer]:
        return [Answer(bbox=box_for(query)) for query in queries]

    scored = score_texts(OpenedModel("stand-in", "function", ask), masked, ["implicit"])["implicit"]
    return scored.results.curves["stand-in"]["costs"]["partner"]


def is_told_apart(masked: ReferringSet, seen: Mapping[str, Sight], images: int, seed: int) -> bool:
    """Say whether both stand-ins get the right verdict, on this seed's sample of the source images."""
    chosen = set(random.Random(seed).sample(sorted({row.cells["image_id"] for row in masked.rows}), images))
    sample = replace(masked, rows=[row for row in masked.rows if row.cells["image_id"] in chosen])
    needs, ignores = (partner_cost(sample, seen, needs_partner, seed) for needs_partner in (True, False))
    print(
        f"seed {seed}: needs it {interval_text(needs, signed=True)}, ignores it {interval_text(ignores, signed=True)}"
    )
    return needs["beats"] and not ignores["beats"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("masked", help="a masked set with the regions referent, partner and others")
    parser.add_argument("--images", type=int, default=50, help="the source images of one seed")
    parser.add_argument("--seeds", type=int, default=20)
    given = parser.parse_args()
    masked = open_rows(given.masked)
    seen = sights(masked)
    right = sum(is_told_apart(masked, seen, given.images, seed) for seed in range(given.seeds))
    print(f"told apart in {right} of {given.seeds} seeds")
    raise SystemExit(right < 0.95 * given.seeds)


if __name__ == "__main__":
    main()
