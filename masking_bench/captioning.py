"""Asks each captioner about every image of a benchmark. A captioner is a model and a prompt."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from masking_bench.benchmark import Benchmark
from masking_bench.records import OUT_OF_TOKENS, BenchmarkRow, Original, Result, as_dict, publishable
from masking_bench.runs import CaptionKey, CaptionRun, save_preview
from vl_common.console import note, track, warn
from vl_common.errors import UserError
from vl_common.models.asking import Question, ask
from vl_common.models.cache import ReplyCache, image_digest
from vl_common.models.captioners import Captioner, CaptionerLike, caption_in
from vl_common.models.functions import FunctionModel
from vl_common.models.hub import public_name
from vl_common.models.protocol import Failure, Reply
from vl_common.models.work import Output
from vl_common.outputs.text import counted
from vl_common.replies import without_echoed_prompt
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
    """The hash of each row's pixels."""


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
    """A question for each row of a benchmark. It can be walked many times, and makes no pixels for a cached reply."""

    index: Index
    prompt: str | None

    def __iter__(self) -> Iterator[Question]:
        items = iter(self.index.benchmark)
        for row, digest in zip(self.index.rows, self.index.digests, strict=True):
            if (item := next(items, None)) is None or item.row != row:
                raise UserError(f"{row.image_id} changed during the run: run the command again")
            yield Question(item.load, self.prompt, digest=digest, label=f"{row.image_id} at ratio {row.ratio:g}")


def ask_for_captions(
    name: str, captioner: Captioner, index: Index, cache: ReplyCache, output: Output, stored: Mapping[CaptionKey, str]
) -> list[Reply | Failure]:
    """Give an outcome for each row. Every process of a launcher must call this, and asks its own share.

    Args:
        name: What the results call the captioner.
        stored: The captions that the output folder holds and that may not change. The first reply that differs from
            its stored caption stops the run, so that a changed model costs one request and not all of them.
    """

    def check_unchanged(position: int, reply: Reply) -> None:
        key = CaptionKey(name, index.rows[position].image_id, index.rows[position].mask_id)
        if key in stored:
            output.check_answers({key: stored[key]}, {key: _caption_of(reply)})

    questions = _Questions(index, captioner.prompt)
    outcomes = ask(captioner.model, questions, cache, name=name, on_reply=check_unchanged, group=output.group)
    if unload := getattr(captioner.model, "unload", None):
        unload()  # so that the next model has the memory
    return outcomes


def captioned_run(folder: Path, index: Index, outcomes: Mapping[str, Sequence[Reply | Failure]]) -> CaptionRun:
    """Make a run that is yet to be scored from each captioner's outcomes."""
    results, reused = [], {}
    for name, of_captioner in outcomes.items():
        rows = [_result(name, row, outcome) for row, outcome in zip(index.rows, of_captioner, strict=True)]
        _report_faults(name, rows)
        results += rows
        reused[name] = sum(outcome.reused for outcome in of_captioner if isinstance(outcome, Reply))
    grid, fills, skipped = index.benchmark.grid, index.benchmark.fills, index.benchmark.skipped
    return CaptionRun(folder, grid, index.originals, results, reused=reused, fills=fills, skipped=skipped)


def _result(name: str, row: BenchmarkRow, outcome: Reply | Failure) -> Result:
    """Make the row of one outcome. A model that ran out of tokens has failed, and has not chosen to say nothing."""
    if isinstance(outcome, Reply) and outcome.cut_short and is_empty(_caption_of(outcome)):
        outcome = Failure(OUT_OF_TOKENS)
    if isinstance(outcome, Failure):
        return Result(**as_dict(row), captioner=name, caption="", empty=True, failure=publishable(outcome.reason))
    caption = _caption_of(outcome)
    return Result(**as_dict(row), captioner=name, caption=caption, empty=is_empty(caption), cut_short=outcome.cut_short)


def _report_faults(name: str, results: Sequence[Result]) -> None:
    """Warn of a captioner's failed requests and its empty or cut captions. Refuse one that has nothing to compare."""
    if failed := [row for row in results if row.failure]:
        with_original = {row.image_id for row in results if row.ratio == 0 and not row.failure}
        if not any(row.ratio and not row.failure and row.image_id in with_original for row in results):
            raise UserError(f"{name} gave no masked caption that can be scored. The first failure: {failed[0].failure}")
        warn(
            f"{name}: {counted(len(failed), 'request')} failed, of {len(results):,}, and each is scored as the "
            f"worst of captions. The first, on {failed[0].image_id}: {failed[0].failure}"
        )
    if empty := sum(row.empty for row in results) - len(failed):
        warn(f"{name} gave {counted(empty, 'empty caption')}, and an empty caption earns nothing")
    if cut := sum(bool(row.cut_short) for row in results):
        warn(f"{name}: {cut:,} of {len(results):,} captions were cut short by `max_new_tokens`, and are flagged")


def _caption_of(reply: Reply) -> str:
    """Take the caption out of a reply, without an echoed prompt and without any thinking.

    Only an `<answer>` tag narrows it further, since a plain "Answer:" may be what a sign in the picture says.
    """
    text = caption_in(replace(reply, text=without_echoed_prompt(reply.text)))
    return answer_of(text) if "<answer>" in text.lower() else text


def is_empty(caption: str) -> bool:
    """Say whether a caption has no letter, number or symbol in it."""
    return not any(unicodedata.category(character)[0] in "LNS" for character in caption)


def own_names(given: Sequence[CaptionerLike], captioners: Sequence[Captioner]) -> list[str]:
    """Give each captioner's own name. Two folders or files of one name are told apart by the folders that hold them."""
    names = [public_name(captioner.name) for captioner in captioners]
    return [
        "/".join(Path(each).parts[-2:]) if names.count(name) > 1 and isinstance(each, str | Path) else name
        for each, name in zip(given, names, strict=True)
    ]


def result_names(own: Sequence[str], chosen: Sequence[str]) -> list[str]:
    """Give what the results call each captioner: the name that was chosen for it, or else its own."""
    if chosen and len(chosen) != len(own):
        raise UserError(f"`names`: give one for each of {', '.join(own)}, in that order; there are {len(chosen)}")
    names = [public_name(name.strip()) for name in chosen or own]
    if "" in names:
        raise UserError("one of `names` is empty")
    if twice := [name for name in names if names.count(name) > 1]:
        raise UserError(f"{twice[0]} is given twice: tell the captioners apart with `names`")
    return names
