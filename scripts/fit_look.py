"""Fits the renderer's lamps and materials to official CLEVR images, and rewrites look.json.

    python scripts/fit_look.py CLEVR_FOLDER

It uses every second scene, so the others give a held-out PSNR. CLEVR does not record where its lamps stood,
so each image's nine lamp coordinates are fitted too, then thrown away. Without them the fit would blur
every shadow and highlight.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import binary_dilation, binary_erosion

from clevr_implicit_builder.render import Rendering, records
from clevr_implicit_builder.render.tracing import Tracer
from clevr_implicit_builder.sources.clevr_scenes import read_scenes
from vl_common.images import load_image
from vl_common.labels.walk import visible_files

Array = NDArray[np.float64]
LAMP_FIELDS = records.LAMP_FIELDS[3:]
LOOK_FIELDS = records.LOOK_FIELDS
JITTER_PRIOR = 12.0  # grey levels of error that one unit of lamp movement must save
OUTLIER = 8.0  # grey levels


def colours(world: records.Record, pixels: records.Places) -> Array:
    """Trace the centres of these pixels, and give their sRGB values in one flat array."""
    linear = Tracer(world).colours(pixels).astype(np.float64)
    return 255 * (1.055 * np.minimum(np.maximum(linear, 0.0031), 1.0) ** (1 / 2.4) - 0.055).ravel()


class Target:
    """Sample pixels of one official image: on objects, near them and on open ground."""

    def __init__(self, picture: Rendering, official: Array, generator: np.random.Generator) -> None:
        self.world = records.pack(picture.scene)
        self.lamps = np.array(picture.scene.lamps)
        covered = picture.owners >= 0
        near = binary_dilation(covered, iterations=30)
        regions = (binary_erosion(covered), 700), (near & ~binary_dilation(covered, iterations=2), 500), (~near, 400)
        chosen = np.concatenate([generator.choice(np.argwhere(region), count) for region, count in regions])
        self.pixels = np.ascontiguousarray(chosen[:, ::-1], np.uint16)
        self.wanted = official[chosen[:, 0], chosen[:, 1]].ravel()

    def errors(self, values: Array) -> Array:
        """`values` holds the surface settings, the lamp settings, then this image's jitter."""
        self.world["look"] = tuple(values[: len(LOOK_FIELDS)])
        lamps = values[len(LOOK_FIELDS) : -9].reshape(3, -1).copy()
        lamps[:, :3] /= np.linalg.norm(lamps[:, :3], axis=1, keepdims=True)
        for index, position in enumerate(self.lamps + values[-9:].reshape(3, 3)):
            self.world["lamps"][index] = (*position, *lamps[index])
        misses = colours(self.world, self.pixels) - self.wanted
        robust = np.sign(misses) * OUTLIER * np.sqrt(2 * np.sqrt(1 + (misses / OUTLIER) ** 2) - 2)
        return np.concatenate([robust, JITTER_PRIOR * values[-9:]])


def fit(targets: list[Target], shared: Array, rounds: int) -> Array:
    """Levenberg-Marquardt over the shared settings and every image's jitter."""
    size = len(shared)
    values = np.concatenate([shared, np.zeros(9 * len(targets))])
    columns = [np.r_[:size, size + 9 * index : size + 9 * index + 9] for index in range(len(targets))]

    def cost(trial: Array) -> float:
        return sum(float(np.sum(target.errors(trial[own]) ** 2)) for target, own in zip(targets, columns, strict=True))

    damping = 1e-2
    for number in range(rounds):
        normal, gradient = np.zeros((len(values), len(values))), np.zeros(len(values))
        for target, own in zip(targets, columns, strict=True):
            errors = target.errors(values[own])
            steps = np.r_[1e-3 + 5e-3 * np.abs(values[:size]), np.full(9, 0.05)] * (-1) ** number
            jacobian = np.stack([target.errors(values[own] + step) - errors for step in np.diag(steps)], axis=1) / steps
            normal[np.ix_(own, own)] += jacobian.T @ jacobian
            gradient[own] += jacobian.T @ errors
        before = cost(values)
        for _ in range(6):
            trial = values - np.linalg.solve(normal + damping * np.diag(np.diag(normal) + 1e6), gradient)
            trial[size:] = np.clip(trial[size:], -1, 1)
            if cost(trial) < before:
                values, damping = trial, damping / 5
                break
            damping *= 6
        print(f"round {number + 1}: robust error {np.sqrt(before / len(targets) / len(errors)):.3f}", flush=True)
    return values[:size]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("--rounds", type=int, default=12)
    arguments = parser.parse_args()
    images = {path.name: path for path in visible_files(arguments.source)}
    generator, targets = np.random.default_rng(0), []
    for source in read_scenes(arguments.source)[::2]:
        official = load_image(images[source.image_filename])
        if scene := source.with_camera(*official.size):
            targets.append(Target(Rendering(scene), np.asarray(official, dtype=float), generator))
    look = records.fitted_look()
    start = [look["surfaces"][name] for name in LOOK_FIELDS]
    start += [lamp[name] for lamp in look["lamps"] for name in LAMP_FIELDS]
    values = fit(targets, np.array(start, dtype=float), arguments.rounds)
    lamps = values[len(LOOK_FIELDS) :].reshape(3, -1)
    lamps[:, :3] /= np.linalg.norm(lamps[:, :3], axis=1, keepdims=True)
    fitted = {
        "lamps": [dict(zip(LAMP_FIELDS, lamp.round(4).tolist(), strict=True)) for lamp in lamps],
        "surfaces": dict(zip(LOOK_FIELDS, values[: len(LOOK_FIELDS)].round(4).tolist(), strict=True)),
    }
    Path(records.__file__).with_name("look.json").write_text(json.dumps(fitted, indent=2) + "\n")


if __name__ == "__main__":
    main()
