"""Follows a trainer: it says how far training is, validates the model, and asks for checkpoints."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from transformers import TrainerCallback

from clevr_implicit_builder.outputs.chat_examples import ChatExample
from tie_models.finetuning.plan import Pace
from tie_models.finetuning.student import Student
from tie_models.scoreboard.measures.reward import box_reward, cloze_reward
from vl_common.console import SECONDS_BETWEEN_LOG_LINES, duration, note
from vl_common.errors import UserError
from vl_common.models.processes import ProcessGroup

SECONDS_BETWEEN_CHECKPOINTS = 120.0
_VALIDATIONS, _FEWEST_STEPS_BETWEEN_VALIDATIONS = 4, 50
_WHOLE = "whole"
"""An empty file that marks a checkpoint which was written to its end."""
_HIT = 0.5


class Validation(NamedTuple):
    """The model's scores at one step, in percent."""

    step: int
    scores: dict[str, float]


def validate(student: Student, examples: Mapping[str, Sequence[ChatExample]], reasons: bool, step: int) -> Validation:
    """Score the model on each list of examples. If it `reasons`, also score the values that it names."""
    scores = {}
    for name, some in examples.items():
        columns: Any = {column: [example[column] for example in some] for column in some[0]}  # type: ignore[literal-required]
        replies = student.replies(some)
        scores[name] = 100 * fmean(reward >= _HIT for reward in box_reward(completions=replies, **columns))
        values = [reward for reward in cloze_reward(completions=replies, **columns) if reward is not None]
        if reasons and values:
            scores["values named"] = 100 * fmean(values)
    return Validation(step, scores)


def last_checkpoint(folder: Path) -> str | None:
    """Return the latest whole checkpoint in a trainer's folder, or None."""
    whole = [marker.parent for marker in folder.glob(f"checkpoint-*/{_WHOLE}")]
    return str(max(whole, key=lambda path: int(path.name.partition("-")[2]))) if whole else None


def validations(log: Sequence[Mapping[str, Any]]) -> list[Validation]:
    """Return the validations in a trainer's `log_history`."""
    return [Validation(**entry["validation"]) for entry in log if "validation" in entry]


class Progress(TrainerCallback):
    """The trainer's one callback.

    Args:
        score: Validates the model after a step. Only the main process calls it.
        pace: Says how much longer a later step takes than an earlier one.
        group: The processes that train.
    """

    def __init__(self, score: Callable[[int], Validation], pace: Pace, group: ProcessGroup) -> None:
        self._score, self._pace, self._group = score, pace, group
        self._recent: list[float] = []

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._last_line = self._last_checkpoint = time.monotonic()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        step, steps = state.global_step, state.max_steps
        between = max(math.ceil(steps / _VALIDATIONS), _FEWEST_STEPS_BETWEEN_VALIDATIONS)
        if self._group.is_main and (step % between == 0 or step == steps):
            start, validation = time.monotonic(), self._score(step)
            self._last_line += time.monotonic() - start  # so that the time left is worked out from steps alone
            state.log_history.append({"step": step, "validation": validation._asdict()})
            scores = ", ".join(f"{name} {score:.0f}%" for name, score in validation.scores.items())
            note(f"Step {step:,}, validation: {scores}")
        is_due = time.monotonic() - self._last_checkpoint >= SECONDS_BETWEEN_CHECKPOINTS or step == steps
        control.should_save = self._group.gather([is_due])[0]

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._group.wait_for_everyone()
        Path(args.output_dir, f"checkpoint-{state.global_step}", _WHOLE).touch()
        self._last_checkpoint = time.monotonic()

    def on_log(self, args: Any, state: Any, control: Any, logs: Mapping[str, float], **_: Any) -> None:
        if not args.fp16 and not math.isfinite(logs.get("grad_norm", 0.0)):  # float16 skips such a step
            raise UserError(f"training diverged at step {state.global_step:,}: lower `learning_rate`")
        name = "reward" if "reward" in logs else "loss"
        if name not in logs or not self._group.is_main:
            return
        self._recent.append(logs[name])
        if (now := time.monotonic()) - self._last_line >= SECONDS_BETWEEN_LOG_LINES:
            left, left_before = (
                self._pace.seconds(state.max_steps, state.global_step - back) for back in (0, len(self._recent))
            )
            left *= (now - self._last_line) / (left_before - left)
            done = f"{state.global_step:,}/{state.max_steps:,}"
            note(f"Step {done}: {name} {fmean(self._recent):.3f}, about {duration(left)} left")
            self._recent, self._last_line = [], now
