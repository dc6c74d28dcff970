"""Asks each captioner about every image of a benchmark. A captioner is a model and a prompt."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from masking_bench.benchmark import Benchmark
from masking_bench.records import BenchmarkRow, FailedRequest, Original, Result, as_dict
from masking_bench.runs import CaptionRun, save_preview
from vl_common.console import note, track, warn
from vl_common.errors import UserError
from vl_common.models.asking import Question, ask
from vl_common.models.cache import ReplyCache, image_digest
from vl_common.models.captioners import Captioner, CaptionerLike, caption_in
from vl_common.models.functions import FunctionModel
from vl_common.models.processes import process_group
from vl_common.models.protocol import Failure, Reply
from vl_common.outputs.text import counted
from vl_common.replies.thinking import answer_of

DEFAULT_CAPTIONER = "smolvlm"
FunctionCaptioner = FunctionModel


@dataclass
class Index:
    """A benchmark's rows without their pixels, at a few hundred bytes a row."""

    benchmark: Benchmark
    originals: dict[str, Original] = field(default_factory=dict)
    rows: list[BenchmarkRow] = field(default_factory=list)
    digests: list[str] = field(default_factory=list)


def make_index(benchmark: Benchmark, previews: Path | None = None) -> Index:
    """Make every image once, to learn its digest and to save its preview in the folder `previews`."""
    note(f"The benchmark has {benchmark.expected_rows:,} images, originals included: {benchmark.grid.flags()}")
    index = Index(benchmark)
    for original, row, load, _ in track(benchmark, "Masking", benchmark.expected_rows):
        image = load()
        index.originals[row.image_id] = original
        index.rows.append(row)
        index.digests.append(image_digest(image))
        if previews:
            save_preview(previews, original, row, image)
    if len(index.rows) == len(index.originals):
        raise UserError("none of the images can be read and masked")
    return index


@dataclass(frozen=True)
class _Questions:
    """A question for each row. They can be walked again and again, and make pixels only for what is not cached."""

    index: Index
    prompt: str | None

    def __iter__(self) -> Iterator[Question]:
        items = iter(self.index.benchmark)
        for row, digest in zip(self.index.rows, self.index.digests, strict=True):
            if (item := next(items, None)) is None or item.row != row:
                raise UserError(f"{row.image_id} changed during the run: run the command again")
            yield Question(item.load, self.prompt, digest=digest, label=f"{row.image_id} at ratio {row.ratio:g}")


def ask_for_captions(captioner: Captioner, index: Index, cache: ReplyCache) -> list[Reply | Failure]:
    """Give an outcome for each row. Every process of a launcher must call this, and asks its own share."""
    outcomes = ask(captioner.model, _Questions(index, captioner.prompt), cache, group=process_group())
    if unload := getattr(captioner.model, "unload", None):
        unload()  # so that the next model has the memory
    return outcomes


def captioned_run(folder: Path, index: Index, outcomes: Mapping[str, Sequence[Reply | Failure]]) -> CaptionRun:
    """Make a run that is yet to be scored from each captioner's outcomes."""
    results, failures, reused = [], [], {}
    for name, of_captioner in outcomes.items():
        rows, failed = _captioned_rows(name, index.rows, of_captioner)
        results += rows
        failures += failed
        reused[name] = sum(outcome.reused for outcome in of_captioner if isinstance(outcome, Reply))
    grid, fills, skipped = index.benchmark.grid, index.benchmark.fills, index.benchmark.skipped
    return CaptionRun(
        folder, grid, index.originals, results, failures=failures, reused=reused, fills=fills, skipped=skipped
    )


def _captioned_rows(
    name: str, rows: Sequence[BenchmarkRow], outcomes: Sequence[Reply | Failure]
) -> tuple[list[Result], list[FailedRequest]]:
    """Turn a captioner's outcomes into rows, and list the requests that failed.

    Where an original's request failed, its masked copies have nothing to be compared with and are left out too.
    """
    results, failures, without_original = [], [], set()
    for row, outcome in zip(rows, outcomes, strict=True):
        if isinstance(outcome, Failure):
            failures.append(FailedRequest(name, row.image_id, row.mask_id, outcome.reason))
            if row.ratio == 0:
                without_original.add(row.image_id)
        elif row.image_id not in without_original:
            text, cut_short = _caption_of(outcome), outcome.cut_short
            results.append(
                Result(**as_dict(row), captioner=name, caption=text, empty=is_empty(text), cut_short=cut_short)
            )
    if not any(row.ratio for row in results):
        raise UserError(f"{name} gave no masked caption that can be scored. The first failure: {failures[0].reason}")
    if failures:
        warn(
            f"{name}: {counted(len(failures), 'request')} failed, so {len(rows) - len(results):,} of {len(rows):,} "
            f"captions are left out. The first, on {failures[0].image_id}: {failures[0].reason}"
        )
    if empty := sum(row.empty for row in results):
        warn(f"{name} gave {counted(empty, 'empty caption')}, and an empty caption earns nothing")
    if cut := sum(bool(row.cut_short) for row in results):
        warn(f"{name}: {cut:,} of {len(results):,} captions were cut short by `max_new_tokens`, and are flagged")
    return results, failures


def _caption_of(reply: Reply) -> str:
    """Only a tag narrows a reply to its answer, since "Answer:" may be what a sign in the picture says."""
    text = caption_in(reply)
    return answer_of(text) if "<answer>" in text.lower() else text


def is_empty(caption: str) -> bool:
    """Say whether a caption has no letter, number or symbol in it."""
    return not any(unicodedata.category(character)[0] in "LNS" for character in caption)


def own_names(given: Sequence[CaptionerLike], captioners: Sequence[Captioner]) -> list[str]:
    """Give each captioner's own name. Two folders or files of one name are told apart by the folders that hold them."""
    names = [captioner.name for captioner in captioners]
    return [
        "/".join(Path(each).parts[-2:]) if names.count(name) > 1 and isinstance(each, str | Path) else name
        for each, name in zip(given, names, strict=True)
    ]


def result_names(own: Sequence[str], chosen: Sequence[str]) -> list[str]:
    """Give what the results call each captioner: the name that was chosen for it, or else its own."""
    if not own:
        raise UserError("name at least one of `captioners`")
    if chosen and len(chosen) != len(own):
        raise UserError(f"`names`: give one for each of {', '.join(own)}, in that order; there are {len(chosen)}")
    names = [name.strip() for name in chosen or own]
    if "" in names:
        raise UserError("one of `names` is empty")
    if twice := [name for name in names if names.count(name) > 1]:
        raise UserError(f"{twice[0]} is given twice: tell the captioners apart with `names`")
    return names
