"""Shows a prediction on its image."""

from collections.abc import Sequence

from PIL import Image

from vl_common.images import ImageSource, load_image
from vl_common.outputs.drawing import captioned, with_boxes


def draw_box(
    source: ImageSource, bbox: Sequence[float] | None, caption: str, truth: Sequence[float] | None = None
) -> Image.Image:
    """Return the image with a predicted box in magenta, the true box in green, and the caption in a band below.

    Args:
        source: A path, encoded bytes or a Pillow image.
        bbox: The predicted `[x, y, width, height]` in pixels, or None to draw no prediction.
        caption: The text under the picture.
        truth: The true box, if there is one to show.

    >>> draw_box(Image.new("RGB", (480, 320)), [40, 64, 100, 32], "the red cube", truth=[42, 60, 98, 36]).width
    480
    """
    return captioned(with_boxes(load_image(source), truth=truth, answer=bbox), caption)
