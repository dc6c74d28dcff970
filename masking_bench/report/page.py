"""Writes a run's report: one page that needs no network, with its figures and tables beside it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from hub_cards.outputs.cards import write_card
from masking_bench.measures import scoring
from masking_bench.measures.positions import MIN_PLACEMENTS, coverages, heat_map, heat_map_groups
from masking_bench.measures.scoring import Embedder, Judge, MeasureLike
from masking_bench.measures.steadiness import answered
from masking_bench.measures.summary import Summary, compare, summarize
from masking_bench.report import figures, projection, sections, verdicts
from masking_bench.report.cards import run_card
from masking_bench.report.explorer import Explorer
from masking_bench.report.tables import csv_files
from masking_bench.run_folders import load_run
from masking_bench.runs import CaptionRun, reduced_jpeg
from masking_bench.sources.listing import seeded_sample
from vl_common.bootstrap import SIGNIFICANCE
from vl_common.console import note, warn
from vl_common.errors import UserError
from vl_common.files.folders import locked_folder, update_folder
from vl_common.files.kinds import CAPTION_RUN
from vl_common.images import load_image
from vl_common.models.hub import public_name
from vl_common.models.options import ModelOptions, warn_of_unused
from vl_common.outputs.documents import Block, Heading, PagePart, to_html, to_latex
from vl_common.outputs.figures import figure_bytes
from vl_common.outputs.text import counted

PAGE, LATEX = "report.html", "scores.tex"
MOST_PAGE_BYTES = 25_000_000
MOST_HEAT_MAPS = 24
_ABOUT_TSNE = (
    "A t-SNE is a map with a dot for each original, on which images that look alike to a vision model lie close "
    "together. It shows whether the sources differ from each other. Its axes and its larger distances mean nothing."
)
_PLACE_OF_THE_IMAGES = "<!-- images -->"


def write_report(
    folder: str | Path,
    *,
    feature_model: str | None = projection.DEFAULT_FEATURE_MODEL,
    embedder: str | Embedder | None = None,
    judge: str | Judge | None = None,
    measures: Sequence[MeasureLike] = (),
    trust_remote_code: bool = False,
) -> Path:
    """Write a run's page, card, figures, CSV files and LaTeX tables into its folder. Nothing is captioned again.

    Args:
        folder: What `run_benchmark` or `merge_runs` wrote.
        feature_model: The vision model for the t-SNE, a map on which similar originals lie close together. With None,
            or when the default cannot be loaded, the page says that the map is missing.
        embedder: An embedder with which to score the saved captions again first. The run keeps the new scores.
        judge: A judge with which to do the same.
        measures: Functions from a caption to a number, which are added to the run.
        trust_remote_code: Whether the embedder and the judge may run their own code.

    Returns:
        The path of the page, `report.html`.

    Example:
        write_report("runs/first", measures=[lambda caption: len(caption.split())])
    """
    folder, options = Path(folder), ModelOptions(trust_remote_code=trust_remote_code)
    if not (embedder or judge):
        warn_of_unused({"trust_remote_code": trust_remote_code}, "without `embedder`")
    CAPTION_RUN.read_manifest(folder)  # a wrong folder or measure should not cost a model's download
    own_measures = scoring.open_measures(measures)
    projection.check_feature_model(feature_model)
    if embedder or judge or own_measures:
        new_embedder = scoring.open_embedder(embedder, options) if embedder else None
        new_judge = scoring.open_judge(judge, options) if judge else None
        scoring.rescore(folder, new_embedder, new_judge, own_measures)
    with locked_folder(folder, CAPTION_RUN):
        _write_files(scoring.with_hallucinations(load_run(folder)), feature_model)
    return folder / PAGE


def _write_files(run: CaptionRun, feature_model: str | None) -> None:
    """Write all of a run's report, and say what it found."""
    summaries = summarize(run)
    comparisons = compare(summaries)
    findings = verdicts.findings(run, summaries, comparisons)
    tables, drawn = csv_files(run, summaries, comparisons), _Figures(run)

    opening = {"run": run, "summaries": summaries, "findings": findings, "files": [*tables, LATEX]}
    blocks: list[Block] = [Heading("Masked-caption benchmark", 1)]
    blocks.append(_part("opening", verdicts=verdicts, significance=SIGNIFICANCE, **opening))
    blocks += sections.resilience(summaries)
    blocks += drawn.lines("overview", figures.overview_panels(summaries, run.grid.ratios))
    blocks.append(_part("images", "Every image's captions", summaries=summaries, place=_PLACE_OF_THE_IMAGES))
    blocks += [*sections.every_measure(summaries), *sections.differences(comparisons)]
    blocks += sections.hidden_objects(summaries)
    for number, summary in enumerate(summaries, 1):
        blocks.append(Heading(summary.captioner))
        if not run.grid.masks_per_image:  # or each point would rest on a few different images
            blocks += drawn.lines(f"curves-{number}", figures.curve_panels(summary, on_regions=False))
            blocks += drawn.lines(f"regions-{number}", figures.curve_panels(summary, on_regions=True))
        blocks += [*sections.effects(summary, run, number), *sections.inventions(summary, number)]
        blocks += sections.examples(summary, number)
        blocks += drawn.heat_maps(summary, number)
    blocks += [*drawn.coverage(), Heading("The originals"), _ABOUT_TSNE, drawn.tsne(feature_model)]
    blocks += sections.what_ran(run)

    # The images fill what room is left. They stay bytes, which take half the memory of text.
    start, _, end = _encoded(to_html(blocks)).partition(_PLACE_OF_THE_IMAGES.encode())
    images = Explorer(run, summaries[0].evidence.truths).html(MOST_PAGE_BYTES, used=len(start) + len(end))
    files = {
        **tables,
        **drawn.files,
        LATEX: _encoded(to_latex(blocks, "masking")),
        PAGE: b"".join([start, *images, end]),
    }
    update_folder(run.folder, CAPTION_RUN, files)
    write_card(run.folder, run_card(run, summaries, findings, files))
    for line in (*(verdicts.headline(summary, run) for summary in summaries), *map(str, findings)):
        note(line)


def _part(template: str, title: str = "", /, **context: object) -> PagePart:
    return PagePart(title, "masking_bench", f"{template}.html.j2", context)


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")


class _Shown(NamedTuple):
    """A figure as the page embeds it."""

    name: str
    description: str
    kind: str
    """The image's media type. An SVG chart is inverted in dark mode, and a map whose colours are a scale is not."""
    content: bytes


class _Figures:
    """Gives the page's sections that are figures, and keeps each figure's PNG and PDF in `files`."""

    def __init__(self, run: CaptionRun) -> None:
        self._run, self.files = run, dict[str, bytes]()

    def _save(self, name: str, figure: Figure) -> bytes:
        self.files |= {f"figures/{name}.{kind}": figure_bytes(figure, kind) for kind in ("png", "pdf")}
        return self.files[f"figures/{name}.png"]

    def _map(self, name: str, description: str, figure: Figure) -> _Shown:
        return _Shown(name, description, "jpeg", reduced_jpeg(load_image(self._save(name, figure)), 1000, 85))

    def lines(self, name: str, panels: Sequence[figures.Panel]) -> Iterator[Block]:
        """Save the panels as one figure, and show each by itself, so that they stack on a narrow screen."""
        shown = []
        for panel in panels:
            svg = figure_bytes(figures.line_figure([panel]), "svg")
            shown.append(_Shown(name, f"{panel.title}, against the {panel.across}.", "svg+xml", svg))
        if shown:
            self._save(name, figures.line_figure(panels))
            yield _part("figures", figures=shown)

    def heat_maps(self, summary: Summary, number: int) -> Iterator[Block]:
        """Show which places of each image matter to the captioner whose `number` this is."""
        run, groups, maps = self._run, heat_map_groups(answered(summary.results)), []
        unmasked = {row.image_id: row.caption for row in summary.results if row.ratio == 0}
        for count, rows in enumerate(groups[:MOST_HEAT_MAPS], 1):
            first = rows[0]
            heat = heat_map(rows, run.originals[first.image_id], run.grid)
            title = f"{first.image_id}: {heat.placements} placements, block {first.block_size}, ratio {first.ratio:.0%}"
            verdict = "The outlined cells beat chance" if heat.significant.any() else "No cell beats chance"
            text = f"{title}. Unmasked: “{unmasked[first.image_id]}” {verdict} (p = {heat.p_value:.3f})."
            figure = figures.heat_figure(heat, run.preview(first.image_id), title)
            maps.append(self._map(f"heat-{number}-{count}", text, figure))
        yield Heading("Which places matter", 3)
        if maps:
            yield _part("figures", figures=maps)
            yield (
                "A heat map is red where covering a place lowers the caption's similarity. Each p comes from "
                "shuffling the scores, and allows for the number of cells. Untinted cells were "
                f"covered or visible too seldom to judge. These are {len(maps)} of {counted(len(groups), 'map')}."
            )
        else:
            yield (
                "A heat map would show which places of an image change its caption when they are covered. "
                f"It needs at least {MIN_PLACEMENTS} placements on one image: see --repeats."
            )

    def coverage(self) -> Iterator[Block]:
        """Show how often the masks cover each place."""
        grid = self._run.grid
        covered = coverages(self._run.originals.values(), grid)
        shares = "; ".join(f"block {each.block_size}, {each.centre:.0%} and {each.border:.0%}" for each in covered)
        text = f"At a ratio of {covered[0].ratio:g}, the centre and the border are covered this often: {shares}."
        yield Heading("Where the masks fall")
        yield f"The placement is {grid.placement}: {verdicts.PLACEMENT_RULES[grid.placement]}."
        yield _part("figures", figures=[self._map("coverage", text, figures.coverage_figure(covered))])

    def tsne(self, model: str | None) -> Block:
        """Show the map of the originals, or say why there is none."""
        run, is_default = self._run, model == projection.DEFAULT_FEATURE_MODEL
        if model is None:
            return "There is no t-SNE: no feature model was asked for."
        if len(run.originals) < projection.FEWEST_DOTS:
            too_few = f"on fewer than {projection.FEWEST_DOTS} originals"
            warn_of_unused({"feature_model": not is_default}, too_few)
            return f"There is no t-SNE {too_few}."
        chosen = seeded_sample(run.originals, projection.MOST_DOTS, run.grid.seed)
        try:
            features = projection.image_features(map(run.preview, chosen), model)
        except UserError as error:
            if not is_default:
                raise
            warn(f"the report has no t-SNE: {error}")
            return f"There is no t-SNE: {model} could not be loaded."
        sources = [run.originals[image_id].source for image_id in chosen]
        figure = figures.projection_figure(projection.project(features), sources)
        self._save("tsne", figure)
        text = f"{public_name(model)} features of {len(chosen)} originals, from: {', '.join(sorted(set(sources)))}."
        return _part("figures", figures=[_Shown("tsne", text, "svg+xml", figure_bytes(figure, "svg"))])
