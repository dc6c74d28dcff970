"""CLEVR's attributes, their values, and the words for them."""

COLORS = ("gray", "red", "blue", "green", "brown", "purple", "cyan", "yellow")
SHAPES = ("cube", "sphere", "cylinder")
MATERIALS = ("rubber", "metal")
SIZES = ("small", "large")
VALUES: dict[str, tuple[str, ...]] = {"color": COLORS, "shape": SHAPES, "material": MATERIALS, "size": SIZES}
ATTRIBUTES = tuple(VALUES)

SYNONYMS = {
    "grey": "gray",
    "block": "cube",
    "ball": "sphere",
    "matte": "rubber",
    "metallic": "metal",
    "shiny": "metal",
    "tiny": "small",
    "big": "large",
}

SIDES = ("left", "right", "front", "behind")
SIDE_WORDS = {"left": "left", "right": "right", "front": "front", "behind": "rear"}

SPLITS = ("train", "validation", "test")
MASK = "[MASK]"
NONE = "[NONE]"
