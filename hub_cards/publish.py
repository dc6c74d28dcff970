"""Publishes a dataset, a training run, a benchmark's results, scores or a comparison to the Hugging Face Hub."""

import re
import shlex
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import HfHubHTTPError

from hub_cards.hub.access import check_access, check_name, find_repo, signed_in
from hub_cards.hub.artifacts import Artifact, read_artifact
from hub_cards.hub.eval_entries import with_hub_datasets_only, with_known_tasks_only
from hub_cards.hub.retries import with_retries
from vl_common.console import note, warn
from vl_common.errors import UserError
from vl_common.files.formats import MANIFEST
from vl_common.files.kinds import EVAL_TASKS
from vl_common.files.textfiles import read_json

__all__ = ["check_access", "push"]

_SHARD = re.compile(r"data/(\w+/)?(train|validation|test)-\d{5}\.parquet")
_MOST_NAMED = 5


def push(folder: str | Path, repo_id: str, *, public: bool = False, dry_run: bool = False) -> None:
    """Publish a folder that one of our commands wrote, in one commit. The folder itself never changes.

    Its files are first checked for damage and for private details, also in a dry run. Files of an earlier push that the
    folder no longer has are removed from the repository, and the owner's other files stay.

    Args:
        folder: A dataset, a training run, an adapter, a benchmark's results, scores, a comparison or a diagnosis.
        repo_id: The repository, as `OWNER/NAME`. It is created if it is missing.
        public: Lets anyone see it. Without this, a new repository is private and a public one is refused.
        dry_run: Only prints the files and the card, which needs no network and no token.

    >>> push("runs/tie", "owner/name", dry_run=True)
    """
    folder = Path(folder)
    check_name(repo_id)
    artifact = with_hub_datasets_only(read_artifact(folder, repo_id))
    target = f"the {'public' if public else 'private'} {artifact.kind.repo_type} repository {repo_id}"
    if dry_run:
        print(f"A push would put these in {target}:\n\n{artifact.listing()}\n\n{artifact.card}")
        return
    try:
        api = signed_in()
        artifact = with_retries(partial(with_known_tasks_only, artifact, api), repo_id)
        note(f"Pushing {len(artifact.files):,} files to {target}")
        note(with_retries(partial(_upload_what_is_accepted, api, artifact, repo_id, public), repo_id))
    except UserError as error:
        again = f"hub-cards push {shlex.quote(str(folder))} --repo-id {repo_id}"
        if public:
            again += " --public"
        raise UserError(f"{error}. {folder} is unchanged; `{again}` tries again.") from error


def _upload_what_is_accepted(api: HfApi, artifact: Artifact, repo_id: str, public: bool) -> str:
    """Upload the files, and leave out `eval.yaml` if the Hub refuses it because our framework is not on its list."""
    try:
        return _upload(api, artifact, repo_id, public)
    except HfHubHTTPError as error:
        said = " ".join((error.server_message or "").split())
        blames_tasks = error.response.status_code in (400, 422) and re.search(r"eval\.yaml|evaluation_framework", said)
        if not (blames_tasks and EVAL_TASKS in artifact.files):
            raise
    warn(f"the Hub does not accept {EVAL_TASKS} ({said[:300]}), so the dataset goes up without it")
    return _upload(api, artifact.replacing(EVAL_TASKS, None), repo_id, public)


def _upload(api: HfApi, artifact: Artifact, repo_id: str, public: bool) -> str:
    """Make the commit, and say how it went. It starts from what the repository holds now, so a repeat is safe."""
    repo_type = artifact.kind.repo_type
    repo = find_repo(api, repo_id, repo_type, public)
    if repo is None:
        api.create_repo(repo_id, repo_type=repo_type, private=not public, exist_ok=True)
        repo = find_repo(api, repo_id, repo_type, public)
    if repo is None:
        raise UserError(f"your token has no permission to read {repo_id}")
    stale = _earlier_files(api, artifact, repo_id, repo.sha) - artifact.files.keys()
    additions = [CommitOperationAdd(name, file) for name, file in artifact.files.items()]
    api.preupload_lfs_files(repo_id, additions, repo_type=repo_type, free_memory=False)
    _refuse_ignored(additions, repo_id)
    commit = api.create_commit(
        repo_id,
        [*additions, *(CommitOperationDelete(name) for name in sorted(stale))],
        repo_type=repo_type,
        commit_message=f"Publish the {artifact.kind.format.name}",
        parent_commit=repo.sha,
    )
    if public and repo.private:
        api.update_repo_settings(repo_id, repo_type=repo_type, private=False)
    address = f"{api.endpoint}/datasets/{repo_id}" if repo_type == "dataset" else f"{api.endpoint}/{repo_id}"
    if commit.oid == repo.sha:
        return f"{address} is up to date."
    return f"Published {address}" + (f", and removed {len(stale):,} stale file(s)." if stale else "")


def _refuse_ignored(additions: list[CommitOperationAdd], repo_id: str) -> None:
    """Refuse files that the repository's .gitignore covers. The client would drop them, and report success."""
    if ignored := [addition.path_in_repo for addition in additions if addition._should_ignore]:
        more = f" and {len(ignored) - _MOST_NAMED:,} more" if len(ignored) > _MOST_NAMED else ""
        raise UserError(
            f"the .gitignore in {repo_id} would make the Hub drop {', '.join(ignored[:_MOST_NAMED])}{more}, "
            "so nothing was committed: change or delete that .gitignore"
        )


def _earlier_files(api: HfApi, artifact: Artifact, repo_id: str, revision: str | None) -> set[str]:
    """List the files that an earlier push of the same kind of folder left in the repository."""
    kind = artifact.kind
    present = set(api.list_repo_files(repo_id, repo_type=kind.repo_type, revision=revision))
    if MANIFEST not in present:
        return set()
    with TemporaryDirectory() as scratch:
        api.hf_hub_download(repo_id, MANIFEST, repo_type=kind.repo_type, revision=revision, local_dir=scratch)
        try:
            manifest = read_json(Path(scratch, MANIFEST))
            kind.format.check_stamp(manifest, Path(scratch, MANIFEST))
        except UserError as error:
            cause = str(error).replace(str(Path(scratch, MANIFEST)), f"its {MANIFEST}")
            raise UserError(f"{repo_id} holds something else ({cause}): name another repository") from None
    listed = set(map(str, manifest["files"])) if isinstance(manifest.get("files"), list) else set()
    return {name for name in present if name in listed or _SHARD.fullmatch(name)}
