"""Chooses the precision in which a stage computes. Its weights always stay in float32."""

import os

import torch

from tie_models.presets import Preset, Schedule
from tie_models.training.options import check_precision
from vl_common.console import warn
from vl_common.models.local.weights import has_bfloat16

_LAUNCHERS_NAMES = {"no": None, "bf16": "bfloat16", "fp16": "float16"}


def run_precision(asked: str | None, preset: Preset, device: torch.device) -> str | None:
    """Choose the precision of every stage of a run, or return None when it is left to `stage_precision`.

    The user's choice comes first, then the launcher's. Without either, full-size models use 16 bits on a GPU.
    """
    launchers = os.environ.get("ACCELERATE_MIXED_PRECISION", "no").lower()
    asked = asked or _LAUNCHERS_NAMES.get(launchers, launchers)
    check_precision(asked)
    if device.type != "cuda":
        return asked
    # Without this argument, torch says that a T4 has bfloat16, and then emulates it slowly.
    half = "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    if asked == "bfloat16" != half:
        warn("this GPU has no bfloat16, so training uses float16 with loss scaling")
        return half
    return asked or (half if preset.full_size else None)


def stage_precision(of_run: str | None, schedule: Schedule, device: torch.device) -> str:
    """Choose a stage's precision: the run's, or else bfloat16 only where that makes a CPU faster."""
    gains = schedule.cpu_bfloat16 and device.type == "cpu" and has_bfloat16("cpu")
    return of_run or ("bfloat16" if gains else "float32")
