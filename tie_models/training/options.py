"""What a user asks of a training run. This file imports no heavy library, so that a bad option is refused quickly."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from clevr_implicit_builder.expressions.kinds import COMPARISON_KINDS
from tie_models.presets import Preset, get_preset
from tie_models.runs import by_family
from tie_models.training.overrides import SettingValue, changed_keys, with_settings
from vl_common.errors import UserError

DEFAULT_DATA, DEFAULT_OUT = "clevr-implicit", "runs/tie"
PRECISIONS = ("float32", "bfloat16", "float16")


def _check_at_least(least: int, name: str, value: int | None) -> None:
    if value is not None and value < least:
        raise UserError(f"`{name}` must be {least} or more, not {value}")


def _check_tracker(name: str) -> None:
    from accelerate.tracking import LOGGER_TYPE_TO_CLASS, get_available_trackers

    if name not in LOGGER_TYPE_TO_CLASS:
        raise UserError(f"`report_to` must be among {', '.join(LOGGER_TYPE_TO_CLASS)}, not {name!r}")
    if name not in map(str, get_available_trackers()):
        package = "'clevr-implicit[tensorboard]'" if name == "tensorboard" else name
        raise UserError(f"`report_to='{name}'` needs its package: pip install {package}")


def check_precision(precision: str | None) -> None:
    if precision not in (None, *PRECISIONS):
        raise UserError(f"`precision` must be one of {', '.join(PRECISIONS)}, not {precision!r}")


@dataclass(frozen=True)
class LoopOptions:
    """How the training loop runs. None of it changes the recipe, so a run may resume with other values."""

    gradient_accumulation: int = 1
    data_workers: int | None = None
    report_to: str | Sequence[str] = ()
    precision: str | None = None

    @property
    def trackers(self) -> list[str]:
        """The names in `report_to`, which may be one text with commas. As in transformers, "none" is no tracker."""
        names = self.report_to.split(",") if isinstance(self.report_to, str) else self.report_to
        return [name for name in (name.strip().lower() for name in names) if name not in ("", "none")]

    def __post_init__(self) -> None:
        _check_at_least(1, "gradient_accumulation", self.gradient_accumulation)
        _check_at_least(0, "data_workers", self.data_workers)
        check_precision(self.precision)
        for name in self.trackers:
            _check_tracker(name)


@dataclass(frozen=True, kw_only=True)
class RunOptions(LoopOptions):
    """The arguments of `train_tie`, which says what each one means."""

    data: str | Path
    out: Path
    preset: str | Preset | None = None
    settings: Mapping[str, SettingValue] | None = None
    budget: float = 1.0
    config: str = "default"
    seed: int = 0
    grounder: str | Sequence[str] | None = None
    workers: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_at_least(1, "workers", self.workers)
        if self.config not in ("default", *COMPARISON_KINDS):
            raise UserError(f"`config` must be one of default, {', '.join(COMPARISON_KINDS)}, not {self.config!r}")

    @property
    def data_is_to_be_built(self) -> bool:
        return str(self.data) == DEFAULT_DATA and not Path(self.data).exists()

    @property
    def custom_grounders(self) -> dict[str, str]:
        """By family, the `file.py:Class` of each grounder of the user's own."""
        return by_family(self.grounder)

    @cached_property
    def _named_preset(self) -> Preset:
        """The preset that was named, or else the one that suits the dataset."""
        if self.preset or self.data_is_to_be_built:
            return get_preset(self.preset or "cpu")
        from clevr_implicit_builder.storage.dataset import read_schema

        return get_preset("photographs" if read_schema(self.data).photographs else "cpu")

    @cached_property
    def asked_preset(self) -> Preset:
        """The preset with the user's settings and budget."""
        return with_settings(self._named_preset, self.settings or {}).scaled(self.budget)

    @property
    def changed_settings(self) -> list[str]:
        """The keys of the settings that the user chose, even where they chose the preset's own value."""
        return changed_keys(self._named_preset, self.settings or {})
