"""The study's Figure 3, and its choice of examples for Figure 4."""

from collections.abc import Iterator, Sequence

from matplotlib.figure import Figure

from clevr_implicit_builder.scenes.vocabulary import KINDS
from tie_models.data.examples import Examples
from tie_models.measures.records import ScoredRow, Scores
from tie_models.measures.scoring import row_outcomes
from tie_models.modeling.strategies import STRATEGIES
from tie_models.outputs.example_pages import example_blocks
from tie_models.outputs.report import CELLS
from vl_common.outputs.documents import Block, Illustration
from vl_common.seeds import Stream

_MOST_EXAMPLES = 6


def figure_3(scores: Scores, preset: str) -> Illustration:
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    for axes, kind in zip(figure.subplots(1, 2, sharey=True), KINDS, strict=True):
        cells = [cell for cell in CELLS if cell.startswith(kind) and cell in scores["cloze/base"]]
        for number, strategy in enumerate(STRATEGIES):
            found = [scores[f"cloze/{strategy}"][cell] for cell in cells]
            places = [place + 0.27 * (number - 1) for place in range(len(cells))]
            axes.bar(places, [one["mean"] for one in found], 0.27, label=strategy.capitalize())
            for place, one in zip(places, found, strict=True):
                if one["low"] is not None:
                    axes.vlines(place, one["low"], one["high"], "black")
        axes.set_xticks(range(len(cells)), [cell.rpartition("-")[2] for cell in cells])
        axes.set(title=kind, xlabel="attributes", ylim=(0, 102))
    figure.axes[0].set_ylabel("cloze accuracy, test (%)")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center")
    figure.suptitle(f"Preset: {preset}")
    return Illustration.of("figure-3.png", "Cloze accuracy by number of attributes", figure)


def _cases(record: ScoredRow, family: str) -> Iterator[str]:
    found = dict(row_outcomes(record))
    if found["cloze/multi-step"] and not found["cloze/base"]:
        yield "Multi-step is right where Base is wrong."
    if found[f"grounding/{family}/tie"] and not found[f"grounding/{family}/implicit"]:
        yield "The box is right after TIE and wrong before it."
    if cause := (record.answers or {})[f"{family}/tie"].cause:
        yield f"An error after TIE: {'the scene was misread' if record.misread_scene else cause}."


def figure_4(records: Sequence[ScoredRow], examples: Examples, family: str) -> list[Block]:
    """One seeded pick for each case that occurs, so failures show as well as successes."""
    picks: dict[str, ScoredRow] = {}
    for record in Stream("figure 4").shuffled(records):
        if case := next((case for case in _cases(record, family) if case not in picks), None):
            picks[case] = record
        if len(picks) == _MOST_EXAMPLES:
            break
    blocks: list[Block] = []
    for number, case in enumerate(sorted(picks, key=lambda case: (case.startswith("An error"), case))):
        heading, *rest = example_blocks(picks[case], examples.image(picks[case].image_id), family, number)
        blocks += [heading, case, *rest]
    return blocks
