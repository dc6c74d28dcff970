"""Keeps out of a push every entry of `.eval_results` that would point nowhere."""

from collections.abc import Callable, Container
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml
from huggingface_hub import HfApi
from huggingface_hub.errors import RemoteEntryNotFoundError, RepositoryNotFoundError

from hub_cards.hub.artifacts import Artifact
from vl_common.console import warn
from vl_common.errors import UserError
from vl_common.files.kinds import EVAL_RESULTS, EVAL_TASKS
from vl_common.files.textfiles import read_text
from vl_common.models.hub import is_repo_id


def with_hub_datasets_only(artifact: Artifact) -> Artifact:
    """Drop the entries that name a local dataset. This needs no network."""
    return _keeping(artifact, lambda dataset, task: is_repo_id(dataset), "name no dataset on the Hub")


def with_known_tasks_only(artifact: Artifact, api: HfApi) -> Artifact:
    """Drop the entries whose dataset does not exist, or does not declare their task."""
    tasks = cache(lambda dataset: _declared_tasks(api, dataset))
    return _keeping(artifact, lambda dataset, task: task in tasks(dataset), f"are in no dataset's {EVAL_TASKS}")


def _keeping(artifact: Artifact, is_sound: Callable[[str, str], bool], fault: str) -> Artifact:
    if (file := artifact.files.get(EVAL_RESULTS)) is None:
        return artifact
    try:
        entries: Any = yaml.safe_load(file if isinstance(file, bytes) else read_text(file))
        targets = [(str(entry["dataset"]["id"]), str(entry["dataset"]["task_id"])) for entry in entries]
    except (yaml.YAMLError, KeyError, TypeError):
        raise UserError(f"{file!s} is damaged: delete it, or write it again with `tie train`") from None
    kept = [entry for entry, target in zip(entries, targets, strict=True) if is_sound(*target)]
    if len(kept) == len(entries):
        return artifact
    warn(f"{len(entries) - len(kept)} score(s) in {EVAL_RESULTS} {fault}, so they go up only in the card")
    content = yaml.safe_dump(kept, sort_keys=False, allow_unicode=True).encode()
    return artifact.replacing(EVAL_RESULTS, content if kept else None)


def _declared_tasks(api: HfApi, dataset: str) -> Container[str]:
    with TemporaryDirectory() as scratch:
        try:
            api.hf_hub_download(dataset, EVAL_TASKS, repo_type="dataset", local_dir=scratch)
        except (RepositoryNotFoundError, RemoteEntryNotFoundError):
            return ()
        try:
            return [task["id"] for task in yaml.safe_load(Path(scratch, EVAL_TASKS).read_bytes())["tasks"]]
        except (yaml.YAMLError, KeyError, TypeError):
            return ()
