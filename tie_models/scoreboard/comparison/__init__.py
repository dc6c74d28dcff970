"""Ranks scored models on the same rows. `standings` computes the figures, `report` lays them out."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from hub_cards.outputs.cards import render_card, write_card
from tie_models.outputs.report import cautions
from tie_models.scoreboard.comparison.lineup import find_dataset, on_common_rows, read_models, with_labels
from tie_models.scoreboard.comparison.misses import miss_blocks
from tie_models.scoreboard.comparison.report import comparison_blocks, comparison_markdown
from tie_models.scoreboard.comparison.standings import (
    baseline_scores,
    model_figures,
    paired_differences,
    rankings,
    verdict,
)
from tie_models.scoreboard.folders import CARD_METADATA, Evaluation
from tie_models.scoreboard.interface import ReferringRow
from vl_common.bootstrap import METHOD
from vl_common.console import warn, with_flags
from vl_common.files.folders import check_destination, staged_folder, write_atomic
from vl_common.files.kinds import COMPARISON
from vl_common.outputs.documents import report_files, under_a_title
from vl_common.provenance import provenance

__all__ = ["compare_models", "comparison_markdown"]


def _model_cautions(models: Sequence[Evaluation]) -> Iterator[str]:
    """Repeat what the terminal said when each model was scored, once for all the models that it concerns."""
    names: dict[str, list[str]] = defaultdict(list)
    for model in models:
        for caution in cautions(model.results):
            names[caution].append(model.results.name)
    return (f"{'; '.join(concerned)}: {caution}" for caution, concerned in names.items())


def _write(
    out: Path,
    comparison: Mapping[str, Any],
    models: Sequence[Evaluation],
    dataset: Mapping[str, ReferringRow],
    overwrite: bool,
) -> None:
    answers = {model.results.name: model.rows for model in models}
    ranked = {each["label"]: answers[each["name"]] for ranking in rankings(comparison).values() for each in ranking}
    files = report_files("comparison", [*comparison_blocks(comparison), *miss_blocks(ranked, dataset)])
    metadata = {"pretty_name": f"Models compared on {comparison['data']}", **CARD_METADATA, "viewer": False}
    context = {"report": under_a_title(files["comparison.md"].decode()), "has_pictures": bool(dataset)}
    settings = {name: comparison[name] for name in ("data", "config", "split")}
    with staged_folder(out, COMPARISON, settings, overwrite) as stage:
        write_atomic(stage.result / "comparison.json", COMPARISON.dumps(comparison))
        for name, content in files.items():
            write_atomic(stage.result / name, content)
        write_card(stage.result, render_card("scoreboard_comparison.md.j2", metadata, comparison=comparison, **context))


def compare_models(
    folders: Sequence[str | Path] | str | Path,
    out: str | Path | None = None,
    *,
    data: str | Path | None = None,
    shared_rows: bool = False,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Rank one scored model or several, and return what comparison.json holds.

    Args:
        folders: Scored models, diagnoses or training runs. A run brings each of its grounders.
        out: A folder for comparison.html, .md, .tex and .json, the figures and a card.
        data: The dataset, if it is no longer where it was scored.
        shared_rows: Compare models that were scored on different rows, on those that they share.

    Example:
        compare_models(["scores/mine", "scores/tie"], "comparison")["pairs"][0]["difference"]
    """
    if out:
        check_destination(Path(out), COMPARISON, overwrite)
    scored = read_models([Path(folder) for folder in ([folders] if isinstance(folders, str | Path) else folders)])
    models, warnings = on_common_rows(scored, shared_rows)
    dataset = find_dataset(models, data)
    models, results = with_labels(models, dataset), models[0].results
    warnings += _model_cautions(models)
    if not dataset:
        warnings.append("The dataset's images were not found, so there are no pictures. Name it with `data`.")
    rows, baselines = models[0].rows, baseline_scores(models[0].rows)
    by_row = zip(*(model.rows for model in models), strict=True)
    comparison = COMPARISON.stamp(
        {
            **results.model_dump(include={"data", "fingerprint", "recipe", "config", "split", "photographs"}),
            "is_clevr_implicit": results.is_clevr_implicit,
            "rows": len(rows),
            "images": len({row.image_id for row in rows}),
            "method": METHOD,
            "warnings": list(map(with_flags, warnings)),
            "pairs": paired_differences(models),
            "models": model_figures(models, next(iter(baselines), None)),
            "baselines": baselines,
            "disagreements": {"rows": sum(len({row.hit for row in answers}) > 1 for answers in by_row)},
            **provenance(),
        }
    )
    comparison["verdicts"] = {
        name: " ".join(verdict(comparison, ranked)) for name, ranked in rankings(comparison).items()
    }
    for caution in comparison["warnings"]:
        warn(caution)
    if out:
        _write(Path(out), comparison, models, dataset, overwrite)
    return comparison
