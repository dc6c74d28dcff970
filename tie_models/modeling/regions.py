"""A detector on a pretrained ResNet, which learns from referents alone: their boxes, and their rows' cloze words.

It gives the same object tokens as `Detector`, in the same two steps, but both steps read one grid of the ResNet's
features. About two objects in three are never a referent, so it must find objects that it was never shown.
"""

from collections.abc import Iterable
from typing import Any, Self

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional
from transformers import ResNetConfig, ResNetModel

from .detector import (
    Detector,
    DetectorConfig,
    centres_and_boxes,
    convolution,
    corrected,
    correction_loss,
    locator_loss,
    overview,
    place_features,
    standard,
)
from .grounder_parts import normalised
from .tokens import SCORE

POINTS = 5
"""The number of points at which a region is read, both across and down."""
REGION_MARGIN = 1.1
UNLABELLED_WEIGHT = 0.1
"""How much a centre is punished where no referent is, since it may well be another object's."""
THRESHOLD, TYPICAL_SCORE = 0.2, 0.55
"""The lowest score that is kept, and the score that is scaled up to 1. UNLABELLED_WEIGHT holds every score down."""


class RegionDetectorConfig(DetectorConfig):
    """The settings of a `RegionDetector`."""

    model_type = "tie-region-detector"

    def __init__(self, resnet: dict[str, Any] | None = None, features: int = 192, **kwargs: Any) -> None:
        """Take the settings of the first two stages of a `resnet`, and the number of `features` in a grid's cell."""
        self.resnet, self.features = resnet, features
        super().__init__(**{"threshold": THRESHOLD, **kwargs})


class GridEncoder(nn.Module):
    """A ResNet's first two stages, side by side in a grid with a cell for every 16 pixels of the image."""

    def __init__(self, config: RegionDetectorConfig) -> None:
        super().__init__()
        self.resnet = ResNetModel(ResNetConfig(**config.resnet or {}))
        self.projection = nn.Linear(sum(self.resnet.config.hidden_sizes), config.features)

    def train(self, mode: bool = True) -> Self:
        return super().train(False)  # its batch statistics stay as they were pretrained

    def _stacked(self, overviews: Tensor) -> Tensor:
        _, fine, coarse = self.resnet(normalised(overviews), output_hidden_states=True).hidden_states
        return torch.cat([functional.avg_pool2d(fine, 2), coarse], 1).permute(0, 2, 3, 1)

    def forward(self, overviews: Tensor) -> Tensor:
        """Return the grids, as (images, rows, columns, features)."""
        return self.projection(self._stacked(overviews))

    @torch.no_grad()
    def fit_projection(self, overviews: Iterable[Tensor]) -> None:
        """Keep the principal components of these images' cells. Fewer features make a smaller cache."""
        cells = torch.cat([self._stacked(one).flatten(0, 2) for one in overviews])
        mean, spread = cells.mean(0), cells.std(0) + 1e-2
        variances, axes = torch.linalg.eigh(((cells - mean) / spread).T.cov().double())
        count = self.projection.out_features
        variances, axes = variances[-count:].clamp(min=1e-6), axes[:, -count:]
        # An axis's sign is arbitrary, so it is fixed. Whitening only half way keeps the faint axes' noise down.
        scales = axes.sum(0).sign() * variances**-0.25 / variances.sqrt().mean().sqrt()
        self.projection.weight.copy_((axes * scales).T / spread)
        self.projection.bias.copy_(-self.projection.weight @ mean)


class RegionReader(nn.Module):
    """Reads an object's attributes from the grid's features inside its box, and corrects that box."""

    def __init__(self, config: RegionDetectorConfig) -> None:
        super().__init__()
        width = config.width
        self.point = nn.Sequential(nn.Dropout(0.1), nn.Linear(config.features, 3 * width), nn.GELU())
        self.appearance, self.place = nn.Linear(3 * width * POINTS**2, 8 * width), nn.Linear(4, 8 * width)
        self.mix = nn.Sequential(nn.LayerNorm(8 * width), nn.GELU(), nn.Linear(8 * width, 8 * width), nn.GELU())
        self.head = nn.Linear(8 * width, sum(config.classes) + 4)

    def forward(self, grids: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """For `boxes` (images, objects, 4), return each one's attribute logits and corrected box, in one flat list."""
        steps = REGION_MARGIN * ((torch.arange(POINTS, device=boxes.device) + 0.5) / POINTS - 0.5)
        points = boxes[..., None, :2] + boxes[..., None, 2:] * torch.cartesian_prod(steps, steps)
        sampled = functional.grid_sample(grids.permute(0, 3, 1, 2), 2 * points - 1, align_corners=False)
        regions, boxes = sampled.permute(0, 2, 3, 1).flatten(0, 1), boxes.flatten(0, 1)  # (boxes, points, features)
        mixed = self.mix(self.appearance(self.point(regions).flatten(1)) + self.place(place_features(boxes)))
        raw = self.head(mixed).float()
        return raw[:, :-4], corrected(boxes, raw[:, -4:])


class RegionDetector(Detector):
    """A `Detector` whose two steps read a ResNet's features in place of pixels."""

    config_class = RegionDetectorConfig

    def _build(self, config: RegionDetectorConfig) -> None:  # type: ignore[override]
        width = 3 * config.width
        self.backbone, self.reader = GridEncoder(config), RegionReader(config)
        # It sees five cells across, which is too few to tell which objects of a scene are compared.
        layers = convolution(config.features, width, kernel=1), convolution(width, width), convolution(width, width)
        self.locator = nn.Sequential(*layers, nn.Conv2d(width, 5 * 4, 1))

    def forward(  # type: ignore[override]
        self,
        truth: Tensor,
        guesses: Tensor,
        allowed: Tensor,
        grids: Tensor | None = None,
        overviews: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """Return the training loss, from cached `grids` or from `overviews`.

        Args:
            truth: The referents' boxes, (images, referents, 4), padded with zeros.
            guesses: The same boxes, disturbed.
            allowed: (images, referents, values), true for each value that the cloze words leave possible.
        """
        grids = self.backbone(overviews) if grids is None else grids.float()
        real = truth[..., 2] > 0
        logits, boxes = (each[real.flatten()] for each in self.reader(grids, guesses))
        parts = zip(logits.split(self.config.classes, 1), allowed[real].split(self.config.classes, 1), strict=True)
        word_loss = -sum(
            part.log_softmax(1).masked_fill(~possible, -1e4).logsumexp(1).mean() for part, possible in parts
        )
        box_loss = correction_loss(boxes, truth[real], guesses[real])
        return {"loss": locator_loss(*self._locate(grids), truth, UNLABELLED_WEIGHT) + 2 * word_loss + box_loss}

    @torch.no_grad()
    def grid(self, image: Image.Image) -> Tensor:
        """Return an image's features as they are cached: (rows, columns, features), in 16 bits."""
        return self.backbone(overview(standard(image)).to(self.device))[0].half().cpu().contiguous()

    def detect(self, image: Image.Image | Tensor) -> Tensor:
        tokens = super().detect(image)
        return torch.cat([tokens[:, :SCORE], (tokens[:, SCORE:] / TYPICAL_SCORE).clamp(max=1)], 1)

    def _view(self, image: Image.Image | Tensor) -> Tensor:
        """Return the grid of an image, which may already be given as its cached grid."""
        return (image if isinstance(image, Tensor) else self.grid(image))[None].to(self.device).float()

    def _locate(self, view: Tensor) -> tuple[Tensor, Tensor]:
        return centres_and_boxes(self.locator(view.permute(0, 3, 1, 2)))

    def _read(self, view: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        return self.reader(view, boxes[None])
