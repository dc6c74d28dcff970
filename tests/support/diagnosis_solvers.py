"""Stand-in models that really solve each row, with one part of the reasoning broken.

The stand-ins of `diagnosis_stand_ins` are told where to be wrong. These are not: their misses follow from the scene,
as a real model's do, and so they spill over other groups of rows and other outcomes.
"""

import random
from dataclasses import dataclass, replace
from itertools import combinations, permutations

from diagnosis_stand_ins import ATTRIBUTES, DECLINES, UNREADABLE

from clevr_implicit_builder import row_text
from clevr_implicit_builder.scenes.schema import CLEVR

OPPOSITES = {"left": "right", "right": "left", "front": "behind", "behind": "front"}


@dataclass(frozen=True)
class Solver:
    """Looks at the objects, finds the pair that fits the text best, picks a side and draws a box."""

    seed: int = 0
    ignores: tuple = ()
    """The attributes that it cannot see."""
    misreads: tuple = ()
    """The attributes that it reads wrongly on a quarter of the objects."""
    swaps: tuple = ()
    """The sides that it takes for their opposites."""
    tosses: tuple = ()
    """The sides at which it tosses a coin."""
    most_objects: int = 99
    most_attributes: int = 4
    """The most attributes of a comparison that it keeps in mind."""
    only_kind: str | None = None
    """The kind of comparison that it takes every implicit text for."""
    guesses_the_pair: tuple = ()
    """The texts at which it takes any two objects for the pair."""
    habit: str | None = None
    """The object that it picks whatever the text says: `largest` or `central`."""
    declines_at: str | None = None
    """A word of the text that makes it decline."""
    longest_text: int = 999
    """The most characters that it reads without losing its way."""
    padding: float = 0
    jitter: float = 0
    """The standard deviation of its boxes' places, in pixels."""
    noise: float = 0
    slips_anywhere: bool = False
    """Whether a slip is a box anywhere in the image, and not on some object."""

    def _seen(self, row):
        """Give the objects as it sees them, which is the same for every text."""
        rng = random.Random(f"{self.seed} {row['image_id']}")
        seen = [dict(thing) for thing in rng.sample(row["objects"], min(self.most_objects, len(row["objects"])))]
        for thing in seen:
            for name in self.misreads:
                if rng.random() < 0.25:
                    thing[name] = rng.choice([value for value in CLEVR.values[name] if value != thing[name]])
        return seen

    def _pair(self, row, text, seen, rng):
        pairs = list(combinations(seen, 2))
        rng.shuffle(pairs)
        names = [name for name in row["attributes"][: self.most_attributes] if name not in self.ignores]
        if text in self.guesses_the_pair:
            return pairs[0]
        if text == "implicit":
            are_same = (self.only_kind or row["kind"]) == "same"
            return max(pairs, key=lambda two: sum((two[0][name] == two[1][name]) == are_same for name in names))
        told = row["objects"][row["target"]], row["objects"][row["partner"]]

        def fit(two):
            return max(
                sum(a[n] == b[n] for a, b in zip(each, told, strict=True) for n in names) for each in permutations(two)
            )

        return max(pairs, key=fit)

    def _on_side(self, things, side, rng):
        if side in self.tosses:
            return rng.choice(things)
        side = OPPOSITES[side] if side in self.swaps else side
        axis, pick = int(side in ("front", "behind")), min if side in ("left", "behind") else max
        return pick(things, key=lambda thing: thing["bbox"][axis] + thing["bbox"][axis + 2] / (2 - axis))

    def _object(self, row, text, rng):
        seen, referent = self._seen(row), row["objects"][row["target"]]
        if self.habit == "largest":
            return max(seen, key=lambda thing: thing["bbox"][2] * thing["bbox"][3])
        if self.habit == "central":
            return min(seen, key=lambda thing: abs(thing["bbox"][0] - 220) + abs(thing["bbox"][1] - 140))
        if text != "plain":
            return self._on_side(self._pair(row, text, seen, rng), row["side"], rng)
        fits = [sum(thing[name] == referent[name] for name in ATTRIBUTES if name not in self.ignores) for thing in seen]
        best = [thing for thing, fit in zip(seen, fits, strict=True) if fit == max(fits)]
        names_a_side = all(referent[name] == row["objects"][row["partner"]][name] for name in ATTRIBUTES)
        return self._on_side(best, row["side"], rng) if names_a_side else rng.choice(best)

    def __call__(self, row, text):
        rng = random.Random(f"{self.seed} {row['id']} {text}")
        if rng.random() < self.noise:
            anywhere = [rng.uniform(0, 420), rng.uniform(0, 260), 60, 60]
            return anywhere if self.slips_anywhere else rng.choice(row["objects"])["bbox"]
        if self.declines_at and self.declines_at in row_text(row, text).split():
            return DECLINES
        if self.longest_text < Solver.longest_text and len(row_text(row, text)) > self.longest_text:
            return UNREADABLE
        x, y, width, height = self._object(row, text, rng)["bbox"]
        x, y = (edge - self.padding + rng.gauss(0, self.jitter) for edge in (x, y))
        return [x, y, width + 2 * self.padding, height + 2 * self.padding]


FLAWS = {
    **{f"blind to {name}": ({"ignores": (name,)}, {name}) for name in ATTRIBUTES},
    **{f"misreads {name}": ({"misreads": (name,)}, {name}) for name in ATTRIBUTES},
    "mirrored": ({"swaps": ("left", "right")}, {"left and right"}),
    "tosses for depth": ({"tosses": ("front", "behind")}, {"front and rear"}),
    "tosses for any side": ({"tosses": tuple(OPPOSITES)}, {"left and right", "front and rear"}),
    "sees six objects": ({"most_objects": 6}, {"crowding"}),
    "keeps two attributes": ({"most_attributes": 2}, {"many attributes"}),
    "knows only 'same'": ({"only_kind": "same"}, {"different"}),
    "knows only 'different'": ({"only_kind": "different"}, {"same"}),
    "cannot compare": ({"guesses_the_pair": ("implicit",)}, {"comparing"}),
    "cannot read 'only two'": ({"guesses_the_pair": ("explicit", "implicit")}, {"wording"}),
    "finds no pair": ({"guesses_the_pair": ("named", "explicit", "implicit")}, {"finding the pair"}),
    "picks the largest": ({"habit": "largest"}, {"position"}),
    "picks the central": ({"habit": "central"}, {"position"}),
    "declines at 'only'": ({"declines_at": "only"}, {"declining"}),
    "loses long texts": ({"longest_text": 50}, {"no answer"}),
    "pads its boxes": ({"padding": 12}, {"loose boxes"}),
    "jitters": ({"jitter": 12}, {"loose boxes"}),
}
"""Each flaw's settings, and the findings that would name it truly."""


def solver(flaws, noise=0.0, seed=0):
    """Make a solver that has these flaws."""
    made = Solver(seed, noise=noise, slips_anywhere=seed % 2 == 1)
    for flaw in flaws:
        settings = FLAWS[flaw][0].items()
        made = replace(made, **{k: getattr(made, k) + v if isinstance(v, tuple) else v for k, v in settings})
    return made
