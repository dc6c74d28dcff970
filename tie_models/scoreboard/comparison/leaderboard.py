"""Ranks scored models on the same rows."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tie_models.scoreboard.comparison.lineup import find_dataset, judged_again, on_common_rows, read_models
from tie_models.scoreboard.comparison.misses import miss_blocks
from tie_models.scoreboard.comparison.report import comparison_blocks
from tie_models.scoreboard.comparison.standings import (
    model_figures,
    paired_differences,
    rankings,
    verdict,
)
from tie_models.scoreboard.reporting import baseline_scores, repeated_cautions, write_report
from vl_common.bootstrap import METHOD
from vl_common.console import warn, with_flags
from vl_common.files.folders import check_destination, staged_folder
from vl_common.files.kinds import COMPARISON
from vl_common.provenance import provenance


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
    results = models[0].results
    warnings += repeated_cautions({model.results.name: model.results for model in models})
    if dataset:
        models = [judged_again(model, dataset) for model in models]
    else:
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
        answers = {model.results.name: model.rows for model in models}
        ranked = {each["label"]: answers[each["name"]] for ranking in rankings(comparison).values() for each in ranking}
        blocks = [*comparison_blocks(comparison), *miss_blocks(ranked, dataset)]
        metadata = {"pretty_name": f"A leaderboard on {results.data}", "viewer": False}
        with staged_folder(Path(out), COMPARISON, {"data": results.data}, overwrite) as stage:
            write_report(stage.result, Path(out), "comparison", comparison, blocks, **metadata)
    return comparison
