"""Sets up trl's trainers for the two methods. The training loop, its checkpoints and its processes are trl's."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer

from clevr_implicit_builder.outputs.chat_examples import ChatExample
from tie_models.finetuning import smolvlm
from tie_models.finetuning.batches import Batch, Lesson, Packer, plain_batch
from tie_models.finetuning.features import FeatureStore
from tie_models.finetuning.lessons import Course
from tie_models.finetuning.optimizer import AdapterOptimizer
from tie_models.finetuning.plan import Plan
from tie_models.finetuning.student import REPLY_TOKENS, Student
from tie_models.scoreboard.measures.reward import box_reward, cloze_reward
from vl_common.models.local.whole_image import padded_to_square

_WHITENED_COMPONENTS = 384
_CONNECTOR_RATE = 3
"""The learning rate of the whitened connector, as a multiple of LoRA's."""
_PARAMETERS_THAT_NEED_CHECKPOINTING = 1e9


class _WithoutTelemetry:
    def _send_telemetry(self) -> None:
        """Send nothing. trl would tell the Hub of each run, and of the machine that it runs on."""


class LessonTrainer(_WithoutTelemetry, SFTTrainer):
    """trl's `SFTTrainer`, on our batches and with our loss."""

    student: Student

    def compute_loss(self, model: Any, inputs: Batch, *_: Any, **__: Any) -> torch.Tensor:
        return self.student.loss(model, inputs)


class RewardTrainer(_WithoutTelemetry, GRPOTrainer):
    """trl's `GRPOTrainer`."""

    student: Student

    def _generate_and_score_completions(self, inputs: Any) -> Any:
        with self.student.autocast():  # a 16-bit model cannot run its adapter's float32 weights without it
            return super()._generate_and_score_completions(inputs)


def collator(student: Student, plan: Plan, features: Callable[[int], torch.Tensor] | None) -> Callable[..., Batch]:
    """Return the function that makes a batch of some lessons, in the fastest way that the model allows."""
    make_batch = Packer(student.encoder, features) if plan.packs else partial(plain_batch, student.encoder)
    if scaffold := student.scaffold:
        return lambda lessons: Batch(**make_batch(lessons), hints=scaffold.hints(lessons))
    return make_batch


def supervised_trainer(
    student: Student, course: Course, plan: Plan, features: FeatureStore | None, folder: Path, processes: int
) -> LessonTrainer:
    """Return the trainer that teaches the course's written answers, and keeps its checkpoints in `folder`."""
    make_batch = collator(student, plan, features)

    def collate(rows: Sequence[Mapping[str, int]]) -> Batch:
        lessons: list[Lesson] = [course.lesson(row["number"]) for row in rows]
        return make_batch(lessons)

    parts, images = plan.parts(processes, student.on_cpu)
    config = SFTConfig(
        **_shared_settings(student, course, plan, folder),
        per_device_train_batch_size=images,
        gradient_accumulation_steps=parts,
        dataloader_num_workers=student.data_workers,
        dataloader_multiprocessing_context="fork" if student.data_workers else None,
        train_sampling_strategy="sequential",
        dataset_kwargs={"skip_prepare_dataset": True},
        max_length=None,
    )
    trainer = LessonTrainer(
        student.model,
        config,
        data_collator=collate,
        train_dataset=Dataset.from_dict({"number": range(course.length)}),
        processing_class=student.encoder.processor,
        optimizers=(_optimizer(student, plan, features), None),
    )
    trainer.student = student
    return trainer


def _optimizer(student: Student, plan: Plan, features: FeatureStore | None) -> AdapterOptimizer:
    weights = [weight for weight in student.model.parameters() if weight.requires_grad]
    connector = smolvlm.connector(student.network).weight if features else None
    if features is None or connector is None or not connector.requires_grad:
        return AdapterOptimizer(weights, plan.learning_rate)
    optimizer = AdapterOptimizer([weight for weight in weights if weight is not connector], plan.learning_rate)
    optimizer.add_whitened(connector, features.whitening(_WHITENED_COMPONENTS), _CONNECTOR_RATE * plan.learning_rate)
    return optimizer


def reward_trainer(student: Student, course: Course, plan: Plan, folder: Path, processes: int) -> RewardTrainer:
    """Return the trainer that rewards a right answer, and with TIE's reasoning the right values too."""

    def problem(number: int) -> ChatExample:
        example = course.problem(number)
        if student.encoder.square == "padded":  # scoring pads it too, and the processor does not
            example["images"] = [padded_to_square(example["images"][0], student.encoder.images.image_mean)]
        return example

    def problems(rows: Mapping[str, Sequence[int]]) -> dict[str, list[object]]:
        examples: list[Mapping[str, object]] = list(map(problem, rows["number"]))
        return {name: [example[name] for example in examples] for name in examples[0] if name != "completion"}

    generations = plan.generations or 1
    config = GRPOConfig(
        **_shared_settings(student, course, plan, folder),
        per_device_train_batch_size=plan.batch_size // processes * generations,
        num_generations=generations,
        max_completion_length=REPLY_TOKENS,
        shuffle_dataset=False,
    )
    trainer = RewardTrainer(
        student.model,
        reward_funcs=[box_reward, cloze_reward] if plan.reasoning == "tie" else [box_reward],
        args=config,
        train_dataset=Dataset.from_dict({"number": range(course.length)}).with_transform(problems),
        processing_class=student.encoder.processor,
    )
    trainer.student = student
    return trainer


def _shared_settings(student: Student, course: Course, plan: Plan, folder: Path) -> dict[str, object]:
    """Return the settings of both trainers. The learning rate rises briefly, holds, and then falls to 0."""
    steps = course.length // plan.batch_size
    return {
        "output_dir": str(folder),
        "max_steps": steps,
        "seed": plan.seed,
        "learning_rate": plan.learning_rate,
        "lr_scheduler_type": "warmup_stable_decay",
        "warmup_steps": steps // 50,
        "lr_scheduler_kwargs": {"num_decay_steps": math.ceil(0.4 * steps), "decay_type": "linear"},
        "use_cpu": student.on_cpu,
        "bf16": student.mixed_precision == torch.bfloat16,
        "fp16": student.mixed_precision == torch.float16,
        "activation_checkpointing": student.network.num_parameters() > _PARAMETERS_THAT_NEED_CHECKPOINTING,
        "ddp_find_unused_parameters": bool(plan.layers) or not plan.packs,
        "dataloader_pin_memory": not student.on_cpu,
        "remove_unused_columns": False,
        "logging_steps": 1,
        "save_strategy": "no",  # `Progress` asks for each checkpoint
        "save_total_limit": 2,
        "disable_tqdm": True,
        "report_to": "none",
    }
