"""`tie train` and `tie reproduce`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from hub_cards.options import Public, PushToHub, publisher
from tie_models.presets import get_preset
from tie_models.training.overrides import parse_assignments, read_settings
from vl_common.console import note, parse_list
from vl_common.models.options import flag, with_model_options
from vl_common.models.processes import process_group

Data = Annotated[str, typer.Option(help="The dataset. The default one is built if it is missing.")]
Out = Annotated[Path, typer.Option(help="The run's folder. Stages that it already holds are kept.")]
_RECIPE, _RUNNING = "The recipe", "How it runs"


@dataclass(frozen=True, kw_only=True)
class TrainingFlags:
    """The flags that both commands take."""

    seed: int | None = flag(_RECIPE, int, "By default 0.")
    budget: float | None = flag(_RECIPE, float, "Multiplies every stage's steps.")
    learning_rate: float | None = flag(_RECIPE, float, "For every stage. --set changes a single one.")
    batch_size: int | None = flag(_RECIPE, int, "For every stage, over all processes.")
    steps: int | None = flag(_RECIPE, int, "For every stage.")
    set: list[str] | None = flag(_RECIPE, list[str], "One setting, such as small.grounder.width=128.", "KEY=VALUE")
    settings: Path | None = flag(_RECIPE, Path, "A file of such settings. Flags overrule it.", "YAML")
    cloze_model: str | None = flag(_RECIPE, str, "Another ViLT for the paper preset to start from.")
    grounder: list[str] | None = flag(_RECIPE, list[str], "Your own, to train beside ours.", "FILE.py:CLASS")
    workers: int | None = flag(_RUNNING, int, "Stages to train at a time on a CPU. The default suits its cores.")
    precision: str | None = flag(_RUNNING, str, "float32, bfloat16 or float16. The default suits the device.")
    gradient_accumulation: int | None = flag(_RUNNING, int, "Take each batch in this many parts, to save memory.")
    data_workers: int | None = flag(_RUNNING, int, "Processes that prepare batches. The default suits the device.")
    report_to: str | None = flag(_RUNNING, str, "Trackers, such as tensorboard. Local ones write to OUT/logs.")

    def arguments(self, preset: str | None) -> dict[str, Any]:
        """Return the flags that were given, as arguments of `train_tie` or `reproduce`."""
        given = {name: value for name, value in vars(self).items() if value is not None}
        for_every_stage = {name: given.pop(name) for name in ("learning_rate", "batch_size", "steps") if name in given}
        from_file = read_settings(self.settings) if self.settings else {}
        kept = {key: value for key, value in from_file.items() if key.rpartition(".")[2] not in for_every_stage}
        given["settings"] = kept | for_every_stage | parse_assignments(given.pop("set", []))
        if preset or self.cloze_model:
            given["preset"] = get_preset(preset or "cpu").with_cloze_model(given.pop("cloze_model", None))
        return given


@with_model_options
def train(
    preset: Annotated[
        str | None, typer.Option(help="cpu, pretrained, photographs, paper or smoke. The default suits the dataset.")
    ] = None,
    data: Data = "clevr-implicit",
    out: Out = Path("runs/tie"),
    stage: Annotated[
        str | None,
        typer.Option(help="Only detector, prompt, cloze, grounding, mdetr, vltvg, one such as mdetr-tie, or report."),
    ] = None,
    config: Annotated[str, typer.Option(help="`same` or `different` trains on that subset alone.")] = "default",
    push_to_hub: PushToHub = None,
    public: Public = False,
    *,
    flags: TrainingFlags,
) -> None:
    """Train every stage of TIE, then print its scores. Run it again to resume."""
    arguments, publish = flags.arguments(preset), publisher(push_to_hub, "model", public)

    from tie_models.scoreboard.report import results_markdown
    from tie_models.training.run import train_tie

    if results := train_tie(data, out, stage=stage, config=config, **arguments):
        print(results_markdown(results))
        note(f"Predictions and scores are in {out / 'results'}, and the curves in {out / 'curves.png'}.")
    if process_group().is_main:
        publish(out)


@with_model_options
def reproduce(
    preset: Annotated[str, typer.Option(help="cpu, pretrained, paper or smoke.")] = "cpu",
    data: Data = "clevr-implicit",
    out: Out = Path("runs/tie"),
    seeds: Annotated[
        str, typer.Option(help="How many seeds the headline has, or a list such as 0,1,2. Others go to OUT-seed-N.")
    ] = "1",
    *,
    flags: TrainingFlags,
) -> None:
    """Run the paper's experiments and our controls, and write their tables and figures. Run it again to resume."""
    arguments, numbers = flags.arguments(preset), parse_list(seeds, int, "--seeds")

    from tie_models.reproduction import study

    if report := study.reproduce(data, out, seeds=numbers if "," in seeds else numbers[0], **arguments):
        print(f"Open {report}")
