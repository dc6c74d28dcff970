"""Saves and loads models with `save_pretrained`, under a format version."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import transformers
from transformers import PreTrainedModel

from vl_common.errors import UserError, writing_to
from vl_common.files.formats import Format
from vl_common.files.textfiles import read_json
from vl_common.models.local.weights import load_checkpoint

CHECKPOINT = Format("TIE checkpoint", 1)
_PUBLISHED_VILT_NAMES = {r"^mlm_score\.bias$": "mlm_score.decoder.bias"}


@contextmanager
def saving_to(path: Path) -> Iterator[None]:
    """`writing_to`, for safetensors and tokenizers too. They report the system's error in their text alone."""
    with writing_to(path):
        try:
            yield
        except Exception as error:
            if number := re.search(r"\(os error (\d+)\)", str(error)):
                raise OSError(int(number[1]), os.strerror(int(number[1]))) from error
            raise


def save_model(model: PreTrainedModel, folder: Path, tokenizer: Any = None) -> None:
    model.config.format_version = CHECKPOINT.version
    model.save_pretrained(folder)
    if tokenizer is not None:
        tokenizer.save_pretrained(folder)


def load_model(model_class: Any, name: str | Path, **options: Any) -> Any:
    """Load a checkpoint. Ours must have a known format version, and ViLT's published names are understood."""
    if (config := Path(name) / "config.json").is_file() and isinstance(fields := read_json(config), dict):
        CHECKPOINT.check_version(fields.get("format_version", 1), config)
    if getattr(model_class, "config_class", None) is transformers.ViltConfig:
        options = {"key_mapping": _PUBLISHED_VILT_NAMES, **options}
    return load_checkpoint(model_class, name, **options)


def load_saved(model_classes: Sequence[Any], folder: Path) -> Any:
    """Load a stage as whichever of `model_classes` its config names."""
    fields = read_json(folder / "config.json")
    for model_class in model_classes:
        if isinstance(fields, dict) and fields.get("architectures") == [model_class.__name__]:
            return load_model(model_class, folder)
    raise UserError(f"{folder} holds no {' or '.join(model_class.__name__ for model_class in model_classes)}")
