"""Draws on pictures. The truth is green everywhere, a model's answer is magenta, and any other is white."""

import io
import math
import textwrap
from collections.abc import Iterable, Sequence

from PIL import Image, ImageDraw, ImageFont, ImageOps

TRUTH_COLOR, ANSWER_COLOR, OTHER_COLOR = "#1ee85a", "#ff3ddb", "#ffffff"
_RING_COLOR = "#ffe11a"
LEGEND = "The true box is green, and the model's answer is magenta."

_GAP = 8
_Box = Sequence[float] | None


def with_boxes(
    image: Image.Image, *, truth: _Box = None, answer: _Box = None, others: Iterable[_Box] = ()
) -> Image.Image:
    """Return a copy of the image with boxes on it. Boxes are `[x, y, width, height]`, and None is left out.

    Each line has a black edge, so that it shows on a pale photograph. The truth lies a line further out than the
    answer, so that equal boxes both show.
    """
    drawn, line, far = image.copy(), max(2, max(image.size) // 160), 2 * max(image.size)
    pen = ImageDraw.Draw(drawn)
    boxes = [*((other, OTHER_COLOR, line) for other in others), (truth, TRUTH_COLOR, line), (answer, ANSWER_COLOR, 0)]
    for box, color, margin in boxes:
        if box:
            x, y, width, height = box
            left, top, right, bottom = (min(max(edge, -far), far) for edge in (x, y, x + width, y + height))
            for out, paint, thickness in ((margin + 1, "black", line + 2), (margin, color, line)):
                pen.rectangle((left - out, top - out, right + out, bottom + out), None, paint, thickness)
    return drawn


def with_rings(image: Image.Image, boxes: Iterable[Sequence[float]]) -> Image.Image:
    """Return a copy of the image with a yellow ring around each box, which points an object out without judging it."""
    drawn, line = image.copy(), max(2, max(image.size) // 160)
    pen = ImageDraw.Draw(drawn)
    for x, y, width, height in boxes:
        centre, radius = (x + width / 2, y + height / 2), math.hypot(width, height) / 2 + 3 * line
        pen.circle(centre, radius + 1, None, "black", line + 2)
        pen.circle(centre, radius, None, _RING_COLOR, line)
    return drawn


def captioned(image: Image.Image, caption: str) -> Image.Image:
    """Return the image with a caption in a white band below, for a picture that stands alone as a file."""
    size = max(13, image.width // 36)
    lines = textwrap.wrap(caption, max(10, int(1.9 * image.width / size)))
    canvas = ImageOps.expand(image, (0, 0, 0, round(size * (1.3 * len(lines) + 0.8))), "white")
    place = size / 2, image.height + size / 3
    ImageDraw.Draw(canvas).multiline_text(place, "\n".join(lines), "black", ImageFont.load_default(size))
    return canvas


def _fitted(image: Image.Image, side: int) -> Image.Image:
    scale = side / max(image.size)
    return image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))


def picture_row(panels: Sequence[tuple[Image.Image, str]], width: int) -> bytes:
    """Return a card's picture as a PNG: the images side by side, each fitted into a square and with its caption."""
    drawn = [captioned(_fitted(image, width), caption) for image, caption in panels]
    sheet = Image.new("RGB", (len(drawn) * (width + _GAP) - _GAP, max(each.height for each in drawn)), "white")
    for number, each in enumerate(drawn):
        sheet.paste(each, (number * (width + _GAP), 0))
    buffer = io.BytesIO()
    sheet.save(buffer, "PNG")
    return buffer.getvalue()
