"""What the models look at. The detector gets a small view of the whole image, and a close-up of each object.

Boxes here are (centre x, centre y, width, height), as shares of the image.
"""

import numpy as np
import torch
from PIL import Image

from clevr_implicit_builder.scenes.scene import HEIGHT, WIDTH

OVERVIEW = (WIDTH // 2, HEIGHT // 2)
CLOSE_UP = 32
MARGIN = 1.35
"""A close-up's side, over the longer side of its box."""
MIN_SIDE = 36
"""In pixels. A sliver of an object needs its surroundings."""


def standard(image: Image.Image) -> Image.Image:
    """The image stretched to CLEVR's size."""
    return image if image.size == (WIDTH, HEIGHT) else image.resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC)


def _tensor(pixels: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(pixels).permute(0, 3, 1, 2).float().div_(255)  # (images, 3, height, width)


def pixel_scene(image: Image.Image) -> torch.Tensor:
    """What the full-size models see in place of object tokens: (3, height, width) at CLEVR's size."""
    return _tensor(np.array(standard(image))[None])[0]


def overview(image: Image.Image) -> torch.Tensor:
    return _tensor(np.array(image.reduce(2))[None])


def window_sizes(boxes: torch.Tensor) -> torch.Tensor:
    """The width and height of each box's square close-up."""
    pixels = boxes.new_tensor([WIDTH, HEIGHT])
    return (MARGIN * (boxes[:, 2:] * pixels).amax(1, keepdim=True)).clamp(MIN_SIDE, WIDTH) / pixels


def close_ups(image: Image.Image, boxes: torch.Tensor) -> torch.Tensor:
    """(boxes, 3, CLOSE_UP, CLOSE_UP). Whatever lies outside the image is black."""
    half, pixels = window_sizes(boxes) / 2, boxes.new_tensor([WIDTH, HEIGHT] * 2)
    windows = torch.cat([boxes[:, :2] - half, boxes[:, :2] + half], 1) * pixels
    sheet = Image.new("RGB", (CLOSE_UP, len(boxes) * CLOSE_UP))
    for number, (left, top, right, bottom) in enumerate(windows.tolist()):
        x, y = int(left // 1), int(top // 1)
        region = image.crop((x, y, int(right // 1) + 1, int(bottom // 1) + 1))
        inner = left - x, top - y, right - x, bottom - y
        sheet.paste(region.resize((CLOSE_UP, CLOSE_UP), Image.Resampling.BILINEAR, inner), (0, number * CLOSE_UP))
    return _tensor(np.array(sheet).reshape(len(boxes), CLOSE_UP, CLOSE_UP, 3))
