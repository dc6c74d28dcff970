"""How large objects look through CLEVR's camera, and the zoom that makes a picture's objects look so.

An object on the ground looks larger in proportion to its distance below the horizon. Boxes here are
(centre x, centre y, width, height) in the pixels of a picture of CLEVR's size.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from clevr_implicit_builder.scenes.scene import HEIGHT, WIDTH

Array = NDArray[np.float64]

HORIZON = -123.0
FORESHORTENING = 596.0
"""The focal length in pixels, over the cosine of the camera's downward tilt."""
# Medians over our renders, for a cube, a sphere and a cylinder.
HEIGHTS = np.array([[0.1688, 0.3587], [0.1232, 0.2655], [0.1631, 0.3459]])
"""A small and a large object's height, over its distance below the horizon."""
STEEPENING = np.array([0.0009, 0.0002, 0.0007])
"""The growth in that ratio's logarithm for each pixel down, as more of the object's top shows."""
ASPECTS = np.array([-0.06, 0.0, -0.2])
"""The logarithm of each shape's width over its height."""
MIDDLE, SPREAD = np.array([WIDTH / 2, 142.0]), np.array([85.0, 44.0])
"""The mean and the standard deviation of the objects' centres, in pixels."""

SIZE_DOUBT = 0.05
"""The spread of the error in the logarithm of a height, for telling small from large."""

_ZOOMS, _MIDDLES = np.exp(np.linspace(-1.1, 1.1, 67))[:, None, None], np.linspace(80, 240, 33)[None, :, None]


def _height_errors(shapes: NDArray[np.int64], rows: Array, heights: Array) -> Array:
    """Return the logarithm of each height over a small and over a large object's, as (..., objects, 2)."""
    ratios = np.log(heights / np.maximum(rows - HORIZON, 1)) - STEEPENING[shapes] * (rows - MIDDLE[1])
    return ratios[..., None] - np.log(HEIGHTS[shapes])


def errors(boxes: Array, shapes: NDArray[np.int64], sizes: NDArray[np.int64]) -> tuple[Array, Array]:
    """Return how much too tall and how much too wide for its height each object looks, as logarithms."""
    tall = _height_errors(shapes, boxes[:, 1], boxes[:, 3])[np.arange(len(boxes)), sizes]
    return tall, np.log(boxes[:, 2] / boxes[:, 3]) - ASPECTS[shapes]


def ground_points(shares: Array) -> Array:
    """Return where objects stand on the ground, as (objects, 2), from boxes in shares of the picture.

    The unit makes an error in these about as large as one in a share of the picture.
    """
    x, y, _, height = shares.T
    across, below_horizon = (x - 0.5) * WIDTH, np.maximum((y + height / 4) * HEIGHT - HORIZON, 1)
    return np.stack([across, np.full_like(across, FORESHORTENING)], 1) / (4 * below_horizon[:, None])


class Correction(NamedTuple):
    """A change of view, in which a point moves to `zoom * point + shift`."""

    zoom: Array
    shift: Array


def correction(boxes: Array, shapes: NDArray[np.int64], frame: Array) -> Correction:
    """Return the likeliest way back to CLEVR's view, whichever objects are small and whichever large.

    `frame` holds the corners of what the picture shows, as (2, 2). As a rule it is a part of CLEVR's view.
    """
    narrowing = np.exp(-np.median(np.log(boxes[:, 2] / boxes[:, 3]) - ASPECTS[shapes]))
    centre = boxes[:, :2].mean(0)
    rows = _ZOOMS * (boxes[:, 1] - centre[1]) + _MIDDLES  # (zooms, middles, objects)
    columns = _ZOOMS * narrowing * (boxes[:, 0] - centre[0])
    heights = np.exp(-0.5 * (_height_errors(shapes, rows, _ZOOMS * boxes[:, 3]) / 0.07) ** 2).sum(-1)
    places = 2 * np.log(_ZOOMS) - 0.5 * ((rows - MIDDLE[1]) / SPREAD[1]) ** 2 - 0.5 * (columns / SPREAD[0]) ** 2
    top, bottom = (_ZOOMS * (edge - centre[1]) + _MIDDLES for edge in frame[:, 1])
    too_wide = np.maximum(_ZOOMS * narrowing * (frame[1, 0] - frame[0, 0]) - WIDTH, 0)
    overflow = np.maximum(-top, 0) + np.maximum(bottom - HEIGHT, 0) + too_wide
    likelihood = (np.log(heights + 0.02) + 0.5 * places).sum(-1) - np.minimum(overflow[..., 0] / 20, 3)
    zoom_index, middle_index = np.unravel_index(likelihood.argmax(), likelihood.shape)
    zoom = _ZOOMS[zoom_index, 0, 0] * np.array([narrowing, 1])
    shift = np.array([MIDDLE[0], _MIDDLES[0, middle_index, 0]]) - zoom * centre
    # Sideways, the frame stays inside the view or, if it is the wider, covers it.
    shift[0] = np.clip(shift[0], *sorted([-zoom[0] * frame[0, 0], WIDTH - zoom[0] * frame[1, 0]]))
    return Correction(zoom, shift)


def size_chances(pixel_boxes: Array, image_size: tuple[int, int], shapes: Array) -> Array:
    """Return the chance that each object is small and that it is large, as (objects, 2).

    `pixel_boxes` are `[x, y, width, height]` in an image of CLEVR's whole view, and `shapes` holds each shape's chance.
    """
    _, top, width, height = (pixel_boxes * np.tile(np.divide((WIDTH, HEIGHT), image_size), 2)).T
    # What hides a part of an object seldom shortens both of its sides.
    whole_height = np.maximum(height, width / np.exp(shapes @ ASPECTS))
    over_small, over_large = _height_errors(shapes.argmax(1), top + whole_height / 2, whole_height).T
    large = expit((over_small + over_large) / 2 / SIZE_DOUBT)
    return np.stack([1 - large, large], 1)
