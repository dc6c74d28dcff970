"""Fills the cache with the captions that a benchmark still lacks."""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from PIL import Image

from masking_bench.benchmark import Benchmark
from masking_bench.models.captioners import Captioner
from masking_bench.models.hub_captioner import HubCaptioner, ModelCaptioner, ServedCaptioner
from vl_common.console import duration, note
from vl_common.errors import UserError
from vl_common.models.asking import Question, _Asking, _Request
from vl_common.models.cache import ReplyCache, image_digest, settings_key
from vl_common.models.processes import ProcessGroup
from vl_common.models.protocol import Failure, Reply
from vl_common.replies.thinking import without_thinking

DEFAULT_BATCH_SIZE = 16


def lasting_key(captioner: Captioner) -> str | None:
    """The key of its captions in any run, or None where nothing would tell that the captioner has changed."""
    if isinstance(captioner, ModelCaptioner):  # its settings identify it under any name
        return settings_key(captioner.settings)
    if captioner.settings.get("revision"):  # which may be just "1"
        return settings_key({**captioner.settings, "name": captioner.name})
    return None


def cached_caption(cache: ReplyCache, key: str, digest: str) -> Reply | None:
    """The cache keeps a whole reply; its caption is what follows any thinking."""
    reply = cache.reply(key, digest)
    return replace(reply, text=without_thinking(reply.text).strip()) if reply else None


def uncached_positions(digests: Sequence[str], cache: ReplyCache, key: str) -> list[int]:
    """The first position of each distinct image that has no caption yet."""
    first: dict[str, int] = {}
    for position, digest in enumerate(digests):
        if cache.get(key, digest) is None:
            first.setdefault(digest, position)
    return list(first.values())


def caption_positions(
    benchmark: Benchmark,
    positions: Collection[int],
    captioner: Captioner,
    cache: ReplyCache,
    key: str,
    batch_size: int,
) -> None:
    """Caption the images at `positions`, storing each caption as it arrives.

    Raises:
        UserError: a server gave no reply for some. All the others are in the cache by then.
    """
    if not positions:
        return
    if isinstance(captioner, HubCaptioner):
        captioner.load()
    model, wanted = _Asked(captioner, batch_size), set(positions)
    images = (item.load() for position, item in enumerate(benchmark) if position in wanted)
    requests = (_Request((key, image_digest(image)), "", Question(image, None)) for image in images)
    left, asking = len(wanted), _Asking(model, (), (), (), cache, bool, ProcessGroup(), quiet=True)
    if not isinstance(captioner, ServedCaptioner):
        first, left = list(islice(requests, 1)), left - 1  # alone, so that a fault or an estimate comes early
        start = time.perf_counter()
        list(asking._arrivals(first))
        seconds = time.perf_counter() - start
        if left:
            note(f"The first caption took {seconds:.1f} s. Expect up to {duration(seconds * left)} more.")
    outcomes = asking._arrivals(requests)
    failures = {address: outcome for address, outcome in outcomes if isinstance(outcome, Failure)}
    if isinstance(captioner, HubCaptioner):
        captioner.unload()
    if failures:
        raise UserError(
            f"{captioner.name} gave no reply for {len(failures):,} of {len(wanted):,} images, so nothing was scored. "
            f"Run the command again to ask for those alone. The first: {next(iter(failures.values())).reason}"
        )


@dataclass(frozen=True)
class _Asked:
    """A captioner as an `ImageModel`. It brings its own prompt."""

    captioner: Captioner
    most_images: int

    @property
    def name(self) -> str:
        return self.captioner.name

    @property
    def settings(self) -> Mapping[str, Any]:
        return self.captioner.settings

    @property
    def batch_size(self) -> int:
        return 1 if isinstance(self.captioner, ServedCaptioner) else self.most_images

    @property
    def concurrency(self) -> int:
        return self.captioner.model.concurrency if isinstance(self.captioner, ServedCaptioner) else 1

    def replies(self, images: Sequence[Image.Image], prompts: Sequence[str | None]) -> Sequence[Reply | Failure]:
        captioner = self.captioner  # a subclass may have changed `caption`, and then that is what runs
        if isinstance(captioner, ModelCaptioner) and type(captioner).caption is ModelCaptioner.caption:
            return captioner.model.replies(images, [captioner.prompt] * len(images))
        captions = captioner.caption(list(images))
        if len(captions) != len(images) or not all(isinstance(caption, str) for caption in captions):
            raise UserError(f"{self.name} must give one string for each image; it gave {str(captions)[:100]}")
        return [Reply(caption.strip(), None) for caption in captions]
