"""What a user may say about a referring set: which part of it to read, and which columns hold what."""

from dataclasses import dataclass
from pathlib import Path

from vl_common.models.options import flag

_COMMON, _TABLES = "Options", "Other referring sets"
"""The panels of `--help` in which the flags stand."""


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """How a referring set is read. A column that is not named here is found by its usual names."""

    split: str | None = flag(_COMMON, str, "Such as validation, or all. By default test, or else validation.")
    config: str | None = flag(_COMMON, str, "One of the dataset's configs, such as diagnostic or unanswerable.")
    truth_format: str | None = flag(_TABLES, str, "The format of the true boxes, such as xywh or xyxy.", "FORMAT")
    images: str | Path | None = flag(_TABLES, Path, "The folder that holds a table's images.", "DIR")
    id_column: str | None = flag(
        _TABLES, str, "The column of ids, in the table and in a file of answers; or one for each, as a,b.", "NAME"
    )
    image_column: str | None = flag(_TABLES, str, "The column that holds each row's image, or its path.", "NAME")
    text_column: str | None = flag(_TABLES, str, "The column that holds a sentence, or a list of them.", "NAME")
    box_column: str | None = flag(_TABLES, str, "The column of true boxes; or four columns, as a,b,c,d.", "NAME")
