"""Saves and loads models with `save_pretrained`, under a format version."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import transformers
from transformers import PreTrainedModel

from clevr_implicit_builder.scenes.schema import CLEVR
from tie_models.modeling.detector import Detector
from tie_models.modeling.prompt import T5Designer
from tie_models.modeling.words import NONE, InputError
from vl_common.errors import UserError, writing_to
from vl_common.files.formats import Format
from vl_common.files.textfiles import read_json
from vl_common.models.local.weights import load_checkpoint, load_part, quiet_transformers

CHECKPOINT = Format("TIE checkpoint", 1)
_PUBLISHED_VILT_NAMES = {r"^mlm_score\.bias$": "mlm_score.decoder.bias"}


@contextmanager
def saving_to(path: Path) -> Iterator[None]:
    """Save quietly, and report a failure to write. safetensors and tokenizers give the system's error only as text."""
    with writing_to(path), quiet_transformers():
        try:
            yield
        except Exception as error:
            if number := re.search(r"\(os error (\d+)\)", str(error)):
                raise OSError(int(number[1]), os.strerror(int(number[1]))) from error
            raise


@contextmanager
def reporting_bad_input() -> Iterator[None]:
    """Turn the models' `InputError` into a `UserError`, which `modeling` cannot import."""
    try:
        yield
    except InputError as error:
        raise UserError(str(error)) from None


def save_model(model: PreTrainedModel, folder: Path, tokenizer: Any = None) -> None:
    """Save one stage's model and tokenizer, with the version of their format."""
    model.config.format_version = CHECKPOINT.version
    model.save_pretrained(folder)
    if tokenizer is not None:
        tokenizer.save_pretrained(folder)


def load_model(model_class: Any, name: str | Path, **options: Any) -> Any:
    """Load a checkpoint, which must be of the architecture that `model_class` has.

    One of ours must have a known format version. ViLT's published names are understood.
    """
    if (config := Path(name) / "config.json").is_file() and isinstance(fields := read_json(config), dict):
        CHECKPOINT.check_version(fields.get("format_version", 1), config)
    config_class = getattr(model_class, "config_class", None)  # an Auto class has none, and follows the checkpoint
    if config_class is transformers.ViltConfig:
        options = {"key_mapping": _PUBLISHED_VILT_NAMES, **options}
    model = load_checkpoint(model_class, name, **options)
    if config_class and model.config.model_type != config_class.model_type:
        raise UserError(f"{name} is a {model.config.model_type} model, where a {config_class.model_type} is needed")
    return model


def load_saved(model_classes: Sequence[Any], folder: Path) -> Any:
    """Load a stage as whichever of the installed `model_classes` its config names. No code in the folder runs."""
    fields = read_json(folder / "config.json")
    for model_class in model_classes:
        if isinstance(fields, dict) and fields.get("architectures") == [model_class.__name__]:
            # The first runs were all on CLEVR, and did not store its values.
            if "attribute_values" not in fields and issubclass(model_class, Detector):
                return load_model(model_class, folder, attribute_values=list(map(list, CLEVR.values.values())))
            model = load_model(model_class, folder)
            if "answers" not in fields and issubclass(model_class, transformers.ViltForMaskedLM):
                model.config.answers = [*chain(*CLEVR.values.values()), NONE]
            return model
    raise UserError(f"{folder} holds no {' or '.join(model_class.__name__ for model_class in model_classes)}")


def load_tokenizer(folder: Path) -> transformers.PreTrainedTokenizerBase:
    """Load a stage's tokenizer. It is given an empty config, since our model types mean nothing to it."""
    return load_part(transformers.AutoTokenizer, folder, config=transformers.PretrainedConfig())


def load_t5(name: str | Path) -> T5Designer:
    """Load a T5, pretrained or fine-tuned, from a folder or the Hub."""
    model = load_model(transformers.T5ForConditionalGeneration, name)
    return T5Designer(model, load_part(transformers.AutoTokenizer, name))
