"""The questions that a chat model is asked. Scoring and training share them, so a model is scored as it was trained."""

from __future__ import annotations

from .box_formats import BoxFormat, PointFormat

QUESTION = "Find this in the image: {text}. Answer with its bounding box alone, as {convention}."
POINT_QUESTION = "Point to this in the image: {text}. Answer with one point alone, as {convention}."
CHOICE_QUESTION = "The objects in the image are outlined and numbered. Which is {text}? Answer with its number alone."
MAY_DECLINE = ' If nothing in the image fits, answer "no match". If more than one pair fits, answer "ambiguous".'


def usual_template(answer_format: BoxFormat, may_decline: bool = False) -> str:
    """Return our question for a box or a point. With `may_decline`, it also tells the model how to decline."""
    template = POINT_QUESTION if isinstance(answer_format, PointFormat) else QUESTION
    return template + MAY_DECLINE if may_decline else template


def question(text: str, box_format: BoxFormat, size: tuple[int, int], template: str = QUESTION) -> str:
    """Return the template with `{text}`, `{convention}`, `{width}` and `{height}` filled in.

    Other braces, as in a JSON example, stay as written.
    """
    for name, value in (("convention", box_format.wording(size)), ("width", size[0]), ("height", size[1])):
        template = template.replace(f"{{{name}}}", str(value))
    return template.replace("{text}", text)
