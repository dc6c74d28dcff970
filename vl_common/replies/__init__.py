"""The one reader of models' replies: the answer apart from the thinking, its box, point or choice, or a refusal.

The exported lmms-eval task carries a copy. So these modules import only the standard library, each other and
`..errors`, and do so by relative names.
"""

from .box_formats import BoxFormat, PointFormat
from .declining import declines
from .finding import find_boxes, find_points, four_numbers, read_box, read_choice, read_point
from .questions import question
from .thinking import answer_of

__all__ = [
    "BoxFormat",
    "PointFormat",
    "answer_of",
    "declines",
    "find_boxes",
    "find_points",
    "four_numbers",
    "question",
    "read_box",
    "read_choice",
    "read_point",
]
