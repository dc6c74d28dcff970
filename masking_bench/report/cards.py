"""The cards of a built benchmark and of a run's results."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import fields
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

from hub_cards.outputs.cards import local_name, render_card
from hub_cards.outputs.pictures import picture_row
from hub_cards.storage.data_configs import config_entries
from masking_bench.benchmark import Benchmark
from masking_bench.grid import Grid
from masking_bench.measures.scores import Comparison
from masking_bench.measures.summary import Summary, compare
from masking_bench.records import RESULTS_FILE, RUN, Original, Result
from masking_bench.report import wording
from masking_bench.runs import CaptionRun
from masking_bench.shards import are_whole
from vl_common.bootstrap import MIN_IMAGES

_TOPIC = {"task_categories": ["image-to-text"], "tags": ["robustness", "occlusion"]}
_COLUMN_TYPES = {"str": "string", "int": "int64", "bool": "bool", "float": "float64"}
_MASKS_SHOWN, _MOST_MASKS_TO_CHOOSE_FROM = 3, 60


def fingerprint(originals: Iterable[Original], grid: Grid) -> str:
    """The same for any two benchmarks with the same pixels and masks, whether stored or made on the fly."""
    content = [sorted([each.digest, [list(map(float, box)) for box in each.boxes]] for each in originals), grid.flags()]
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]


def _about_images(originals: Collection[Original], grid: Grid) -> dict[str, Any]:
    return {
        "fingerprint": fingerprint(originals, grid),
        "licences": sorted(Counter((each.source, each.license or "not stated") for each in originals).items()),
        "works": ["resilience", *(["clevr", "clevr-implicit"] if any(each.objects for each in originals) else [])],
    }


def dataset_picture(benchmark: Benchmark) -> bytes:
    """The first original, and masks spread over its grid."""
    items = iter(benchmark)
    shown = [next(items)]
    step = max(1, min(benchmark.grid.masks_per_region, _MOST_MASKS_TO_CHOOSE_FROM) // _MASKS_SHOWN)
    shown += islice(takewhile(lambda item: item.row.ratio > 0, items), step - 1, step * _MASKS_SHOWN, step)
    return picture_row(
        [
            (load(), f"{row.achieved_ratio:.0%} covered, block {row.block_size}" if row.ratio else "original")
            for _, row, load in shown
        ],
        width=240,
    )


def dataset_card(folder: Path, manifest: Mapping[str, Any], originals: Sequence[Original], name: str) -> str:
    grid = Grid(**manifest["grid"])
    configs = config_entries(folder, {"default": {"test": manifest["shards"]}})
    return render_card(
        "masking_dataset.md.j2",
        {"pretty_name": "Masked images for captioning", **_TOPIC, "configs": configs},
        name=name,
        manifest=manifest,
        placements=wording.PLACEMENTS,
        grid=grid,
        originals=len(originals),
        **_about_images(originals, grid),
    )


def run_card(
    run: CaptionRun,
    summaries: Sequence[Summary],
    files: Collection[str],
    comparisons: Sequence[Comparison] | None = None,
) -> str:
    """`files` are the report's, among them its figures."""
    comparisons = compare(summaries) if comparisons is None else comparisons
    shown = [f"figures/{kind}-{number + 1}.png" for number in range(len(summaries)) for kind in ("curves", "regions")]
    # Declared, because a column that starts with many nulls would be given the wrong type.
    features = [{"name": field.name, **_column_type(str(field.type))} for field in fields(Result)]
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
        verdicts=wording.verdicts(summaries, comparisons),
        wording=wording,
        is_whole=are_whole(run.shards),
        min_images=MIN_IMAGES,
        figures=[name for name in ("figures/overview.png", *shown, "figures/heat-1-1.png") if name in files],
        versions=RUN.read_manifest(run.folder).get("versions", {}),
        **_about_images(run.originals.values(), run.grid),
    )


def _column_type(annotation: str) -> dict[str, str]:
    name = annotation.removesuffix(" | None")
    return {"list": "string"} if name == "list[str]" else {"dtype": _COLUMN_TYPES[name]}
