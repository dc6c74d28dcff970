"""Loads a checkpoint as its owner published it: safetensors or pytorch_model.bin, from the Hub or a folder."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vl_common.console import warn
from vl_common.errors import UserError, is_out_of_memory
from vl_common.models.families import ModelConfig, family_of
from vl_common.models.hub import loading_model, split_revision
from vl_common.models.options import AUTO, TOWER_PRECISIONS
from vl_common.models.revisions import ADAPTER_CONFIG, find_file, find_model

if TYPE_CHECKING:
    from torch import Tensor

NO_HUB_KERNELS = {"use_kernels": False}
"""Without this, `transformers` may download compiled code from the Hub for a model's layers, and run it."""
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")


def choose_precision(asked: str | None, device: str, config: ModelConfig, for_captions: bool = False) -> str:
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
    saved = _saved_precision(config)
    if device == "cpu":
        suits = for_captions and may_lower_tower and saved == "bfloat16"
        return "mixed" if suits and torch.cpu.get_capabilities().get("avx512_bf16") else "float32"
    return "float16" if saved == "bfloat16" and not has_bfloat16(device) else saved


def _saved_precision(config: ModelConfig) -> str:
    for part in filter(None, (config, config.get("text_config"))):
        if saved := part.get("dtype") or part.get("torch_dtype"):
            return saved
    return "float32"


def has_bfloat16(device: str) -> bool:
    """Say whether the device has instructions for bfloat16, and does not just emulate them."""
    import torch

    if device.startswith("cuda"):
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device == "cpu":
        found = torch.cpu.get_capabilities()
        return any(found.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16", "sve_bf16"))
    return device != "mps" or torch.backends.mps.is_macos_or_newer(14, 0)


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide the progress bars and the advice of `transformers` inside a block, or inside a decorated function."""
    from huggingface_hub import utils as hub
    from transformers import logging

    verbosity, shows_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    hides_downloads = hub.are_progress_bars_disabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()  # it turns off the Hub's bars too
    try:
        yield
    finally:
        # Only what was changed is put back, so that blocks which overlap in two threads end as they began.
        if verbosity != logging.ERROR:
            logging.set_verbosity(verbosity)
        if shows_bars:
            logging.enable_progress_bar()
            if hides_downloads:
                hub.disable_progress_bars()
        elif not hides_downloads:
            hub.enable_progress_bars()


def load_part(part_class: Any, name: str | Path, **options: Any) -> Any:
    """Load a tokenizer, processor or config from a folder or `owner/name[@revision]`.

    `options` go to its `from_pretrained`. A fault that the user can put right is a `UserError`.
    """
    location, revision = split_revision(name)
    with quiet_transformers(), loading_model(name):
        return part_class.from_pretrained(location, **{"revision": revision, "trust_remote_code": False, **options})


def load_checkpoint(model_class: Any, name: str | Path, *, device: str | None = None, **options: Any) -> Any:
    """Load a model for inference, with its LoRA adapter if `name` holds one.

    A missing tensor is an error, never a random stand-in, and a pickle runs no code.

    Args:
        model_class: A `transformers` class, such as `AutoModel`.
        name: A folder, or `owner/name[@revision]`.
        device: Where the model goes; by default it stays on the CPU. `auto` spreads it over all the cards, and over
            the computer's own memory if they are too small.
        options: These go to `from_pretrained`.
    """
    adapter = find_model(str(name)) if find_file(str(name), ADAPTER_CONFIG) else None
    source = adapter.base.name if adapter and adapter.base else name
    if adapter and not adapter.base:
        # Left to apply this adapter itself, transformers would no longer report the base model's missing tensors.
        options["adapter_kwargs"] = {"subfolder": "no-adapter"}
    if device == AUTO:
        options["device_map"] = AUTO
    # Misshapen tensors are let through to be reported below, without a traceback.
    checks = {"weights_only": True, "output_loading_info": True, "ignore_mismatched_sizes": True}
    model, report = load_part(model_class, source, **checks, **{**NO_HUB_KERNELS, **options})
    refuse_unusable(source, sorted([*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])]))
    if options.get("key_mapping"):
        model._weight_conversions = None  # `save_pretrained` would run the patterns backwards, and garble those names
    with loading_model(name):
        if adapter:
            model = _with_adapter(model, adapter.name)
        return model.eval() if device in (None, AUTO) else model.to(device).eval()


def _with_adapter(model: Any, name: str) -> Any:
    """Apply a LoRA adapter to its base model. Each of its tensors must find its place."""
    import torch
    from peft import PeftModel

    weights = find_file(name, "adapter_model.safetensors") or find_file(name, "adapter_model.bin")
    if weights is None:
        raise UserError(f"cannot load the adapter {name}: it has no adapter_model.safetensors")
    try:
        adapted = PeftModel.from_pretrained(
            model, str(weights.parent), torch_device="cpu", strict_adapter_check="error"
        )
    except (KeyError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise
        raise UserError(
            f"the adapter {name} does not fit its base model: {' '.join(str(error).split())[:300]}"
        ) from None
    # Merging is faster. But 16 bits would round a small change away, and a tied layer would pass it to its twin.
    is_exact = all(weight.dtype == torch.float32 and not weight.is_meta for weight in model.parameters())
    changes_embeddings = any(
        isinstance(getattr(each, "base_layer", None), torch.nn.Embedding) for each in model.modules()
    )
    changes_head = hasattr(model.get_output_embeddings(), "base_layer")
    return (
        adapted.merge_and_unload()
        if is_exact and not (changes_embeddings or changes_head)
        else adapted.get_base_model()
    )


def read_tensors(name: str | Path) -> dict[str, Tensor]:
    """Read an unsharded checkpoint's tensors, under its own names."""
    from transformers.modeling_utils import load_state_dict

    for file in _WEIGHT_FILES:
        if path := find_file(str(name), file):
            with loading_model(name):
                return dict(load_state_dict(path, weights_only=True))
    raise UserError(f"cannot load the model {name}: it has no {' or '.join(_WEIGHT_FILES)}")


def refuse_unusable(name: str | Path, tensors: Sequence[str]) -> None:
    """Raise a `UserError` if a checkpoint has any `tensors` that are missing or misshapen."""
    if tensors:
        raise UserError(
            f"cannot load the model {name}: {len(tensors)} tensors are missing or misshapen, such as {tensors[0]}"
        )
