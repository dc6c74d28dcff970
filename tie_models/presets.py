"""The presets: named sets of model sizes and training budgets. Every result names the preset that made it."""

import math
from dataclasses import dataclass, field, replace

from vl_common.errors import UserError

ALIAS = "alias"
"""In a field's metadata, the key that manifests store it under. A user's settings may give either name."""


@dataclass(frozen=True)
class Schedule:
    """How long and how fast one stage trains."""

    steps: int
    """The number of updates. It is ignored when there are `epochs`."""
    batch_size: int
    """The rows in one update, over all processes, so that adding processes changes the speed and not the recipe."""
    learning_rate: float
    weight_decay: float = 0.01
    muon: bool = True
    """Whether hidden weight matrices use Muon. Everything else uses AdamW."""
    epochs: float = 0
    clip: float = 1.0
    """The largest norm that the gradient may have."""
    cpu_bfloat16: bool = False
    """Whether the stage trains in mixed precision on a CPU that has bfloat16 instructions."""

    def scaled(self, budget: float) -> "Schedule":
        """Return the schedule with `budget` times as many steps."""
        return replace(self, steps=max(1, round(self.steps * budget)), epochs=self.epochs * budget)

    def over(self, examples: int) -> "Schedule":
        """Return the schedule with its epochs counted in steps, for this many examples."""
        return replace(self, steps=math.ceil(self.epochs * examples / self.batch_size)) if self.epochs else self


@dataclass(frozen=True)
class Transformer:
    """The size of a small transformer."""

    width: int
    layers: int
    heads: int
    feed_forward: int


@dataclass(frozen=True)
class SmallModels:
    """A detector, and a cloze model and grounders that are small enough for a CPU because they read its tokens."""

    detector_width: int
    detector: Schedule
    cloze: Transformer
    grounder: Transformer
    few_images: bool = False
    """Whether the detector's images are shifted and mirrored, and crowded images and rare values come up more."""
    synthetic_rows: int = field(default=0, metadata={ALIAS: "dealt_rows"})
    """The number of synthetic rows that the cloze model and the grounders train on. At 0 they use the dataset's."""
    sorts_scenes: bool = False
    """Whether a batch's scenes have about as many objects, which saves padding."""
    detector_backbone: str | None = field(default=None, metadata={ALIAS: "backbone"})
    """A pretrained ResNet for the detector. With one, no stage reads any label but the cloze words and the referent."""
    detector_backbone_rate: float = field(default=0.0, metadata={ALIAS: "backbone_rate"})
    """The learning rate of that ResNet. At 0 it is frozen, and its features are cached."""
    word_embeddings: str | None = None
    """A pretrained language model, from whose word embeddings those of the cloze model and the grounders start."""


@dataclass(frozen=True)
class GeneralModels:
    """The three `general` stages, which make up the published model and stand in none of the paper's tables."""

    word_vectors: str | None
    """The pretrained sentence encoder that gives the word tagger its vectors, or None for random ones."""
    prompt: Schedule
    cloze: Schedule
    grounder: Schedule
    """With `cloze`, the training that is added to that of the stages `cloze` and `mdetr-tie`."""
    crowded_rows: int
    """The number of generated rows about crowded scenes that the cloze model learns from, beside the dataset's. The
    grounder gets a third as many, since it asks several questions about each."""

    def scaled(self, budget: float) -> "GeneralModels":
        """Return these settings with `budget` times as many steps in every stage."""
        prompt, cloze, grounder = (each.scaled(budget) for each in (self.prompt, self.cloze, self.grounder))
        return replace(self, prompt=prompt, cloze=cloze, grounder=grounder)


@dataclass(frozen=True)
class PartRates:
    """The learning rates of a full-size grounder's pretrained parts. None means the rate of its schedule."""

    vision_backbone: float | None = field(default=None, metadata={ALIAS: "backbone"})
    encoder: float | None = None
    text_encoder: float | None = None


@dataclass(frozen=True)
class FullSizeModels:
    """The pretrained models, as Hub names or folders, from which the paper's models start. These read pixels."""

    cloze: str = "dandelin/vilt-b32-mlm"
    detr: str = "facebook/detr-resnet-50"
    mdetr_text: str = "FacebookAI/roberta-base"
    vltvg_text: str = "google-bert/bert-base-uncased"
    mdetr_rates: PartRates = PartRates()
    vltvg_rates: PartRates = PartRates()
    vision_backbone: str | None = None
    """A model that `AutoBackbone` builds, for the grounders to use in place of the backbone of `detr`."""


@dataclass(frozen=True)
class Preset:
    """Everything that decides how a run's models are built and trained. It has either `small` or `full_size` models.

    A manifest lacks any field that is younger than its run. So a new field's default must leave training as it was.
    """

    name: str
    prompt_model: str | None
    """A pretrained T5, or None for a tiny random one."""
    prompt: Schedule
    cloze: Schedule
    grounder: Schedule
    """The schedule of every grounder on every text. They share one, since the gain from TIE depends on the budget."""
    small: SmallModels | None = None
    full_size: FullSizeModels | None = field(default=None, metadata={ALIAS: "pretrained"})
    rule_prompts: bool = False
    """Whether rules design the prompts, so that no T5 is trained."""
    grounders: tuple[str, ...] | None = None
    """The names of the grounders that a whole run trains, if not all six."""
    general: GeneralModels | None = None

    @property
    def trains_general_stages(self) -> bool:
        """Whether a whole run trains the general stages. Settings for no download or for fewer labels rule them out."""
        return bool(self.general) and not (self.rule_prompts or self.learns_from_referents or self.grounders)

    @property
    def synthetic_rows(self) -> int:
        return self.small.synthetic_rows if self.small else 0

    @property
    def learns_from_referents(self) -> bool:
        """Whether its detector learns from referents alone, and not from every object's labels."""
        return bool(self.small and self.small.detector_backbone)

    def scaled(self, budget: float) -> "Preset":
        """Return the preset with `budget` times as many steps in every stage."""
        if not 0 < budget <= 1000:
            raise UserError(f"`budget` must be above 0 and at most 1000, not {budget}")
        if budget == 1:
            return self
        return replace(
            self,
            name=f"{self.name} at {budget:g} of its steps",
            prompt=self.prompt.scaled(budget),
            cloze=self.cloze.scaled(budget),
            grounder=self.grounder.scaled(budget),
            small=self.small and replace(self.small, detector=self.small.detector.scaled(budget)),
            general=self.general and self.general.scaled(budget),
        )

    def with_cloze_model(self, name: str | None) -> "Preset":
        """Return the preset with another pretrained ViLT, if one is named."""
        if name is None:
            return self
        if not self.full_size:
            raise UserError(f"`cloze_model` is for the paper preset; {self.name} trains its own from scratch")
        shown = f"{self.name} with another ViLT"
        return replace(self, name=shown, full_size=replace(self.full_size, cloze=name))


MODEL_SETTINGS = (
    "prompt_model",
    "general.word_vectors",
    *(f"small.{name}" for name in ("detector_backbone", "word_embeddings")),
    *(f"full_size.{name}" for name in ("cloze", "detr", "mdetr_text", "vltvg_text", "vision_backbone")),
)
"""The settings that name a pretrained model."""

_T5, _MINILM = "google-t5/t5-small", "sentence-transformers/all-MiniLM-L6-v2"
_PROMPT = Schedule(steps=300, batch_size=8, learning_rate=7e-4, weight_decay=0.0, muon=False, cpu_bfloat16=True)
_CPU_MODELS = SmallModels(
    detector_width=16,
    detector=Schedule(steps=3400, batch_size=8, learning_rate=4e-3, cpu_bfloat16=True),
    cloze=Transformer(width=64, layers=4, heads=4, feed_forward=128),
    grounder=Transformer(width=64, layers=2, heads=4, feed_forward=128),
    sorts_scenes=True,
)
CPU = Preset(
    name="cpu",
    prompt_model=_T5,
    prompt=replace(_PROMPT, steps=200),
    cloze=Schedule(steps=4000, batch_size=96, learning_rate=5e-3),
    grounder=Schedule(steps=1400, batch_size=128, learning_rate=2.5e-3, cpu_bfloat16=True),
    small=_CPU_MODELS,
    general=GeneralModels(
        word_vectors=_MINILM,
        prompt=Schedule(steps=1500, batch_size=64, learning_rate=5e-3, weight_decay=0.1),
        cloze=Schedule(steps=2400, batch_size=96, learning_rate=3e-3),
        grounder=Schedule(steps=1000, batch_size=128, learning_rate=2e-3, cpu_bfloat16=True),
        crowded_rows=50_000,
    ),
)

PRETRAINED = replace(
    CPU,
    name="pretrained",
    small=replace(
        _CPU_MODELS,
        detector=Schedule(steps=2500, batch_size=16, learning_rate=4e-3, weight_decay=0.05),
        detector_backbone="microsoft/resnet-50",
        word_embeddings=_MINILM,
    ),
    general=None,
)

# §4.1. It gives no settings for T5, and no weight decay for ViLT.
# The clipping and the pretrained parts' rates are those of each grounder's official code.
PAPER = Preset(
    name="paper",
    prompt_model=_T5,
    prompt=_PROMPT,
    cloze=Schedule(steps=0, epochs=70, batch_size=32, learning_rate=1e-4, muon=False),
    grounder=Schedule(steps=0, epochs=60, batch_size=16, learning_rate=1e-4, weight_decay=1e-5, muon=False, clip=0.1),
    full_size=FullSizeModels(
        mdetr_rates=PartRates(vision_backbone=1e-5, text_encoder=5e-5),
        vltvg_rates=PartRates(vision_backbone=1e-5, encoder=1e-5, text_encoder=1e-5),
    ),
)

# A few hundred photographs give too few rows to learn from, but enough boxes.
PHOTOGRAPHS = Preset(
    name="photographs",
    prompt_model=_T5,
    prompt=_PROMPT,
    cloze=Schedule(steps=2500, batch_size=64, learning_rate=5e-3),
    grounder=Schedule(steps=2500, batch_size=64, learning_rate=3e-3),
    small=SmallModels(
        detector_width=16,
        detector=Schedule(steps=3400, batch_size=6, learning_rate=4e-3, cpu_bfloat16=True),
        cloze=Transformer(width=64, layers=3, heads=4, feed_forward=128),
        grounder=Transformer(width=64, layers=2, heads=4, feed_forward=128),
        few_images=True,
        synthetic_rows=20_000,
    ),
    rule_prompts=True,
    grounders=("mdetr-implicit", "mdetr-tie"),
)

_TINY = Transformer(width=16, layers=1, heads=2, feed_forward=32)
_BRIEF = Schedule(steps=6, batch_size=4, learning_rate=4e-3)
SMOKE = Preset("smoke", None, replace(_BRIEF, muon=False), _BRIEF, _BRIEF, SmallModels(4, _BRIEF, _TINY, _TINY))

PRESETS = {preset.name: preset for preset in (CPU, PRETRAINED, PAPER, PHOTOGRAPHS, SMOKE)}


def get_preset(preset: str | Preset) -> Preset:
    """Return the preset with this name. A `Preset` is returned as it is."""
    if isinstance(preset, Preset):
        return preset
    if preset not in PRESETS:
        raise UserError(f"`preset` must be one of {', '.join(PRESETS)}, not {preset!r}")
    return PRESETS[preset]
