"""Finds this process's device, and its place among those that `accelerate launch` or `torchrun` started."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

from vl_common.errors import UserError
from vl_common.models.options import AUTO, check_device_name

T = TypeVar("T")


def best_device() -> str:
    """Name the GPU when there is one, and otherwise the CPU."""
    import torch

    accelerator = torch.accelerator.current_accelerator(check_available=True)
    return accelerator.type if accelerator else "cpu"


def checked_device(device: object) -> str:
    """Return a device's name, after checking that this machine has it. For `auto` it is this process's own device."""
    check_device_name(device)
    if device == AUTO:
        return process_group().own_device()
    import torch

    try:
        torch.zeros(1, device=str(device)).cpu()
    except (AssertionError, ImportError, RuntimeError) as error:
        raise UserError(f"`device` {device} cannot be used here: {str(error).splitlines()[0][:200]}") from None
    return str(device)


@dataclass(frozen=True)
class ProcessGroup:
    """The processes that share a job, as one of them sees them."""

    index: int = 0
    size: int = 1
    device: str | None = None
    """The device that the launcher gave this process. None leaves the choice to `best_device`."""
    wait_for_everyone: Callable[[], None] = lambda: None

    @property
    def is_main(self) -> bool:
        """Whether this is the one process that writes the results."""
        return self.index == 0

    def own_device(self) -> str:
        """Name the device on which this process runs its models."""
        return self.device or best_device()

    def gather(self, mine: list[T]) -> list[T]:
        """Return every process's items, in the order of the processes. All of them must call it."""
        if self.size == 1:
            return mine
        from accelerate.utils import gather_object

        return list(gather_object(mine))


def process_group() -> ProcessGroup:
    """Join the launcher's other processes, if there are any. Calling it again costs nothing.

    Call it before anything else of accelerate's: a bare `PartialState()` ignores ACCELERATE_USE_CPU, and on a CPU
    every process would then believe that it is alone.
    """
    expected = int(os.environ.get("WORLD_SIZE") or 1)
    cpu_is_asked = os.environ.get("ACCELERATE_USE_CPU", "").lower() == "true"
    if expected == 1:
        return ProcessGroup(device="cpu" if cpu_is_asked else None)
    from accelerate import PartialState

    on_cpu = cpu_is_asked or best_device() in ("cpu", "mps")
    # One process may finish its share hours before another.
    state = PartialState(cpu=on_cpu, timeout=timedelta(days=7), **({"backend": "gloo"} if on_cpu else {}))
    if state.num_processes != expected:
        raise UserError(f"{expected} processes were launched, but accelerate joined {state.num_processes}")
    return ProcessGroup(state.process_index, expected, "cpu" if on_cpu else str(state.device), state.wait_for_everyone)
