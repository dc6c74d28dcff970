"""Says exactly which version of a model a name stands for, without loading it."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download

from vl_common.errors import UserError
from vl_common.files.textfiles import read_json
from vl_common.models.hub import loading_model, split_revision

# What `from_pretrained` reads; a training checkpoint's optimizer state is not among it.
_MODEL_SUFFIXES = {".safetensors", ".json", ".txt", ".model", ".jinja", ".py"}


@dataclass(frozen=True)
class ModelVersion:
    location: str
    """A Hub name or a folder, for `from_pretrained`."""
    branch: str
    """The Hub revision that was asked for."""
    revision: str
    """The Hub commit, or a hash of the folder's model files."""
    config: dict[str, Any]
    """What its config.json holds."""

    @property
    def model_type(self) -> str:
        return str(self.config.get("model_type", ""))


def find_model(name: str) -> ModelVersion:
    """Resolve a folder, `owner/name` or `owner/name@revision`."""
    location, branch = split_revision(name)
    folder = Path(location)
    if not folder.is_dir() and (folder.is_absolute() or name.startswith((".", "~"))):
        raise UserError(f"cannot load the model {name}: there is no such folder")
    if folder.is_dir() and not (folder / "config.json").is_file():
        raise UserError(f"{name} is not a saved model: it has no config.json")
    with loading_model(name):
        if folder.is_dir():
            file, revision = folder / "config.json", files_digest(_model_files(folder))
        else:
            file = Path(hf_hub_download(location, "config.json", revision=branch))
            revision = file.parent.name  # .../snapshots/COMMIT/config.json
    config = read_json(file)
    return ModelVersion(location, branch, revision, config if isinstance(config, dict) else {})


def _model_files(folder: Path) -> list[Path]:
    """List the files that make the model. Pickled weights count only where there are no safetensors to load."""
    is_pickled = not any((folder / name).is_file() for name in ("model.safetensors", "model.safetensors.index.json"))
    return [
        path
        for path in sorted(folder.iterdir())
        if path.is_file() and (path.suffix in _MODEL_SUFFIXES or (is_pickled and path.match("pytorch_model*.bin")))
    ]


def files_digest(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return f"sha256:{digest.hexdigest()[:32]}"
