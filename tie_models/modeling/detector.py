"""A small detector in two steps: find centres in an overview of the image, then read each object from a close-up.

It turns pixels into object tokens, and so stands in for the vision-language pretraining of the paper's models.
"""

import math
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.nn import functional
from transformers import PretrainedConfig, PreTrainedModel

from .tokens import overlaps

WIDTH, HEIGHT = 480, 320
"""The size of a CLEVR image, to which every image is stretched."""
OVERVIEW = (WIDTH // 2, HEIGHT // 2)
CLOSE_UP = 32
MARGIN = 1.35
"""The side of a close-up, as a multiple of the longer side of its box."""
MIN_SIDE = 36
"""The smallest close-up's side, in pixels. A sliver of an object needs its surroundings."""


def standard(image: Image.Image) -> Image.Image:
    """Stretch the image to CLEVR's size."""
    return image if image.size == (WIDTH, HEIGHT) else image.resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC)


def _tensor(pixels: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(pixels).permute(0, 3, 1, 2).float().div_(255)  # (images, 3, height, width)


def pixel_scene(image: Image.Image) -> torch.Tensor:
    """Return what the full-size models see in place of object tokens: (3, height, width) at CLEVR's size."""
    return _tensor(np.array(standard(image))[None])[0]


def overview(image: Image.Image) -> torch.Tensor:
    """Return the image at half of its size, as (1, 3, height, width)."""
    return _tensor(np.array(image.reduce(2))[None])


def window_sizes(boxes: torch.Tensor) -> torch.Tensor:
    """Return the width and height of each box's square close-up, as shares of the image."""
    pixels = boxes.new_tensor([WIDTH, HEIGHT])
    return (MARGIN * (boxes[:, 2:] * pixels).amax(1, keepdim=True)).clamp(MIN_SIDE, WIDTH) / pixels


def close_ups(image: Image.Image, boxes: torch.Tensor) -> torch.Tensor:
    """Cut out a close-up of each box, as (boxes, 3, CLOSE_UP, CLOSE_UP). Whatever lies outside the image is black."""
    half, pixels = window_sizes(boxes) / 2, boxes.new_tensor([WIDTH, HEIGHT] * 2)
    windows = torch.cat([boxes[:, :2] - half, boxes[:, :2] + half], 1) * pixels
    sheet = Image.new("RGB", (CLOSE_UP, len(boxes) * CLOSE_UP))
    for number, (left, top, right, bottom) in enumerate(windows.tolist()):
        x, y = int(left // 1), int(top // 1)
        region = image.crop((x, y, int(right // 1) + 1, int(bottom // 1) + 1))
        inner = left - x, top - y, right - x, bottom - y
        sheet.paste(region.resize((CLOSE_UP, CLOSE_UP), Image.Resampling.BILINEAR, inner), (0, number * CLOSE_UP))
    return _tensor(np.array(sheet).reshape(len(boxes), CLOSE_UP, CLOSE_UP, 3))


GRID = (OVERVIEW[0] // 4, OVERVIEW[1] // 4)
TYPICAL_SIDE = 0.12
UNKNOWN = -100
"""The label that cross-entropy passes over."""


class DetectorConfig(PretrainedConfig):
    """The settings of a `Detector`."""

    model_type = "tie-detector"

    def __init__(
        self,
        width: int = 16,
        threshold: float = 0.3,
        duplicate_iou: float = 0.6,
        max_objects: int = 16,
        attribute_values: list[list[str]] | None = None,
        **kwargs: Any,
    ) -> None:
        """Set the detector's size, and which of its detections it keeps.

        Args:
            threshold: The lowest score of an object that is kept.
            duplicate_iou: The overlap above which a detection repeats a better one.
            attribute_values: Each attribute's values, in the schema's order.
        """
        self.width, self.threshold, self.duplicate_iou, self.max_objects = width, threshold, duplicate_iou, max_objects
        self.attribute_values = attribute_values or []
        super().__init__(**kwargs)

    @property
    def classes(self) -> list[int]:
        """The number of values that each attribute has."""
        return [len(values) for values in self.attribute_values]


def convolution(inputs: int, outputs: int, stride: int = 1, kernel: int = 3) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, padding=(kernel - 1) // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Locator(nn.Module):
    """The first step: it scores each cell of a grid as an object's centre, and guesses that object's box."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.fine = convolution(3, 2 * width, stride=4, kernel=6)
        self.middle = nn.Sequential(convolution(2 * width, 3 * width, 2), convolution(3 * width, 3 * width))
        self.coarse = nn.Sequential(
            convolution(3 * width, 4 * width, 2),
            convolution(4 * width, 4 * width),
            convolution(4 * width, 3 * width, kernel=1),
        )
        self.merged = convolution(3 * width, 3 * width)
        # Each cell of the merged map answers for 2×2 cells of the grid, which is cheaper than a finer convolution.
        self.head = nn.Conv2d(3 * width, 5 * 4, 1)

    def forward(self, overviews: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        middle = self.middle(self.fine(overviews.contiguous(memory_format=torch.channels_last)))
        merged = self.merged(middle + functional.interpolate(self.coarse(middle), scale_factor=2))
        return centres_and_boxes(self.head(merged))


def centres_and_boxes(head: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Turn a locator's last map into centre logits (images, rows, columns) and boxes (images, rows, columns, 4)."""
    raw = functional.pixel_shuffle(head, 2).permute(0, 2, 3, 1).float()
    centres = _cell_centres(raw.device) + 2 * raw[..., 1:3] / raw.new_tensor(GRID)
    return raw[..., 0] - 4, torch.cat([centres, TYPICAL_SIDE * raw[..., 3:].clamp(-3, 2).exp()], -1)


def _cell_centres(device: torch.device) -> torch.Tensor:
    xs, ys = ((torch.arange(count, device=device) + 0.5) / count for count in GRID)
    return torch.stack(torch.meshgrid(xs, ys, indexing="xy"), -1)  # (rows, columns, 2)


class Reader(nn.Module):
    """The second step: it reads an object's attributes from a close-up, and corrects its box."""

    def __init__(self, width: int, values: int) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(
            convolution(4, 2 * width, 2, kernel=4),
            convolution(2 * width, 2 * width),
            convolution(2 * width, 4 * width, 2),
            convolution(4 * width, 4 * width),
            convolution(4 * width, 4 * width, 2),
            nn.Flatten(),
        )
        self.appearance = nn.Linear(4 * width * (CLOSE_UP // 8) ** 2, 8 * width)
        self.place = nn.Linear(4, 8 * width)
        self.mix = nn.Sequential(nn.LayerNorm(8 * width), nn.GELU(), nn.Linear(8 * width, 8 * width), nn.GELU())
        self.head = nn.Linear(8 * width, values + 4)

    def forward(self, close_ups: torch.Tensor, boxes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return attribute logits and a corrected box for each close-up."""
        windows = window_sizes(boxes)
        # A fourth channel outlines the box, which says which of two overlapping objects is meant.
        offsets = (torch.arange(CLOSE_UP, device=boxes.device) + 0.5 - CLOSE_UP / 2).abs()
        inside = ((boxes[:, 2:] / windows * CLOSE_UP / 2)[..., None] - offsets + 0.5).clamp(0, 1)
        outline = inside[:, 1, None, :, None] * inside[:, 0, None, None, :]
        pixels = torch.cat([close_ups, outline - 0.5], 1).contiguous(memory_format=torch.channels_last)
        raw = self.head(
            self.mix(self.appearance(self.convolutions(pixels)) + self.place(place_features(boxes)))
        ).float()
        return raw[:, :-4], corrected(boxes, raw[:, -4:])


def place_features(boxes: torch.Tensor) -> torch.Tensor:
    """Scale boxes to about unit size, as a reader's inputs."""
    return torch.cat([5 * (boxes[:, :2] - 0.5), 2 * (boxes[:, 2:] / TYPICAL_SIDE).log()], 1)


def corrected(boxes: torch.Tensor, changes: torch.Tensor) -> torch.Tensor:
    """Shift and stretch each box by a reader's four outputs."""
    shift, stretch = 0.1 * changes[:, :2] * window_sizes(boxes), (0.2 * changes[:, 2:]).clamp(-2, 2).exp()
    return torch.cat([boxes[:, :2] + shift, boxes[:, 2:] * stretch], 1)


def correction_loss(boxes: torch.Tensor, wanted: torch.Tensor, guesses: torch.Tensor) -> torch.Tensor:
    """Return the L1 loss on corrected boxes, relative to the close-ups in which they were read."""
    return 4 * ((boxes - wanted) / window_sizes(guesses).repeat(1, 2)).abs().sum(1).mean()


def locator_loss(
    logits: torch.Tensor, boxes: torch.Tensor, truth: torch.Tensor, unlabelled_weight: float = 1.0
) -> torch.Tensor:
    """Return the loss on centres and on the boxes near them. `unlabelled_weight` is for cells far from every box."""
    real, grid = truth[..., 2] > 0, truth.new_tensor(GRID)
    spread = (truth[..., 2:] * grid / 8).clamp(min=0.7)  # in cells
    # Each object's Gaussian bump is a product of one along each axis. The floor keeps out slow, denormal numbers.
    centres, curves = _cell_centres(truth.device), []
    for axis, places in enumerate((centres[0, :, 0], centres[:, 0, 1])):
        offsets = (places - truth[..., axis, None]) * grid[axis] / spread[..., axis, None]
        curves.append((-0.5 * offsets.square()).clamp(min=-30).exp() * real[..., None])
    across, down = curves
    bumps = down[..., :, None] * across[..., None, :]  # (images, objects, rows, columns)
    bumps = bumps / bumps.amax((2, 3), keepdim=True).clamp(min=1e-6)
    wanted, owner = bumps.max(1)
    # The quality focal loss: cells that are already right, which is nearly all of the ground, count for little.
    weights = torch.where(wanted > 0.01, 1.0, unlabelled_weight)
    entropy = functional.binary_cross_entropy_with_logits(logits, wanted, weights, reduction="none")
    centre_loss = (entropy * (logits.sigmoid() - wanted).square()).sum() / real.sum()
    near = wanted > 0.3
    image = near.nonzero()[:, 0]
    target = truth[image, owner[near]]
    weight = wanted[near] / (bumps * (bumps > 0.3)).sum((2, 3))[image, owner[near]]
    errors = ((boxes[near] - target) / window_sizes(target).repeat(1, 2)).abs().sum(1)
    return centre_loss + 2 * (weight * errors).sum() / real.sum()


def _normalised(pixels: torch.Tensor) -> torch.Tensor:
    return (pixels - 0.45).mul_(5)


class Detector(PreTrainedModel):
    """Finds the objects in an image. `detect` predicts, and `forward` gives the training loss."""

    config_class: type[DetectorConfig] = DetectorConfig
    main_input_name = "overviews"

    def __init__(self, config: DetectorConfig) -> None:
        super().__init__(config)
        self._build(config)
        self.post_init()

    def _build(self, config: DetectorConfig) -> None:
        self.locator: nn.Module = Locator(config.width)
        self.reader: nn.Module = Reader(config.width, sum(config.classes))

    def _init_weights(self, module: nn.Module) -> None:
        """Keep PyTorch's own starting weights."""

    def forward(
        self,
        overviews: torch.Tensor,
        truth: torch.Tensor,
        close_ups: torch.Tensor,
        wanted: torch.Tensor,
        guesses: torch.Tensor,
        labels: torch.Tensor,
    ) -> dict[str, torch.Tensor]:
        """Return the training loss.

        Args:
            truth: (images, objects, 4) boxes, padded with zeros.
            close_ups, wanted, guesses, labels: For some of the objects: a close-up around a disturbed box,
                the true box, the disturbed one, and the index of each attribute's value, or UNKNOWN.
        """
        centres, located = self.locator(_normalised(overviews))
        logits, boxes = self.reader(_normalised(close_ups), guesses)
        pairs = zip(logits.split(self.config.classes, 1), labels.T, strict=True)
        attribute_loss = sum(functional.cross_entropy(part, label) for part, label in pairs if label.max() != UNKNOWN)
        box_loss = correction_loss(boxes, wanted, guesses)
        return {"loss": locator_loss(centres, located, truth) + attribute_loss + box_loss}

    def _view(self, image: Any) -> Any:
        """Prepare what both steps look at."""
        return standard(image)

    def _locate(self, view: Any) -> tuple[torch.Tensor, torch.Tensor]:
        return self.locator(_normalised(overview(view).to(self.device)))

    def _read(self, view: Any, boxes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return self.reader(_normalised(close_ups(view, boxes.cpu()).to(self.device)), boxes)

    @torch.inference_mode()
    def detect(self, image: Image.Image | torch.Tensor) -> torch.Tensor:
        """Return an image's object tokens, as (objects, FEATURES), best first. There is always at least one.

        It takes one image at a time, so that the result cannot depend on a batch.
        """
        view = self._view(image)
        logits, boxes = self._locate(view)
        peaks = logits == functional.max_pool2d(logits, 3, 1, 1)
        scores, cells = logits.masked_fill(~peaks, -math.inf).flatten().sigmoid().topk(self.config.max_objects)
        count = max(1, int((scores >= self.config.threshold).sum()))
        scores, boxes = scores[:count].clamp(min=1e-6), boxes.flatten(0, 2)[cells[:count]]
        for _ in range(2):  # the second look is centred on the corrected box
            boxes = torch.cat([boxes[:, :2].clamp(0, 1), boxes[:, 2:].clamp(0.004, 1)], 1)
            logits, boxes = self._read(view, boxes)
        duplicate = (overlaps(boxes[:, None], boxes[None])[0] > self.config.duplicate_iou).tril(-1).any(1)
        probabilities = [part.softmax(1) for part in logits.split(self.config.classes, 1)]
        return torch.cat([*probabilities, boxes, scores[:, None]], 1)[~duplicate].cpu()
