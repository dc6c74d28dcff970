"""What stands in a scene, apart from how it is drawn."""

from dataclasses import dataclass
from typing import Any

from clevr_implicit_builder.scenes.schema import Thing

Vector = tuple[float, float, float]

WIDTH, HEIGHT = 480, 320
MAX_OBJECTS = 64
HALF_EXTENT = {"small": 0.35, "large": 0.7}
CAMERA: Vector = (7.4811, -6.5076, 5.3437)
LAMPS: tuple[Vector, ...] = ((6.45, -2.91, 4.26), (-4.67, -4.01, 3.01), (-1.17, 2.65, 5.82))  # key, fill, back

# CLEVR's directions on the ground. They follow the camera's resting place, not its jitter.
DIRECTIONS = {
    "right": (0.6563113, 0.7544903),
    "left": (-0.6563113, -0.7544903),
    "front": (0.7544903, -0.6563113),
    "behind": (-0.7544903, 0.6563113),
}


@dataclass(frozen=True)
class SceneObject:
    """One object of a CLEVR scene."""

    color: str
    shape: str
    material: str
    size: str
    position: Vector = (0.0, 0.0, 0.0)
    """The centre. Objects stand on the ground, so z is also the half-extent."""
    rotation: float = 0.0
    """The turn about the vertical, in radians. CLEVR draws it from 0 to 360, but Blender reads radians."""

    def __getitem__(self, name: str) -> Any:
        """Read a field by name, as from an entry of a row's `objects`, so that one set of rules serves both."""
        return getattr(self, name)

    def changed(self, attribute: str, value: str) -> "SceneObject":
        """Copy the object with another value of one attribute."""
        return SceneObject(**{**vars(self), attribute: value})


@dataclass(frozen=True)
class Scene:
    """All that the renderer needs: the objects, the positions of the camera and the lamps, and the image's size."""

    objects: tuple[SceneObject, ...]
    camera: Vector = CAMERA
    lamps: tuple[Vector, ...] = LAMPS
    width: int = WIDTH
    height: int = HEIGHT


def lead(first: Thing, second: Thing, side: str) -> float:
    """Measure how far `first` stands beyond `second` towards `side`, in world units."""
    x, y = DIRECTIONS[side]
    here, there = first["position"], second["position"]
    return float((here[0] - there[0]) * x + (here[1] - there[1]) * y)
