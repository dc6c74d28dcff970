"""Loads a checkpoint as its owner published it: safetensors or pytorch_model.bin, from the Hub or a folder."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError

from vl_common.console import warn
from vl_common.errors import UserError
from vl_common.models.families import family_of
from vl_common.models.hub import loading_model, split_revision
from vl_common.models.options import TOWER_PRECISIONS

_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")


def choose_precision(asked: str | None, device: str, config: Mapping[str, Any], for_captions: bool = False) -> str:
    """Return the user's precision; or else float32 on a CPU, and on a GPU the one in the model's `config`.

    A GPU that only emulates bfloat16, as a T4 does, runs such a checkpoint in float16. A CPU with AVX-512's bfloat16
    writes its captions in `mixed`, where the family allows that.
    """
    import torch

    may_lower_tower = device == "cpu" and family_of(config).has_tower_precisions
    if asked in TOWER_PRECISIONS and not may_lower_tower:
        raise UserError(f"`precision={asked!r}` is only for SmolVLM on a CPU")
    if asked in ("bfloat16", "mixed") and not has_bfloat16(device):
        warn(f"this {device} has no bfloat16 instructions, so `precision={asked!r}` will be slower than float32")
    if asked:
        return asked
    parts = config, config.get("text_config") or {}
    saved = next((part[key] for part in parts for key in ("dtype", "torch_dtype") if part.get(key)), "float32")
    if device == "cpu":
        suits = for_captions and may_lower_tower and saved == "bfloat16"
        return "mixed" if suits and torch.cpu.get_capabilities().get("avx512_bf16") else "float32"
    return "float16" if saved == "bfloat16" and not has_bfloat16(device) else str(saved)


def has_bfloat16(device: str) -> bool:
    """Say whether the device has instructions for bfloat16, and does not just emulate them."""
    import torch

    if device.startswith("cuda"):
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device == "cpu":
        found = torch.cpu.get_capabilities()
        return any(found.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16", "sve_bf16"))
    return device != "mps" or torch.backends.mps.is_macos_or_newer(14, 0)


def quiet_transformers() -> None:
    """Turn off the library's progress bars and advice. `load_checkpoint` reports missing tensors itself."""
    from transformers import logging

    logging.disable_progress_bar()
    logging.set_verbosity_error()


def load_part(part_class: Any, name: str | Path, **options: Any) -> Any:
    """Load a tokenizer, processor or config from a folder or `owner/name[@revision]`."""
    quiet_transformers()
    location, revision = split_revision(name)
    with loading_model(name):
        return part_class.from_pretrained(location, **{"revision": revision, "trust_remote_code": False, **options})


def load_checkpoint(model_class: Any, name: str | Path, **options: Any) -> Any:
    """Load a model for inference. A missing tensor is an error, never a random stand-in; a pickle runs no code."""
    # Misshapen tensors are let through to be reported below, without a traceback.
    checks = {"weights_only": True, "output_loading_info": True, "ignore_mismatched_sizes": True}
    model, report = load_part(model_class, name, **checks, **options)
    refuse_unusable(name, sorted([*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])]))
    if options.get("key_mapping"):
        model._weight_conversions = None  # `save_pretrained` would run the patterns backwards, and garble those names
    return model.eval()


def read_tensors(name: str | Path) -> dict[str, Any]:
    """Read an unsharded checkpoint's tensors, under its own names."""
    from transformers.modeling_utils import load_state_dict

    location, revision = split_revision(name)
    with loading_model(name):
        for file in _WEIGHT_FILES:
            with suppress(EntryNotFoundError):
                is_folder = Path(location).is_dir()
                path = Path(location, file) if is_folder else Path(hf_hub_download(location, file, revision=revision))
                if path.is_file():
                    return dict(load_state_dict(path, weights_only=True))
    raise UserError(f"cannot load the model {name}: it has no {' or '.join(_WEIGHT_FILES)}")


def refuse_unusable(name: str | Path, tensors: Sequence[str]) -> None:
    if tensors:
        raise UserError(
            f"cannot load the model {name}: {len(tensors)} tensors are missing or misshapen, such as {tensors[0]}"
        )
