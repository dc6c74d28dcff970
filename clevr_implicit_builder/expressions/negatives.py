"""Path-select's negative samples (§3.2.3): values that start well and then lead nowhere."""

from collections.abc import Sequence
from itertools import combinations

from clevr_implicit_builder.expressions.annotation import pair_values
from clevr_implicit_builder.expressions.kinds import comparison_kind
from clevr_implicit_builder.scenes.schema import Thing
from clevr_implicit_builder.scenes.vocabulary import NONE


def dead_ends(objects: Sequence[Thing], kind: str, attributes: Sequence[str]) -> list[list[str]]:
    """List the dead ends: fillings where some pair meets the first attributes, then `[NONE]` from the one it fails.

    A filling is left out when another pair with the same first values can go on, as `[NONE]` would be false there.
    For a photograph, `objects` are the row's candidates.
    """
    step, fits = comparison_kind(kind).masks, comparison_kind(kind).fits
    stuck, open_paths = {}, set[tuple[frozenset[str], ...]]()
    for pair in combinations(range(len(objects)), 2):
        met = 0
        for name in attributes:
            if not fits(objects[pair[0]], objects[pair[1]], [name]):
                break
            met += 1
        values = pair_values(objects, kind, pair, attributes[:met])
        path = tuple(frozenset(values[start : start + step]) for start in range(0, len(values), step))
        open_paths.update(path[:length] for length in range(met))
        if 0 < met < len(attributes):
            stuck[path] = values + [NONE] * (step * (len(attributes) - met))
    return [values for path, values in stuck.items() if path not in open_paths]
