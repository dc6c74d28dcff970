"""Sizes and budgets. Every result names the preset that made it."""

from dataclasses import dataclass, replace

from vl_common.errors import UserError


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch_size: int
    """Over all processes, so that adding processes changes the speed and not the recipe."""
    learning_rate: float
    weight_decay: float = 0.01
    muon: bool = True
    """Whether hidden weight matrices use Muon. Everything else uses AdamW."""


@dataclass(frozen=True)
class Transformer:
    width: int
    layers: int
    heads: int
    feed_forward: int


@dataclass(frozen=True)
class Preset:
    name: str
    detector_width: int
    detector: Schedule
    prompt_model: str | None
    """A pretrained T5, or None for a tiny random one."""
    prompt: Schedule
    cloze_size: Transformer
    cloze: Schedule
    grounder_size: Transformer
    grounder: Schedule
    """The same for every arm: the gain from TIE depends on the budget."""

    def scaled(self, budget: float) -> "Preset":
        """The preset with `budget` times as many steps in every stage."""
        if not 0 < budget <= 1000:
            raise UserError(f"--budget must be above 0 and at most 1000, not {budget}")
        if budget == 1:
            return self
        detector, prompt, cloze, grounder = (
            replace(schedule, steps=max(1, round(schedule.steps * budget)))
            for schedule in (self.detector, self.prompt, self.cloze, self.grounder)
        )
        name = f"{self.name} at {budget:g} of its steps"
        return replace(self, name=name, detector=detector, prompt=prompt, cloze=cloze, grounder=grounder)


CPU = Preset(
    name="cpu",
    detector_width=16,
    detector=Schedule(steps=2800, batch_size=8, learning_rate=4e-3),
    prompt_model="google-t5/t5-small",
    prompt=Schedule(steps=80, batch_size=8, learning_rate=1e-3, weight_decay=0.0, muon=False),
    cloze_size=Transformer(width=64, layers=4, heads=4, feed_forward=128),
    cloze=Schedule(steps=4000, batch_size=96, learning_rate=5e-3),
    grounder_size=Transformer(width=64, layers=2, heads=4, feed_forward=128),
    grounder=Schedule(steps=2200, batch_size=64, learning_rate=5e-3),
)

_TINY = Transformer(width=16, layers=1, heads=2, feed_forward=32)
_BRIEF = Schedule(steps=6, batch_size=4, learning_rate=4e-3)
SMOKE = Preset("smoke", 4, _BRIEF, None, replace(_BRIEF, muon=False), _TINY, _BRIEF, _TINY, _BRIEF)

PRESETS = {preset.name: preset for preset in (CPU, SMOKE)}


def get_preset(preset: str | Preset) -> Preset:
    if isinstance(preset, Preset):
        return preset
    if preset not in PRESETS:
        raise UserError(f"--preset must be {' or '.join(PRESETS)}, not {preset!r}")
    return PRESETS[preset]
