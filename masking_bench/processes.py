"""This process's place among those that `accelerate launch` or `torchrun` started."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from vl_common.errors import UserError


@dataclass(frozen=True)
class Team:
    index: int = 0
    size: int = 1
    device: str | None = None
    """None leaves the choice to the captioner."""
    wait_for_everyone: Callable[[], None] = lambda: None


def join_team() -> Team:
    expected = int(os.environ.get("WORLD_SIZE") or 1)
    if expected == 1:
        return Team()
    from accelerate import PartialState

    from vl_common.chat import best_device

    on_cpu = best_device() in ("cpu", "mps") or os.environ.get("ACCELERATE_USE_CPU", "").lower() == "true"
    # One process may finish its share hours before another.
    state = PartialState(cpu=on_cpu, timeout=timedelta(days=7), **({"backend": "gloo"} if on_cpu else {}))
    if state.num_processes != expected:
        raise UserError(f"{expected} processes were launched, but accelerate joined {state.num_processes}")
    return Team(state.process_index, expected, "cpu" if on_cpu else str(state.device), state.wait_for_everyone)
