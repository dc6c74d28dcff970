"""The study's plots, and its choice of examples."""

from collections.abc import Iterator, Sequence

from clevr_implicit_builder.expressions.kinds import PAPER_KINDS
from tie_models.data.examples import Examples
from tie_models.modeling.strategies import STRATEGIES
from tie_models.reproduction.experiments import trained_arms, training_samples
from tie_models.runs import GROUNDER_FAMILIES, Stage, TrainingRun, shown_size
from tie_models.scoreboard.example_pages import example_blocks
from tie_models.scoreboard.measures.records import ScoredRow, Scores
from tie_models.scoreboard.measures.scoring import row_outcomes
from tie_models.scoreboard.paper_tables import CELLS, Parameters
from tie_models.training.headline import ARM_TITLES
from vl_common.outputs.documents import Block, Illustration
from vl_common.outputs.figures import PALETTE, new_figure
from vl_common.seeds import Stream

_MOST_EXAMPLES = 6


def samples_figure(runs: Sequence[TrainingRun]) -> Illustration:
    """Plot validation accuracy against training samples, with a line for each arm of each seed's run."""
    with new_figure(10, 4.6) as figure:
        for axes, family in zip(
            figure.subplots(1, len(GROUNDER_FAMILIES), sharey=True), GROUNDER_FAMILIES, strict=True
        ):
            for run in runs:
                for arm in trained_arms(run, family):
                    stage, color = Stage(family, arm), PALETTE[list(ARM_TITLES).index(arm)]
                    scores = [point["validation"]["accuracy"] for point in run.curve(stage)]
                    label = ARM_TITLES[arm] if run is runs[0] else None
                    axes.plot(training_samples(run, stage), scores, marker=".", color=color, label=label)
            size = shown_size(runs[0].parameters(Stage(family, "tie")))
            axes.set(title=f"{family.upper()} {size}", ylim=(0, 102), xlim=(0, None))
            axes.set_xlabel("training samples (after TIE: the cloze model's too)")
        figure.axes[0].set_ylabel("validation accuracy (%)")
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
        figure.suptitle(f"Preset: {runs[0].preset}")
    return Illustration.of("samples.png", "Accuracy against training samples", figure)


def figure_3(scores: Scores, preset: str) -> Illustration:
    """Plot each strategy's accuracy by the number of compared attributes, as the paper's Figure 3 does."""
    with new_figure(10, 3.8) as figure:
        for axes, kind in zip(figure.subplots(1, 2, sharey=True), PAPER_KINDS, strict=True):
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


def figure_4(records: Sequence[ScoredRow], examples: Examples, family: str, sizes: Parameters) -> list[Block]:
    """Pick one seeded example for each case that occurs, so that failures show as well as successes."""
    picks: dict[str, ScoredRow] = {}
    for record in Stream("figure 4").shuffled(records):
        if case := next((case for case in _cases(record, family) if case not in picks), None):
            picks[case] = record
        if len(picks) == _MOST_EXAMPLES:
            break
    blocks: list[Block] = []
    for number, case in enumerate(sorted(picks, key=lambda case: (case.startswith("An error"), case))):
        heading, *rest = example_blocks(picks[case], examples.image(picks[case].image_id), family, number, sizes)
        blocks += [heading, case, *rest]
    return blocks
