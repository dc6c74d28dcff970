"""The CSV files beside a run's page."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from masking_bench.measures.scores import MASKED, Comparison
from masking_bench.measures.summary import Summary, curve_rows, interval_columns, note_on, score_rows
from masking_bench.records import as_dict
from masking_bench.report.spreadsheet import to_csv
from masking_bench.runs import CaptionRun

_MEASURE_COLUMNS = ("captioner", "measure", "captions", "ratio", "mean", "low", "high", "count", "images", "note")
_COMPARISON_COLUMNS = (
    *("a", "b", "measure", "captions", "a_mean", "b_mean"),
    *("difference", "low", "high", "p", "images", "note"),
)


def csv_files(run: CaptionRun, summaries: Sequence[Summary], comparisons: Sequence[Comparison]) -> dict[str, bytes]:
    files = {
        "results.csv": to_csv(map(as_dict, run.results)),
        "curves.csv": to_csv(curve_rows(summaries)),
        "scores.csv": to_csv(score_rows(summaries, run)),
        "measures.csv": to_csv(_measure_rows(summaries), _MEASURE_COLUMNS),
        "comparisons.csv": to_csv(map(_comparison_row, comparisons), _COMPARISON_COLUMNS),
    }
    if any(summary.recall for summary in summaries):
        files["recall.csv"] = to_csv(_recall_rows(summaries))
    return files


def _measure_rows(summaries: Sequence[Summary]) -> Iterator[dict[str, Any]]:
    for summary in summaries:
        for (measure, captions), score in sorted(summary.scores.items(), key=lambda item: str(item[0])):
            is_ratio = not isinstance(captions, str)
            yield {
                "captioner": summary.captioner,
                "measure": measure,
                "captions": MASKED if is_ratio else captions,
                "ratio": captions if is_ratio else "all" if captions == MASKED else 0,
                **score.interval.stored(),
                "count": score.count,
                "images": len(score.pulls),
                "note": note_on(score.interval, measure),
            }


def _comparison_row(comparison: Comparison) -> dict[str, Any]:
    ends = comparison.difference.stored()
    note = note_on(comparison.difference, comparison.measure)
    return {**vars(comparison), "difference": ends.pop("mean"), **ends, "note": note}


def _recall_rows(summaries: Sequence[Summary]) -> Iterator[dict[str, Any]]:
    for summary in summaries:
        for band in summary.recall:
            yield {
                "captioner": summary.captioner,
                **vars(band),
                **interval_columns("recall", band.recall),
                **interval_columns("still_named", band.still_named),
                "note": note_on(band.recall) or note_on(band.still_named),
            }
