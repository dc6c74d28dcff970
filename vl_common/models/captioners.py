"""A captioner is a model and the one prompt that it is asked about every image."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from PIL import Image

from vl_common.models.families import SHORT_NAMES, Family
from vl_common.models.functions import FunctionModel, names_a_function, open_function
from vl_common.models.naming import open_model
from vl_common.models.options import CACHE, ModelOptions, options_in, warn_of_unused
from vl_common.models.protocol import ImageModel, ModelSettings, Reply
from vl_common.replies.thinking import without_thinking

CaptionerLike = str | Path | ImageModel | Callable[[Image.Image], str]


class CaptionerSettings(ModelSettings, total=False):
    """A model's settings, with the prompt for its captions."""

    prompt: str | None


@dataclass(frozen=True)
class Captioner:
    """A model, with the prompt that it is asked about every image."""

    model: ImageModel
    prompt: str | None
    """The prompt. It is None for a function, or a model that captions unprompted."""

    @property
    def name(self) -> str:
        """What messages and results call the model."""
        return self.model.name

    @property
    def settings(self) -> CaptionerSettings:
        """What results record about it."""
        settings = cast(CaptionerSettings, dict(self.model.settings))
        if not isinstance(self.model, FunctionModel):
            settings["prompt"] = self.prompt
        return settings


def open_captioner(given: CaptionerLike, options: ModelOptions) -> Captioner:
    """Make a captioner of a model's name or folder, a function, `file.py:function`, or a model that is open.

    Example:
        captioner = open_captioner("smolvlm", ModelOptions())
        (reply,) = ask(captioner.model, [Question(image, captioner.prompt)])
        caption_in(reply)
    """
    is_served = options.endpoint is not None
    if callable(given) or (isinstance(given, str | Path) and names_a_function(str(given), served=is_served)):
        function = open_function(given if callable(given) else str(given), options, argument="captioner")
        options.warn_of_unused(f"on {function.name}, which is a function", used=options_in(CACHE))
        return Captioner(function, None)
    if not isinstance(given, str | Path):
        options.warn_of_unused(f"on {given.name}, which brings its own settings", used=("cache", "no_cache"))
        family = getattr(given, "family", Family())
        return Captioner(given, None if isinstance(given, FunctionModel) else family.caption_prompt)
    name = str(given)
    if not is_served or name.lower() == "smolvlm":  # `llava` is also what Ollama calls its own copy
        name = SHORT_NAMES.get(name.lower(), name)
    model = open_model(name, options, for_captions=True)
    if model.family.caption_prompt is None:
        warn_of_unused({"prompt": options.prompt}, f"on {model.name}, which captions unprompted")
        return Captioner(model, None)
    return Captioner(model, options.prompt or model.family.caption_prompt)


def caption_in(reply: Reply) -> str:
    """Return a reply's caption, which is what follows any thinking."""
    return without_thinking(reply.text).strip()
