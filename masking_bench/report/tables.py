"""The CSV files beside a run's page."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import cast

from masking_bench.measures.catalogue import MEASURES
from masking_bench.measures.summary import MASKED, RESILIENCE, UNMASKED, Comparison, Summary
from masking_bench.records import as_dict
from masking_bench.runs import CaptionRun
from vl_common.bootstrap import MIN_IMAGES, Interval

_Cell = str | float | list[str] | None
_Line = dict[str, _Cell]
"""One line of a CSV file, by column."""
_COMPARISON_COLUMNS = (
    *("a", "b", "measure", "captions", "a_mean", "b_mean", "difference"),
    *("low", "high", "p", "images", "note", "p_holm", "better"),
)


def csv_files(run: CaptionRun, summaries: Sequence[Summary], comparisons: Sequence[Comparison]) -> dict[str, bytes]:
    """Give the content of each of a run's CSV files, by its name."""
    files = {
        "results.csv": to_csv(_result_rows(run)),
        "scores.csv": to_csv(_score_rows(summaries, run)),
        "measures.csv": to_csv(_measure_rows(summaries)),
        "comparisons.csv": to_csv(map(_comparison_row, comparisons), _COMPARISON_COLUMNS),
        "curves.csv": to_csv(_curve_rows(summaries)),
    }
    if any(summary.recall for summary in summaries):
        files["recall.csv"] = to_csv(_recall_rows(summaries))
    return files


def to_csv(rows: Iterable[Mapping[str, _Cell]], columns: Sequence[str] = ()) -> bytes:
    """Write UTF-8 with the mark that Excel needs. `columns` are by default those of the first row."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    if columns:
        writer.writerow(columns)
    for row in rows:
        if not columns:
            writer.writerow(map(_inert, columns := list(row)))
        writer.writerow(_inert(row[column]) for column in columns)
    return buffer.getvalue().encode("utf-8-sig", "backslashreplace")


def _inert(cell: _Cell) -> _Cell:
    """Write a list as JSON, and put an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(cell, list):
        return json.dumps(cell, ensure_ascii=False)
    risky = isinstance(cell, str) and (cell.startswith(("\t", "\r")) or cell.lstrip().startswith(("=", "+", "-", "@")))
    return f"'{cell}" if risky else cell


def _interval_columns(name: str, interval: Interval | None) -> dict[str, float | None]:
    stored = interval.stored() if interval else None
    values = (stored["mean"], stored["low"], stored["high"]) if stored else (None, None, None)
    return dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))


def _note_on(interval: Interval | None, measure: str = "") -> str:
    """Say why an interval's cells are empty."""
    if interval is None or interval.has_ends:
        return ""
    if measure in MEASURES and MEASURES[measure].pool:
        return "no interval for a corpus score"
    return f"no interval: fewer than {MIN_IMAGES} of the images count towards this figure"


def _result_rows(run: CaptionRun) -> Iterator[_Line]:
    for result in run.results:
        row = as_dict(result)
        own = row.pop("measures") or {}
        yield row | {name: own.get(name) for name in run.measures}


def _score_rows(summaries: Sequence[Summary], run: CaptionRun) -> Iterator[_Line]:
    for summary in summaries:
        why_none = f"no resilience: {summary.why_no_resilience}" if summary.why_no_resilience else ""
        row: _Line = {
            "captioner": summary.captioner,
            "embedder": run.embedder["name"],
            "judge": run.judge["name"] if run.judge else None,
            "grid": run.grid.flags().removeprefix("--").replace(" --", "; "),
            "images": len(run.originals),
            **_interval_columns(RESILIENCE, summary.resilience),
            "floor": summary.floor,
            "empty_captions": summary.empty_captions,
            "cut_short": summary.cut_short,
            "failed_requests": summary.failed_requests,
            "placement": run.grid.placement,
            "note": _note_on(summary.resilience) or why_none,
        }
        for key in summary.evidence.measures:
            for captions in (UNMASKED, MASKED):
                score = summary.score(key, captions)
                row[f"{key}_{captions}"] = score.mean if score else None
        yield row


def _measure_rows(summaries: Sequence[Summary]) -> Iterator[_Line]:
    for summary in summaries:
        for (measure, captions), score in sorted(summary.scores.items(), key=lambda item: str(item[0])):
            ratio = {MASKED: "all", UNMASKED: 0}[captions] if isinstance(captions, str) else captions
            yield {
                "captioner": summary.captioner,
                "measure": measure,
                "captions": UNMASKED if captions == UNMASKED else MASKED,
                "ratio": cast(_Cell, ratio),
                **cast(_Line, score.interval.stored()),
                "count": score.count,
                "images": score.images,
                "note": _note_on(score.interval, measure),
            }


def _comparison_row(comparison: Comparison) -> _Line:
    ends = cast(_Line, comparison.difference.stored())
    note = _note_on(comparison.difference, comparison.measure)
    return {**vars(comparison), "difference": ends.pop("mean"), **ends, "note": note}


def _curve_rows(summaries: Sequence[Summary]) -> Iterator[_Line]:
    for summary in summaries:
        for point in summary.points:
            similarity = _interval_columns("similarity", point.similarity)
            yield {"captioner": summary.captioner, **vars(point), **similarity, "note": _note_on(point.similarity)}


def _recall_rows(summaries: Sequence[Summary]) -> Iterator[_Line]:
    for summary in summaries:
        for band in summary.recall:
            yield {
                "captioner": summary.captioner,
                **vars(band),
                **_interval_columns("recall", band.recall),
                **_interval_columns("still_named", band.still_named),
                "note": _note_on(band.recall) or _note_on(band.still_named),
            }
