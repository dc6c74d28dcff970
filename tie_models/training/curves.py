"""Plots a run's learning curves."""

import io

from matplotlib.figure import Figure

from tie_models.runs import STAGES, Run
from tie_models.training.loop import CURVE
from vl_common.folders import write_atomic


def plot_curves(run: Run) -> None:
    """Write curves.png: the loss above and validation scores below, with the grounders on shared axes."""
    figure = Figure(figsize=(13, 5.5), layout="constrained")
    axes = figure.subplots(2, 4, sharex="col")
    for column, stage in enumerate(STAGES):
        if not run.has(stage):
            continue
        points = CURVE.read(run.stage(stage) / "curve.json")["points"]
        steps, (top, bottom) = [point["step"] for point in points], axes[:, min(column, 3)]
        family, _, arm = stage.partition("-")
        top.plot(steps, [point["loss"] for point in points], marker=".")
        for metric in points[0]["validation"]:
            bottom.plot(steps, [point["validation"][metric] for point in points], marker=".", label=arm or metric)
        top.set(title=family, ylabel="training loss")
        bottom.set(xlabel="step", ylabel="validation (%)", ylim=(0, 102))
        bottom.legend(loc="lower right")
    figure.suptitle(f"Preset: {run.preset}")
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=90)
    write_atomic(run.folder / "curves.png", buffer.getvalue())
