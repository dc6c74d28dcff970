"""Plots a run's learning curves."""

from matplotlib.figure import Figure

from tie_models.runs import ARMS, STAGES, TrainingRun
from vl_common.outputs.documents import Illustration


def plot_curves(run: TrainingRun) -> Illustration:
    """The loss above and validation scores below. A grounder's arms share their axes."""
    stages = [stage for stage in STAGES if run.has(stage)]
    columns = list(dict.fromkeys(stage.partition("-")[0] for stage in stages)) or ["cloze"]
    figure = Figure(figsize=(2.9 * len(columns), 5.5), layout="constrained")
    axes = figure.subplots(2, len(columns), sharex="col", squeeze=False)
    for stage in stages:
        family, _, arm = stage.partition("-")
        points, color = run.curve(stage), f"C{ARMS.index(arm)}" if arm else None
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
