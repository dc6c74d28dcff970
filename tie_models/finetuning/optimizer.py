"""The optimizer of supervised fine-tuning: Muon for the adapter's matrices, and whitened Adam for the connector.

With AdamW alone, a small model gives one constant answer for hundreds of steps. A few large directions of the tower's
features drown those that hold an object's colour and place.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional

from tie_models.training.optimizer import MuonAdamW


def _planes(patches: int) -> torch.Tensor:
    """Return a constant, a slope down and a slope across a square of patches, each of unit size: (3, patches)."""
    slope = torch.linspace(-1, 1, math.isqrt(patches))
    return functional.normalize(torch.cat([torch.ones(1, patches), torch.cartesian_prod(slope, slope).T]))


class AdapterOptimizer(MuonAdamW):
    """Gives matrices Muon's step, and any other weight Adam's.

    Args:
        weights: Everything that learns.
        rate: The learning rate.
    """

    def __init__(self, weights: Sequence[torch.Tensor], rate: float) -> None:
        matrices = [weight for weight in weights if weight.ndim == 2]
        others = [weight for weight in weights if weight.ndim != 2]
        groups = [{"params": matrices, "muon": True}, {"params": others, "muon": False}]
        super().__init__(groups, lr=rate, betas=(0.9, 0.98), weight_decay=0.0)
        self._whitened: list[tuple[torch.Tensor, ...]] = []

    def add_whitened(self, weight: torch.Tensor, whitening: torch.Tensor, rate: float) -> None:
        """Train a linear layer as if it read whitened patches. Its weight stays an ordinary one.

        A token's patches share what they learn: the change varies over them only as a plane does. That takes far fewer
        images to learn than a weight for each patch, and still tells where in its cell an object lies.

        Args:
            weight: (outputs, patches × width).
            whitening: (components, width).
            rate: Adam's learning rate on the whitened weight.
        """
        whitening, planes = whitening.to(weight), _planes(weight.shape[1] // whitening.shape[1]).to(weight)
        change = weight.new_zeros(len(weight), len(planes), len(whitening))
        self.add_param_group({"params": [change], "muon": False, "lr": rate})
        self._whitened.append((weight, planes, whitening, change))

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for weight, planes, whitening, change in self._whitened:
            change.grad = None
            if weight.grad is not None:
                change.grad = planes @ weight.grad.unflatten(1, (planes.shape[1], -1)) @ whitening.T
        super().step()
        for weight, planes, whitening, change in self._whitened:
            weight += (planes.T @ (change @ whitening)).flatten(1)
            change.zero_()
