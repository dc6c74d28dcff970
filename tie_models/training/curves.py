"""Plots a run's learning curves."""

from tie_models.runs import ARMS, TrainingRun
from vl_common.outputs.documents import Illustration
from vl_common.outputs.figures import PALETTE, new_figure


def plot_curves(run: TrainingRun) -> Illustration:
    """Plot the loss above and validation scores below. A grounder's arms share their axes."""
    columns = list(dict.fromkeys(stage.family for stage in run.stages())) or ["cloze"]
    with new_figure(2.9 * len(columns), 5.5) as figure:
        axes = figure.subplots(2, len(columns), sharex="col", squeeze=False)
        for stage in run.stages():
            family, arm = stage
            points, color = run.curve(stage), PALETTE[ARMS.index(arm)] if arm else None
            steps, (top, bottom) = [point["step"] for point in points], axes[:, columns.index(family)]
            top.plot(steps, [point["loss"] for point in points], marker=".", color=color)
            for metric in points[0]["validation"]:
                scores = [point["validation"][metric] for point in points]
                bottom.plot(steps, scores, marker=".", color=color, label=arm or metric)
            top.set(title=family, ylabel="training loss")
            bottom.set(xlabel="step", ylabel="validation (%)", ylim=(0, 102))
            bottom.legend(loc="lower right")
        figure.suptitle(f"Preset: {run.preset}")
    return Illustration.of("curves.png", "Learning curves", figure)
