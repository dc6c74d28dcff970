"""Chooses whatever the user left open, to suit the model and the machine."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from clevr_implicit_builder.outputs.chat_examples import AnswerKind, ChatStyle, Reasoning
from clevr_implicit_builder.scenes.schema import CLEVR
from tie_models.finetuning import smolvlm
from tie_models.finetuning.material import Material
from tie_models.finetuning.options import FinetuneOptions
from vl_common.console import duration
from vl_common.errors import UserError
from vl_common.files.formats import MANIFEST
from vl_common.files.kinds import ADAPTER
from vl_common.models.revisions import ModelVersion, find_file

_USUAL_MINUTES = 60.0
_TURNS_OF_A_KEPT_SCENE = 4
"""How often a scene comes up where its features are kept. Encoding then takes about half of the time."""
_IMAGES_AT_A_TIME_ON_A_CPU = 4


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Every setting of a run. The length is still a wish, which `fit_length` turns into steps."""

    method: str
    reasoning: Reasoning
    answer: AnswerKind
    seed: int
    batch_size: int
    learning_rate: float
    rank: int
    image_size: int | None
    layers: int | None
    """How many of the language model's first layers the adapter keeps, or None if it keeps all."""
    trains_tower: bool
    packs: bool
    """Whether the questions about an image share one row."""
    uses_scaffold: bool
    """Whether `Scaffold` may help, which needs a new adapter and the labels of CLEVR's objects."""
    generations: int | None
    """For GRPO, the replies that are drawn for each question."""
    minutes: float | None
    steps: int | None
    scenes: int | None

    @property
    def style(self) -> ChatStyle:
        """The form of the questions and the answers."""
        return ChatStyle(answer=self.answer, reasoning=self.reasoning, short=True)

    @property
    def keeps_features(self) -> bool:
        """Whether each image goes through the vision tower only once."""
        return self.packs and not self.trains_tower

    def parts(self, processes: int, on_cpu: bool) -> tuple[int, int]:
        """Return the number of parts in which a process takes its images of a step, and the images in each.

        A CPU takes a few at a time, because a whole step would need more memory than a laptop has to spare.
        """
        images = self.batch_size // processes
        most = _IMAGES_AT_A_TIME_ON_A_CPU if on_cpu and self.method == "sft" else images
        size = max(size for size in range(1, most + 1) if images % size == 0)
        return images // size, size


class Pace(NamedTuple):
    """The seconds that this machine takes, as timed before training."""

    phases: Mapping[float, float]
    """The time of a step in each phase of training, by the share of the steps at which that phase ends."""
    image: float
    """The time to encode an image whose features are kept, with the processes sharing that work."""

    def seconds(self, steps: int, done: int = 0) -> float:
        """Return the time of the steps that are left, when `done` of a run's `steps` are finished."""
        ends = [max(done, share * steps) for share in (0, *self.phases)]
        counts = (end - start for start, end in pairwise(ends))
        return sum(count * step for count, step in zip(counts, self.phases.values(), strict=True))


class Length(NamedTuple):
    """How much a run trains."""

    steps: int
    scenes: int


def make_plan(options: FinetuneOptions, model: ModelVersion, material: Material, on_cpu: bool, processes: int) -> Plan:
    """Fill in the options. A run that goes on from one of our adapters keeps that adapter's form of answer."""
    earlier = _earlier_plan(model)
    method, is_smolvlm = options.method or "sft", model.model_type in smolvlm.MODEL_TYPES
    reasoning: Any = options.reasoning or (earlier.get("reasoning", "tie") if material.has_pairs else "none")
    answer: Any = options.answer or earlier.get("answer", "point")
    if reasoning == "tie" and not material.has_pairs:
        raise UserError(f"`reasoning=tie` needs rows that compare a pair, and {options.data} has none")
    if options.image_size and not is_smolvlm:
        raise UserError("`image_size` is only for SmolVLM. Any other model resizes images as its own processor does")
    if options.layers and not is_smolvlm:
        raise UserError("`layers` is only for SmolVLM. Any other model keeps all of its layers")
    if model.has_adapter and (options.rank or options.layers or options.tower):
        raise UserError(f"{model.name} is an adapter, so `rank`, `layers` and `tower` were chosen when it was made")
    batch_size = options.batch_size or {"sft": 8, "grpo": 1}[method] * (1 if on_cpu else 4)
    trains_tower = options.tower == "trained" if options.tower else earlier.get("trains_tower", not on_cpu)
    packs = is_smolvlm and method == "sft"
    uses_scaffold = packs and not model.has_adapter and material.has_pairs and material.schema == CLEVR
    layers = options.layers or earlier.get("layers") or (smolvlm.CPU_LAYERS if on_cpu and uses_scaffold else None)
    return Plan(
        method=method,
        reasoning=reasoning,
        answer=answer,
        seed=options.seed or 0,
        batch_size=processes * math.ceil(batch_size / processes),
        learning_rate=options.learning_rate or {"sft": 3e-3, "grpo": 2e-5}[method],
        rank=options.rank or earlier.get("rank", 16),
        image_size=options.image_size or (smolvlm.usual_image_size(model, on_cpu) if is_smolvlm else None),
        layers=layers if layers and layers < smolvlm.layer_count(model) else None,
        trains_tower=trains_tower,
        packs=packs,
        uses_scaffold=uses_scaffold,
        generations=(4 if on_cpu else 8) if method == "grpo" else None,
        minutes=None if options.steps else options.minutes or _USUAL_MINUTES,
        steps=options.steps,
        scenes=options.scenes,
    )


def _earlier_plan(model: ModelVersion) -> dict[str, Any]:
    """Return the stored plan of an adapter that `tie finetune` made. Any other model has an empty one."""
    manifest = find_file(model.name, MANIFEST) if model.has_adapter else None
    return dict(ADAPTER.read_manifest(manifest.parent)["settings"]["plan"]) if manifest else {}


def fit_length(plan: Plan, pace: Pace, available_scenes: int | None) -> Length:
    """Choose the numbers of steps and of scenes that fill the plan's minutes, unless the user gave them."""
    scenes_a_step = plan.batch_size / (_TURNS_OF_A_KEPT_SCENE if plan.keeps_features else 1)
    steps = plan.steps or max(1, round(60 * (plan.minutes or 0) / (pace.seconds(1) + scenes_a_step * pace.image)))
    scenes = min(plan.scenes or math.ceil(steps * scenes_a_step), steps * plan.batch_size)
    return Length(steps, min(scenes, available_scenes or scenes))


def announcement(plan: Plan, length: Length, pace: Pace, device: str) -> str:
    """Say what was chosen, and how long it will take."""
    reasoning = "TIE's reasoning" if plan.reasoning == "tie" else "no reasoning"
    size = f" of {plan.image_size} pixels" if plan.image_size else ""
    tower = "trained" if plan.trains_tower else "frozen"
    kept = f"The adapter keeps {plan.layers} layers of the language model, and switches off the rest.\n"
    seconds = pace.seconds(length.steps) + length.scenes * pace.image
    return (
        f"{plan.method.upper()} on {device}, with {reasoning} and a {plan.answer} as the answer.\n"
        f"{length.steps:,} steps of {plan.batch_size} images{size}, from {length.scenes:,} scenes. "
        f"LoRA has rank {plan.rank}, and the vision tower is {tower}.\n"
        f"{kept if plan.layers else ''}"
        f"Training takes about {duration(seconds)}. If it is stopped, the same command resumes it."
    )
