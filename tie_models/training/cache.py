"""Keeps what frozen stages say about a split, so that later stages and resumed runs need not ask again."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from accelerate import PartialState
from safetensors.torch import load, save

from tie_models.runs import Run
from vl_common.folders import write_atomic
from vl_common.formats import Format

CACHE = Format("TIE cache", 1)


def _path(run: Run, name: str, stages: Sequence[str], suffix: str) -> Path:
    """The name holds a hash of the stages' weights, so a retrained stage never meets a stale answer."""
    digest = hashlib.sha256()
    for stage in stages:
        for weights in sorted(run.stage(stage).glob("*.safetensors")):
            with weights.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return run.folder / "cache" / f"{name}-v{CACHE.version}-{digest.hexdigest()[:12]}{suffix}"


def _ensure(path: Path, compute: Callable[[], bytes | str]) -> Path:
    state, missing = PartialState(), not path.exists()
    state.wait_for_everyone()  # all processes must agree on whether to compute
    if missing:
        content = compute()
        if state.is_main_process:
            write_atomic(path, content)
    state.wait_for_everyone()
    return path


def cached_objects(run: Run, split: str, detect: Callable[[], dict[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
    path = _path(run, f"objects-{split}", ["detector"], ".safetensors")
    return load(_ensure(path, lambda: save(detect())).read_bytes())


def cached_texts(run: Run, name: str, stages: Sequence[str], transform: Callable[[], list[str]]) -> list[str]:
    path = _path(run, name, stages, ".json")
    return CACHE.read(_ensure(path, lambda: CACHE.dumps({"texts": transform()})))["texts"]
