"""Keeps a frozen vision tower's output on disk, so that each image is encoded once however often it is asked about."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save

from vl_common.console import track
from vl_common.files.folders import write_atomic
from vl_common.models.processes import ProcessGroup

SCENES_IN_A_FILE = 32
"""The number of scenes in one file of features. A killed run loses at most one file."""
_SCENES_FOR_WHITENING = 256


@dataclass(frozen=True)
class FeatureStore:
    """The features of the scenes numbered from 0 to `scenes - 1`, in 16 bits."""

    folder: Path
    scenes: int

    def fill(self, encode: Callable[[int], torch.Tensor], group: ProcessGroup) -> None:
        """Encode the scenes that have no features yet. The processes share the work, and all must call this."""
        mine = range(0, self.scenes, SCENES_IN_A_FILE)[group.index :: group.size]
        missing = [first for first in mine if not self._path(first).exists()]
        for first in track(missing, f"Encoding images, {SCENES_IN_A_FILE} at a time", len(missing)):
            numbers = range(first, min(first + SCENES_IN_A_FILE, self.scenes))
            features = {str(number): encode(number).half().cpu().contiguous() for number in numbers}
            write_atomic(self._path(first), save(features))
        group.wait_for_everyone()

    def __call__(self, scene: int) -> torch.Tensor:
        """Return one scene's features."""
        with safe_open(self._path(scene), "pt") as file:
            return file.get_tensor(str(scene))

    def whitening(self, components: int) -> torch.Tensor:
        """Return the map from a patch to its first principal components, each of unit size: (components, width).

        The features are not centred first, so the map is linear, and folds into a layer that has no bias.
        """
        scenes = range(min(self.scenes, _SCENES_FOR_WHITENING))
        patches = torch.cat([self(scene).flatten(0, -2) for scene in scenes]).float()  # (patches, width)
        sizes, directions = torch.linalg.eigh((patches.T @ patches).double() / len(patches))
        sizes, directions = sizes[-components:].clamp(min=1e-6 * float(sizes[-1])), directions[:, -components:]
        return (directions / sizes.sqrt()).T.float()

    def _path(self, scene: int) -> Path:
        return self.folder / f"{scene // SCENES_IN_A_FILE:06d}.safetensors"
