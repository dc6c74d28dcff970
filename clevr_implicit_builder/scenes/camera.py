"""CLEVR's camera: it looks at the origin, so its position says everything about it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from clevr_implicit_builder.scenes.scene import CAMERA, Vector

FOCAL_LENGTH = 35 / 32
"""The focal length, in units of the image's longer side, as Blender fits its sensor."""


def axes(camera: Sequence[float]) -> tuple[Vector, Vector, Vector]:
    """Give the unit vectors right, up and forward, by plain arithmetic, so that every machine gets the same bits."""
    x, y, z = camera
    flat, full = math.sqrt(x * x + y * y), math.sqrt(x * x + y * y + z * z)
    right = (-y / flat, x / flat, 0.0)
    up = (-x * z / (flat * full), -y * z / (flat * full), flat / full)
    return right, up, (-x / full, -y / full, -z / full)


def project(points: NDArray[np.float64], camera: Sequence[float], width: int, height: int) -> NDArray[np.float64]:
    """Give CLEVR's `pixel_coords` (x, y, depth) of world points."""
    seen = (points - np.asarray(camera)) @ np.array(axes(camera)).T  # (points, 3)
    scale = FOCAL_LENGTH * max(width, height) / seen[:, 2]
    return np.stack([width / 2 + seen[:, 0] * scale, height / 2 - seen[:, 1] * scale, seen[:, 2]], axis=1)


class CameraFit(NamedTuple):
    """A recovered camera, and how well it explains a scene's `pixel_coords`."""

    camera: Vector
    pixel_error: float
    """The worst miss along x or y. Rounding in the scene file accounts for 0.5."""
    depth_error: float


def fit_camera(positions: Sequence[Vector], pixel_coords: Sequence[Vector], width: int, height: int) -> CameraFit:
    """Recover the camera that CLEVR does not record, from where the objects' centres appear."""
    from scipy.optimize import least_squares

    points, observed = np.array(positions, dtype=float), np.array(pixel_coords, dtype=float)
    weights = np.array([1.0, 1.0, 100.0])  # pixels are rounded; depths are exact

    def misses(camera: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.nan_to_num((project(points, camera.tolist(), width, height) - observed) * weights).ravel()

    with np.errstate(all="ignore"):
        # Four decimals are a hundredth of a pixel, and hide the last bits in which machines differ.
        x, y, z = (round(float(value), 4) for value in least_squares(misses, CAMERA, method="lm").x)
        errors = np.abs(misses(np.array([x, y, z])).reshape(-1, 3)) / weights
    return CameraFit((x, y, z), float(errors[:, :2].max()), float(errors[:, 2].max()))
