"""From decoded queries to boxes, and the losses on them."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tie_models.modeling.box_ops import overlaps
from tie_models.modeling.grounding.config import GrounderConfig
from tie_models.modeling.grounding.inputs import Features
from vl_common.boxes import HIT_IOU

L1_WEIGHT, GIOU_WEIGHT, POINTER_WEIGHT = 5.0, 2.0, 4.0


class RegressionHead(nn.Module):
    """DETR's: coordinates from the query alone."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(width, width), nn.Linear(width, width), nn.Linear(width, 4)])

    def forward(self, queries: Tensor, image: Tensor, features: Features) -> tuple[Tensor, None]:
        first, second, last = self.layers
        return last(second(first(queries).relu()).relu()).to(features.centres.dtype).sigmoid(), None


class PointerHead(nn.Module):
    """Attends over the object tokens' own boxes, then corrects the blend.

    Regression from the query alone takes far more steps than a laptop has.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key = nn.Linear(width, width), nn.Linear(width, width)
        self.correction = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 4))

    def forward(self, queries: Tensor, image: Tensor, features: Features) -> tuple[Tensor, Tensor]:
        """Boxes (layers, batch, queries, 4), and the log of the attention (layers, batch, queries, objects)."""
        anchors = features.anchors
        assert anchors is not None
        affinity = self.query(queries) @ self.key(image).transpose(1, 2) / queries.shape[-1] ** 0.5
        pointers = affinity.to(anchors.dtype).masked_fill(~features.things[:, None], -1e4).log_softmax(-1)
        # A blend trains well, but between two likely objects it would hit neither.
        weights = pointers.exp() if self.training else functional.one_hot(pointers.argmax(-1), pointers.shape[-1])
        centre, size = (weights[..., None] * anchors[:, None]).sum(-2).chunk(2, -1)
        shift, stretch = (0.1 * self.correction(queries).to(anchors.dtype).tanh()).chunk(2, -1)
        return torch.cat([centre + shift * size, size * stretch.exp()], -1), pointers


def make_box_head(config: GrounderConfig) -> RegressionHead | PointerHead:
    return RegressionHead(config.width) if config.reads_pixels else PointerHead(config.width)


def box_cost(boxes: Tensor, target: Tensor) -> Tensor:
    """DETR's loss on each box, as (layers, batch, queries)."""
    distance = (boxes - target[:, None]).abs().sum(-1)
    _, giou = overlaps(boxes, target[:, None])
    return L1_WEIGHT * distance + GIOU_WEIGHT * (1 - giou)


def pointer_cost(pointers: Tensor | None, features: Features, target: Tensor) -> Tensor | float:
    """Cross-entropy against the token that overlaps the target most, if any does, as (layers, batch, queries)."""
    if pointers is None or features.anchors is None:
        return 0.0
    best, nearest = overlaps(features.anchors, target[:, None])[0].max(1)
    wanted = functional.one_hot(nearest, pointers.shape[-1]) * (best[:, None] >= HIT_IOU)
    return -POINTER_WEIGHT * (pointers * wanted[:, None]).sum(-1)
