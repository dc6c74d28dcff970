"""Finds where in a picture a CLEVR scene may lie, by its ground: a smooth, neutral gray."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

Frame = tuple[int, int, int, int]
"""A rectangle of a picture: its left, top, right and bottom, in pixels."""
Mask = NDArray[np.bool_]

WORKING_SIDE = 640
DARKEST, BRIGHTEST, MOST_TINT = 45, 205, 24
"""The range of the ground's gray, from its deepest shadow to its best lit corner, in levels out of 255."""
MOST_STEP = 5
"""The largest difference in level between neighbouring pixels of smooth ground."""
LEAST_AREA, LEAST_SIDE = 0.01, 16
"""The least share of the picture that a frame covers, and its least side at the working size."""
LEAST_GROUND_IN_LINE = 0.15


def is_gray(pixels: NDArray[np.uint8]) -> Mask:
    red, green, blue = pixels[..., 0], pixels[..., 1], pixels[..., 2]
    tint = np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)
    return (tint <= MOST_TINT) & (green >= DARKEST) & (green <= BRIGHTEST)


def is_smooth(pixels: NDArray[np.uint8], most_step: int = MOST_STEP) -> Mask:
    levels, smooth = pixels[..., 1].astype(np.int16), np.ones(pixels.shape[:2], bool)
    smooth[:, 1:] &= np.abs(levels[:, 1:] - levels[:, :-1]) <= most_step
    smooth[1:] &= np.abs(levels[1:] - levels[:-1]) <= most_step
    return smooth


def fills_picture(image: Image.Image) -> bool:
    """Say whether ground reaches all four edges. Unlike a gray border, it is never lit evenly along one."""
    width, height = image.size
    lines = (0, 0, width, 1), (0, height - 1, width, height), (0, 0, 1, height), (width - 1, 0, width, height)
    rim = np.frombuffer(b"".join(image.crop(line).tobytes() for line in lines), np.uint8).reshape(-1, 3)
    lengths = np.array([width, width, height, height])
    starts, levels = lengths.cumsum() - lengths, rim[:, 1]
    is_ground = np.add.reduceat(is_gray(rim), starts, dtype=int) > lengths / 2
    is_uneven = np.minimum.reduceat(levels, starts) < np.maximum.reduceat(levels, starts)
    return bool((is_ground & is_uneven).all())


def _without_backdrop(pixels: NDArray[np.uint8], gray: Mask) -> Mask:
    """Return `gray`, less any one flat colour that makes up much of it or of the picture's rim."""
    codes = pixels.astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)
    rim = np.concatenate([codes[0], codes[-1], codes[:, 0], codes[:, -1]])
    for sample, share in ((codes[gray], 0.2), (rim, 0.3)):
        colours, counts = np.unique(sample, return_counts=True)
        gray = gray & ~np.isin(codes, colours[counts > share * len(sample)])
    return gray


def _grown(rows: slice, columns: slice, ground: Mask) -> Frame:
    """Grow a frame for as long as each side meets more ground, because objects can cut the ground into parts."""

    def reach(lines: NDArray[np.float64]) -> int:
        return int(np.append(lines < LEAST_GROUND_IN_LINE, True).argmax())

    for _ in range(2):
        across = ground[rows].mean(0)
        columns = slice(
            columns.start - reach(across[: columns.start][::-1]), columns.stop + reach(across[columns.stop :])
        )
        down = ground[:, columns].mean(1)
        rows = slice(rows.start - reach(down[: rows.start][::-1]), rows.stop + reach(down[rows.stop :]))
    return columns.start, rows.start, columns.stop, rows.stop


def _largest_parts(ground: Mask, smooth: Mask, count: int) -> list[Frame]:
    labels, _ = ndimage.label(ndimage.binary_opening(ground & smooth, iterations=2))
    areas, places = np.bincount(labels.ravel())[1:], ndimage.find_objects(labels)
    largest = [part for part in np.argsort(-areas)[:count] if areas[part] >= LEAST_AREA / 2 * ground.size]
    frames = [_grown(places[part][0], places[part][1], ground) for part in largest]
    return [(a, b, c, d) for a, b, c, d in frames if min(c - a, d - b) >= LEAST_SIDE]


def candidate_frames(image: Image.Image) -> list[Frame]:
    """Return a few rectangles that may each be a scene, likeliest first."""
    factor = -(-max(image.size) // WORKING_SIDE)
    pixels = np.asarray(image.reduce(factor))
    gray, smooth = is_gray(pixels), is_smooth(pixels)
    found = _largest_parts(_without_backdrop(pixels, gray), smooth, 3) + _largest_parts(gray, smooth, 1)
    (height, width), frames = gray.shape, []
    for left, top, right, bottom in dict.fromkeys(found):
        # A line along an inner edge may be a blend of the scene and what lies around it.
        left, top, right, bottom = (
            left + (left > 0),
            top + (top > 0),
            right - (right < width),
            bottom - (bottom < height),
        )
        frames.append(
            (left * factor, top * factor, min(right * factor, image.width), min(bottom * factor, image.height))
        )
    return frames
