"""Says exactly which version of a model a name stands for, without loading it."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import cast

from huggingface_hub import _CACHED_NO_EXIST, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError, RepositoryNotFoundError
from pydantic import BaseModel

from vl_common.errors import UserError
from vl_common.files.formats import MANIFEST, validated
from vl_common.files.kinds import ADAPTER
from vl_common.files.textfiles import read_json
from vl_common.models.families import Family, ModelConfig, family_of
from vl_common.models.hub import loading_model, split_revision

CONFIG, ADAPTER_CONFIG = "config.json", "adapter_config.json"
_SAFE_WEIGHTS = ("model.safetensors", "model.safetensors.index.json")
_PICKLED_WEIGHTS = ("pytorch_model.bin", "pytorch_model.bin.index.json")
# What `from_pretrained` reads; a training checkpoint's optimizer state is not among it.
_MODEL_SUFFIXES = {".safetensors", ".json", ".txt", ".model", ".jinja", ".py"}


class _AdapterConfig(BaseModel):
    """The parts of peft's adapter_config.json that say what an adapter is and what it needs."""

    peft_type: str
    base_model_name_or_path: str | None = None
    revision: str | None = None
    alora_invocation_tokens: list[int] | None = None


@dataclass(frozen=True)
class ModelVersion:
    """A saved model, or a LoRA adapter with its base model. `find_model` makes one."""

    name: str
    """A folder, or `owner/name[@revision]`."""
    config: ModelConfig
    """What its config.json holds. An adapter has that of its base model."""
    commit: str | None = None
    """The commit of a model on the Hub."""
    has_adapter: bool = False
    base: ModelVersion | None = None
    """An adapter's base model, unless those weights lie in the adapter's own folder."""

    @property
    def location(self) -> str:
        """The Hub name or the folder, for `from_pretrained`."""
        return split_revision(self.name)[0]

    @property
    def branch(self) -> str:
        """The Hub revision that was asked for."""
        return split_revision(self.name)[1]

    @property
    def model_type(self) -> str:
        """The `model_type` in its config, such as `idefics3`."""
        return self.config.get("model_type", "")

    @cached_property
    def revision(self) -> str:
        """The Hub commit, or a hash of the folder's model files. An adapter's is followed by its base model's."""
        with loading_model(self.name):
            own = self.commit or files_digest(_model_files(Path(self.location)))
        return f"{own}+{self.base.revision}" if self.base else own

    @cached_property
    def family(self) -> Family:
        """What the model needs. An adapter from `tie finetune` adds the question and the answer that it learned."""
        family, file = family_of(self.config), find_file(self.name, MANIFEST) if self.has_adapter else None
        manifest = read_json(file) if file else None
        if not (file and isinstance(manifest, dict) and ADAPTER.is_called(manifest.get("format"))):
            return family
        taught = ADAPTER.check(manifest, file)["asking"]
        return replace(
            family,
            box_prompt=taught["prompt"],
            box_format=taught["box_format"],
            reply_tokens=taught["reply_tokens"],
            has_own_limit=True,
        )

    @property
    def processor_source(self) -> str:
        """The name from which to load the processor. An adapter may bring its own, with another image size."""
        files = ("processor_config.json", "preprocessor_config.json")
        return self.base.name if self.base and not any(find_file(self.name, file) for file in files) else self.name


def find_file(name: str, file: str) -> Path | None:
    """Return a file of a folder or of `owner/name[@revision]`, or None if the model has no such file."""
    location, branch = split_revision(name)
    if Path(location).is_dir():
        return Path(location, file) if Path(location, file).is_file() else None
    if Path(location).is_absolute() or name.startswith((".", "~")):
        raise UserError(f"cannot load the model {name}: there is no such folder")
    with loading_model(name):
        # Asking for config.json, which comes first, brings the branch up to date. Without a network, every other
        # question about an absent file would wait for its retries.
        if file != CONFIG and try_to_load_from_cache(location, file, revision=branch) is _CACHED_NO_EXIST:
            return None
        try:
            return Path(hf_hub_download(location, file, revision=branch))
        except EntryNotFoundError:  # offline, that is any file which was not downloaded earlier
            return None
        except RepositoryNotFoundError:
            if file == CONFIG:
                raise
            return None  # a model that was downloaded goes on working when its token has expired


def is_saved_model(name: str) -> bool:
    """Say whether a folder or `owner/name[@revision]` holds a `transformers` model or a peft adapter."""
    return bool(find_file(name, CONFIG) or find_file(name, ADAPTER_CONFIG))


def find_model(name: str) -> ModelVersion:
    """Find the model or the adapter in a folder, or at `owner/name[@revision]`. No weights are loaded.

    Example:
        find_model("HuggingFaceTB/SmolVLM-256M-Instruct").revision
    """
    location, branch = split_revision(name)
    is_folder, file, adapter_file = Path(location).is_dir(), find_file(name, CONFIG), find_file(name, ADAPTER_CONFIG)
    if adapter_file:
        adapter = _usable_adapter(name, adapter_file)
        if not (file and _has_weights(name)):
            base = _base_of(name, adapter)
            return ModelVersion(name, base.config, None if is_folder else adapter_file.parent.name, True, base)
    if file is None:
        if is_folder:
            raise UserError(f"{name} is not a saved model: it has no {CONFIG}")
        with loading_model(name):  # the Hub's own error says whether the file or the connection is missing
            file = Path(hf_hub_download(location, CONFIG, revision=branch))
    stored = read_json(file)
    config = cast(ModelConfig, stored if isinstance(stored, dict) else {})
    commit = None if is_folder else file.parent.name  # .../snapshots/COMMIT/config.json
    return ModelVersion(name, config, commit, adapter_file is not None)


def _usable_adapter(name: str, file: Path) -> _AdapterConfig:
    """Read an adapter's settings, and refuse one that cannot be applied. It is never left out in silence."""
    adapter: _AdapterConfig = validated(read_json(file), _AdapterConfig, file)
    merging = "merge it into its base model with peft's merge_and_unload(), and save that to a new folder"
    if adapter.peft_type != "LORA" or adapter.alora_invocation_tokens:
        raise UserError(f"{name} holds an adapter that is not plain LoRA, so it cannot be loaded: {merging}")
    if find_spec("peft") is None:
        raise UserError(f'{name} holds a LoRA adapter, which needs peft: pip install "clevr-implicit[finetune]"')
    return adapter


def _has_weights(name: str) -> bool:
    """Say whether a model's own weights are there, without downloading them."""
    from transformers.utils import has_file

    location, branch = split_revision(name)
    with loading_model(name):
        return any(has_file(location, file, revision=branch) for file in (*_SAFE_WEIGHTS, *_PICKLED_WEIGHTS))


def _base_of(name: str, adapter: _AdapterConfig) -> ModelVersion:
    """Find an adapter's base model. A relative path is tried from the current folder, then from beside the adapter."""
    base = adapter.base_model_name_or_path or ""
    beside = Path(name).expanduser().resolve().parent / base
    if not Path(base).is_dir() and Path(name).expanduser().is_dir() and beside.is_dir():
        base = str(beside)
    elif not Path(base).is_dir() and adapter.revision:
        base = f"{base}@{adapter.revision}"
    try:
        if not base or find_file(base, ADAPTER_CONFIG):
            raise UserError(f"{base} is itself an adapter" if base else "it names none")
        return find_model(base)
    except UserError as error:
        raise UserError(
            f"{name} is a LoRA adapter, and its base model cannot be used: {str(error).rstrip('.')}. "
            f"base_model_name_or_path in its {ADAPTER_CONFIG} says where that model is"
        ) from error


def _model_files(folder: Path) -> list[Path]:
    """List the files that make the model. Pickled weights count only where there are no safetensors to load."""
    files = {path for path in folder.iterdir() if path.suffix in _MODEL_SUFFIXES}
    if not any((folder / name).is_file() for name in _SAFE_WEIGHTS):
        files.update(folder.glob("pytorch_model*.bin"))
    if not (folder / "adapter_model.safetensors").is_file():
        files.add(folder / "adapter_model.bin")
    return sorted(filter(Path.is_file, files))


def files_digest(paths: Iterable[Path]) -> str:
    """Hash the contents of some files, in the order given."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return f"sha256:{digest.hexdigest()[:32]}"
