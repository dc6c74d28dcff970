"""The options of scoring: which rows are scored, what answers to expect, and how the model is asked.

Each field is a flag of `tie evaluate` and a keyword of `evaluate`. Building the options checks them, and needs neither
torch nor transformers, so a mistake is refused at once.
"""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from tie_models.scoreboard.measures.records import PROTOCOLS, SELF, EvaluationResults
from vl_common.errors import UserError, writing_to
from vl_common.files.kinds import TRAINING_RUN
from vl_common.models.hub import is_hub_name
from vl_common.models.keywords import ModelKeywords, options_from
from vl_common.models.options import ModelOptions, flag
from vl_common.referring.options import TableOptions
from vl_common.replies import PointFormat, named_format

TEXTS = ("implicit", "tie", "explicit", "named", "plain")
"""The wordings in which a row of CLEVR-Implicit can be put to a model."""
STRATEGY_NAMES = ("base", "multi-step", "path-select")
"""The paper's three orders of filling masks."""
DEFAULT_STRATEGY = "multi-step"

_COMMON, _ANSWERS, _TIE = "Options", "Answers", "TIE"
"""The panels of `--help`. The first is the command's own, at the top."""


def check_run(name: str | Path, argument: str) -> None:
    """Refuse a name that is neither the folder of a training run nor a Hub name. `argument` is the option's name."""
    if not is_hub_name(str(name)):
        try:
            TRAINING_RUN.read_manifest(Path(name))
        except UserError as error:
            raise UserError(f"`{argument}`: {error}") from None


@dataclass(frozen=True, kw_only=True)
class RowOptions(TableOptions):
    """Which rows of a dataset are scored, and which columns of another referring set hold what."""

    limit: int | None = flag(_COMMON, int, "Score a seeded sample of this many rows.")

    def __post_init__(self) -> None:
        if self.limit is not None and self.limit < 1:
            raise UserError(f"`limit` must be 1 or more, not {self.limit}")

    @classmethod
    def of(cls, results: EvaluationResults) -> Self:
        """Return the options that open the rows of `results` again."""
        return cls(split=results.split, config=results.config, limit=results.limit, **(results.columns or {}))


@dataclass(frozen=True, kw_only=True)
class AnswerOptions:
    """How a model answers, and who makes TIE's comparison. An option that a kind of model cannot use gets a warning."""

    box_format: str | None = flag(
        _COMMON, str, "How the model writes its answer: xywh, xyxy-1000 and so on; for points xy or xy-100.", "FORMAT"
    )
    answer: str | None = flag(
        _ANSWERS, str, "What the model gives: a box, a point, or a choice among the true boxes.", "box|point|choice"
    )
    prediction_column: str | None = flag(
        _ANSWERS, str, "The column of answers in a file; or four columns, as a,b,c,d.", "NAME"
    )
    tie: str | Path | None = flag(
        _TIE,
        str,
        "Who makes the comparison for --text tie: `self`, which is the chat model that is scored, or a training run. "
        "By default our bundled model does.",
        "self|RUN",
    )
    strategy: str | None = flag(
        _TIE,
        str,
        "How TIE fills its masks: base, multi-step or path-select. By default multi-step writes the text, and "
        "--tie self also scores the other two.",
    )
    predictor: bool = flag(_TIE, bool, "Score a training run as `tie predict` answers, and not stage by stage.")
    designer: str | Path | None = flag(
        _TIE, str, "What adds the masks to an expression: `rules`, or a fine-tuned T5. By default the run's own."
    )
    grounder: str | list[str] | None = flag(
        _TIE, list[str], "The code of a grounder of your own that the run holds.", "FILE.py:CLASS"
    )
    detector: str | None = flag(
        _TIE, str, "For TIE with no training: the model that finds the objects, or `truth` for the true boxes.", "ID"
    )
    reader: str | None = flag(
        _TIE, str, "For TIE with no training: the model that reads each object's attributes.", "ID"
    )

    def __post_init__(self) -> None:
        if self.answer not in (None, *PROTOCOLS):
            raise UserError(f"`answer` must be one of {', '.join(PROTOCOLS)}, not {self.answer!r}")
        if self.strategy not in (None, *STRATEGY_NAMES):
            raise UserError(f"`strategy` must be one of {', '.join(STRATEGY_NAMES)}, not {self.strategy!r}")
        if self.tie is not None and self.tie != SELF:
            check_run(self.tie, "tie")
        if (self.box_format or "").lower().partition("-")[0] in PointFormat.layouts:
            if self.answer not in (None, "point"):
                raise UserError(f"`box_format` {self.box_format} is for points, and not for `answer={self.answer}`")
            object.__setattr__(self, "answer", "point")
        if self.box_format:
            named_format(self.box_format)


class ScoringKeywords(ModelKeywords, total=False):
    """The fields of `RowOptions`, `AnswerOptions` and `ModelOptions`, as keywords that an editor can show."""

    limit: int | None
    split: str | None
    config: str | None
    truth_format: str | None
    images: str | Path | None
    id_column: str | None
    image_column: str | None
    text_column: str | None
    box_column: str | None
    box_format: str | None
    answer: str | None
    prediction_column: str | None
    tie: str | Path | None
    strategy: str | None
    predictor: bool
    designer: str | Path | None
    grounder: str | list[str] | None
    detector: str | None
    reader: str | None


@dataclass(frozen=True)
class ScoringOptions:
    """All the options of scoring. A command builds them from its flags, and a public function from its keywords."""

    rows: RowOptions = field(default_factory=RowOptions)
    answers: AnswerOptions = field(default_factory=AnswerOptions)
    model: ModelOptions = field(default_factory=ModelOptions)

    @classmethod
    def from_keywords(cls, keywords: ScoringKeywords) -> Self:
        """Build the options from a public function's keywords.

        >>> ScoringOptions.from_keywords({"limit": 20, "box_format": "xy-100"}).answers.answer
        'point'
        """
        if unknown := sorted(keywords.keys() - ScoringKeywords.__optional_keys__):
            raise TypeError(f"there is no option called {unknown[0]!r}")
        return cls(
            options_from(RowOptions, keywords),
            options_from(AnswerOptions, keywords),
            options_from(ModelOptions, keywords),
        )


def check_arguments(model: object, options: ScoringOptions, text: str | None, page: str | Path | None) -> None:
    """Refuse those arguments of `evaluate` that are wrong whatever the dataset holds, before anything is loaded."""
    if text not in (None, *TEXTS):
        raise UserError(f"`text` must be one of {', '.join(TEXTS)}, not {text!r}")
    may_be_a_path = isinstance(model, str | Path) and options.model.endpoint is None and ":" not in str(model)
    if may_be_a_path and not Path(str(model)).exists():
        check_run(str(model), "model")
    if page:
        _check_page(Path(page))


def _check_page(page: Path) -> None:
    """Refuse a page of examples that could not be written, since it is written after every question has been asked."""
    if page.suffix.lower() not in (".html", ".htm") or page.is_dir():
        raise UserError(f"`page` needs an .html file, not {page}")
    with writing_to(page):
        nearest = next(folder for folder in page.absolute().parents if folder.exists())
        tempfile.TemporaryFile(dir=nearest).close()
