"""Runs the benchmark: mask, caption what is not cached, score, and store."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from masking_bench.benchmark import Benchmark, LiveBenchmark, StoredBenchmark, describe_source
from masking_bench.caption_files import read_caption_file
from masking_bench.captioning import (
    DEFAULT_CAPTIONER,
    ask_for_captions,
    captioned_run,
    make_index,
    own_names,
    result_names,
)
from masking_bench.grid import Grid, find_preset
from masking_bench.measures import scoring
from masking_bench.measures.scoring import Embedder, Judge, MeasureLike
from masking_bench.records import RUN, WHOLE, Shard, as_dict
from masking_bench.runs import check_same_study, digest_of, save_run
from masking_bench.sources.dispatch import Source, is_built_benchmark, list_source, locate
from masking_bench.sources.listing import Selection
from vl_common.console import note, parse_shard, warn
from vl_common.errors import UserError
from vl_common.files.folders import staged_folder
from vl_common.models.cache import open_cache
from vl_common.models.captioners import Captioner, CaptionerLike, open_captioner
from vl_common.models.contrastive import DEFAULT_CONTRASTIVE
from vl_common.models.options import ModelOptions, warn_of_unused
from vl_common.models.processes import process_group
from vl_common.models.protocol import Reply
from vl_common.outputs.text import counted
from vl_common.provenance import provenance


def run_benchmark(
    source: Source,
    out: str | Path,
    grid: Grid | None = None,
    *,
    captioners: Sequence[CaptionerLike] | None = None,
    names: Sequence[str] = (),
    embedder: str | Embedder | None = None,
    judge: str | Judge | None = DEFAULT_CONTRASTIVE,
    measures: Sequence[MeasureLike] = (),
    preset: str = "default",
    selection: Selection | None = None,
    caption_files: Sequence[str | Path] = (),
    prediction_column: str | None = None,
    shard: str | None = None,
    overwrite: bool = False,
    **model_options: Any,
) -> Path | None:
    """Caption and score a source's masked images, and write the results to the folder `out`.

    Example:
        write_report(run_benchmark("photos", "runs/mine", captioners=["smolvlm", describe]))

    Args:
        source: a folder of images, an image, a dataset (a path, a Hub name or an object), a CLEVR-Implicit
            folder, a recipe, what `build_benchmark` wrote, or None for scikit-image's photographs.
        grid: by default the preset's. A built benchmark brings its own.
        captioners: model names, folders, or functions from an image to its caption. By default SmolVLM, unless
            there are `caption_files`.
        names: what the results call the captioners, and then the files.
        embedder: a sentence-transformers model or an `Embedder`; by default the preset's.
        judge: a contrastive model that holds each caption against its image, or None to leave that unchecked.
        measures: functions from a caption to a number, or their names as `file.py:function`.
        caption_files, prediction_column: tables of captions that were made elsewhere, and their column.
        shard: "I/N" takes every N-th original, from the I-th. `merge_runs` joins the parts.
        overwrite: replace another study in `out`. The same study may always be run again.
        model_options: the fields of `ModelOptions`, such as `prompt`, `endpoint` and `cache`.

    Returns:
        `out`; or None in a launcher's other processes, which only caption.
    """
    out, defaults, options = Path(out), find_preset(preset), ModelOptions(**model_options)
    part, selection = Shard(*parse_shard(shard)) if shard else WHOLE, selection or Selection()
    if captioners is None:
        captioners = [] if caption_files else [DEFAULT_CAPTIONER]
    if not captioners:
        options.warn_of_unused("on captions from a file", used=("cache", "no_cache", "device", "trust_remote_code"))
    warn_of_unused({"cache": options.no_cache and options.cache}, "with `no_cache=True`")
    warn_of_unused({"prediction_column": not caption_files and prediction_column}, "without `caption_files`")
    with ExitStack() as stack:
        located, scratch = locate(source), Path(stack.enter_context(TemporaryDirectory()))
        benchmark = _open_benchmark(located, grid, defaults.grid, selection, part, scratch)
        models = [open_captioner(each, options) for each in captioners]
        cache = stack.enter_context(open_cache(options.cache, keep=bool(models) and not options.no_cache, run=out))
        if not process_group().is_main:
            index = make_index(benchmark)
            for model in models:
                ask_for_captions(model, index, cache)
            return None

        # All that can be refused is refused before the first caption, so that a mistake costs seconds and not hours.
        own_measures = scoring.open_measures(measures)
        if not caption_files:
            result_names(own_names(captioners, models), names)
        embedder, judge = scoring.open_embedder(embedder or defaults.embedder, options), _open_judge(judge, options)
        with staged_folder(out, RUN, {}, overwrite=True) as stage:
            settings: dict[str, Any] = {"grid": benchmark.grid.stored(), "shard": part}
            if not overwrite:  # what needs no pixels is checked before the masking too
                check_same_study(out, settings)
            index = make_index(benchmark, previews=stage.result)
            from_files = [
                each for path in caption_files for each in read_caption_file(Path(path), index, prediction_column, part)
            ]
            names = result_names([*own_names(captioners, models), *(name for name, _ in from_files)], names)
            asked = [model.settings for model in models] + [digest_of(texts) for _, texts in from_files]
            settings |= {
                "images": digest_of([*map(as_dict, index.originals.values()), *index.digests]),
                "captioners": dict(zip(names, asked, strict=True)),
                "embedder": scoring.name_and_revision(embedder),
                "judge": judge and scoring.name_and_revision(judge),
                "measures": sorted(measure.name for measure in own_measures),
            }
            if not overwrite:
                check_same_study(out, settings)

            outcomes = [ask_for_captions(model, index, cache) for model in models]
            outcomes += [[Reply(text, None) for text in texts] for _, texts in from_files]
            run = replace(
                captioned_run(stage.result, index, dict(zip(names, outcomes, strict=True))),
                captioners=_recorded_settings(names, models),
                shards=[part],
                settings=settings,
                sources=[describe_source(source, located, selection)],
                **provenance("sentence-transformers"),
            )
            run = scoring.with_hallucinations(scoring.with_similarities(run, embedder))
            save_run(scoring.with_image_match(run, judge) if judge else run, stage)
        if own_measures:  # only once the captions are stored, so that a function that fails loses none
            scoring.rescore(out, measures=own_measures)
    note(f"Scored {counted(len(index.originals), 'original')}; {len(benchmark.skipped):,} unreadable file(s) skipped.")
    return out


def _recorded_settings(names: Sequence[str], models: Sequence[Captioner]) -> dict[str, dict[str, Any]]:
    """Say what ran under each name. The names after the models' are those of files."""
    recorded: dict[str, dict[str, Any]] = {name: {"captions": "read from a file"} for name in names}
    for name, model in zip(names, models, strict=False):
        recorded[name] = model.settings if name == model.name else {"model": model.name, **model.settings}
    return recorded


def _open_benchmark(
    source: Source, grid: Grid | None, default: Grid, selection: Selection, shard: Shard, scratch: Path
) -> Benchmark:
    if not is_built_benchmark(source):
        grid = grid or default
        if grid.referring_regions:
            raise UserError(
                f"`regions`: {grid.referring_regions[0]} is for grounding, and not for captions. Write the masks with "
                "`masking-bench build`, and score a model on them with `tie evaluate`"
            )
        return LiveBenchmark(list_source(source, selection, grid.seed, scratch), grid, shard)
    stored = StoredBenchmark(Path(source), shard)
    if grid not in (None, stored.grid) or selection != Selection():
        raise UserError(f"{source} was built with {stored.grid.flags()}: run it without grid or source options")
    return stored


def _open_judge(given: str | Judge | None, options: ModelOptions) -> Judge | None:
    """Open the judge. A machine that cannot fetch the default one goes on without it, and the report says so."""
    try:
        return scoring.open_judge(given, options) if given else None
    except UserError as error:
        if given != DEFAULT_CONTRASTIVE:
            raise
        warn(f"nothing will check that the captions are about their images: {error}")
        return None
