"""`tie train` and `tie reproduce`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from hub_cards.options import Public, PushToHub, publisher
from tie_models.presets import get_preset
from tie_models.reproduction.planning import chosen_seeds, study_jobs
from tie_models.training.jobs import jobs_for
from tie_models.training.options import RunOptions
from tie_models.training.overrides import SettingValue, parse_assignments, read_settings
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

    def _settings(self) -> dict[str, SettingValue]:
        """Gather the changes to the preset. A flag overrules the file, and --set overrules both."""
        flags = {"learning_rate": self.learning_rate, "batch_size": self.batch_size, "steps": self.steps}
        for_every_stage = {name: value for name, value in flags.items() if value is not None}
        from_file = read_settings(self.settings) if self.settings else {}
        kept = {key: value for key, value in from_file.items() if key.rpartition(".")[2] not in for_every_stage}
        return {**kept, **for_every_stage, **parse_assignments(self.set or [])}

    def run_options(self, preset: str | None, data: str, out: Path, config: str = "default") -> RunOptions:
        """Check the flags, and turn them into the options of a run."""
        chosen = get_preset(preset or "cpu").with_cloze_model(self.cloze_model) if preset or self.cloze_model else None
        return RunOptions(
            data=data,
            out=out,
            config=config,
            preset=chosen,
            settings=self._settings(),
            seed=self.seed or 0,
            budget=1.0 if self.budget is None else self.budget,
            grounder=self.grounder,
            workers=self.workers,
            precision=self.precision,
            gradient_accumulation=1 if self.gradient_accumulation is None else self.gradient_accumulation,
            data_workers=self.data_workers,
            report_to=self.report_to or (),
        )


@with_model_options
def train(
    preset: Annotated[
        str | None, typer.Option(help="cpu, pretrained, photographs, paper or smoke. The default suits the dataset.")
    ] = None,
    data: Data = "clevr-implicit",
    out: Out = Path("runs/tie"),
    stage: Annotated[
        str | None,
        typer.Option(
            help="Train only this: detector, prompt, cloze, a grounder such as mdetr-tie, or several as mdetr, vltvg, "
            "grounding or general. `report` only scores."
        ),
    ] = None,
    config: Annotated[str, typer.Option(help="`same` or `different` trains on that subset alone.")] = "default",
    push_to_hub: PushToHub = None,
    public: Public = False,
    *,
    flags: TrainingFlags,
) -> None:
    """Train every stage of TIE, then print its scores. Run it again to resume."""
    options = flags.run_options(preset, data, out, config)
    jobs = jobs_for(stage, options.asked_preset, options.custom_grounders)
    publish = publisher(push_to_hub, "model", public)

    from tie_models.scoreboard.report import results_markdown
    from tie_models.training.run import train_with

    if results := train_with(options, jobs):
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
    options, numbers = flags.run_options(preset, data, out), parse_list(seeds, int, "--seeds")
    all_seeds = chosen_seeds(options.seed, numbers if "," in seeds else numbers[0])
    jobs = study_jobs(options)

    from tie_models.reproduction.study import run_study

    if report := run_study(options, jobs, all_seeds):
        print(f"Open {report}")
