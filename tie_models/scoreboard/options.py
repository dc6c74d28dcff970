"""What a user may say about the rows to score and the answers to expect. Each field is also a flag."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tie_models.scoreboard.measures.records import PROTOCOLS, Results
from vl_common.errors import UserError
from vl_common.models.options import flag
from vl_common.replies import PointFormat

_ROWS, _TABLES, _ANSWERS, _TIE = "Rows", "Other referring sets", "Answers", "TIE"


@dataclass(frozen=True, kw_only=True)
class RowOptions:
    """Which rows of a dataset are scored, and where a table of another origin keeps what."""

    split: str | None = flag(_ROWS, str, "Such as validation, or all. By default test, or else validation.")
    config: str | None = flag(_ROWS, str, "One of the dataset's configs, such as hard or unanswerable.")
    limit: int | None = flag(_ROWS, int, "Score a seeded sample of this many rows.")
    images: str | Path | None = flag(_TABLES, Path, "The folder of a table's images, if they lie elsewhere.", "DIR")
    id_column: str | None = flag(_TABLES, str, "Joins a file of answers to the rows; it holds each row's id.", "NAME")
    image_column: str | None = flag(_TABLES, str, "Holds each row's image, or its path.", "NAME")
    text_column: str | None = flag(_TABLES, str, "Holds each row's sentence, or a list of them.", "NAME")
    box_column: str | None = flag(_TABLES, str, "Holds the true box; or four columns, as a,b,c,d.", "NAME")
    truth_format: str | None = flag(_TABLES, str, "The format of the true boxes, such as xywh or xyxy.", "FORMAT")

    def __post_init__(self) -> None:
        if self.limit is not None and self.limit < 1:
            raise UserError(f"`limit` must be 1 or more, not {self.limit}")

    @classmethod
    def of(cls, results: Results) -> Self:
        """Return the options that open the rows of `results` again."""
        return cls(split=results.split, config=results.config, limit=results.limit, **(results.columns or {}))


@dataclass(frozen=True, kw_only=True)
class AnswerOptions:
    """How a model answers. An option that a kind of model cannot use gets a warning."""

    answer: str | None = flag(_ANSWERS, str, "box, point, or choice among the true boxes. By default box.")
    box_format: str | None = flag(
        _ANSWERS, str, "Such as xywh, xyxy, yxyx-1000 or xyxy-1-padded; for points xy, xy-100 or yx-1000.", "FORMAT"
    )
    prediction_column: str | None = flag(_ANSWERS, str, "A file's column of answers, or four as a,b,c,d.", "NAME")
    predictor: bool = flag(_TIE, bool, "Score a training run as `tie predict` answers, and not stage by stage.")
    tie: str | Path | None = flag(_TIE, str, "The run that writes the text `tie` for another model.", "RUN")
    designer: str | Path | None = flag(_TIE, str, "`rules`, or a fine-tuned T5. The default is the run's own.")
    grounder: str | list[str] | None = flag(
        _TIE, list[str], "The code of your own grounder in the run.", "FILE.py:CLASS"
    )
    detector: str | None = flag(_TIE, str, "With no training: finds the objects; `truth` takes the rows' own.", "ID")
    reader: str | None = flag(_TIE, str, "With no training: reads each object's attributes.", "ID")

    def __post_init__(self) -> None:
        if self.answer not in (None, *PROTOCOLS):
            raise UserError(f"`answer` must be one of {', '.join(PROTOCOLS)}, not {self.answer!r}")
        if (self.box_format or "").lower().partition("-")[0] in PointFormat.layouts:
            if self.answer not in (None, "point"):
                raise UserError(f"`box_format` {self.box_format} is for points, and not for `answer={self.answer}`")
            object.__setattr__(self, "answer", "point")
