"""TIE with no training: a detector finds the noun's objects, and a chat model reads each one's attributes."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from PIL import Image

from hub_cards.outputs.cards import local_name
from tie_models.scoreboard.models.chat import cache_folder
from tie_models.scoreboard.models.interface import Entry, ScoredModel
from vl_common.errors import UserError
from vl_common.replies import BoxFormat


def names_detector_or_reader(entry: Entry) -> bool:
    return entry.options.detector is not None or entry.options.reader is not None


def _without_local_path(part: dict[str, Any]) -> dict[str, Any]:
    return {**part, "name": local_name(Path(part["name"]))} if Path(part["name"]).is_dir() else part


def open_photograph_pipeline(entry: Entry) -> ScoredModel:
    from tie_models.predictor.photographs import PhotographPipeline

    options = entry.options
    if entry.model is not None:
        raise UserError("--detector and --reader take the place of --model: give one or the other")
    pipeline = PhotographPipeline.from_pretrained(
        options.detector,
        options.reader,
        endpoint=options.endpoint,
        trust_remote_code=options.trust_remote_code,
        max_new_tokens=options.max_new_tokens,
        concurrency=options.concurrency,
        timeout=options.timeout,
        cache=cache_folder(options),
        keep_replies=not options.no_cache,
    )
    settings = {role: _without_local_path(part) for role, part in pipeline.settings.items()}

    def answer(_: str, image: Callable[[], Image.Image], text: str) -> Any:
        return pipeline(image(), text)

    name = f"{settings['detector']['name']} and {settings['reader']['name']}"
    return ScoredModel(name, "detector and a reader", BoxFormat("xywh"), answer, settings, has_declared_format=False)
