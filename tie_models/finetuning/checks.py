"""Compares a model before and after it was taught: what it gained on twins, and what it forgot about photographs."""

from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import NamedTuple

from clevr_implicit_builder.build import build_dataset
from clevr_implicit_builder.expressions.recipe import Recipe
from tie_models.scoreboard.engine import run_evaluation
from tie_models.scoreboard.measures.records import EvaluationResults
from tie_models.scoreboard.options import AnswerOptions, RowOptions, ScoringOptions
from vl_common.console import note
from vl_common.images import load_image
from vl_common.models.local.model import LocalModel
from vl_common.models.options import ModelOptions
from vl_common.models.processes import ProcessGroup
from vl_common.models.revisions import ModelVersion, find_model
from vl_common.replies import BoxFormat, named_format

CHECKS_FOLDER = "checks"
"""Inside the adapter's folder, it holds the twins and both sets of scores. It is not published."""
PHOTOGRAPHS = ("astronaut.png", "chelsea.png", "coffee.png", "rocket.jpg")
"""These come with scikit-image."""
_ORDINARY_IMAGES = 10


class Captions(NamedTuple):
    """What the model says about one photograph."""

    photograph: str
    before: str
    after: str


class Checks(NamedTuple):
    """The scores on twins, and the captions."""

    before: EvaluationResults
    after: EvaluationResults
    captions: list[Captions]


def run_checks(
    model: ModelVersion,
    adapter: Path,
    answer_format: BoxFormat,
    recipe: Recipe,
    rows: int,
    asking: ModelOptions,
    group: ProcessGroup,
) -> Checks:
    """Score both models on the same unseen twins, with `tie evaluate`. Every process must call this.

    Args:
        model: The model before it was taught. It is asked in its own way if it has one for this kind of answer.
        answer_format: The format that the adapter learned.
        recipe: The limits on the twins. They include any combination that training held out.
    """
    folder = adapter / CHECKS_FOLDER
    if group.is_main:
        note(f"Scoring the model before and after, on {rows:,} rows of twins")
        build_dataset(
            folder / "twins",
            images=_ORDINARY_IMAGES,
            configs=["diagnostic"],
            diagnostic_rows=rows + rows % 2,
            objects=recipe.objects or None,
            compare=recipe.compare,
            hold_out=["+".join(combination) for combination in recipe.hold_out],
            overwrite=True,
        )
    group.wait_for_everyone()

    def scored(name: str, label: str, box_format: str | None) -> EvaluationResults:
        # With a limit given, a reply that runs on without an answer is a miss, and not a request to try again.
        limited = replace(asking, max_new_tokens=find_model(name).family.reply_tokens)
        options = ScoringOptions(RowOptions(config="diagnostic"), AnswerOptions(box_format=box_format), limited)
        return run_evaluation(folder / "twins", name, options, name=label, out=folder / label, overwrite=True).results

    own = model.family.box_format
    has_own_way = own is not None and type(named_format(own)) is type(answer_format)
    before = scored(model.name, "before", None if has_own_way else str(answer_format))
    after = scored(str(adapter), "after", None)
    if not group.is_main:
        return Checks(before, after, [])
    captions = map(Captions, PHOTOGRAPHS, _captions(model.name, asking), _captions(str(adapter), asking))
    return Checks(before, after, list(captions))


def _captions(name: str, asking: ModelOptions) -> list[str]:
    captioner = LocalModel(name, asking, for_captions=True)
    images = [load_image((resources.files("skimage") / "data" / file).read_bytes()) for file in PHOTOGRAPHS]
    return [reply.text for reply in captioner.replies(images, [captioner.family.caption_prompt] * len(images))]
