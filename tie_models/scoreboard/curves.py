"""Computes and lays out accuracy against the masked ratio, for each region of a masked referring set.

The curves answer one question: does the model really look at the partner, the other object of the compared pair?
Masking any object can disturb a model. So the cost of masking the partner is held against the cost of masking as many
pixels of the other objects, on the same images and at the same ratios.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from tie_models.scoreboard.measures.records import CurvePoint, Curves, Gap, ScoredRow
from tie_models.scoreboard.measures.scoring import mean_score, stored_gap
from vl_common.bootstrap import MIN_IMAGES, Difference, as_one_family, paired_difference
from vl_common.outputs.charts import Line, LineChart
from vl_common.outputs.documents import Block, Heading, Table, Verdict
from vl_common.outputs.text import interval_text

PARTNER, REFERENT, CONTROL = "partner", "referent", "others"
_TESTED = (PARTNER, REFERENT)
_EXPLAINED = (
    "The referent is the object that the text refers to, the partner is the other object of the compared pair, and "
    "the others are the remaining objects. At one ratio, these three regions lose equally many pixels. The intervals "
    "count all masked copies of an image as one. The extra cost is the accuracy with the others masked, minus that "
    "with the region masked, averaged over the ratios."
)


def _curves(rows: Sequence[ScoredRow]) -> dict[str, list[CurvePoint]]:
    """Score each region at each ratio. Every curve starts from the unmasked rows, at the ratio 0."""
    groups: dict[str, dict[float, list[ScoredRow]]] = defaultdict(lambda: defaultdict(list))
    unmasked = []
    for row in rows:
        if row.label.masking and row.label.masking.ratio:
            groups[row.label.masking.region][row.label.masking.ratio].append(row)
        else:
            unmasked.append(row)

    def point(ratio: float, group: Sequence[ScoredRow]) -> CurvePoint:
        hits = [100.0 * bool(row.hit) for row in group]
        return CurvePoint(ratio=ratio, **mean_score(hits, [row.cluster for row in group]))

    start = [point(0.0, unmasked)] if unmasked else []
    return {
        region: [*start, *(point(ratio, by_ratio[ratio]) for ratio in sorted(by_ratio))]
        for region, by_ratio in groups.items()
    }


def _cost_beyond_control(rows: Sequence[ScoredRow], region: str) -> Difference | None:
    """Return the accuracy with the other objects masked, minus that with `region` masked, where both were measured.

    Failed requests are left out, so that a server's faults cannot make a model seem to need a region.
    """
    hits: dict[tuple[str, float], dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        if row.label.masking and row.label.masking.ratio and not row.failed:
            hits[row.cluster, row.label.masking.ratio][row.label.masking.region].append(bool(row.hit))
    paired = {place: by_region for place, by_region in hits.items() if {region, CONTROL} <= by_region.keys()}
    if not paired:
        return None
    costs = [100 * (fmean(by_region[CONTROL]) - fmean(by_region[region])) for by_region in paired.values()]
    return paired_difference(costs, [image for image, _ in paired], bounds=(-100, 100))


def masking_curves(models: Mapping[str, Sequence[ScoredRow]]) -> dict[str, Curves]:
    """Compute each model's curves, and test which regions it needs. The tests of all the models are one family.

    Args:
        models: The scored rows of each model, by its label. Rows that have no referent are left out.

    Returns:
        The curves of each model that has masked rows, by its label. It is empty for an ordinary dataset.

    Example:
        masking_curves({"mine": read_evaluation("scores/masked").rows})["mine"]["costs"]["partner"]["beats"]
    """
    masked = {label: [row for row in rows if row.label.masking and row.label.bbox] for label, rows in models.items()}
    found = {label: Curves(regions=curves, costs={}) for label, rows in masked.items() if (curves := _curves(rows))}
    costs = {
        (label, region): cost
        for label in found
        for region in _TESTED
        if (cost := _cost_beyond_control(masked[label], region)) is not None
    }
    for (label, region), cost in zip(costs, as_one_family(list(costs.values())), strict=True):
        found[label]["costs"][region] = stored_gap(cost)
    return found


def _partner_sentence(label: str, cost: Gap) -> str:
    """Say whether a model needs the partner. A difference that is not clear is no proof that it does not."""
    measured = (
        f"Masking the partner costs it {interval_text(cost, signed=True)} points more than masking as many pixels of "
        "the other objects."
    )
    if cost["low"] is None:
        return f"{label}: {measured} Fewer than {MIN_IMAGES} source images give no interval, and so no verdict."
    if cost["beats"]:
        return f"{label} needs the partner. {measured}"
    return f"{label} shows no clear sign of needing the partner. {measured}"


def _model_blocks(label: str, curves: Curves, number: int) -> Iterator[Block]:
    """Give one model's verdict, its chart and the table of the same figures."""
    by_ratio = {region: {point["ratio"]: point for point in points} for region, points in curves["regions"].items()}
    ratios = sorted({ratio for points in by_ratio.values() for ratio in points})
    ticks = [f"{100 * ratio:g}%" for ratio in ratios]
    lines = [Line(region, [points.get(ratio) for ratio in ratios]) for region, points in by_ratio.items()]
    if PARTNER in curves["costs"]:
        yield Verdict(_partner_sentence(label, curves["costs"][PARTNER]))
    yield LineChart(f"masking-{number}", f"Accuracy (%) of {label}", "masked ratio", ticks, lines)
    rows = [
        [line.label, *map(interval_text, line.scores), interval_text(curves["costs"].get(line.label), signed=True)]
        for line in lines
    ]
    caption = f"{label}: accuracy (%) by masked region and ratio, with 95% intervals over source images."
    yield Table(["Masked region", *ticks, "Extra cost"], rows, caption, label=f"masking-{number}")


def curve_blocks(models: Mapping[str, Curves]) -> list[Block]:
    """Lay out what `masking_curves` returns as a section of a report, which is empty if there are no curves."""
    if not models:
        return []
    blocks: list[Block] = [Heading("Accuracy against the masked ratio")]
    if any(curves["regions"].keys() & {*_TESTED, CONTROL} for curves in models.values()):
        blocks.append(_EXPLAINED)
    for number, (label, curves) in enumerate(models.items(), 1):
        if len(models) > 1:
            blocks.append(Heading(label, 3))
        blocks += _model_blocks(label, curves, number)
    return blocks
