"""Writes a run's report: one page that needs no network, with its figures and tables beside it."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from PIL import Image

from hub_cards.outputs.cards import write_card
from masking_bench.measures import scoring
from masking_bench.measures.positions import COVERAGE_DRAWS, MIN_PLACEMENTS, coverages, heat_map, heat_map_groups
from masking_bench.measures.scoring import Embedder, Judge, MeasureLike
from masking_bench.measures.steadiness import why_no_block_effect
from masking_bench.measures.summary import MASKED, UNMASKED, Comparison, Summary, compare, summarize
from masking_bench.records import RUN, are_whole
from masking_bench.report import figures, projection, verdicts
from masking_bench.report.cards import run_card
from masking_bench.report.explorer import Explorer, extreme_examples
from masking_bench.report.tables import csv_files
from masking_bench.report.verdicts import label_of, score_text
from masking_bench.runs import CaptionRun, group_by, load_run, reduced_jpeg
from masking_bench.sources.listing import seeded_sample
from vl_common.bootstrap import MIN_IMAGES, Interval
from vl_common.console import note, warn
from vl_common.errors import UserError
from vl_common.files.folders import update_folder
from vl_common.models.hub import public_name
from vl_common.models.options import ModelOptions, warn_of_unused
from vl_common.outputs.documents import Block, Caution, Glossary, Heading, PagePart, Table, to_html, to_latex
from vl_common.outputs.figures import figure_bytes
from vl_common.outputs.text import MISSING, counted, interval_text, number_text, p_value_text

PAGE, LATEX = "report.html", "scores.tex"
MOST_PAGE_BYTES = 25_000_000
EXAMPLES, MOST_HEAT_MAPS = 3, 24
_PLACE_OF_THE_IMAGES = "<!-- images -->"
_FACTORS = {"color": "fill", "block_size": "block size", "region": "region"}


def write_report(
    folder: str | Path,
    *,
    feature_model: str | None = projection.DEFAULT_FEATURE_MODEL,
    embedder: str | Embedder | None = None,
    judge: str | Judge | None = None,
    measures: Sequence[MeasureLike] = (),
    trust_remote_code: bool = False,
) -> Path:
    """Write a run's page, card, figures, CSV files and LaTeX tables into its folder, and return the page's path.

    >>> write_report("runs/first", measures=[lambda caption: len(caption.split())])  # doctest: +SKIP

    Args:
        feature_model: for the t-SNE. With None, or when the default cannot be loaded, the page says that it is missing.
        embedder, judge, measures: score the saved captions with these first, and keep the scores. Nothing is captioned.
        trust_remote_code: lets the embedder and the judge run their own code.
    """
    options = ModelOptions(trust_remote_code=trust_remote_code)
    warn_of_unused({"trust_remote_code": trust_remote_code and not (embedder or judge)}, "without `embedder`")
    if embedder or judge or measures:
        RUN.read_manifest(Path(folder))  # a wrong folder should not cost a model's download
        new_embedder = scoring.open_embedder(embedder, options) if embedder else None
        new_judge = scoring.open_judge(judge, options) if judge else None
        scoring.rescore(Path(folder), new_embedder, new_judge, scoring.open_measures(measures))
    run = scoring.with_hallucinations(load_run(folder))
    report = _Report(run, feature_model)
    files = report.files()
    update_folder(run.folder, RUN, files)
    write_card(run.folder, run_card(run, report.summaries, report.findings, files))
    for line in (*(verdicts.headline(summary, run) for summary in report.summaries), *map(str, report.findings)):
        note(line)
    return run.folder / PAGE


@dataclass(frozen=True)
class _ShownFigure:
    description: str
    kind: str
    content: bytes
    pdf: str
    is_chart: bool
    """A chart is inverted in dark mode. A figure whose colours are a scale is not."""


def _part(template: str, title: str = "", **context: Any) -> PagePart:
    return PagePart(title, "masking_bench", f"{template}.html.j2", context)


def _percent(share: Interval | None) -> str:
    return interval_text(share, scale=100)


class _Report:
    """Each method that gives blocks is a section of the page."""

    def __init__(self, run: CaptionRun, feature_model: str | None) -> None:
        self.run, self.feature_model, self.summaries = run, feature_model, summarize(run)
        self.comparisons = compare(self.summaries)
        self.findings = verdicts.findings(run, self.summaries, self.comparisons)
        self._evidence, self._names = self.summaries[0].evidence, [each.captioner for each in self.summaries]
        self._scored = {key for summary in self.summaries for key in summary.scores}
        self._explorer, self._figures = Explorer(run, self._evidence.truths), dict[str, bytes]()

    def files(self) -> dict[str, bytes]:
        tables = csv_files(self.run, self.summaries, self.comparisons)
        blocks = [*self._opening([*tables, LATEX]), *self._scores()]
        explorer = {"entries": None, "place": _PLACE_OF_THE_IMAGES, "has_categories": bool(self._evidence.truths)}
        blocks.append(_part("images", "Every image's captions", **explorer))
        blocks += [*self._measures(), *self._differences(), *self._hidden_objects()]
        for number, summary in enumerate(self.summaries, 1):
            blocks += self._captioner(summary, number)
        blocks += [*self._placement(), *self._originals(), *self._provenance()]
        latex = to_latex(blocks).encode("utf-8", "backslashreplace")
        return {**tables, **self._figures, LATEX: latex, PAGE: self._with_images(to_html(blocks))}

    def _with_images(self, page: str) -> bytes:
        """Fill what room the page has left with images. They stay bytes, which take half the memory of text."""
        start, _, end = page.encode("utf-8", "backslashreplace").partition(_PLACE_OF_THE_IMAGES.encode())
        entries, without_pictures = self._explorer.every_image(MOST_PAGE_BYTES - len(start) - len(end) - 1000)
        left_out, limit = len(self.run.originals) - len(entries), f"{MOST_PAGE_BYTES / 1e6:g} MB"
        said = f'<p class="quiet">A page holds at most {limit}, and this one has every image.</p>'
        if left_out or without_pictures:
            losses = {"left out": left_out, "shown without pictures": without_pictures}
            lost = " and ".join(f"{count:,} are {how}" for how, count in losses.items() if count)
            said = f"The page is limited to {limit}, so of {len(self.run.originals):,} images {lost}."
            note(said := f"{said} results.csv has every caption.")
            said = f'<p class="warning">{said}</p>'
        return b"".join([start, said.encode(), b'<div class="images">', *entries, b"</div>", end])

    def _save(self, name: str, figure: Figure) -> bytes:
        self._figures |= {f"figures/{name}.{kind}": figure_bytes(figure, kind) for kind in ("png", "pdf")}
        return self._figures[f"figures/{name}.png"]

    def _charts(self, name: str, panels: Sequence[figures.Panel]) -> Iterator[Block]:
        """Save the panels as one figure, and show each by itself, so that they stack on a narrow screen."""
        if panels:
            self._save(name, figures.line_figure(panels))
            drawn = {f"{each.title}, against the {each.across}.": figures.line_figure([each]) for each in panels}
            pdf = f"figures/{name}.pdf"
            shown = [
                _ShownFigure(text, "svg+xml", figure_bytes(each, "svg"), pdf, True) for text, each in drawn.items()
            ]
            yield _part("figures", figures=shown)

    def _map(self, name: str, figure: Figure, description: str) -> _ShownFigure:
        picture = Image.open(io.BytesIO(self._save(name, figure))).convert("RGB")
        return _ShownFigure(description, "jpeg", reduced_jpeg(picture, 1000, 85), f"figures/{name}.pdf", False)

    def _opening(self, files: Sequence[str]) -> Iterator[Block]:
        run, grid = self.run, self.run.grid
        sources = [source["name"] for source in run.sources] or [each.source for each in run.originals.values()]
        ratios = [f"{100 * ratio:g}%" for ratio in grid.ratios]
        covered = _listed(ratios) if len(ratios) <= 4 else f"{len(ratios)} ratios from {ratios[0]} to {ratios[-1]}"
        regions = sorted({row.region for row in run.results} - {"anywhere"}, reverse=True)
        yield Heading("Masked-caption benchmark", 1)
        yield (
            f"Can a captioner still describe a partly hidden image? Here {_listed(self._names)} captioned "
            f"{counted(len(run.originals), 'image')} from {_listed(list(dict.fromkeys(sources)))}, first whole and "
            f"then with squares over {covered} of each: {counted(len(run.results), 'caption')} in all. The squares "
            f"were {_listed(grid.block_sizes)} pixels wide, with {grid.placement} placement, and were filled with "
            f"{_listed(grid.colors)}."
            + (
                f" Where an image has boxes, masks also fell on only its {' or only its '.join(regions)}."
                * bool(regions)
            )
            + (f" Each image got a balanced {grid.masks_per_image} of these masks." if grid.masks_per_image else "")
        )
        if not are_whole(run.shards):
            yield Caution(f"This is only a part of its source: shard {', '.join(map(str, run.shards))}.")
        if run.skipped:
            yield Caution(f"{counted(len(run.skipped), 'unreadable file')} had to be skipped; see the page's end.")
        yield from map(Caution, verdicts.cautions(run, self.summaries))
        if not self.findings:
            yield verdicts.headline(self.summaries[0], run)
        yield _part("opening", findings=self.findings, files=files, verdicts=verdicts)
        yield Heading("The words on this page")
        words = {
            "Ratio, block, fill": "The share of an image that is covered, the side of a square, and what is in it.",
            "Similarity": "How close a masked image's caption is in meaning to the same captioner's caption of the "
            f"original: 1 for the same words. It is a cosine, by {run.embedder['name']}.",
            "Floor": "The similarity that a captioner's captions of different originals have anyway.",
            "Resilience": "How far similarity stays above the floor, as a share of the most it can, over all ratios: "
            "1 if masks change nothing, and 0 if they leave no more than another image's caption. A steady caption may "
            "be steadily wrong. It compares only between runs with the same images, masks and embedder.",
        }
        if run.judge:
            words["Match to the image"] = (
                f"How well a caption fits the unmasked image, as the cosine by {run.judge['name']}, and at least 0. "
                "Compare it between captioners and masks: even a good caption is far from 1."
            )
        if self._evidence.truths:
            words["CHAIR, recall"] = (
                "The share of the objects named that the image lacks, and the share of its labelled categories that "
                "are named. English word lists find them. A caption that names nothing is never false, so read both."
            )
        words["[low, high]"] = f"A 95% interval, by image. A figure that rests on fewer than {MIN_IMAGES} has none."
        yield Glossary(words)

    def _scores(self) -> Iterator[Block]:
        quality = [key for key in verdicts.QUALITY if (key, UNMASKED) in self._scored]
        rows = [
            [each.captioner, score_text(each.resilience), number_text(each.floor, 3)]
            + [score_text(each.score(key, UNMASKED), key) for key in quality]
            for each in self.summaries
        ]
        title = "Resilience, and the quality of the unmasked captions"
        yield Heading(title)
        yield Table(["Captioner", "Resilience", "Floor", *map(label_of, quality)], rows, self._caption(title))
        for summary in self.summaries:
            if summary.why_no_resilience:
                yield f"{summary.captioner} has no resilience: {summary.why_no_resilience}."
        yield from self._charts("overview", figures.overview_panels(self.summaries, self.run.grid.ratios))

    def _caption(self, title: str) -> str:
        return f"{title}, on {counted(len(self.run.originals), 'image')}. Brackets hold 95% intervals, by image."

    def _measures(self) -> Iterator[Block]:
        measures = self._evidence.measures
        shown = [(key, each) for key in measures for each in (UNMASKED, MASKED) if (key, each) in self._scored]
        rows = [
            [label_of(key), captions, *(score_text(each.score(key, captions), key) for each in self.summaries)]
            for key, captions in shown
        ]
        if rows:
            yield Heading("Every measure")
            yield Table(["Measure", "Captions", *self._names], rows, self._caption("Every measure"))
            lower = {key: "; lower is better" * (measures[key].better == "lower") for key, _ in shown}
            yield Glossary({measures[key].label: measures[key].meaning + more for key, more in lower.items()})

    def _differences(self) -> Iterator[Block]:
        pairs: dict[str, list[Comparison]] = {}
        for each in self.comparisons:
            pairs.setdefault(f"{each.a} − {each.b}", []).append(each)
        if pairs:
            yield Heading("Paired differences")
            yield (
                "Both captioners saw the same images under the same masks. One is better where the interval leaves "
                "out 0. Holm's method allows p for the number of pairs of captioners, but not of measures."
            )
        for title, comparisons in pairs.items():
            rows = [
                [
                    label_of(each.measure),
                    str(each.captions),
                    score_text(each.difference, each.measure, signed=True),
                    p_value_text(each.p_holm),
                    each.better or MISSING,
                ]
                for each in comparisons
            ]
            yield Heading(title, 3)
            yield Table(["Measure", "Captions", "Difference", "p", "Better"], rows, self._caption(title))

    def _hidden_objects(self) -> Iterator[Block]:
        rows = [
            [
                each.captioner,
                f"{band.hidden_from:.0%} to {band.hidden_to:.0%}",
                f"{band.objects:,}",
                number_text(100 * band.recall_unmasked),
                _percent(band.recall),
                _percent(band.still_named),
            ]
            for each in self.summaries
            for band in each.recall
        ]
        if rows:
            yield Heading("Is a hidden object still named?")
            yield (
                "Each labelled category of an image counts once under each mask. The share that is hidden is of its "
                "outlines, or else of its boxes. “Still named” counts only the objects that the unmasked caption named."
            )
            header = ["Captioner", "Hidden", "Objects", "Named unmasked, %", "Named masked, %", "Still named, %"]
            yield Table(header, rows)

    def _captioner(self, summary: Summary, number: int) -> Iterator[Block]:
        yield Heading(summary.captioner)
        if not self.run.grid.masks_per_image:  # or each point would rest on a few different images
            yield from self._charts(f"curves-{number}", figures.curve_panels(summary, on_regions=False))
            yield from self._charts(f"regions-{number}", figures.curve_panels(summary, on_regions=True))
        yield from self._effects(summary)
        if summary.inventions:
            yield Heading("Named but not present", 3)
            yield "Captions that name a colour or shape that no object has. Gray is the ground's, and never counts."
            rows = [
                [
                    each.region if each.ratio else UNMASKED,
                    f"{each.ratio:g}",
                    f"{each.captions:,}",
                    _percent(each.color),
                    _percent(each.shape),
                ]
                for each in summary.inventions
            ]
            yield Table(["Region", "Ratio", "Captions", "An absent colour, %", "An absent shape, %"], rows)
        titles = "Most similar, under the heavier masks", "Least similar, under the lighter masks"
        for title, examples in zip(titles, extreme_examples(summary.results, EXAMPLES), strict=True):
            yield Heading(title, 3)
            yield _part("images", entries=list(map(self._explorer.example, examples)))
        yield from self._heat_maps(summary, number)

    def _effects(self, summary: Summary) -> Iterator[Block]:
        grid = self.run.grid
        rows = [
            [
                _FACTORS[each.factor],
                f"{each.first} − {each.second}",
                score_text(each.difference, signed=True),
                number_text(each.changed and 100 * each.changed, 0),
                f"{each.images:,}",
            ]
            for each in summary.effects
        ]
        if rows:
            yield Heading("Paired effects", 3)
            how = (
                "allowing for the masks that each image got" if grid.masks_per_image else "under masks otherwise alike"
            )
            yield f"Each is the difference in similarity on the same images, {how}."
            yield Table(["Factor", "Comparison", "Difference", "Captions that differ, %", "Images"], rows)
        if len(grid.block_sizes) > 1 and (confounded := why_no_block_effect(grid)):
            yield Caution(
                f"There is no verdict on block size: {confounded}. To compare sizes, use --placement uniform --exact."
            )

    def _heat_maps(self, summary: Summary, number: int) -> Iterator[Block]:
        groups, maps = heat_map_groups(summary.results), []
        by_image = group_by(summary.results, lambda row: row.image_id)
        for count, rows in enumerate(groups[:MOST_HEAT_MAPS], 1):
            first = rows[0]
            heat = heat_map(rows, self.run.originals[first.image_id], self.run.grid)
            title = f"{first.image_id}: {heat.placements} placements, block {first.block_size}, ratio {first.ratio:.0%}"
            verdict = "The outlined cells beat chance" if heat.p_value <= 0.05 else "No cell beats chance"
            text = f"{title}. Unmasked: “{by_image[first.image_id][0].caption}” {verdict} (p = {heat.p_value:.3f})."
            figure = figures.heat_figure(heat, self.run.preview(first.image_id), title)
            maps.append(self._map(f"heat-{number}-{count}", figure, text))
        if maps:
            yield Heading("Which places matter", 3)
            yield _part("figures", figures=maps)
            yield (
                "Each p comes from shuffling the scores, and allows for the number of cells. Untinted cells were "
                f"covered or visible too seldom to judge. These are {len(maps)} of {counted(len(groups), 'map')}."
            )

    def _placement(self) -> Iterator[Block]:
        grid = self.run.grid
        covered = coverages(self.run.originals.values(), grid)
        description = f"How often each place is covered, in {COVERAGE_DRAWS} placements on the commonest size of image."
        rows = [
            [
                str(each.block_size),
                "×".join(map(str, each.size)),
                f"{each.ratio:g}",
                f"{each.centre:.0%}",
                f"{each.border:.0%}",
            ]
            for each in covered
        ]
        yield Heading("Where the masks fall")
        yield f"The placement is {grid.placement}: {verdicts.PLACEMENTS[grid.placement]}."
        yield _part("figures", figures=[self._map("coverage", figures.coverage_figure(covered), description)])
        yield Table(["Block", "Image", "Ratio", "Central quarter covered", "Border covered"], rows)
        if not any(name.startswith("figures/heat") for name in self._figures):
            yield (
                f"A heat map of the places that matter needs at least {MIN_PLACEMENTS} placements at a ratio. For one "
                f"image, run: masking-bench run IMAGE --out DIR --ratios 0.4 --blocks 128 --repeats {MIN_PLACEMENTS}"
            )

    def _originals(self) -> Iterator[Block]:
        run, model = self.run, self.feature_model
        yield Heading("The originals")
        if model is None:
            yield "There is no t-SNE: no feature model was asked for."
        elif len(run.originals) < projection.MIN_IMAGES:
            too_few = f"on fewer than {projection.MIN_IMAGES} originals"
            warn_of_unused({"feature_model": model != projection.DEFAULT_FEATURE_MODEL}, too_few)
            yield f"There is no t-SNE {too_few}."
        else:
            yield self._projection(model)
        if run.skipped:
            yield Table(["Skipped"], [[reason] for reason in run.skipped.values()])

    def _projection(self, model: str) -> Block:
        chosen: Sequence[str] = seeded_sample(self.run.originals, projection.MAX_IMAGES, self.run.grid.seed)
        try:
            features = projection.image_features(map(self.run.preview, chosen), model)
        except UserError as error:
            if model != projection.DEFAULT_FEATURE_MODEL:
                raise
            warn(f"the report has no t-SNE: {error}")
            return f"There is no t-SNE: {model} could not be loaded."
        sources = [self.run.originals[image_id].source for image_id in chosen]
        figure = figures.projection_figure(projection.project(features), sources)
        self._save("tsne", figure)
        text = (
            f"t-SNE of {public_name(model)} features of {len(chosen)} originals, from: {_listed(sorted(set(sources)))}."
        )
        svg = figure_bytes(figure, "svg")
        return _part("figures", figures=[_ShownFigure(text, "svg+xml", svg, "figures/tsne.pdf", is_chart=True)])

    def _provenance(self) -> Iterator[Block]:
        run = self.run
        ran = {
            "Command": run.command,
            "Masks": f"{run.grid.flags()} (preset: {run.preset})",
            "Source": " and ".join(map(_described, run.sources)),
            "Embedder": _described(run.embedder),
            "Judge": _described(run.judge or {}),
            "Your functions": _described({**run.fills, **run.measures}),
            **{
                f"Captioner {name}": _described({**settings, "replies reused": run.reused.get(name)})
                for name, settings in run.captioners.items()
            },
            "Libraries": _described(run.versions),
        }
        yield Heading("What ran")
        yield Glossary({name: text for name, text in ran.items() if text})
        yield (
            "The method follows Du et al. (2024), Cognitive Resilience: Unraveling the Proficiency of Image-Captioning "
            "Models to Interpret Masked Visual Content."
        )


def _listed(values: Sequence[object], most: int = 8) -> str:
    *first, last = map(str, values if len(values) <= most else [*values[: most - 1], f"{len(values) - most + 1} more"])
    return f"{', '.join(first)} and {last}" if first else last


def _described(settings: Mapping[str, Any]) -> str:
    shown = {key: value for key, value in settings.items() if value not in (None, {}, [])}
    return "; ".join(
        f"{key}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for key, value in shown.items()
    )
