"""The page's sections that are tables and text."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from statistics import median

from masking_bench.measures.steadiness import answered, masked, why_no_block_effect
from masking_bench.measures.summary import MASKED, UNMASKED, Comparison, Summary
from masking_bench.report.verdicts import FAILURE_RULE, QUALITY, label_of, score_text
from masking_bench.runs import CaptionRun, group_by
from vl_common.bootstrap import SIGNIFICANCE
from vl_common.outputs.documents import Block, Caution, Glossary, Heading, Table
from vl_common.outputs.text import MISSING, interval_text, number_text, p_value_text

EXAMPLES = 3
_FACTOR_LABELS = {"color": "fill", "block_size": "block size", "region": "region"}


def _for_latex(title: str) -> str:
    return f"{title}. Brackets hold 95% intervals, by image."


def resilience(summaries: Sequence[Summary]) -> Iterator[Block]:
    """Give the main table, with a row for each captioner."""
    title, rows = "Resilience, and the quality of the unmasked captions", []
    quality = [key for key in QUALITY if any(each.score(key, UNMASKED) for each in summaries)]
    for each in summaries:
        unmasked = (score_text(each.score(key, UNMASKED), key) for key in quality)
        rows.append([each.captioner, score_text(each.resilience), number_text(each.floor, 3), *unmasked])
    header = ["Captioner", "Resilience", "Floor", *map(label_of, quality)]
    caption = _for_latex(title)
    if any(each.failed_requests for each in summaries):
        header, caption = [*header, "Failed requests"], f"{caption} {FAILURE_RULE}"
        rows = [[*row, f"{each.failed_requests:,}"] for row, each in zip(rows, summaries, strict=True)]
    yield Heading(title)
    yield Table(header, rows, caption, label="resilience")
    for each in summaries:
        if each.why_no_resilience:
            yield f"{each.captioner} has no resilience: {each.why_no_resilience}."


def every_measure(summaries: Sequence[Summary]) -> Iterator[Block]:
    """Give the table of all measures, and what each one means."""
    rows, meanings = [], {}
    for key, measure in summaries[0].evidence.measures.items():
        for captions in (UNMASKED, MASKED):
            if any(scores := [each.score(key, captions) for each in summaries]):
                rows.append([label_of(key), captions, *(score_text(score, key) for score in scores)])
                meanings[measure.label] = measure.meaning + ("; lower is better" if measure.better == "lower" else "")
    if rows:
        yield Heading("Every measure")
        header = ["Measure", "Captions", *(each.captioner for each in summaries)]
        yield Table(header, rows, _for_latex("Every measure"), label="measures")
        yield Glossary(meanings)


def differences(comparisons: Sequence[Comparison]) -> Iterator[Block]:
    """Give a table of differences for each pair of captioners."""
    if comparisons:
        yield Heading("Paired differences")
        yield (
            "Both captioners saw the same images under the same masks, so their scores are compared image by image. "
            f"One is better where p is below {SIGNIFICANCE}. By Holm's method, p is raised to allow for the number of "
            "pairs of captioners. Nothing allows for the number of measures."
        )
    for number, (title, of_pair) in enumerate(groupby(comparisons, lambda each: f"{each.a} − {each.b}"), 1):
        rows = []
        for each in of_pair:
            difference, p = score_text(each.difference, each.measure, signed=True), p_value_text(each.p_holm)
            rows.append([label_of(each.measure), str(each.captions), difference, p, each.better or MISSING])
        yield Heading(title, 3)
        yield Table(
            ["Measure", "Captions", "Difference", "p", "Better"], rows, _for_latex(title), label=f"differences-{number}"
        )


def hidden_objects(summaries: Sequence[Summary]) -> Iterator[Block]:
    """Give the table of recall against the share of an object that is hidden."""
    rows = []
    for each in summaries:
        for band in each.recall:
            hidden, before = f"{band.hidden_from:.0%} to {band.hidden_to:.0%}", number_text(100 * band.recall_unmasked)
            named = (interval_text(share, scale=100) for share in (band.recall, band.still_named))
            rows.append([each.captioner, hidden, f"{band.objects:,}", before, *named])
    if rows:
        yield Heading("Is a hidden object still named?")
        yield (
            "Each labelled category of an image counts once under each mask. The share that is hidden is of its "
            "outlines, or else of its boxes. “Still named” counts only the objects that the unmasked caption named."
        )
        header = ["Captioner", "Hidden", "Objects", "Named unmasked, %", "Named masked, %", "Still named, %"]
        yield Table(header, rows, _for_latex("Recall, by the share of an object that is hidden"), label="hidden")


def effects(summary: Summary, run: CaptionRun, number: int) -> Iterator[Block]:
    """Give the table of how the fill, the block size and the region affect the captioner whose `number` this is."""
    rows = []
    for each in summary.effects:
        difference = score_text(each.difference, signed=True)
        changed = None if each.changed is None else 100 * each.changed
        rows.append([_FACTOR_LABELS[each.factor], f"{each.first} − {each.second}", difference, number_text(changed, 0)])
    if rows:
        how = (
            "allowing for the masks that each image got"
            if run.grid.masks_per_image
            else "under masks that differ in nothing else"
        )
        yield Heading("Paired effects", 3)
        yield f"Each row is the difference in similarity on the same images, {how}."
        header = ["Factor", "Comparison", "Difference", "Captions that differ, %"]
        caption = _for_latex(f"Paired effects on the similarity of {summary.captioner}")
        yield Table(header, rows, caption, label=f"effects-{number}")
    if len(run.grid.block_sizes) > 1 and (confounded := why_no_block_effect(run.grid)):
        yield Caution(f"There is no verdict on block size: {confounded}. Use --placement uniform --exact for one.")


def inventions(summary: Summary, number: int) -> Iterator[Block]:
    """Give the table of the colours and shapes that a captioner names and its CLEVR scenes lack."""
    rows = []
    for each in summary.inventions:
        shares = (interval_text(share, scale=100) for share in (each.color, each.shape))
        rows.append([each.region if each.ratio else UNMASKED, f"{each.ratio:g}", f"{each.captions:,}", *shares])
    if rows:
        yield Heading("Named but not present", 3)
        yield "These captions name a colour or shape that no object has. The ground is gray, so gray never counts."
        header = ["Region", "Ratio", "Captions", "An absent colour, %", "An absent shape, %"]
        caption = _for_latex(f"Captions by {summary.captioner} that name a colour or shape that no object has")
        yield Table(header, rows, caption, label=f"inventions-{number}")


def examples(summary: Summary, number: int) -> Iterator[Block]:
    """Show the best captions under the heavier half of the ratios and the worst under the lighter, one an image."""
    ranked = sorted(masked(answered(summary.results)), key=lambda row: (row.similarity, row.achieved_ratio))
    unmasked = {row.image_id: row.caption for row in summary.results if row.ratio == 0}
    middle = median({row.ratio for row in ranked})
    extremes = {
        "Best, under the heavier masks": [row for row in reversed(ranked) if row.ratio >= middle],
        "Worst, under the lighter masks": [row for row in ranked if row.ratio <= middle],
    }
    for label, (title, candidates) in zip(("best", "worst"), extremes.items(), strict=True):
        rows = []
        for row, *_ in list(group_by(candidates, lambda row: row.image_id).values())[:EXAMPLES]:
            mask = f"{row.image_id}, {row.color}, {row.achieved_ratio:.0%}"
            rows.append([mask, unmasked[row.image_id], row.caption, number_text(row.similarity, 2)])
        yield Heading(title, 3)
        header = ["Image and mask", "Unmasked caption", "Masked caption", "Similarity"]
        yield Table(header, rows, f"Captions by {summary.captioner}. {title}.", label=f"{label}-{number}")


def what_ran(run: CaptionRun) -> Iterator[Block]:
    """List the command, the models and their settings."""
    ran = {
        "Command": run.command,
        "Masks": f"{run.grid.flags()} (preset: {run.preset})",
        "Source": " and ".join(map(_described, run.sources)),
        "Embedder": _described(run.embedder),
        "Judge": _described(run.judge or {}),
        "Your functions": _described({**run.fills, **run.measures}),
    }
    for name, settings in run.captioners.items():
        ran[f"Captioner {name}"] = _described({**settings, "replies reused": run.reused.get(name)})
    ran |= {"Libraries": _described(run.versions), "Skipped": "; ".join(run.skipped.values())}
    yield Heading("What ran")
    yield Glossary({name: text for name, text in ran.items() if text})
    yield (
        "The method follows Du et al. (2024), Cognitive Resilience: Unraveling the Proficiency of Image-Captioning "
        "Models to Interpret Masked Visual Content."
    )


def _described(settings: Mapping[str, object]) -> str:
    """Write any record as "key: value" pairs, without its empty values."""
    return "; ".join(
        f"{key}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for key, value in settings.items()
        if value not in (None, {}, [])
    )
