"""The cards of a built benchmark and of a run's results."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import fields
from itertools import islice, takewhile
from pathlib import Path
from typing import TypedDict

from hub_cards.outputs.cards import local_name, render_card
from hub_cards.storage.data_configs import config_entries
from masking_bench.benchmark import Benchmark
from masking_bench.grid import Grid
from masking_bench.measures.summary import Summary
from masking_bench.records import RESULTS_FILE, BenchmarkRow, BuildRecord, Original, Result
from masking_bench.regions import REFERRING_REGIONS
from masking_bench.report import verdicts
from masking_bench.runs import CaptionRun
from vl_common.outputs.drawing import picture_row

_TOPIC = {"task_categories": ["image-to-text"], "tags": ["robustness", "occlusion"]}
_COLUMN_TYPES = {"str": "string", "int": "int64", "bool": "bool", "float": "float64"}
_MASKS_SHOWN, _MOST_MASKS_TO_CHOOSE_FROM = 3, 60


def fingerprint(originals: Iterable[Original], grid: Grid) -> str:
    """Hash the pixels and the masks. It is the same for a stored benchmark, a live one, and in every release."""
    masks = grid.flags().replace(" --no-exact", "").replace(" --placement squares", "")
    content = [sorted([each.digest, [list(map(float, box)) for box in each.boxes]] for each in originals), masks]
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]


class _AboutImages(TypedDict):
    """What both cards say about the originals."""

    fingerprint: str
    licences: list[tuple[tuple[str, str], int]]
    """The number of originals for each source and licence."""
    works: list[str]
    """The keys of the papers to cite."""


def _about_images(originals: Collection[Original], grid: Grid) -> _AboutImages:
    return _AboutImages(
        fingerprint=fingerprint(originals, grid),
        licences=sorted(Counter((each.source, each.license or "not stated") for each in originals).items()),
        works=["resilience", *(["clevr", "clevr-implicit"] if any(each.objects for each in originals) else [])],
    )


def dataset_picture(benchmark: Benchmark) -> bytes:
    """Draw the first original, and beside it masks that are spread over its grid or its referring regions."""
    items, grid = iter(benchmark), benchmark.grid
    first = next(items)
    masked = takewhile(lambda item: item.row.ratio > 0 or item.row.image_id != first.row.image_id, items)
    following = islice(masked, 2 * _MOST_MASKS_TO_CHOOSE_FROM)  # twins take turns
    of_first = [item for item in following if item.expression == first.expression and item.original == first.original]
    if grid.referring_regions:
        heaviest = {item.row.region: item for item in of_first}
        shown = [heaviest[region] for region in grid.referring_regions if region in heaviest]
    else:
        step = max(1, min(grid.masks_per_image or grid.masks_per_region, _MOST_MASKS_TO_CHOOSE_FROM) // _MASKS_SHOWN)
        shown = of_first[step - 1 : step * _MASKS_SHOWN : step]
    return picture_row([(item.load(), _mask_label(item.row)) for item in (first, *shown)], width=240)


def _mask_label(row: BenchmarkRow) -> str:
    if row.region in REFERRING_REGIONS:
        return f"{row.region}, ratio {row.ratio:g}"
    return f"{row.color}, {row.achieved_ratio:.0%}, block {row.block_size}" if row.ratio else "original"


def dataset_card(folder: Path, manifest: BuildRecord, originals: Sequence[Original], name: str) -> str:
    """Write the card of a built benchmark, which its code examples call `name`."""
    grid, referring = Grid.from_stored(manifest["grid"]), manifest.get("referring")
    title = "Masked images for grounding" if referring else "Masked images for captioning"
    topic = {**_TOPIC, "task_categories": ["object-detection"]} if referring else _TOPIC
    configs = config_entries(folder, {"default": {"test": manifest["shards"]}})
    return render_card(
        "masking_dataset.md.j2",
        {"pretty_name": title, **topic, "configs": configs},
        title=title,
        name=name,
        manifest=manifest,
        referring=referring,
        placements=verdicts.PLACEMENT_RULES,
        grid=grid,
        originals=len(originals),
        **_about_images(originals, grid),
    )


def run_card(
    run: CaptionRun, summaries: Sequence[Summary], findings: Sequence[verdicts.Finding], files: Collection[str]
) -> str:
    """Write the card of a run. `files` are its report's, among them the figures."""
    shown = [f"figures/{kind}-{number + 1}.png" for number in range(len(summaries)) for kind in ("curves", "regions")]
    # Declared, because a column that starts with many nulls would be given the wrong type.
    features = [{"name": field.name, **_column_type(str(field.type), run)} for field in fields(Result)]
    metadata = {
        "pretty_name": "Captions of masked images",
        **_TOPIC,
        "dataset_info": {"features": features},
        "configs": config_entries(run.folder, {"default": {"test": [RESULTS_FILE]}}),
    }
    return render_card(
        "masking_run.md.j2",
        metadata,
        name=local_name(run.folder),
        run=run,
        summaries=summaries,
        findings=findings,
        verdicts=verdicts,
        figures=[name for name in ("figures/overview.png", *shown, "figures/heat-1-1.png") if name in files],
        **_about_images(run.originals.values(), run.grid),
    )


def _column_type(annotation: str, run: CaptionRun) -> dict[str, object]:
    """Declare the type of one field of `Result`, as a card's `dataset_info` does."""
    name = annotation.removesuffix(" | None")
    if name.startswith("dict"):
        own = [{"name": measure, "dtype": "float64"} for measure in run.measures]
        return {"struct": own} if own else {"dtype": "null"}
    return {"list": "string"} if name == "list[str]" else {"dtype": _COLUMN_TYPES[name]}
