"""Draws a scene: first which object is at each pixel, then the colours, with more samples where they change quickly."""

import numpy as np
from numpy.typing import NDArray

from clevr_implicit_builder.render.compiling import fast, fast_part
from clevr_implicit_builder.render.geometry import measure, rasterize
from clevr_implicit_builder.render.records import EXACT_RAYS, GROUND, Places, Record, empty_records, pack
from clevr_implicit_builder.render.tracing import Tracer
from clevr_implicit_builder.scenes.scene import Scene

Colours = NDArray[np.float32]
"""Linear colours, with red, green and blue along the last axis."""
Pixels = NDArray[np.uint8]
Owners = NDArray[np.int8]

GROUND_STEP = 8
"""The pixels between the ground's first samples. More are traced between those that differ."""
GROUND_CONTRAST = 0.008
"""The largest difference between samples of the ground across which colours are interpolated and not traced."""
OBJECT_CONTRAST = 0.025
"""The same limit on an object, which is traced at every second pixel first."""
EDGE_CONTRAST = 0.035
"""The difference between neighbouring pixels above which both are anti-aliased."""
SUBPIXELS = np.array([(0.29, -0.12), (1.12, 0.29), (0.71, 1.12), (-0.12, 0.71)], np.float32)
"""An anti-aliased pixel's four more samples: a rotated grid, spread beyond it like the official images' filter."""

_LINEAR = np.arange(8192) / 8191
_SRGB = np.where(_LINEAR <= 0.0031308, 12.92 * _LINEAR, 1.055 * _LINEAR ** (1 / 2.4) - 0.055)
LEVELS = np.round(255 * 64 * _SRGB).astype(np.uint16)
"""The sRGB value of each of 8,192 linear ones, in 64ths of a grey level."""


@fast_part
def _level(table: NDArray[np.uint16], linear: float) -> int:
    return table[np.uint32(min(max(linear, 0.0), 1.0) * 8191.0 + 0.5)]


@fast
def _store(places: Places, colours: Colours, linear: Colours) -> None:
    for number in range(len(places)):
        x, y = places[number, 0], places[number, 1]
        linear[y, x, 0], linear[y, x, 1], linear[y, x, 2] = colours[number, 0], colours[number, 1], colours[number, 2]


def _trace_into(linear: Colours, places: Places, step: int, tracer: Tracer, objects: bool) -> None:
    """Trace some places of `linear`, which has a point at every `step`-th pixel."""
    _store(places, tracer.colours(places, step, objects=objects), linear)


@fast
def _refine(coarse: Colours, grid: Colours, rough: Places) -> int:
    """Interpolate `coarse` into `grid`, which is twice as fine. List and count the points that need tracing instead."""
    count = 0
    for y in range(grid.shape[0]):
        above, below = coarse[y >> 1], coarse[(y + 1) >> 1]
        for x in range(grid.shape[1]):
            left, right = x >> 1, (x + 1) >> 1
            for k in range(3):
                grid[y, x, k] = 0.25 * (above[left, k] + above[right, k] + below[left, k] + below[right, k])
            a, b, c, d = above[left, 1], above[right, 1], below[left, 1], below[right, 1]
            if max(max(a, b), max(c, d)) - min(min(a, b), min(c, d)) > GROUND_CONTRAST:
                rough[count, 0], rough[count, 1] = x, y
                count += 1
    return count


def _ground_grid(tracer: Tracer, width: int, height: int, places: Places) -> Colours:
    """Colour the ground and its shadows, without the objects, at every second pixel. `places` is working space."""
    step = GROUND_STEP
    grid = np.empty((-(-height // step) + 1, -(-width // step) + 1, 3), np.float32)
    everywhere = np.empty((*grid.shape[:2], 2), np.uint16)
    everywhere[..., 1], everywhere[..., 0] = np.indices(grid.shape[:2], np.uint16, sparse=True)
    _trace_into(grid, everywhere.reshape(-1, 2), step, tracer, objects=False)
    while step > 2:
        coarse, step = grid, step // 2
        grid = np.empty((2 * coarse.shape[0] - 1, 2 * coarse.shape[1] - 1, 3), np.float32)
        _trace_into(grid, places[: _refine(coarse, grid, places)], step, tracer, objects=False)
    return grid


@fast
def _paint_ground(grid: Colours, table: NDArray[np.uint16], levels: NDArray[np.uint16], image: Pixels) -> None:
    """Interpolate the ground's grid into the image, by way of `levels`. Rows are flat, with three values a pixel."""
    for y in range(len(grid)):
        for x in range(grid.shape[1]):
            levels[y, x] = _level(table, grid[y, x])
    for y in range(len(image)):
        above, below, row = levels[y >> 1], levels[(y + 1) >> 1], image[y]
        for x in range(len(row) // 6):
            for k in range(3):
                left, right = above[3 * x + k] + below[3 * x + k], above[3 * x + 3 + k] + below[3 * x + 3 + k]
                row[6 * x + k], row[6 * x + 3 + k] = (2 * left + 128) >> 8, (left + right + 128) >> 8


@fast
def _list_object_pixels(world: Record, owners: Owners, between: bool, linear: Colours, places: Places) -> int:
    """List and count the pixels to trace, on each object in turn.

    The first call lists those with an even x and y. Once they are in `linear`, a call with `between` interpolates the
    others where the object is smooth, and lists the rest.
    """
    count, step = 0, 1 if between else 2
    for index in range(world.count):
        body = world.bodies[index]
        for y in range(body.top & -step, body.bottom, step):
            above, below = np.uint32(y & -2), np.uint32((y + 1) & -2)
            for x in range(body.left & -step, body.right, step):
                if owners[np.uint32(y), np.uint32(x)] != index:
                    continue
                left, right = np.uint32(x & -2), np.uint32((x + 1) & -2)
                is_smooth = between and right < body.right and below < body.bottom
                is_smooth = is_smooth and owners[above, left] == index and owners[above, right] == index
                if is_smooth and owners[below, left] == index and owners[below, right] == index:
                    contrast = 0.0
                    for k in range(3):
                        a, b = linear[above, left, k], linear[above, right, k]
                        c, d = linear[below, left, k], linear[below, right, k]
                        linear[np.uint32(y), np.uint32(x), k] = 0.25 * ((a + b) + (c + d))
                        contrast = max(contrast, max(max(a, b), max(c, d)) - min(min(a, b), min(c, d)))
                    if contrast <= OBJECT_CONTRAST:
                        continue
                places[count, 0], places[count, 1] = x, y
                count += 1
    return count


@fast
def _paint_objects(
    world: Record, owners: Owners, linear: Colours, table: NDArray[np.uint16], image: Pixels, edges: Places
) -> int:
    """Paint each object's pixels. List and count the pixels that are on an outline, a bevel or a highlight."""
    count, (height, width) = 0, owners.shape
    for index in range(world.count):
        body = world.bodies[index]
        for y in range(np.uint32(body.top), np.uint32(body.bottom)):
            up, down = np.uint32(max(y, 1) - 1), np.uint32(min(y + 1, height - 1))
            for x in range(np.uint32(body.left), np.uint32(body.right)):
                left, right = np.uint32(max(x, 1) - 1), np.uint32(min(x + 1, width - 1))
                around = np.int32(owners[y, left] == index) + np.int32(owners[y, right] == index)
                around += np.int32(owners[up, x] == index) + np.int32(owners[down, x] == index)
                is_edge = around > 0 and owners[y, x] == GROUND
                if owners[y, x] == index:
                    contrast = 0.0
                    for k in range(3):
                        own = linear[y, x, k]
                        image[y, x, k] = (_level(table, own) + 32) >> 6
                        if around == 4:
                            a, b, c, d = linear[y, left, k], linear[y, right, k], linear[up, x, k], linear[down, x, k]
                            contrast = max(contrast, max(max(a, b), max(c, d)) - own, own - min(min(a, b), min(c, d)))
                    is_edge = around < 4 or contrast > EDGE_CONTRAST
                if is_edge and count < len(edges):
                    edges[count, 0], edges[count, 1] = x, y
                    count += 1
    return count


@fast
def _paint_edges(
    edges: Places,
    samples: Colours,
    owners: Owners,
    linear: Colours,
    grid: Colours,
    table: NDArray[np.uint16],
    image: Pixels,
) -> None:
    """Paint each edge with the mean of its centre and its four `samples`. A centre on the ground comes from `grid`."""
    for number in range(len(edges)):
        x, y = edges[number, 0], edges[number, 1]
        for k in range(3):
            total = grid[y >> 1, x >> 1, k] if owners[y, x] == GROUND else linear[y, x, k]
            for sample in range(4):
                total += samples[number, sample, k]
            image[y, x, k] = (_level(table, 0.2 * total) + 32) >> 6


class Rendering:
    """A scene as its camera sees it. Creating one finds the boxes, which is cheap; `pixels` does the shading."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self._world = pack(scene)
        self.owners = np.full((scene.height, scene.width), GROUND, np.int8)
        """The index of the object at each pixel, or -1."""
        depths = np.empty(self.owners.shape, np.float32)
        rasterize(self._world, *empty_records(2, EXACT_RAYS), depths, self.owners)
        extents = np.zeros((len(scene.objects), 5), np.int64)
        measure(self._world, self.owners, extents)
        self.boxes: list[list[int]] = extents[:, :4].tolist()
        """`[x, y, width, height]` around each object's visible pixels; zeros when it has none."""
        self.areas: list[int] = extents[:, 4].tolist()
        """The number of each object's visible pixels."""

    def pixels(self) -> NDArray[np.uint8]:
        """Shade the scene, and give its sRGB image as (height, width, 3)."""
        tracer, owners, (height, width) = Tracer(self._world), self.owners, self.owners.shape
        world, places = tracer.world, np.empty(((height + GROUND_STEP) * (width + GROUND_STEP), 2), np.uint16)
        grid = _ground_grid(tracer, width, height, places)
        image = np.empty((height, width + width % 2, 3), np.uint8)
        rows = grid.reshape(len(grid), -1)
        _paint_ground(rows, LEVELS, np.empty(rows.shape, np.uint16), image.reshape(height, -1))
        linear = np.empty((height, width, 3), np.float32)
        for between in (False, True):
            count = _list_object_pixels(world, owners, between, linear, places)
            _trace_into(linear, places[:count], 1, tracer, objects=True)
        edges = places[: _paint_objects(world, owners, linear, LEVELS, image, places)]
        samples = tracer.colours(edges, offsets=SUBPIXELS).reshape(len(edges), len(SUBPIXELS), 3)
        _paint_edges(edges, samples, owners, linear, grid, LEVELS, image)
        return np.ascontiguousarray(image[:, :width])
