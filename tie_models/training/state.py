"""The state from which a killed stage goes on: weights, optimizer, step and curve, in one safetensors file."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from tie_models.loading.checkpoints import saving_to
from tie_models.runs import CurvePoint
from vl_common.errors import UserError
from vl_common.files.formats import Format, fields

STATE = Format("TIE training state", 1, record=fields(step=int, seconds=float, losses=list, points=list))


class Progress(TypedDict):
    """How far a stage's training has come."""

    step: int
    seconds: float
    losses: list[float]
    """The loss of each step since the last validation."""
    points: list[CurvePoint]
    ran_in: NotRequired[list[str]]
    scaler: NotRequired[Any]
    """The state of float16's loss scaler."""


def save_state(path: Path, model: torch.nn.Module, optimizer: torch.optim.Optimizer, progress: Progress) -> None:
    """Save the state whole or not at all."""
    tensors = {f"model/{name}": value for name, value in model.state_dict().items()}
    for number, state in optimizer.state_dict()["state"].items():
        tensors.update({f"optimizer/{number}/{name}": value for name, value in state.items()})
    # Tied weights share memory, which safetensors refuses.
    copies = {
        name: value.detach().cpu().clone(memory_format=torch.contiguous_format) for name, value in tensors.items()
    }
    temporary = path.with_suffix(".tmp")
    with saving_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            save_file(copies, temporary, {"progress": STATE.dumps(progress)})
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


def load_state(path: Path, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> Progress:
    """Restore the model and the optimizer, and return the `progress` that was saved with them."""
    weights: dict[str, torch.Tensor] = {}
    moments: dict[int, dict[str, torch.Tensor]] = defaultdict(dict)
    try:
        with safe_open(path, "pt") as file:
            progress = STATE.check(json.loads(file.metadata()["progress"]), path)
            for key in file.keys():  # noqa: SIM118 (not a dict)
                owner, name = key.split("/", 1)
                if owner == "model":
                    weights[name] = file.get_tensor(key)
                else:
                    number, name = name.split("/")
                    moments[int(number)][name] = file.get_tensor(key).clone()
    except SafetensorError as error:
        raise UserError(f"{path} is damaged ({error}): delete it to start this stage again") from error
    model.load_state_dict(weights)
    optimizer.load_state_dict({**optimizer.state_dict(), "state": dict(moments)})
    return cast(Progress, progress)
