"""What a chat model is asked. The scoreboard and the exports share it, so a model is scored as it was trained."""

from __future__ import annotations

from .box_formats import BoxFormat

QUESTION = "Find this in the image: {text}. Answer with its bounding box alone, as {convention}."
POINT_QUESTION = "Point to this in the image: {text}. Answer with one point alone, as {convention}."
CHOICE_QUESTION = "The objects in the image are outlined and numbered. Which is {text}? Answer with its number alone."
MAY_DECLINE = ' If nothing in the image fits, answer "no match". If more than one pair fits, answer "ambiguous".'


def question(text: str, box_format: BoxFormat, size: tuple[int, int], template: str = QUESTION) -> str:
    """Fills `{text}`, `{convention}`, `{width}` and `{height}`. Other braces, as in a JSON example, stay as written."""
    for name, value in (("convention", box_format.wording(size)), ("width", size[0]), ("height", size[1])):
        template = template.replace(f"{{{name}}}", str(value))
    return template.replace("{text}", text)
