"""AdamW, with Muon for hidden weight matrices."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from tie_models.presets import Schedule

MOMENTUM = 0.95
STACKED_WEIGHTS = 2**16
"""The most weights that a CPU works on at once, so that a stack of matrices of one shape fits its cache."""


def _orthogonalised(matrices: torch.Tensor) -> torch.Tensor:
    """Pull the singular values of (count, rows, columns) towards 1, by five Newton-Schulz steps."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.mT if tall else x


class MuonAdamW(torch.optim.AdamW):
    """AdamW, in which the groups marked `muon` take Muon's step, scaled so that one learning rate serves both.

    `torch.optim.Muon` does not fit: it refuses convolutions, and always works in bfloat16, which most CPUs emulate.
    """

    muon_dtype = torch.float32

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            if group["muon"] and weights:
                self._muon_step(weights, group["lr"], group["weight_decay"])
        super().step()

    def _muon_step(self, weights: list[Any], rate: float, decay: float) -> None:
        gradients = [weight.grad for weight in weights]
        for weight in weights:
            weight.grad = None  # without a gradient, AdamW passes over it
            if not self.state[weight]:
                self.state[weight].update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        momenta = [self.state[weight]["momentum"] for weight in weights]
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        torch._foreach_lerp_(gradients, momenta, MOMENTUM)
        torch._foreach_mul_(weights, 1 - rate * decay)

        by_shape = defaultdict(list)
        for weight, direction in zip(weights, gradients, strict=True):
            by_shape[weight.shape].append((weight, direction))
        for shape, pairs in by_shape.items():
            count = max(1, STACKED_WEIGHTS // shape.numel()) if weights[0].is_cpu else len(pairs)
            for start in range(0, len(pairs), count):
                alike, directions = map(list, zip(*pairs[start : start + count], strict=True))
                matrices = torch.stack(directions).flatten(2)
                updates = _orthogonalised(matrices.to(self.muon_dtype)).to(matrices.dtype).reshape(-1, *shape)
                torch._foreach_add_(alike, updates.unbind(), alpha=-rate * 0.2 * max(matrices.shape[1:]) ** 0.5)


def make_optimizer(
    model: nn.Module, schedule: Schedule, part_rates: Mapping[str, float] | None = None, precision: str = "float32"
) -> torch.optim.Optimizer:
    """Make a stage's optimizer.

    `part_rates` gives the named modules their own learning rates, which are kept as a `share` of the schedule's.
    """
    groups = defaultdict(list)
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            matrix = weight.ndim >= 2
            hidden = matrix and min(weight.flatten(1).shape) >= 8 and "embeddings" not in name and "head" not in name
            own_rates = [rate for part, rate in (part_rates or {}).items() if name.startswith(f"{part}.")]
            share = own_rates[0] / schedule.learning_rate if own_rates else 1.0
            groups[schedule.muon and hidden, matrix, share].append(weight)
    settings = [
        {"params": weights, "muon": muon, "weight_decay": schedule.weight_decay if matrix else 0.0, "share": share}
        for (muon, matrix, share), weights in groups.items()
    ]
    on_cpu = next(model.parameters()).is_cpu
    # The loss scaler trusts a fused optimizer to skip float16's overflows itself, which Muon's step does not.
    fused = on_cpu and precision != "float16"
    optimizer = MuonAdamW(settings, lr=schedule.learning_rate, betas=(0.9, 0.98), fused=fused, foreach=not fused)
    if on_cpu and precision == "bfloat16":
        optimizer.muon_dtype = torch.bfloat16
    return optimizer


def learning_rate(schedule: Schedule, step: int) -> float:
    """Return a step's rate: a short warm-up, a plateau, and a straight fall over the last 60% of the steps."""
    warm_up = (step + 1) / max(1.0, 0.03 * schedule.steps)
    return schedule.learning_rate * min(warm_up, 1.0, (schedule.steps - step) / (0.6 * schedule.steps))
