"""Trains a student from start to end, or from where an earlier try was stopped."""

import json
import shutil
import sys
import timeit
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from accelerate.utils import send_to_device
from transformers import PrinterCallback

from tie_models.finetuning import smolvlm
from tie_models.finetuning.batches import Batch, Lesson, pixels_of, plain_batch
from tie_models.finetuning.features import FeatureStore
from tie_models.finetuning.lessons import LISTING_SHARE, Course, exchange_of
from tie_models.finetuning.material import Material
from tie_models.finetuning.plan import Length, Pace, Plan, announcement, fit_length
from tie_models.finetuning.progress import Progress, Validation, last_checkpoint, validate, validations
from tie_models.finetuning.student import Student
from tie_models.finetuning.trainers import collator, reward_trainer, supervised_trainer
from vl_common.console import note
from vl_common.errors import UserError
from vl_common.files.folders import write_atomic
from vl_common.models.processes import ProcessGroup

_LENGTH_FILE = "length.json"


class Taught(NamedTuple):
    """What a finished training did."""

    length: Length
    validations: list[Validation]


def teach(student: Student, material: Material, plan: Plan, scratch: Path, group: ProcessGroup) -> Taught:
    """Train the student in place. Every process must call this.

    Args:
        scratch: Holds the features and the checkpoints, from which a stopped run goes on.
    """
    course = Course(material, plan.style, plan.seed, min(plan.batch_size, material.count or plan.batch_size), 0)
    pace = group.gather([_timed_pace(student, course, plan, group.size)])[0]
    length = group.gather([_kept_length(fit_length(plan, pace, material.count), scratch)] if group.is_main else [])[0]
    course = replace(course, scenes=length.scenes, length=length.steps * plan.batch_size)
    checkpoint = last_checkpoint(scratch)
    if group.is_main:
        note(announcement(plan, length, pace, student.network.device.type))
        if checkpoint:
            note(f"Resuming from step {Path(checkpoint).name.partition('-')[2]}")

    if plan.method == "grpo":
        trainer = reward_trainer(student, course, plan, scratch, group.size)
    else:
        features = kept_features(student, course, scratch / "features", group) if plan.keeps_features else None
        trainer = supervised_trainer(student, course, plan, features, scratch, group.size)
    examples = course.validation_examples() if group.is_main else {}
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(Progress(partial(validate, student, examples, plan.reasoning == "tie"), pace, group))
    trainer.train(resume_from_checkpoint=checkpoint)
    return Taught(length, validations(trainer.state.log_history))


def _kept_length(length: Length, scratch: Path) -> Length:
    """Return the length that the first try chose, since a later timing would give another."""
    if not (scratch / _LENGTH_FILE).exists():
        write_atomic(scratch / _LENGTH_FILE, json.dumps(length))
    return Length(*json.loads((scratch / _LENGTH_FILE).read_bytes()))


def _features_of(student: Student, course: Course, scene: int) -> torch.Tensor:
    pixels = pixels_of(student.encoder, [course.material.scene(scene).image])
    with student.autocast():
        return smolvlm.tower_features(student.network, send_to_device(pixels, student.network.device))[0]


def kept_features(student: Student, course: Course, folder: Path, group: ProcessGroup) -> FeatureStore:
    """Encode the scenes that are not encoded yet, after checking that the disk has room for them."""
    store, needed = FeatureStore(folder, course.scenes), 2 * _features_of(student, course, 0).numel() * course.scenes
    room = shutil.disk_usage(folder.parent).free + sum(path.stat().st_size for path in folder.glob("*.safetensors"))
    if needed > room:
        raise UserError(
            f"the features of {course.scenes:,} images need {needed / 1e9:.1f} GB, and the disk has {room / 1e9:.1f} "
            "GB: free some space, or lower `scenes`"
        )
    store.fill(partial(_features_of, student, course), group)
    return store


def _timed_pace(student: Student, course: Course, plan: Plan, processes: int) -> Pace:
    """Time each kind of step without changing a weight, and time the encoding of an image."""
    parts, images = plan.parts(processes, student.on_cpu)
    numbers, image_seconds = range(images), 0.0
    if plan.generations:
        problems = [course.problem(number) for number in numbers] * plan.generations
        lessons = [Lesson(0, problem["images"][0], [exchange_of(problem)]) for problem in problems]
        drawing = _seconds(lambda: student.replies(problems))
        return Pace({1.0: drawing + _seconds(lambda: _rehearse(student, plain_batch(student.encoder, lessons)))}, 0.0)
    features = None
    if plan.keeps_features:
        features = _features_of(student, course, 0).cpu()
        image_seconds = _seconds(lambda: _features_of(student, course, 0).cpu()) / processes
    make_batch = collator(student, plan, None if features is None else lambda _: features)

    def step_seconds(lessons: Course) -> float:
        def batch() -> Batch:
            return make_batch(list(map(lessons.lesson, numbers)))

        preparing, learning = _seconds(batch), _seconds(partial(_rehearse, student, batch()))
        workers = student.data_workers
        return parts * (max(preparing / workers, learning) if workers else preparing + learning)

    listing = replace(course, length=sys.maxsize)
    return Pace({LISTING_SHARE: step_seconds(listing), 1.0: step_seconds(course)}, image_seconds)


def _rehearse(student: Student, batch: Batch) -> None:
    """Work out a batch's gradients, and drop them."""
    batch = send_to_device(batch, student.network.device)
    with student.autocast():
        loss = student.loss(student.model, batch)
    loss.backward()
    loss.item()  # waits for a GPU
    student.model.zero_grad()


def _seconds(job: Callable[[], object]) -> float:
    """Time a job twice, and return the shorter time. The first also pays for fresh memory and for setting up."""
    return min(timeit.repeat(job, number=1, repeat=2))
