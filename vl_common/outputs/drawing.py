"""The one way to draw a box. The truth is green everywhere, a model's answer is magenta, and any other is white."""

from collections.abc import Iterable, Sequence

from PIL import Image, ImageDraw

TRUTH_COLOR, ANSWER_COLOR, OTHER_COLOR = "#1ee85a", "#ff3ddb", "#ffffff"
LEGEND = "The true box is green, and the model's answer is magenta."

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
