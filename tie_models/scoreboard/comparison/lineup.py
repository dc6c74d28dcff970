"""Reads the folders to compare, gives each model a name of its own, and lines their rows up with the dataset's."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from hub_cards.storage.integrity import check_folder
from tie_models.runs import Stage
from tie_models.scoreboard.diagnosis.records import IMPLICIT, STEP_FOLDER, STEPS, Answers, Diagnosis, read_diagnosis
from tie_models.scoreboard.diagnosis.steps import twin_places
from tie_models.scoreboard.folders import (
    format_of,
    noted_dataset,
    read_evaluation,
    read_scored_files,
    read_scored_rows,
)
from tie_models.scoreboard.interface import ReferringRow
from tie_models.scoreboard.measures.judging import judge
from tie_models.scoreboard.measures.records import EvaluationResults, Protocol, ScoredRow
from tie_models.scoreboard.options import RowOptions
from tie_models.scoreboard.rows import add_learned_shortcut, open_rows
from vl_common.errors import UserError
from vl_common.files.kinds import DIAGNOSIS, PREDICTIONS_FILE
from vl_common.models.hub import is_repo_id
from vl_common.outputs.text import counted

MOST_MODELS = 30
"""The most models on one leaderboard. The number of pairs grows with its square."""
_LONGEST_SETTING = 40


@dataclass(frozen=True)
class Entrant:
    """A model that is to be ranked, with its answers."""

    results: EvaluationResults
    rows: list[ScoredRow]
    """Its judged answers. Those of a diagnosis are to the implicit text."""
    folder: Path
    label: str = ""
    """Its name in tables and charts."""
    arm: str | None = None
    """For a training run's grounder, the text that it was trained on."""
    diagnosis: Diagnosis | None = None
    other_texts: Answers = field(default_factory=dict)
    """For a diagnosis, its answers to the same rows in each further text."""

    @property
    def ranking(self) -> Protocol:
        """The ranking that it belongs to."""
        return "choice" if self.results.given_true_boxes else self.results.protocol

    def on_rows(self, rows: list[ScoredRow]) -> "Entrant":
        """Keep only these of its answers, and the same rows in each further text."""
        by_id = {text: {row.id: row for row in own} for text, own in self.other_texts.items()}
        return replace(
            self, rows=rows, other_texts={text: [own[row.id] for row in rows] for text, own in by_id.items()}
        )


def _entrants(folder: Path) -> list[Entrant]:
    """Open a folder as one model, or as one for each grounder of a training run."""
    if not DIAGNOSIS.is_called(format_of(folder)):
        whole = read_evaluation(folder)
        grounders = [
            Entrant(own.results, own.rows, whole.folder or folder, arm=stage.arm)
            for stage, own in whole.by_grounder().items()
        ]
        return grounders or [Entrant(whole.results, whole.rows, whole.folder or folder)]
    check_folder(folder, DIAGNOSIS)
    diagnosis, implicit = read_diagnosis(folder), read_scored_files(folder / STEP_FOLDER.format(text=IMPLICIT))
    other_texts = {
        text: list(read_scored_rows(folder / STEP_FOLDER.format(text=text) / PREDICTIONS_FILE))
        for text in STEPS
        if text in diagnosis.causes and text != IMPLICIT
    }
    arm = Stage.named(diagnosis.stage).arm if diagnosis.stage else None
    return [Entrant(implicit.results, implicit.rows, folder, arm=arm, diagnosis=diagnosis, other_texts=other_texts)]


def _settings(model: Entrant) -> dict[str, object]:
    """Give the settings that could tell two models of one name apart, the most telling first."""
    results = model.results
    named = {"text": results.text, "answer": results.protocol, "box_format": results.box_format, "model": results.model}
    return named | {name: value for name, value in results.settings.items() if name not in named}


def _differences(namesakes: Sequence[Entrant]) -> list[str]:
    """Say what sets apart each of the models that share a name: the fewest settings that do, or else its folder."""
    settings = [_settings(model) for model in namesakes]
    found: list[tuple[str, ...]] = [()] * len(namesakes)
    for name in dict.fromkeys(name for own in settings for name in own):
        values = [str(own.get(name) or "default") for own in settings]
        if max(map(len, values)) > _LONGEST_SETTING:  # such as prompts, which are numbered
            values = [str(list(dict.fromkeys(values)).index(value) + 1) for value in values]
        words = [f"{value} text" if name == "text" else f"{name} {value}" for value in values]
        longer = [(*own, word) for own, word in zip(found, words, strict=True)]
        found = longer if len(set(longer)) > len(set(found)) else found
    paths, depth = [model.folder.resolve().parts for model in namesakes], 0
    while len({(own, path[len(path) - depth :]) for own, path in zip(found, paths, strict=True)}) < len(found):
        depth += 1
    ends = [["/".join(path[-depth:])] if depth else [] for path in paths]
    return [", ".join([*own, *end]) for own, end in zip(found, ends, strict=True)]


def _label(model: Entrant, models: Sequence[Entrant]) -> str:
    """Give a model's name, and say who made the comparison for it, or which text it read where others read another."""
    results = model.results
    if results.credit:
        return results.credited_name
    is_told = results.text == IMPLICIT or f"{results.text} text" in results.name or model.arm
    all_alike = all(other.results.text == results.text for other in models)
    return results.name if is_told or all_alike else f"{results.name} ({results.text} text)"


def read_models(folders: Sequence[Path]) -> list[Entrant]:
    """Open the models in these folders. No two get the same name."""
    if not folders:
        raise UserError("`folders` must name at least one scored model")
    opened = list(map(_entrants, folders))
    for folder, count in Counter(entrants[0].folder.resolve() for entrants in opened).items():
        if count > 1:
            raise UserError(f"{folder} is named twice")
    models = [model for entrants in opened for model in entrants]
    if len(models) > MOST_MODELS:
        raise UserError(f"these folders hold {len(models)} models; the limit is {MOST_MODELS}")
    for name in {model.results.name for model in models}:
        namesakes = [model for model in models if model.results.name == name]
        if len(namesakes) > 1:
            for model, difference in zip(namesakes, _differences(namesakes), strict=True):
                model.results.name = f"{name} ({difference})"
    return [replace(model, label=_label(model, models)) for model in models]


def _described(model: Entrant, rows: int) -> str:
    results = model.results
    sample = ", a sample" if results.limit else ""
    return f"{model.folder} has {counted(rows, 'row')} of {results.data} ({results.config}, {results.split}{sample})"


def _referent(row: ScoredRow) -> tuple[str | float, ...]:
    """Identify a row by its id, its image and its true box."""
    return row.id, row.image_id, *(row.label.bbox or ())


def on_common_rows(models: Sequence[Entrant], shared_rows: bool) -> tuple[list[Entrant], list[str]]:
    """Keep the rows with a referent that every model was asked, in one order, and say what that left out.

    A row on which a request failed stays, as that model's miss, so that failing never raises a rank.
    Unless `shared_rows` is set, the models must have been scored on the very same rows.
    """
    own_rows = [{_referent(row): row for row in model.rows if row.label.bbox} for model in models]
    first, common = own_rows[0], list(own_rows[0])
    for model, rows in zip(models, own_rows, strict=True):
        if not rows:
            raise UserError(
                f"{model.folder} holds no answers to rows with a referent, so it has no accuracy to compare"
            )
        common = [key for key in common if key in rows]
        is_exact = rows.keys() == first.keys() and all(rows[key].expression == first[key].expression for key in rows)
        if not common or not (is_exact or shared_rows):
            advice = f", or pass `shared_rows=True` to compare the {len(common):,} that they share" if common else ""
            raise UserError(
                f"these were scored on different rows: {_described(models[0], len(first))}, and "
                f"{_described(model, len(rows))}. Score them on the same dataset, split, config and limit{advice}"
            )
    ids = {first[key].id for key in common}
    whole_twins = [key for key in common if first[key].label.twin in ids]
    if whole_twins and all(first[key].label.twin for key in common):  # a twin alone has no score on both twins
        common = whole_twins
    warnings = []
    if any(len(rows) > len(common) for rows in own_rows):
        warnings.append(
            f"The models were scored on different rows. Only the {len(common):,} that all share are compared."
        )
    if any(len({rows[key].expression for rows in own_rows}) > 1 for key in common):
        warnings.append("The models were given different wordings of these rows.")
    if len({model.results.fingerprint for model in models}) > 1:
        warnings.append("The datasets' fingerprints differ. The rows' ids and boxes agree, but their pictures may not.")
    return [
        model.on_rows([rows[key] for key in common]) for model, rows in zip(models, own_rows, strict=True)
    ], warnings


def _likely_places(models: Sequence[Entrant]) -> Iterator[str | Path]:
    """Yield where the dataset was when it was scored; then its name here, and above each scored folder."""
    name, folders = models[0].results.data, [model.folder.resolve() for model in models]
    yield from filter(None, map(noted_dataset, folders))
    if is_repo_id(name):
        yield name
    else:
        yield Path(name)
        yield from (parent / name for folder in folders for parent in folder.parents)


def _dataset_rows(data: str | Path, model: Entrant, same_fingerprint: bool) -> dict[str, ReferringRow]:
    """Open a dataset's rows by id, and refuse it unless it holds the rows that the model was scored on."""
    opened = open_rows(data, RowOptions.of(model.results))
    rows = {row.id: row for row in opened.rows}
    if same_fingerprint and opened.description.get("fingerprint") != model.results.fingerprint:
        raise UserError(f"{data} has another fingerprint")
    for row in model.rows:
        if row.id not in rows or rows[row.id].label.bbox != row.label.bbox:
            raise UserError(f"`data`: {data} is not the dataset that {model.folder} was scored on: {row.id} differs")
    if not twin_places(model.rows):  # it takes a second to fit, and position alone never gets both twins right
        add_learned_shortcut(opened)
    return rows


def find_dataset(models: Sequence[Entrant], data: str | Path | None) -> dict[str, ReferringRow]:
    """Open the compared rows, by id, from `data` or else from the first likely place that holds these very rows."""
    if data is not None:
        return _dataset_rows(data, models[0], same_fingerprint=False)
    for place in dict.fromkeys(_likely_places(models)):
        if isinstance(place, str) or place.exists():
            with suppress(UserError):
                return _dataset_rows(place, models[0], same_fingerprint=True)
    return {}


def judged_again(model: Entrant, dataset: Mapping[str, ReferringRow]) -> Entrant:
    """Judge a model against the dataset's labels, since those of an older folder lack the other objects' boxes."""
    rows = [row.model_copy(update={"label": dataset[row.id].label, "answers": None}) for row in model.rows]
    return replace(model, rows=[row.with_answer(judge(row, row.label)) for row in rows])
