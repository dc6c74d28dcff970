"""Reads the folders to compare, gives each model a name of its own, and lines their rows up with the dataset's."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tie_models.scoreboard.diagnosis.steps import read_implicit_step
from tie_models.scoreboard.folders import Evaluation, format_of, noted_dataset, read_evaluation
from tie_models.scoreboard.interface import ReferringRow
from tie_models.scoreboard.measures.judging import judge
from tie_models.scoreboard.measures.records import ScoredRow
from tie_models.scoreboard.options import RowOptions
from tie_models.scoreboard.rows import add_learned_shortcut, open_rows
from vl_common.errors import UserError
from vl_common.files.kinds import DIAGNOSIS
from vl_common.models.hub import is_repo_id
from vl_common.outputs.text import counted

MOST_MODELS = 30
"""The pairs grow with its square."""
_LONGEST_SETTING = 40


def _settings(model: Evaluation) -> dict[str, Any]:
    results = model.results
    named = {"text": results.text, "answer": results.protocol, "box_format": results.box_format, "model": results.model}
    return named | {name: value for name, value in results.settings.items() if name not in named}


def _differences(namesakes: Sequence[Evaluation]) -> list[str]:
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
    paths, depth = [Path(model.folder or "").resolve().parts for model in namesakes], 0
    while len({(own, path[len(path) - depth :]) for own, path in zip(found, paths, strict=True)}) < len(found):
        depth += 1
    ends = [["/".join(path[-depth:])] if depth else [] for path in paths]
    return [", ".join([*own, *end]) for own, end in zip(found, ends, strict=True)]


def read_models(folders: Sequence[Path]) -> list[Evaluation]:
    """Open each folder as one model, or as one for each grounder of a training run. No two get the same name."""
    if not folders:
        raise UserError("`folders` must name at least one scored model")
    opened = [
        read_implicit_step(each) if DIAGNOSIS.is_called(format_of(each)) else read_evaluation(each) for each in folders
    ]
    for folder, count in Counter(Path(each.folder or "").resolve() for each in opened).items():
        if count > 1:
            raise UserError(f"{folder} is named twice")
    models = [model for each in opened for model in each.named_answers().values()]
    if len(models) > MOST_MODELS:
        raise UserError(f"these folders hold {len(models)} models; the limit is {MOST_MODELS}")
    for name in {model.results.name for model in models}:
        namesakes = [model for model in models if model.results.name == name]
        if len(namesakes) > 1:
            for model, difference in zip(namesakes, _differences(namesakes), strict=True):
                model.results.name = f"{name} ({difference})"
    return models


def _described(model: Evaluation, rows: int) -> str:
    results = model.results
    sample = ", a sample" if results.limit else ""
    return f"{model.folder} has {counted(rows, 'row')} of {results.data} ({results.config}, {results.split}{sample})"


def _referent(row: ScoredRow) -> tuple[Any, ...]:
    return row.id, row.image_id, *(row.label.bbox or ())


def on_common_rows(models: Sequence[Evaluation], shared_rows: bool) -> tuple[list[Evaluation], list[str]]:
    """Keep the rows with a referent that every model answered, in one order, and say what that left out.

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
    answered = [key for key in common if all(rows[key].hit is not None for rows in own_rows)]
    if not answered:
        raise UserError("no row is left to compare: on each, some model's request failed")
    warnings = []
    if any(len(rows) > len(common) for rows in own_rows):
        warnings.append(
            f"The models were scored on different rows. Only the {len(common):,} that all share are compared."
        )
    if any(len({rows[key].expression for rows in own_rows}) > 1 for key in common):
        warnings.append("The models were given different wordings of these rows.")
    if failed := len(common) - len(answered):
        warnings.append(f"A request failed on {counted(failed, 'row')}. Those are left out for every model.")
    if len({model.results.fingerprint for model in models}) > 1:
        warnings.append("The datasets' fingerprints differ. The rows' ids and boxes agree, but their pictures may not.")
    lined_up = [
        replace(model, rows=[rows[key] for key in answered]) for model, rows in zip(models, own_rows, strict=True)
    ]
    return lined_up, warnings


def _likely_places(models: Sequence[Evaluation]) -> Iterator[str | Path]:
    """Yield where the dataset was when it was scored; then its name here, and above each scored folder."""
    name, folders = models[0].results.data, [Path(model.folder or "").resolve() for model in models]
    yield from filter(None, map(noted_dataset, folders))
    if is_repo_id(name):
        yield name
    else:
        yield Path(name)
        yield from (parent / name for folder in folders for parent in folder.parents)


def _dataset_rows(data: str | Path, model: Evaluation, same_fingerprint: bool) -> dict[str, ReferringRow]:
    opened = open_rows(data, RowOptions.of(model.results))
    rows = {row.id: row for row in opened.rows}
    if same_fingerprint and opened.description.get("fingerprint") != model.results.fingerprint:
        raise UserError(f"{data} has another fingerprint")
    for row in model.rows:
        if row.id not in rows or rows[row.id].label.bbox != row.label.bbox:
            raise UserError(f"`data`: {data} is not the dataset that {model.folder} was scored on: {row.id} differs")
    add_learned_shortcut(opened)
    return rows


def find_dataset(models: Sequence[Evaluation], data: str | Path | None) -> dict[str, ReferringRow]:
    """Open the compared rows, by id, from `data` or else from the first likely place that holds these very rows."""
    if data is not None:
        return _dataset_rows(data, models[0], same_fingerprint=False)
    for place in dict.fromkeys(_likely_places(models)):
        if isinstance(place, str) or place.exists():
            with suppress(UserError):
                return _dataset_rows(place, models[0], same_fingerprint=True)
    return {}


def judged_again(model: Evaluation, dataset: Mapping[str, ReferringRow]) -> Evaluation:
    """Judge a model against the dataset's labels, since those of an older folder lack the other objects' boxes."""
    rows = [row.model_copy(update={"label": dataset[row.id].label, "answers": None}) for row in model.rows]
    return replace(model, rows=[row.with_answer(judge(row, row.label)) for row in rows])
