"""What a user asks of a training run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from accelerate.tracking import LOGGER_TYPE_TO_CLASS, get_available_trackers

from clevr_implicit_builder.scenes.vocabulary import KINDS
from clevr_implicit_builder.storage.dataset import read_schema
from tie_models.presets import Preset, get_preset
from tie_models.training.overrides import with_settings
from vl_common.errors import UserError

DEFAULT_DATA = "clevr-implicit"


def _check_at_least(least: int, name: str, value: int | None) -> None:
    if value is not None and value < least:
        raise UserError(f"`{name}` must be {least} or more, not {value}")


@dataclass(frozen=True)
class LoopOptions:
    """How the loop runs. None of it changes the recipe, so a run may resume with other options."""

    gradient_accumulation: int = 1
    data_workers: int | None = None
    report_to: str | Sequence[str] = ()
    precision: str | None = None

    @property
    def trackers(self) -> list[str]:
        """`report_to` may be one text with commas. As in transformers, "none" is no tracker."""
        names = self.report_to.split(",") if isinstance(self.report_to, str) else self.report_to
        return [name for name in (name.strip().lower() for name in names) if name not in ("", "none")]

    def __post_init__(self) -> None:
        _check_at_least(1, "gradient_accumulation", self.gradient_accumulation)
        _check_at_least(0, "data_workers", self.data_workers)
        for name in self.trackers:
            if name not in LOGGER_TYPE_TO_CLASS:
                raise UserError(f"`report_to` must be among {', '.join(LOGGER_TYPE_TO_CLASS)}, not {name!r}")
            if name not in map(str, get_available_trackers()):
                package = "'clevr-implicit[tensorboard]'" if name == "tensorboard" else name
                raise UserError(f"`report_to='{name}'` needs its package: pip install {package}")


@dataclass(frozen=True, kw_only=True)
class RunOptions(LoopOptions):
    """The arguments of `train_tie`, which says what each one means."""

    data: str | Path
    out: Path
    preset: str | Preset | None = None
    settings: Mapping[str, Any] | None = None
    budget: float = 1.0
    config: str = "default"
    seed: int = 0
    grounder: str | Sequence[str] | None = None
    workers: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_at_least(1, "workers", self.workers)
        if self.config not in ("default", *KINDS):
            raise UserError(f"`config` must be default, same or different, not {self.config!r}")

    @property
    def data_is_to_be_built(self) -> bool:
        return str(self.data) == DEFAULT_DATA and not Path(self.data).exists()

    def changed_preset(self) -> Preset:
        """Return the named preset, or the one that suits the dataset, with the user's settings and budget."""
        for_photographs = not (self.preset or self.data_is_to_be_built) and read_schema(self.data).photographs
        preset = get_preset(self.preset or ("photographs" if for_photographs else "cpu"))
        return with_settings(preset, self.settings or {}).scaled(self.budget)
