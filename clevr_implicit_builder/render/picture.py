"""Draws a scene: first which object is at each pixel, then the colours, with more samples where they change quickly."""

import io
import zlib

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from clevr_implicit_builder.render.geometry import GROUND, MISS, intersect, measure, pixel_ray, rasterize
from clevr_implicit_builder.render.records import Record, pack
from clevr_implicit_builder.render.shading import fast, shade, surroundings
from clevr_implicit_builder.scenes.scene import Scene, Vector

Pixels = NDArray[np.float32]

TILE = 4
GROUND_CONTRAST = 0.008  # a tile whose corners differ by more is sampled twice as finely
EDGE_CONTRAST = 0.035  # neighbouring pixels that differ by more are anti-aliased
# A rotated grid, spread beyond the pixel like the filter of the official images.
SUBPIXELS = ((0.29, -0.12), (1.12, 0.29), (0.71, 1.12), (-0.12, 0.71))

_LINEAR = np.arange(8192) / 8191
SRGB = np.round(255 * np.where(_LINEAR <= 0.0031308, 12.92 * _LINEAR, 1.055 * _LINEAR ** (1 / 2.4) - 0.055)).astype(
    "u1"
)


@fast
def _sample_ground(world: Record, grid: Pixels, row: int, column: int) -> None:
    eye = world.camera.eye
    ray = pixel_ray(world.camera, column * (TILE // 2) + 0.5, row * (TILE // 2) + 0.5)
    red, green, blue = surroundings(world, (eye[0], eye[1], eye[2]), ray, True)
    grid[row, column, 0], grid[row, column, 1], grid[row, column, 2] = red, green, blue


@fast
def paint_ground(world: Record, grid: Pixels, image: Pixels) -> None:
    """Shade the ground on `grid`, which has a point at every second pixel, and interpolate it into `image`."""
    rows, columns = grid.shape[:2]
    for row in range(0, rows, 2):
        for column in range(0, columns, 2):
            _sample_ground(world, grid, row, column)
    for row in range(rows):
        above, below = row - row % 2, row + row % 2
        for column in range(1 - row % 2, columns, 2 - row % 2):
            left, right = column - column % 2, column + column % 2
            a, b, c, d = grid[above, left, 1], grid[above, right, 1], grid[below, left, 1], grid[below, right, 1]
            if max(max(a, b), max(c, d)) - min(min(a, b), min(c, d)) > GROUND_CONTRAST:
                _sample_ground(world, grid, row, column)
                continue
            for k in range(3):
                total = grid[above, left, k] + grid[above, right, k] + grid[below, left, k] + grid[below, right, k]
                grid[row, column, k] = 0.25 * total
    for y in range(image.shape[0]):
        above, below = y >> 1, (y + 1) >> 1
        for x in range(image.shape[1]):
            left, right = x >> 1, (x + 1) >> 1
            for k in range(3):
                total = grid[above, left, k] + grid[above, right, k] + grid[below, left, k] + grid[below, right, k]
                image[y, x, k] = 0.25 * total


@fast
def paint_objects(world: Record, owners: NDArray[np.int8], hits: Pixels, image: Pixels) -> None:
    for y in range(image.shape[0]):
        for x in range(image.shape[1]):
            if owners[y, x] != GROUND:
                normal = np.float64(hits[y, x, 1]), np.float64(hits[y, x, 2]), np.float64(hits[y, x, 3])
                ray = pixel_ray(world.camera, x + 0.5, y + 0.5)
                red, green, blue = shade(world, np.int64(owners[y, x]), ray, np.float64(hits[y, x, 0]), normal)
                image[y, x, 0], image[y, x, 1], image[y, x, 2] = red, green, blue


@fast
def _contrast(image: Pixels, y: int, x: int, other_y: int, other_x: int) -> float:
    most = 0.0
    for k in range(3):
        most = max(most, abs(image[y, x, k] - image[other_y, other_x, k]))
    return most


@fast
def _subsample(world: Record, x: float, y: float, behind: Vector) -> Vector:
    eye = world.camera.eye[0], world.camera.eye[1], world.camera.eye[2]
    ray = pixel_ray(world.camera, x, y)
    owner, distance, normal = GROUND, MISS, ray
    for index in range(world.count):
        body = world.bodies[index]
        if body.left <= x <= body.right and body.top <= y <= body.bottom:
            t, found = intersect(body, eye, ray)
            if t < distance:
                owner, distance, normal = index, t, found
    return behind if owner == GROUND else shade(world, owner, ray, distance, normal)


@fast
def smooth_edges(
    world: Record, owners: NDArray[np.int8], grid: Pixels, image: Pixels, edges: NDArray[np.bool_]
) -> None:
    """Add four samples to each pixel on an outline, a bevel or a highlight."""
    height, width = owners.shape
    for y in range(height):
        for x in range(width):
            for other_y, other_x in ((y, min(x + 1, width - 1)), (min(y + 1, height - 1), x)):
                if owners[y, x] != owners[other_y, other_x] or (
                    owners[y, x] != GROUND and _contrast(image, y, x, other_y, other_x) > EDGE_CONTRAST
                ):
                    edges[y, x] = edges[other_y, other_x] = True
    for y in range(height):
        for x in range(width):
            if not edges[y, x]:
                continue
            row, column = y >> 1, x >> 1
            behind = (
                np.float64(grid[row, column, 0]),
                np.float64(grid[row, column, 1]),
                np.float64(grid[row, column, 2]),
            )
            red, green, blue = np.float64(image[y, x, 0]), np.float64(image[y, x, 1]), np.float64(image[y, x, 2])
            for dx, dy in SUBPIXELS:
                sample = _subsample(world, x + dx, y + dy, behind)
                red, green, blue = red + sample[0], green + sample[1], blue + sample[2]
            image[y, x, 0], image[y, x, 1], image[y, x, 2] = 0.2 * red, 0.2 * green, 0.2 * blue


@fast
def to_srgb(linear: Pixels, encoded: NDArray[np.uint8]) -> None:
    """Encode the flat array `linear` into the flat array `encoded`."""
    for index in range(linear.size):
        encoded[index] = SRGB[min(max(int(linear[index] * 8191.0 + 0.5), 0), 8191)]


class Rendering:
    """A scene as its camera sees it. Creating one finds the boxes, which is cheap; `pixels` does the shading."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self._world = pack(scene)
        self.owners = np.full((scene.height, scene.width), GROUND, np.int8)
        """The index of the object at each pixel, or -1."""
        self._hits = np.empty((scene.height, scene.width, 4), np.float32)
        rasterize(self._world, self.owners, self._hits)
        extents = np.zeros((len(scene.objects), 5), np.int64)
        measure(self._world, self.owners, extents)
        self.boxes: list[list[int]] = extents[:, :4].tolist()
        """`[x, y, width, height]` around each object's visible pixels; zeros when it has none."""
        self.areas: list[int] = extents[:, 4].tolist()

    def pixels(self) -> NDArray[np.uint8]:
        """The sRGB image, as (height, width, 3)."""
        height, width = self.owners.shape
        grid = np.empty((-(-height // TILE) * 2 + 1, -(-width // TILE) * 2 + 1, 3), np.float32)
        linear = np.empty((height, width, 3), np.float32)
        paint_ground(self._world, grid, linear)
        paint_objects(self._world, self.owners, self._hits, linear)
        smooth_edges(self._world, self.owners, grid, linear, np.zeros((height, width), np.bool_))
        encoded = np.empty((height, width, 3), np.uint8)
        to_srgb(linear.reshape(-1), encoded.reshape(-1))
        return encoded


def encode_png(pixels: NDArray[np.uint8]) -> bytes:
    """Encode a PNG by run-length matching, which packs these smooth images as well as zlib's default, far faster."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_type=zlib.Z_RLE)
    return buffer.getvalue()
