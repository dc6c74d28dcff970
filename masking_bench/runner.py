"""Runs the benchmark: masks the images, captions what is not in the cache, scores the captions and stores them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Unpack, cast

from masking_bench.benchmark import Benchmark, LiveBenchmark, StoredBenchmark
from masking_bench.caption_files import CaptionColumns, read_caption_file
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
from masking_bench.records import WHOLE, Shard, as_dict
from masking_bench.run_folders import load_run, save_run
from masking_bench.runs import CaptionerRecord, Study, digest_of
from masking_bench.sources.dispatch import Source, describe_source, is_built_benchmark, list_source, locate
from masking_bench.sources.listing import Selection
from vl_common.console import note, parse_shard, warn
from vl_common.errors import UserError
from vl_common.files.kinds import CAPTION_RUN
from vl_common.models.cache import open_cache
from vl_common.models.captioners import Captioner, CaptionerLike, open_captioner
from vl_common.models.contrastive import DEFAULT_CONTRASTIVE
from vl_common.models.hub import public_name
from vl_common.models.keywords import ModelKeywords, shows_options
from vl_common.models.options import ModelOptions, warn_of_unused
from vl_common.models.protocol import Reply
from vl_common.models.work import claim_output
from vl_common.outputs.text import counted
from vl_common.provenance import provenance


@shows_options(ModelOptions)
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
    id_column: str | None = None,
    shard: str | None = None,
    overwrite: bool = False,
    **model_options: Unpack[ModelKeywords],
) -> Path | None:
    """Caption a source's images with and without masks, score the captions, and store them.

    Args:
        source: A folder of images, an image, a dataset (a path, a Hub name or an object), a CLEVR-Implicit folder, a
            recipe, what `build_benchmark` wrote, or None for scikit-image's five photographs.
        out: The folder to write. The same call resumes a run that was stopped there.
        grid: The masks. The default is the preset's, and a built benchmark brings its own.
        captioners: Model names, folders, or functions from an image to its caption. The default is SmolVLM, unless
            there are `caption_files`.
        names: What the results call the captioners, and then the files.
        embedder: The sentence-transformers model or `Embedder` that compares captions. The default is the preset's.
        judge: The contrastive model that matches each caption with its image, or None to leave that unchecked.
        measures: Functions from a caption to a number, or their names as `file.py:function`.
        preset: "default", or "paper" for the paper's grid and embedder.
        selection: Which images to take from the source, and how to read it.
        caption_files: Tables of captions that were made elsewhere.
        prediction_column: Their column of captions, where that is unclear.
        id_column: Their column that holds each row's `mask_id`, where it has another name.
        shard: "I/N" takes every N-th original, from the I-th. `merge_runs` joins the parts.
        overwrite: Whether to replace another study in `out`, or captions there that now come out differently.

    Returns:
        The folder `out`. Under a launcher, the processes that only caption return None.

    Example:
        write_report(run_benchmark("photos", "runs/mine", captioners=["smolvlm", describe]))
    """
    out, defaults, options = Path(out), find_preset(preset), ModelOptions(**model_options)
    part, selection = Shard(*parse_shard(shard)) if shard else WHOLE, selection or Selection()
    if captioners is None:
        captioners = [] if caption_files else [DEFAULT_CAPTIONER]
    columns = CaptionColumns(prediction_column, id_column)
    _check_options(options, len(captioners), names, caption_files, columns)
    with ExitStack() as stack:
        # All that can be refused is refused before the first caption, and before torch is imported if it can be.
        output = stack.enter_context(claim_output(out, CAPTION_RUN, overwrite=overwrite))
        located, scratch = locate(source), Path(stack.enter_context(TemporaryDirectory()))
        benchmark = _open_benchmark(located, grid, defaults.grid, selection, part, scratch)
        study = Study(grid=benchmark.grid.stored(), shard=part)
        output.check_part(study)
        own_measures = scoring.open_measures(measures)
        embedder, judge = scoring.open_embedder(embedder or defaults.embedder, options), _open_judge(judge, options)
        models = [open_captioner(each, options) for each in captioners]
        keeps_replies = bool(models) and not options.no_cache
        cache = stack.enter_context(open_cache(options.cache, keep=keeps_replies, output=output))
        own = own_names(captioners, models)
        model_names = result_names(own, names[: len(own)])
        if not output.group.is_main:
            index = make_index(benchmark)
            output.begin({}, repeatable=True)
            for name, model in zip(model_names, models, strict=True):
                ask_for_captions(name, model, index, cache, output, {})
            return None

        with output.stage() as stage:
            index = make_index(benchmark, previews=stage.result)
            from_files = [
                each for path in caption_files for each in read_caption_file(Path(path), index, columns, part)
            ]
            names = result_names([*own, *(name for name, _ in from_files)], names)
            file_digests = [
                digest_of(each.text for each in given if isinstance(each, Reply)) for _, given in from_files
            ]
            study["images"] = digest_of([*map(as_dict, index.originals.values()), *index.digests])
            study["captioners"] = dict(zip(names, [*(model.settings for model in models), *file_digests], strict=True))
            study["embedder"] = scoring.name_and_revision(embedder)
            study["judge"] = scoring.name_and_revision(judge) if judge else None
            study["measures"] = sorted(measure.name for measure in own_measures)
            output.begin(study, repeatable=True)
            if load := getattr(embedder, "load", None):
                load()  # a damaged embedder should not be found out after hours of captioning

            stored = load_run(out).captions if output.protects_results else {}
            outcomes = [
                ask_for_captions(name, model, index, cache, output, stored)
                for name, model in zip(model_names, models, strict=True)
            ]
            outcomes += [given for _, given in from_files]
            run = replace(
                captioned_run(stage.result, index, dict(zip(names, outcomes, strict=True))),
                captioners=_recorded_settings(names, models),
                shards=[part],
                sources=[describe_source(source, located, selection)],
                **provenance("sentence-transformers"),
            )
            output.check_answers(stored, run.captions)
            run = scoring.with_hallucinations(scoring.with_similarities(run, embedder))
            save_run(scoring.with_image_match(run, judge) if judge else run, stage)
    if own_measures:  # only once the captions are stored, so that a function that fails loses none
        scoring.rescore(out, measures=own_measures)
    note(f"Scored {counted(len(index.originals), 'original')}; {len(benchmark.skipped):,} unreadable file(s) skipped.")
    return out


def _check_options(
    options: ModelOptions,
    captioners: int,
    names: Sequence[str],
    caption_files: Sequence[str | Path],
    columns: CaptionColumns,
) -> None:
    """Refuse options that cannot work, and warn of each one that cannot apply. `captioners` is their number."""
    if not (captioners or caption_files):
        raise UserError("name at least one of `captioners`")
    if names and not caption_files and len(names) != captioners:
        raise UserError(f"`names`: give one for each captioner, in order. There are {len(names)}, for {captioners}")
    for path in caption_files:
        if not Path(path).exists():
            raise UserError(f"{path} does not exist")
    if not captioners:
        options.warn_of_unused("on captions from a file", used=("cache", "no_cache", "device", "trust_remote_code"))
    if options.no_cache:
        warn_of_unused({"cache": options.cache}, "with `no_cache=True`")
    if not caption_files:
        unused = {"prediction_column": columns.caption, "id_column": columns.mask_id}
        warn_of_unused(unused, "without `caption_files`")


def _recorded_settings(names: Sequence[str], models: Sequence[Captioner]) -> dict[str, CaptionerRecord]:
    """Say what ran under each name. The names after the models' are those of files."""
    recorded = {name: CaptionerRecord(captions="read from a file") for name in names}
    for name, model in zip(names, models, strict=False):
        renamed = {} if name == public_name(model.name) else {"model": public_name(model.name)}
        recorded[name] = cast(CaptionerRecord, {**renamed, **model.settings})
    return recorded


def _open_benchmark(
    source: Source, grid: Grid | None, default: Grid, selection: Selection, shard: Shard, scratch: Path
) -> Benchmark:
    """Open a built benchmark as it is stored, or else a source whose images are masked as they are needed."""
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
