"""Writes a run's report: one self-contained page, with its figures and tables beside it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hub_cards.outputs.cards import write_card
from masking_bench.grid import ANYWHERE
from masking_bench.measures.analysis import extreme_examples
from masking_bench.measures.catalogue import MEASURES
from masking_bench.measures.coverage import DRAWS, coverages
from masking_bench.measures.heatmap import MIN_PLACEMENTS, heat_map, heat_map_groups
from masking_bench.measures.scores import MASKED, UNMASKED
from masking_bench.measures.summary import Summary, compare, summarize
from masking_bench.models import projection
from masking_bench.models.labels import labels
from masking_bench.models.scoring import Embedder
from masking_bench.records import RUN
from masking_bench.report import figures, wording
from masking_bench.report.cards import run_card
from masking_bench.report.examples import make_example
from masking_bench.report.overview import coverage_figure, overview_figure
from masking_bench.report.results import rescore
from masking_bench.report.tables import csv_files
from masking_bench.runs import CaptionRun, load_run
from masking_bench.shards import are_whole
from masking_bench.sources.listing import seeded_sample
from vl_common.bootstrap import MIN_IMAGES
from vl_common.console import note, warn
from vl_common.errors import UserError
from vl_common.files.folders import update_folder
from vl_common.models.naming import warn_of_unused
from vl_common.outputs.pages import fill_template

PAGE = "report.html"
EXAMPLES = 3
MOST_HEAT_MAPS = 24


@dataclass
class _Files:
    """What goes beside the page, by relative path."""

    contents: dict[str, bytes] = field(default_factory=dict)

    def figure(self, name: str, png: bytes) -> bytes:
        self.contents[f"figures/{name}.png"] = png
        return png


def write_report(
    folder: str | Path,
    *,
    feature_model: str | None = projection.DEFAULT_FEATURE_MODEL,
    embedder: str | Embedder | None = None,
    trust_remote_code: bool = False,
) -> Path:
    """Write `report.html`, `figures/*.png`, the CSV files and the card into a run's folder; return the page's path.

    Args:
        feature_model: for the t-SNE. With None, or when the default cannot be loaded, the page says that it is missing.
        embedder: scores the saved captions again first, and the run keeps those scores. Nothing is captioned.
        trust_remote_code: lets that embedder run its own code.
    """
    if embedder is None:
        warn_of_unused({"--trust-remote-code": trust_remote_code}, "without --embedder")
    run = load_run(folder) if embedder is None else rescore(Path(folder), embedder, trust_remote_code)
    summaries, files = summarize(run), _Files()
    comparisons, covered = compare(summaries), coverages(run.originals.values(), run.grid)
    answers, overview = wording.verdicts(summaries, comparisons), overview_figure(summaries, run.grid.ratios)
    scored = {key for summary in summaries for key in summary.scores}
    context = {
        "run": run,
        "summaries": summaries,
        "comparisons": comparisons,
        "verdicts": answers,
        "scored": scored,
        "measures": [each for key, each in MEASURES.items() if {(key, UNMASKED), (key, MASKED)} & scored],
        "overview": overview and files.figure("overview", overview),
        "coverages": covered,
        "coverage": files.figure("coverage", coverage_figure(covered, run.grid.placement)),
        "sections": [_section(run, summary, number, files) for number, summary in enumerate(summaries, 1)],
        "layout": _layout(run, feature_model, files),
        "is_whole": are_whole(run.shards),
        "wording": wording,
        "min_images": MIN_IMAGES,
        "min_placements": MIN_PLACEMENTS,
        "coverage_draws": DRAWS,
    }
    page = fill_template("masking_bench", "report.html.j2", context)
    files.contents |= csv_files(run, summaries, comparisons)
    files.contents[PAGE] = page.encode("utf-8", "backslashreplace")
    update_folder(run.folder, RUN, files.contents)
    write_card(run.folder, run_card(run, summaries, files.contents, comparisons))
    for line in (*(wording.headline(summary, run) for summary in summaries), *map(str, answers)):
        note(line)
    return run.folder / PAGE


def _section(run: CaptionRun, summary: Summary, number: int, files: _Files) -> dict[str, Any]:
    curves = {}
    for kind, regions in (("curves", False), ("regions", True)):
        if any(point.ratio > 0 and (point.region != ANYWHERE) == regions for point in summary.points):
            png = figures.curves_figure(summary.captioner, summary.points, summary.floor, run.grid, regions=regions)
            curves[kind] = files.figure(f"{kind}-{number}", png)
    groups, maps = heat_map_groups(summary.results), []
    for count, rows in enumerate(groups[:MOST_HEAT_MAPS], 1):
        first = rows[0]
        heat = heat_map(rows, run.originals[first.image_id], run.grid)
        title = f"{first.image_id}: {heat.placements} placements, block {first.block_size}, ratio {first.ratio:.0%}"
        png = files.figure(f"heat-{number}-{count}", figures.heat_figure(heat, run.preview(first.image_id), title))
        unmasked = next(row for row in summary.results if row.image_id == first.image_id and row.ratio == 0)
        maps.append({"title": title, "png": png, "p_value": heat.p_value, "caption": unmasked.caption})
    best, worst = (
        [make_example(run, summary.results, chosen) for chosen in extremes]
        for extremes in extreme_examples(summary.results, EXAMPLES)
    )
    return {"summary": summary, "curves": curves, "best": best, "worst": worst, "maps": maps, "mappable": len(groups)}


def _layout(run: CaptionRun, model: str | None, files: _Files) -> dict[str, Any]:
    """The t-SNE, or why there is none."""
    if model is None:
        return {"missing": "no feature model was asked for."}
    if len(run.originals) < projection.MIN_IMAGES:
        if model != projection.DEFAULT_FEATURE_MODEL:
            warn(f"--feature-model has no effect on fewer than {projection.MIN_IMAGES} originals")
        return {"missing": f"it needs at least {projection.MIN_IMAGES} originals."}
    chosen: Sequence[str] = seeded_sample(run.originals, projection.MAX_IMAGES, run.grid.seed)
    try:
        features = projection.image_features(map(run.preview, chosen), model)
    except UserError as error:
        if model != projection.DEFAULT_FEATURE_MODEL:
            raise
        warn(f"the report has no t-SNE: {error}")
        return {"missing": str(error)}
    sources = [run.originals[image_id].source for image_id in chosen]
    (model,) = labels([model])
    png = files.figure("tsne", figures.projection_figure(projection.project(features), sources, model))
    return {"png": png, "model": model, "images": len(chosen), "sources": sorted(set(sources))}
