"""Turns a model's name and the user's options into a model to ask."""

from __future__ import annotations

from dataclasses import replace
from typing import Unpack

from vl_common.models.endpoint import ServedModel
from vl_common.models.keywords import ModelKeywords, shows_options
from vl_common.models.local.model import LocalModel
from vl_common.models.options import ANY_MODEL, CACHE, LOCAL, SERVED, ModelOptions, options_in, warn_of_unused


@shows_options(ModelOptions)
def open_model(
    name: str,
    options: ModelOptions | None = None,
    *,
    keep_special_tokens: bool = False,
    for_captions: bool = False,
    **more_options: Unpack[ModelKeywords],
) -> LocalModel | ServedModel:
    """Open the model that an endpoint serves as `name`, or else the one in a folder or at `owner/name[@revision]`.

    Nothing is loaded or sent until the first question. An option that cannot take effect gets a warning.

    Example:
        open_model("HuggingFaceTB/SmolVLM-256M-Instruct", max_new_tokens=8)

    Args:
        name: A folder or a Hub name, which may hold a LoRA adapter. With `endpoint`, it is the server's own name.
        options: How the model is loaded and asked. Its fields can also be given as keywords.
        keep_special_tokens: Leaves tokens such as `<loc0512>` and `<|box_start|>` in a local model's replies.
        for_captions: Gives a local model its family's decoding for captions.

    Returns:
        A model for `ask`.
    """
    options = replace(options or ModelOptions(), **more_options)
    if options.endpoint is not None:
        options.warn_of_unused("on a served model", used=[*options_in(ANY_MODEL, SERVED, CACHE), "device"])
        return ServedModel(name, options)
    options.warn_of_unused("without `endpoint`", used=options_in(ANY_MODEL, LOCAL, CACHE))
    warn_of_unused({"revision": options.revision}, "on a local model. Name a Hub revision as owner/name@revision")
    return LocalModel(name, options, keep_special_tokens=keep_special_tokens, for_captions=for_captions)
