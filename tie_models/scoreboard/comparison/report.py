"""A comparison's tables, for its page, its Markdown and its card."""

from collections.abc import Mapping, Sequence
from typing import Any

from tie_models.measures.answers import MEASURES, NOT_THE_PARTNER, RIGHTLY_DECLINED, WRONGLY_DECLINED
from tie_models.measures.scoring import SHORTCUTS
from tie_models.outputs.report import INTERVALS, shown
from vl_common.outputs.documents import Block, Heading, Table, to_markdown
from vl_common.outputs.drawing import LEGEND
from vl_common.outputs.text import interval_text, p_value_text

Comparison = Mapping[str, Any]


def _shortcuts(comparison: Comparison) -> dict[str, str]:
    return {metric: title for metric, title in SHORTCUTS.items() if metric in comparison["baselines"]}


def _accuracy_table(comparison: Comparison) -> Table:
    rows = [[each["name"], *(shown(each["scores"], metric) for metric in MEASURES)] for each in comparison["models"]]
    for metric, title in _shortcuts(comparison).items():
        rows.append([title, shown(comparison["baselines"], metric), *["–"] * (len(MEASURES) - 1)])
    return Table(["Model", *(measure.title for measure in MEASURES.values())], rows)


def _pairs_table(comparison: Comparison) -> Table:
    rows, several = [], len(comparison["pairs"]) > 1
    for pair in comparison["pairs"]:
        p_values = [p_value_text(pair[name]) for name in ["p", *["p_holm"] * several]]
        difference = interval_text({**pair, "mean": pair["difference"]}, signed=True)
        wins = f"{pair['only_a_right']:,}", f"{pair['only_b_right']:,}"
        rows.append([pair["a"], pair["b"], difference, *p_values, *wins])
    return Table(["A", "B", "A − B", "p", *["Holm's p"] * several, "Only A right", "Only B right"], rows)


def _group_table(comparison: Comparison, titles: Mapping[str, str]) -> Table:
    counts = comparison["models"][0]["scores"]["accuracy"]
    groups = [group for group in titles if group in counts]
    lines = [(each["name"], each["scores"], "accuracy") for each in comparison["models"]]
    lines += [(title, comparison["baselines"], metric) for metric, title in _shortcuts(comparison).items()]
    rows = [[name, *(shown(scores, metric, group) for group in groups)] for name, scores, metric in lines]
    return Table(["Model", *(f"{titles[group]} ({counts[group]['rows']:,} rows)" for group in groups)], rows)


def _attribute_titles(comparison: Comparison) -> dict[str, str]:
    groups = comparison["models"][0]["scores"]["accuracy"]
    counts = sorted(int(group.removeprefix("attributes-")) for group in groups if group.startswith("attributes-"))
    return {f"attributes-{count}": f"{count} attribute{'s' * (count > 1)}" for count in counts}


def _error_blocks(comparison: Comparison) -> list[Block]:
    causes = list(comparison["models"][0]["errors"])
    rows = [
        [each["name"], f"{sum(each['errors'].values()):,}", *(f"{each['errors'][cause]:,}" for cause in causes)]
        for each in comparison["models"]
    ]
    meaning = (
        "Counts of rows. A box is on an object at an IoU of 0.5. The partner is the other one of the right pair, so "
        "the side was wrong. A loose box on the right object is on no object. Declining gives no readable answer."
    )
    if NOT_THE_PARTNER in causes:
        meaning += " Without the dataset, another object cannot be told from none."
    return [Heading("Errors by cause"), Table(["Model", "Misses", *map(str.capitalize, causes)], rows), meaning]


def _declining_blocks(comparison: Comparison) -> list[Block]:
    rows = [
        [each["name"], *(shown(each["scores"], metric) for metric in (RIGHTLY_DECLINED, WRONGLY_DECLINED))]
        for each in comparison["models"]
        if RIGHTLY_DECLINED in each["scores"]
    ]
    header = ["Model", "Rightly, on unanswerable rows", "Wrongly, on ordinary rows"]
    return [Heading("Declining"), Table(header, rows), "Each model's figures are on its own rows."] if rows else []


def _disagreement_blocks(comparison: Comparison, pictures: Sequence[Block]) -> list[Block]:
    count = comparison["disagreements"]["rows"]
    summary = f"On {count:,} of {comparison['rows']:,} rows, one model is right where another is wrong."
    if pictures:
        summary += f" Here is a seeded sample. {LEGEND}"
    return [Heading("Where the models disagree"), summary, *pictures]


def comparison_blocks(comparison: Comparison, pictures: Sequence[Block] = ()) -> list[Block]:
    where = f"{comparison['data']} ({comparison['config']}, {comparison['split']})"
    return [
        Heading(f"{len(comparison['models'])} models on {where}", 1),
        f"Every model is scored on the same {comparison['rows']:,} rows, from {comparison['images']:,} "
        f"image{'s' * (comparison['images'] > 1)}. Scores are in percent. {INTERVALS}",
        *(f"Warning: {caution}" for caution in comparison["warnings"]),
        Heading("Accuracy"),
        _accuracy_table(comparison),
        "The rows marked 'true boxes' are shortcuts. They are given every object's box, and compare no attributes.",
        Heading("Paired differences"),
        _pairs_table(comparison),
        "In points of accuracy at IoU 0.5. Each p is two-sided, from the bootstrap that gives the interval."
        + " Holm's p allows for the number of pairs in this table." * (len(comparison["pairs"]) > 1),
        Heading("Accuracy at IoU 0.5 by kind"),
        _group_table(comparison, {"same": "Same", "different": "Different"}),
        Heading("Accuracy at IoU 0.5 by number of attributes"),
        _group_table(comparison, _attribute_titles(comparison)),
        *_error_blocks(comparison),
        *_declining_blocks(comparison),
        Heading("What ran"),
        Table(["Model", "Description"], [[each["name"], each["description"]] for each in comparison["models"]]),
        *_disagreement_blocks(comparison, pictures),
    ]


def comparison_markdown(comparison: Comparison) -> str:
    """The tables of what `compare_models` returns, without the pictures."""
    return to_markdown(comparison_blocks(comparison))
