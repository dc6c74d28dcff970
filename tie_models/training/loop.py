"""The one training loop."""

import math
import shutil
import sys
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.state import AcceleratorState
from accelerate.utils import send_to_device
from torch.utils.data import DataLoader, Dataset

from tie_models.data.batches import gpu_data_workers
from tie_models.loading.checkpoints import save_model, saving_to
from tie_models.presets import Schedule
from tie_models.runs import CURVE, History
from tie_models.training.optimizer import learning_rate, make_optimizer
from tie_models.training.options import LoopOptions
from tie_models.training.precision import stage_precision
from tie_models.training.state import Progress, load_state, save_state
from vl_common.console import note, track, warn
from vl_common.errors import UserError
from vl_common.files.folders import write_atomic, write_manifest
from vl_common.files.kinds import CURVE_FILE, TRAINED_STAGE
from vl_common.models.processes import process_group
from vl_common.seeds import Stream, derive_seed
from vl_common.threads import usable_cores

SECONDS_BETWEEN_SAVES = 45.0
"""The time between saves that take up to a second. Longer saves wait longer, so they take 1/45 of the time at most."""
BATCHES_SORTED_TOGETHER = 4
ROUNDS_SORTED_TOGETHER = 4
STEPS_BETWEEN_LOGS = 10

Batch = dict[str, torch.Tensor]


@dataclass
class Task:
    """What a stage hands to the loop."""

    model: Any
    """A `PreTrainedModel` whose output has a `loss`."""
    schedule: Schedule
    examples: int
    batch: Callable[[torch.Tensor], Batch]
    """Makes the model's arguments from example numbers. It may draw from torch's generator, seeded for each step."""
    validate: Callable[[], dict[str, float]]
    """Gives the scores on the validation split, in percent."""
    tokenizer: Any = None
    validations: int = 6
    lengths: Sequence[int] | None = None
    """The length of each example. If given, a batch holds examples of similar length, which saves padding."""
    loss_terms: Callable[[Batch], int] | None = None
    """Counts the terms that a batch's loss is the mean of. It is None when a batch cannot be taken in parts."""
    part_rates: Mapping[str, float] | None = None
    """Learning rates of the modules that do not take the schedule's."""
    decodes_images: bool = False
    """Whether its batches cost so much, beside its model, that even a CPU should prepare them in a second process."""
    scene_sizes: Sequence[int] | None = None
    """The number of objects in each example. If given, a batch holds scenes with about as many."""
    overflows_float16: bool = False
    """Whether its activations can pass float16's range, so that it takes float32 in that precision's place."""


def make_accelerator() -> Accelerator:
    """Make an accelerator with no mixed precision, since the loop sets each stage's own."""
    AcceleratorState._reset_state()  # an earlier trainer's precision would be kept, so every `Trainer` does this too
    unused = DistributedDataParallelKwargs(find_unused_parameters=True)  # ViLT's pooler, for one, gets no gradient
    return Accelerator(cpu=process_group().device == "cpu", mixed_precision="no", kwargs_handlers=[unused])


def labelled_tokens(batch: Batch) -> int:
    """Count the terms of a language model's loss."""
    return int((batch["labels"] != -100).sum())


@lru_cache(maxsize=2)
def _epoch_order(seed: int, epoch: int, examples: int) -> np.ndarray:
    return np.random.default_rng(derive_seed("order", seed, epoch)).permutation(examples)


def batch_numbers(
    seed: int,
    step: int,
    batch_size: int,
    examples: int,
    lengths: Sequence[int] | None = None,
    scene_sizes: Sequence[int] | None = None,
) -> torch.Tensor:
    """Choose a step's examples. They follow from the step alone, so a resumed run keeps its data order.

    With `lengths`, the examples of a round of a few batches are sorted, and then cut into batches. With `scene_sizes`
    too, several rounds are sorted together, and each range of lengths is divided between them by those sizes.
    """
    group = BATCHES_SORTED_TOGETHER if lengths else 1
    rounds = ROUNDS_SORTED_TOGETHER if scene_sizes else 1
    this_round, turn = divmod(step, group)
    window, size = this_round // rounds, rounds * group * batch_size
    epochs, offsets = np.divmod(np.arange(window * size, (window + 1) * size), examples)
    order = [_epoch_order(seed, int(epoch), examples)[offsets[epochs == epoch]] for epoch in np.unique(epochs)]
    numbers = np.concatenate(order).tolist()
    if lengths:
        numbers.sort(key=lengths.__getitem__)
    chosen = Stream("turns", seed, this_round).shuffled(range(group))[turn]
    numbers = numbers[chosen * rounds * batch_size :][: rounds * batch_size]
    if scene_sizes:
        numbers.sort(key=scene_sizes.__getitem__)
    # Each round thus has small scenes and large ones.
    return torch.tensor(numbers).view(rounds, batch_size)[(this_round + chosen) % rounds]


@dataclass
class _StepBatches(Dataset):
    """One process's batch for each step. It follows from the step alone, whichever worker makes it."""

    task: Task
    seed: int
    process: int
    processes: int

    def seed_for(self, step: int) -> int:
        return derive_seed("step", self.seed, step, self.process)

    def __getitem__(self, step: int) -> tuple[Batch, torch.Tensor]:
        """Return the batch, and the generator's state after it, from which the model's dropout goes on."""
        torch.manual_seed(self.seed_for(step))
        task = self.task
        numbers = batch_numbers(
            self.seed, step, task.schedule.batch_size, task.examples, task.lengths, task.scene_sizes
        )
        return task.batch(numbers[self.process :: self.processes]), torch.get_rng_state()


def _batches(
    task: Task, steps: range, seed: int, accelerator: Accelerator, workers: int | None
) -> Generator[Batch, None, None]:
    device = accelerator.device.type
    if sys.platform != "linux":  # a task holds closures, which only a forked worker can inherit
        if workers:
            warn("`data_workers` has no effect, as it needs Linux")
        workers = 0
    elif workers is None and device == "cpu":
        workers = int(task.decodes_images and usable_cores() > accelerator.num_processes)
    elif workers is None:
        workers = gpu_data_workers()
    source = _StepBatches(task, seed, accelerator.process_index, accelerator.num_processes)
    loader = DataLoader(
        source,
        batch_size=None,
        sampler=steps,
        num_workers=workers,
        multiprocessing_context="fork" if workers else None,
        pin_memory=device == "cuda",
    )
    for step, (batch, generator_state) in zip(steps, loader, strict=True):
        torch.manual_seed(source.seed_for(step))  # for the GPU's generator
        torch.set_rng_state(generator_state)
        yield send_to_device(batch, accelerator.device, non_blocking=device == "cuda")


def _backward(
    model: Any, batch: Batch, task: Task, options: LoopOptions, scaler: torch.GradScaler, accelerator: Accelerator
) -> float:
    """Add up the whole batch's gradient, and return its loss. Each part counts by its share of the loss's terms."""
    parts, shares = [batch], [1.0]
    if options.gradient_accumulation > 1 and task.loss_terms:
        pieces = {name: tensor.chunk(options.gradient_accumulation) for name, tensor in batch.items()}
        parts = [dict(zip(pieces, tensors, strict=True)) for tensors in zip(*pieces.values(), strict=True)]
        shares = [task.loss_terms(part) / task.loss_terms(batch) for part in parts]
    total, dtype = 0.0, getattr(torch, str(options.precision))
    for part, share in zip(parts, shares, strict=True):
        with nullcontext() if part is parts[-1] else accelerator.no_sync(model):
            with nullcontext() if dtype == torch.float32 else torch.autocast(accelerator.device.type, dtype):
                loss = share * model(**part)["loss"]
            accelerator.backward(scaler.scale(loss))
        total += loss.item()
    return total


@contextmanager
def _tracking(accelerator: Accelerator, trackers: Sequence[str], folder: Path, schedule: Schedule) -> Iterator[None]:
    """Log a stage as a run of its own in each tracker."""
    accelerator.project_configuration.logging_dir = str(folder.with_name("logs"))
    accelerator.log_with = list(trackers)
    accelerator.init_trackers(folder.name, asdict(schedule))
    try:
        yield
    finally:
        while accelerator.trackers:  # `end_training` would also part the processes
            accelerator.trackers.pop().finish()


def fit(task: Task, folder: Path, accelerator: Accelerator, seed: int, options: LoopOptions) -> None:
    """Train, then save to `folder`, which appears only once it is whole. An interrupted call resumes."""
    schedule, device, main = task.schedule.over(task.examples), accelerator.device, accelerator.is_main_process
    if schedule.batch_size < accelerator.num_processes:
        raise UserError(f"{folder.name} has batches of {schedule.batch_size}: use at most that many processes")
    if main and options.gradient_accumulation > 1 and not task.loss_terms:
        warn(f"gradient accumulation has no effect on {folder.name}, whose loss needs the whole batch at once")
    precision = stage_precision(options.precision, schedule, device)
    if precision == "float16" and task.overflows_float16:
        precision = "float32"
    options = replace(options, precision=precision)

    unfinished = folder.with_name(f".{folder.name}.partial")
    state = unfinished / "state.safetensors"
    optimizer = make_optimizer(task.model.to(device), schedule, task.part_rates, precision)
    progress: Progress = {"step": 0, "seconds": 0.0, "losses": [], "points": []}
    if state.exists():
        progress = load_state(state, task.model, optimizer)
        if main:
            note(f"Resuming {folder.name} at step {progress['step']:,}")
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    progress["ran_in"] = list(dict.fromkeys([*progress.get("ran_in", []), f"{precision} on {hardware}"]))
    # Small gradients would vanish in float16. The scaler enlarges the loss, and skips any step that then overflows.
    scaler = torch.GradScaler(device.type, enabled=precision == "float16")
    if progress.get("scaler"):
        scaler.load_state_dict(progress["scaler"])

    model = accelerator.prepare(task.model).train()
    checks = {math.ceil(schedule.steps * (k + 1) / task.validations) for k in range(task.validations)}
    steps = range(progress["step"], schedule.steps)
    shown = track(steps, f"Training {folder.name}", schedule.steps, steps.start) if main else steps
    batches = _batches(task, steps, seed, accelerator, options.data_workers)
    next_save = time.monotonic() + SECONDS_BETWEEN_SAVES
    with _tracking(accelerator, options.trackers, folder, schedule), closing(batches):
        for step in shown:
            started, rate = time.monotonic(), learning_rate(schedule, step)
            for group in optimizer.param_groups:
                group["lr"] = rate * group["share"]
            loss = _backward(model, next(batches), task, options, scaler, accelerator)
            scaler.unscale_(optimizer)
            accelerator.clip_grad_norm_(model.parameters(), schedule.clip)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            progress["losses"].append(loss)
            progress["step"] = step + 1
            if step % STEPS_BETWEEN_LOGS == 0:
                accelerator.log({"train/loss": loss, "train/learning_rate": rate}, step + 1)
            if main and step + 1 in checks:
                scores = _validate(task, progress, folder.name)
                accelerator.log({f"validation/{metric}": value for metric, value in scores.items()}, step + 1)
            finished = time.monotonic()
            progress["seconds"] += finished - started
            if main and finished >= next_save:
                save_state(state, task.model, optimizer, {**progress, "scaler": scaler.state_dict()})
                took = time.monotonic() - finished
                next_save = time.monotonic() + SECONDS_BETWEEN_SAVES * max(1.0, took)

    if main:
        seconds, ran_in, points = round(progress["seconds"]), progress["ran_in"], progress["points"]
        history = History(schedule=asdict(schedule), seconds=seconds, ran_in=ran_in, points=points)
        _save_stage(task, history, unfinished, folder)
    accelerator.wait_for_everyone()
    accelerator.free_memory()


def _save_stage(task: Task, history: History, unfinished: Path, folder: Path) -> None:
    written = unfinished / "model"
    with saving_to(folder):
        shutil.rmtree(written, ignore_errors=True)  # what a failed attempt left
        save_model(task.model, written, task.tokenizer)
        write_atomic(written / CURVE_FILE, CURVE.dumps(history))
        write_manifest(written, TRAINED_STAGE, {})
        written.rename(folder)
        shutil.rmtree(unfinished)


def _validate(task: Task, progress: Progress, name: str) -> dict[str, float]:
    task.model.eval()
    scores = task.validate()
    task.model.train()
    loss, progress["losses"] = float(np.mean(progress["losses"])), []
    progress["points"].append({"step": progress["step"], "loss": loss, "validation": scores})
    shown = ", ".join(f"{metric} {value:.1f}%" for metric, value in scores.items())
    note(f"{name}, step {progress['step']:,}: loss {loss:.3f}; validation: {shown}")
    return scores
