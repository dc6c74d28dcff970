"""A run's passes over its benchmark: one to learn what it holds, and one for each captioner."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from masking_bench.benchmark import Benchmark
from masking_bench.models.captioners import Captioner
from masking_bench.models.captioning import cached_caption, caption_positions, lasting_key, uncached_positions
from masking_bench.records import BenchmarkRow, Caption, Original
from masking_bench.runs import save_preview
from vl_common.console import note, track
from vl_common.errors import UserError
from vl_common.models.cache import ReplyCache, image_digest, settings_key
from vl_common.models.processes import ProcessGroup


@dataclass
class Index:
    """A benchmark without its pixels: a few hundred bytes a row."""

    originals: dict[str, Original] = field(default_factory=dict)
    rows: list[BenchmarkRow] = field(default_factory=list)
    digests: list[str] = field(default_factory=list)


def make_index(benchmark: Benchmark, previews: Path | None = None) -> Index:
    note(f"The benchmark has {benchmark.expected_rows:,} images, originals included: {benchmark.grid.flags()}")
    index = Index()
    for original, row, load in track(benchmark, "Masking", benchmark.expected_rows):
        image = load()
        index.rows.append(row)
        index.digests.append(image_digest(image))
        if row.ratio == 0:
            index.originals[row.image_id] = original
            if previews:
                save_preview(previews, original, image)
    if len(index.rows) == len(index.originals):
        raise UserError("none of the images can be read and masked")
    return index


@dataclass(frozen=True)
class Captioning:
    """This process's part in filling the cache."""

    benchmark: Benchmark
    cache: ReplyCache
    team: ProcessGroup
    out: Path
    batch_size: int
    reuse: bool

    def caption_all(self, index: Index, models: Sequence[Captioner]) -> list[str]:
        """Do this process's share for each model, and return the models' cache keys."""
        team, keys = self.team, []
        for number, model in enumerate(models, 1):
            key = lasting_key(model) if self.reuse else None
            if key is None:  # its captions last only for this run
                key = settings_key({"captioner": model.name, "number": number, "run": str(self.out.resolve())})
                if team.is_main:
                    self.cache.forget(key)
            team.wait_for_everyone()
            missing = uncached_positions(index.digests, self.cache, key)
            team.wait_for_everyone()  # all must see the same list before any adds to the cache
            share = missing[team.index :: team.size]
            part = f"; {len(share):,} in process {team.index + 1} of {team.size}" if team.size > 1 else ""
            later = f" {len(models) - number} more captioner(s) follow." if number < len(models) else ""
            note(f"{model.name}: {len(missing):,} to caption, {len(index.rows) - len(missing):,} reused{part}.{later}")
            caption_positions(self.benchmark, share, model, self.cache, key, self.batch_size)
            keys.append(key)
        team.wait_for_everyone()
        return keys

    def captions(self, index: Index, key: str) -> Iterator[Caption]:
        for row, digest in zip(index.rows, index.digests, strict=True):
            if (reply := cached_caption(self.cache, key, digest)) is None:
                raise UserError(
                    f"{row.image_id} has no caption: the source changed during the run, "
                    "or the processes do not share one --cache. Run it again."
                )
            yield Caption(row, reply.text, reply.cut_short)
