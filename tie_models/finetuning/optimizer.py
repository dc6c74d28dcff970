"""The optimizer of supervised fine-tuning: Muon for the adapter's matrices, and whitened Adam for the connector.

With AdamW alone, a small model gives one constant answer for hundreds of steps. A few large directions of the tower's
features drown those that hold an object's colour and place.
"""

from collections.abc import Sequence
from typing import Any

import torch

from tie_models.training.optimizer import MuonAdamW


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
        self._whitened: list[tuple[torch.Tensor, torch.Tensor, torch.Tensor]] = []

    def add_whitened(self, weight: torch.Tensor, whitening: torch.Tensor, rate: float) -> None:
        """Train a linear layer as if it read whitened patches. Its weight stays an ordinary one.

        Args:
            weight: (outputs, patches × width).
            whitening: (components, width).
            rate: Adam's learning rate on the whitened weight.
        """
        whitening = whitening.to(weight)
        change = weight.new_zeros(len(weight), weight.shape[1] // whitening.shape[1], len(whitening))
        self.add_param_group({"params": [change], "muon": False, "lr": rate})
        self._whitened.append((weight, whitening, change))

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for weight, whitening, change in self._whitened:
            if weight.grad is not None:
                change.grad = weight.grad.unflatten(1, (change.shape[1], -1)) @ whitening.T
        super().step()
        for weight, whitening, change in self._whitened:
            weight += (change @ whitening).flatten(1)
            change.zero_()
