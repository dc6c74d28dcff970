"""Keeps what frozen stages say about a split, so that later stages and resumed runs need not ask again."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from safetensors.torch import load, save

from tie_models.runs import TrainingRun
from vl_common.files.folders import write_atomic
from vl_common.files.formats import Format, fields
from vl_common.models.processes import process_group

CACHE = Format("TIE cache", 1, record=fields(texts=list[str]))


def _path(run: TrainingRun, name: str, stages: Sequence[str], suffix: str) -> Path:
    """The name holds a hash of the stages' weights, so a retrained stage never meets a stale answer."""
    digest = hashlib.sha256()
    for stage in stages:
        for weights in sorted(run.stage(stage).glob("*.safetensors")):
            with weights.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return run.folder / "cache" / f"{name}-v{CACHE.version}-{digest.hexdigest()[:12]}{suffix}"


def _ensure(path: Path, compute: Callable[[], bytes | str]) -> Path:
    team, missing = process_group(), not path.exists()
    team.wait_for_everyone()  # all processes must agree on whether to compute
    if missing:
        content = compute()
        if team.is_main:
            write_atomic(path, content)
    team.wait_for_everyone()
    return path


def cached_objects(
    run: TrainingRun, split: str, detect: Callable[[], dict[str, torch.Tensor]]
) -> dict[str, torch.Tensor]:
    path = _path(run, f"objects-{split}", ["detector"], ".safetensors")
    return load(_ensure(path, lambda: save(detect())).read_bytes())


def cached_texts(run: TrainingRun, name: str, stages: Sequence[str], transform: Callable[[], list[str]]) -> list[str]:
    path = _path(run, name, stages, ".json")
    return CACHE.read(_ensure(path, lambda: CACHE.dumps({"texts": transform()})))["texts"]
