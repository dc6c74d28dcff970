"""The one reader of models' replies. `read_reply` gives a reply's box or point, or says that the reply declines.

The exported lmms-eval task carries a copy of this package. So these modules import only the standard library, each
other, `..boxes` and `..errors`, and do so by relative names.
"""

from .box_formats import BoxFormat, PointFormat, named_format
from .declining import declines
from .echoes import without_echoed_prompt
from .finding import find_boxes, find_points, four_numbers, read_choice, two_numbers
from .questions import question
from .reading import Reading, read_reply
from .thinking import answer_of

__all__ = [
    "BoxFormat",
    "PointFormat",
    "Reading",
    "answer_of",
    "declines",
    "find_boxes",
    "find_points",
    "four_numbers",
    "named_format",
    "question",
    "read_choice",
    "read_reply",
    "two_numbers",
    "without_echoed_prompt",
]
