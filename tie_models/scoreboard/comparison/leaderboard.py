"""Ranks scored models on the same rows, and writes the leaderboard's folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tie_models.scoreboard.breakdowns import baseline_scores
from tie_models.scoreboard.comparison.lineup import Entrant, find_dataset, judged_again, on_common_rows, read_models
from tie_models.scoreboard.comparison.misses import miss_blocks
from tie_models.scoreboard.comparison.records import Comparison
from tie_models.scoreboard.comparison.report import comparison_blocks
from tie_models.scoreboard.comparison.standings import paired_differences, standings, twin_baselines
from tie_models.scoreboard.comparison.verdicts import verdict
from tie_models.scoreboard.contrastive import names_a_side
from tie_models.scoreboard.curves import masking_curves
from tie_models.scoreboard.diagnosis.records import IMPLICIT, TIE
from tie_models.scoreboard.diagnosis.report import OUTDATED
from tie_models.scoreboard.diagnosis.sentences import CROPS
from tie_models.scoreboard.diagnosis.steps import twin_places
from tie_models.scoreboard.interface import ReferringRow
from tie_models.scoreboard.measures.records import CONTRASTIVE_KIND
from tie_models.scoreboard.paper_tables import UNEQUAL_ARMS
from tie_models.scoreboard.report_files import gathered_cautions, write_report
from vl_common.bootstrap import METHOD
from vl_common.console import warn, with_flags
from vl_common.files.folders import check_destination, staged_folder
from vl_common.files.kinds import COMPARISON
from vl_common.provenance import provenance


def _notes(models: Sequence[Entrant]) -> list[str]:
    """Say where a score on the page owes something to our code, or to a model other than the one that it names."""
    notes = [UNEQUAL_ARMS] if {IMPLICIT, TIE} <= {model.arm for model in models} else []
    for model in models:
        if model.results.kind == CONTRASTIVE_KIND and any(names_a_side(row.text or "") for row in model.rows):
            notes.append(f"{model.label}: {CROPS}")
        if model.diagnosis and model.diagnosis.tie_credit:
            notes.append(f"{model.label}, at the step tie: {model.diagnosis.tie_credit}.")
    return notes


def _cautions(models: Sequence[Entrant]) -> list[str]:
    """Repeat the warnings of each model's own scores. For a diagnosis, they cover the failed requests of every step."""
    warnings = gathered_cautions({model.results.name: model.results for model in models})
    for model in models:
        for text, rows in model.other_texts.items():
            if failed := sum(row.failed for row in rows):
                warnings.append(f"{model.label}: {failed:,} request(s) failed on {text} text, and count as misses.")
        if model.diagnosis and not model.diagnosis.account:
            warnings.append(f"{model.label}: {OUTDATED}")
    return warnings


def _comparison(models: Sequence[Entrant], warnings: Sequence[str]) -> Comparison:
    """Compute what comparison.json holds, for models that answered the same rows in the same order."""
    results, rows = models[0].results, models[0].rows
    baselines, on_twins = baseline_scores(rows), twin_baselines(rows)
    by_row = zip(*(model.rows for model in models), strict=True)
    comparison = Comparison(
        **results.model_dump(include={"data", "fingerprint", "recipe", "config", "split", "photographs"}),
        is_clevr_implicit=results.is_clevr_implicit,
        rows=len(rows),
        images=len({row.image_id for row in rows}),
        ranked_by="twins" if twin_places(rows) else "accuracy",
        method=METHOD,
        warnings=list(map(with_flags, warnings)),
        notes=_notes(models),
        pairs=paired_differences(models),
        models=standings(models, next(iter(on_twins or baselines), None)),
        baselines=baselines,
        twin_baselines=on_twins,
        curves=masking_curves({model.label: model.rows for model in models}),
        disagreements={"rows": sum(len({row.hit for row in answers}) > 1 for answers in by_row)},
        **provenance(),
    )
    comparison.verdicts = {
        name: " ".join(verdict(comparison, ranked)) for name, ranked in comparison.rankings().items()
    }
    return comparison


def _write(
    comparison: Comparison, models: Sequence[Entrant], dataset: Mapping[str, ReferringRow], out: Path, overwrite: bool
) -> None:
    """Write the report, with every miss, and the card, all or none."""
    answers = {model.results.name: model.rows for model in models}
    ranked = {model.label: answers[model.name] for ranking in comparison.rankings().values() for model in ranking}
    blocks = [*comparison_blocks(comparison), *miss_blocks(ranked, dataset)]
    with staged_folder(out, COMPARISON, {"data": comparison.data}, overwrite) as stage:
        title = f"A leaderboard on {comparison.data}"
        write_report(stage.result, out, "comparison", comparison.stored(), blocks, pretty_name=title, viewer=False)


def compare_models(
    folders: Sequence[str | Path] | str | Path,
    out: str | Path | None = None,
    *,
    data: str | Path | None = None,
    shared_rows: bool = False,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Rank one scored model or several on the same rows, and say who beats whom.

    Example:
        compare_models(["scores/mine", "scores/tie"], "comparison")["pairs"][0]["difference"]

    Args:
        folders: Scored models, diagnoses or training runs. A run brings each of its grounders.
        out: A folder for comparison.html, .md, .tex and .json, the figures and a card.
        data: The dataset, if it is no longer where it was scored.
        shared_rows: Whether to compare models that were scored on different rows, on those that they share.
        overwrite: Whether to replace an earlier comparison in `out`.

    Returns:
        What comparison.json holds, of which `verdicts`, `models` and `pairs` are the main keys.
    """
    if out:
        check_destination(Path(out), COMPARISON, overwrite)
    scored = read_models([Path(folder) for folder in ([folders] if isinstance(folders, str | Path) else folders)])
    models, warnings = on_common_rows(scored, shared_rows)
    warnings += _cautions(models)
    if dataset := find_dataset(models, data):
        models = [judged_again(model, dataset) for model in models]
    else:
        warnings.append("The dataset's images were not found, so there are no pictures. Name it with `data`.")
    comparison = _comparison(models, warnings)
    for caution in comparison.warnings:
        warn(caution)
    if out:
        _write(comparison, models, dataset, Path(out), overwrite)
    return comparison.stored()
