"""Runs the benchmark: mask, caption what is not cached, score, and store."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from masking_bench.benchmark import Benchmark, LiveBenchmark
from masking_bench.caption_files import read_caption_file
from masking_bench.grid import Grid, find_preset
from masking_bench.models.captioners import CaptionerLike
from masking_bench.models.captioning import DEFAULT_BATCH_SIZE
from masking_bench.models.lineup import ModelOptions, open_captioners, recorded_settings, result_names
from masking_bench.models.passes import Captioning, Index, make_index
from masking_bench.models.scoring import Embedder, SentenceEmbedder
from masking_bench.records import RUN, Caption
from masking_bench.report.results import write_results
from masking_bench.shards import WHOLE, Shard
from masking_bench.sources.dispatch import Source, is_built_benchmark, list_source, locate
from masking_bench.sources.listing import Selection
from vl_common.console import note, warn
from vl_common.errors import UserError
from vl_common.files.folders import staged_folder
from vl_common.files.formats import MANIFEST
from vl_common.files.textfiles import read_json, warn_if_garbled
from vl_common.labels.walk import format_of
from vl_common.models.cache import open_cache
from vl_common.models.naming import warn_of_unused
from vl_common.models.processes import process_group
from vl_common.provenance import versions

DEFAULT_CAPTIONER = "smolvlm"
_FROM_A_FILE = {"captions": "read from a file"}


def run_benchmark(
    source: Source,
    out: str | Path,
    grid: Grid | None = None,
    *,
    captioners: Sequence[CaptionerLike] | None = None,
    embedder: str | Embedder | None = None,
    preset: str = "default",
    selection: Selection | None = None,
    prompt: str | None = None,
    max_new_tokens: int | None = None,
    batch_size: int = DEFAULT_BATCH_SIZE,
    cache: str | Path | None = None,
    trust_remote_code: bool = False,
    precision: str | None = None,
    endpoint: str | None = None,
    concurrency: int | None = None,
    timeout: float | None = None,
    no_cache: bool = False,
    names: Sequence[str] = (),
    caption_files: Sequence[str | Path] = (),
    prediction_column: str | None = None,
    shard: str | None = None,
) -> Path | None:
    """Caption and score a source's masked images, and write the results to the folder `out`.

    An earlier run in `out` is replaced once this one is whole; its captions stay in the cache.
    Follow with `write_report(out)`, or read the rows with `load_run(out)`.

    Args:
        source: a folder of images, an image, a dataset (a path, a Hub name or an object), a CLEVR-Implicit
            folder, a recipe, what `build_benchmark` wrote, or None for scikit-image's photographs.
        grid: by default the preset's. A built benchmark brings its own.
        captioners: model names, folders, functions from an image to its caption, or `Captioner` objects.
            By default `DEFAULT_CAPTIONER`, unless there are `caption_files`.
        embedder: a sentence-transformers model or an `Embedder`; by default the preset's.
        prompt, max_new_tokens, precision: replace the settings of the models that are given by name.
        endpoint, concurrency, timeout: ask an OpenAI-compatible server for the models that are given by name.
        cache: the caption cache's folder; by default `masking-bench` under `HF_HOME`.
        no_cache: caption everything afresh, and keep nothing for later runs.
        names: what the results call the captioners, and then the files.
        caption_files, prediction_column: tables of captions that were made elsewhere, and their column.
        shard: "I/N" takes every N-th original, from the I-th. `merge_runs` joins the parts.

    Returns:
        `out`; or None in a launcher's other processes, which only caption.
    """
    out, defaults, part, team = Path(out), find_preset(preset), Shard.parse(shard), process_group()
    options = ModelOptions(
        prompt=prompt,
        max_new_tokens=max_new_tokens,
        precision=precision,
        endpoint=endpoint,
        concurrency=concurrency,
        timeout=timeout,
        batch_size=batch_size,
        trust_remote_code=trust_remote_code,
    )
    if captioners is None:
        captioners = [] if caption_files else [DEFAULT_CAPTIONER]
    # Several processes hand their captions over through the file, even when none are reused.
    uses_cache_file = bool(captioners) and (not no_cache or team.size > 1)
    if not uses_cache_file:
        warn_of_unused({"--cache": cache}, "with --no-cache" if captioners else "on captions from a file")
    warn_of_unused({"--no-cache": no_cache and not captioners}, "on captions from a file")
    warn_of_unused({"--prediction-column": None if caption_files else prediction_column}, "without --captions")
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory()))
        benchmark = _open_benchmark(locate(source), grid, defaults.grid, selection or Selection(), part, scratch)
        models = open_captioners(captioners, options, team.device)
        if not caption_files:
            result_names([model.name for model in models], names)  # a mistake here should cost no masking
        replies = stack.enter_context(open_cache(Path(cache) if cache else None, keep=uses_cache_file))
        captioning = Captioning(benchmark, replies, team, out, batch_size, reuse=not no_cache)
        if not team.is_main:
            captioning.caption_all(make_index(benchmark), models)
            return None
        # Before the captions, so that a wrong name costs seconds and not hours.
        scorer = embedder or defaults.embedder
        if isinstance(scorer, str):
            scorer = SentenceEmbedder(scorer, device=team.device, trust_remote_code=trust_remote_code)
        stage = stack.enter_context(staged_folder(out, RUN, {}, overwrite=True))
        index = make_index(benchmark, previews=stage.result)
        from_files = _read_files(caption_files, prediction_column, index, part)
        labels = result_names([*(model.name for model in models), *(name for name, _ in from_files)], names)
        _warn_of_dropped_models(out, labels)
        keys = captioning.caption_all(index, models)
        captions: list[Iterable[Caption]] = [captioning.captions(index, key) for key in keys]
        captions += [map(Caption, index.rows, texts) for _, texts in from_files]
        write_results(stage, benchmark.grid, index.originals, dict(zip(labels, captions, strict=True)), scorer)
        settings = [recorded_settings(model, renamed=bool(names)) for model in models] + [_FROM_A_FILE] * len(
            from_files
        )
        stage.manifest.update(
            captioners=dict(zip(labels, settings, strict=True)),
            skipped=benchmark.skipped,
            versions=versions("torch", "transformers", "sentence-transformers", "pillow"),
            parts=[part],
        )
    note(f"Scored {len(index.originals):,} originals; {len(benchmark.skipped):,} unreadable file(s) skipped.")
    return out


def _open_benchmark(
    source: Source, grid: Grid | None, default: Grid, selection: Selection, shard: Shard, scratch: Path
) -> Benchmark:
    if not is_built_benchmark(source):
        grid = grid or default
        listing = list_source(source, selection, grid.seed, scratch)
        listing.files = shard.of(listing.files)
        return LiveBenchmark(listing, grid)
    from masking_bench.stored import StoredBenchmark

    stored = StoredBenchmark(Path(source), shard)
    if grid not in (None, stored.grid) or selection != Selection():
        raise UserError(f"{source} was built with {stored.grid.flags()}: run it without grid or source options")
    return stored


def _read_files(
    paths: Sequence[str | Path], column: str | None, index: Index, shard: Shard
) -> list[tuple[str, list[str]]]:
    found = []
    for path in paths:
        for name, captions in read_caption_file(Path(path), index.rows, column, may_hold_more=shard != WHOLE).items():
            found.append((name, captions))
            warn_if_garbled(captions, path)
    return found


def _warn_of_dropped_models(out: Path, names: Sequence[str]) -> None:
    earlier = read_json(out / MANIFEST).get("captioners") if format_of(out) == RUN.name else None
    if isinstance(earlier, dict) and (dropped := sorted(set(earlier) - set(names))):
        warn(f"this run replaces the one in {out}. To keep {', '.join(dropped)} in it, name every --captioner.")
