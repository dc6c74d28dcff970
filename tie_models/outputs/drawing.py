"""Shows a prediction on its image."""

import textwrap
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from vl_common.images import ImageSource, load_image
from vl_common.outputs.drawing import with_boxes


def draw_box(
    source: ImageSource, bbox: Sequence[float] | None, caption: str, truth: Sequence[float] | None = None
) -> Image.Image:
    """Return the image with a predicted box in magenta, the true box in green, and the caption in a band below.

    >>> draw_box(Image.new("RGB", (480, 320)), [40, 64, 100, 32], "the red cube", truth=[42, 60, 98, 36]).width
    480
    """
    image = load_image(source)
    size = max(12, image.width // 36)
    lines = textwrap.wrap(caption, max(10, int(1.9 * image.width / size)))
    canvas = Image.new("RGB", (image.width, image.height + round(size * (1.3 * len(lines) + 0.8))), "white")
    canvas.paste(with_boxes(image, truth=truth, answer=bbox))
    draw = ImageDraw.Draw(canvas)
    draw.multiline_text((size / 2, image.height + size / 3), "\n".join(lines), "black", ImageFont.load_default(size))
    return canvas
