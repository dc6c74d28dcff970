"""A part of a user's picture, placed on a canvas of CLEVR's size."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from PIL import Image
from scipy import ndimage

from clevr_implicit_builder.scenes.scene import HEIGHT, WIDTH
from tie_models.modeling.detector import standard
from tie_models.modeling.tokens import to_pixels
from tie_models.predictor.pictures.frames import Frame, is_gray, is_smooth
from tie_models.predictor.pictures.perspective import Array, Correction

CANVAS = np.array([WIDTH, HEIGHT], float)
_CELL = 8
"""The side, in pixels, of the squares in which missing ground is painted."""


@dataclass(frozen=True)
class View:
    """One way to show a picture to the detector: a part of it, zoomed and shifted."""

    frame: Frame
    """The part of the picture that shows."""
    zoom: Array
    shift: Array
    """The offset: a point of the picture lies at `zoom * point + shift` on the canvas."""

    @classmethod
    def stretched(cls, frame: Frame) -> "View":
        """Return the view in which the frame fills the canvas."""
        low, high = np.reshape(frame, (2, 2))
        zoom = CANVAS / (high - low)
        return cls(frame, zoom, -zoom * low)

    @classmethod
    def centred(cls, frame: Frame, zoom: float) -> "View":
        return cls(frame, np.array([zoom, zoom]), CANVAS / 2 - zoom * np.reshape(frame, (2, 2)).mean(0))

    def corrected(self, correction: Correction) -> "View":
        return View(self.frame, correction.zoom * self.zoom, correction.zoom * self.shift + correction.shift)

    def corners(self) -> Array:
        """Return the frame's corners on the canvas, as (2, 2)."""
        return self.zoom * np.reshape(self.frame, (2, 2)) + self.shift

    def covered(self) -> Frame:
        """Return the part of the canvas that the frame covers. It is never empty."""
        low, high = self.corners().round()
        left, top = low.clip(0, CANVAS - 1).astype(int).tolist()
        right, bottom = high.clip((left + 1, top + 1), CANVAS).astype(int).tolist()
        return left, top, right, bottom

    @cached_property
    def _fills_canvas(self) -> bool:
        return bool(np.abs(self.corners() - [(0, 0), CANVAS]).max() < 1e-6)

    def is_whole(self, size: tuple[int, int]) -> bool:
        """Say whether the view is all of a picture of this size, stretched."""
        return self.frame == (0, 0, *size) and self._fills_canvas

    def canvas(self, image: Image.Image) -> Image.Image:
        """Return what the detector sees. Around the frame, the nearest ground carries on."""
        if self.is_whole(image.size):
            return standard(image)
        left, top, right, bottom = covered = self.covered()
        low, high = np.reshape(self.frame, (2, 2))
        source = ((np.reshape(covered, (2, 2)) - self.shift) / self.zoom).clip(low, high) - low
        part = image.crop(self.frame).resize(
            (right - left, bottom - top), Image.Resampling.BICUBIC, tuple(source.ravel().tolist())
        )
        if part.size == (WIDTH, HEIGHT):
            return part
        canvas = Image.new("RGB", (WIDTH, HEIGHT))
        canvas.paste(part, (left, top))
        canvas = _ground(canvas)
        canvas.paste(part, (left, top))
        return canvas

    def to_picture(self, box: torch.Tensor, size: tuple[int, int]) -> list[float]:
        """Convert a token's box to `[x, y, width, height]` in the picture, inside the frame."""
        if self.is_whole(size):
            return to_pixels(box, size)
        centre, extent = box.double().numpy().reshape(2, 2) * CANVAS
        corners = (np.array([centre - extent / 2, centre + extent / 2]) - self.shift) / self.zoom
        low, high = corners.clip(*np.reshape(self.frame, (2, 2)))
        return [round(float(value), 2) for value in (*low, *(high - low))]


def _ground(canvas: Image.Image) -> Image.Image:
    """Return the canvas with nothing but its lit ground, blurred and spread over the rest."""
    cells = np.asarray(canvas.reduce(_CELL))
    ground = is_gray(cells) & is_smooth(cells, 8) & (cells[..., 1] > 90)
    if not ground.any():
        return Image.new("RGB", canvas.size, (120, 120, 120))
    nearest = ndimage.distance_transform_edt(~ground, return_distances=False, return_indices=True)
    spread = ndimage.gaussian_filter(cells[tuple(nearest)].astype(float), (1.5, 1.5, 0))
    return Image.fromarray(spread.round().astype(np.uint8)).resize(canvas.size, Image.Resampling.BILINEAR)
