"""Checks that a push is likely to be accepted, before the long work that leads to it."""

from typing import NotRequired, TypedDict, cast

from huggingface_hub import DatasetInfo, HfApi, ModelInfo, get_token
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, RepositoryNotFoundError
from huggingface_hub.utils import validate_repo_id

from hub_cards.hub.retries import with_retries
from vl_common.errors import UserError
from vl_common.models.hub import is_repo_id

_SECONDS_TO_ANSWER = 30


class _Scope(TypedDict, total=False):
    permissions: list[str]


class _Scopes(TypedDict, total=False):
    scoped: list[_Scope]


class _Token(TypedDict, total=False):
    role: str
    fineGrained: _Scopes


class _Organisation(TypedDict):
    name: str
    roleInOrg: NotRequired[str]


class _Account(TypedDict):
    """The parts of the Hub's answer to `whoami` that say where a token can write."""

    name: str
    orgs: NotRequired[list[_Organisation]]
    auth: NotRequired[dict[str, _Token]]


def check_name(repo_id: str) -> None:
    """Raise a `UserError` unless `repo_id` is a valid name of the form OWNER/NAME."""
    try:
        validate_repo_id(repo_id)
    except HFValidationError:
        pass
    else:
        if is_repo_id(repo_id):
            return
    raise UserError(f"{repo_id!r} is not a repository's name: write OWNER/NAME, in letters, digits, '-', '_' and '.'")


def signed_in() -> HfApi:
    """Return a client of the Hub that uses the user's token."""
    if not (token := get_token()):
        raise UserError("there is no Hugging Face token: run `hf auth login`, or set HF_TOKEN, with write access")
    return HfApi(token=token)


def find_repo(api: HfApi, repo_id: str, repo_type: str, public: bool | None) -> ModelInfo | DatasetInfo | None:
    """Look a repository up, and return None if it is missing. A public one is refused when `public` is False."""
    describe = api.dataset_info if repo_type == "dataset" else api.model_info
    try:
        found = describe(repo_id, timeout=_SECONDS_TO_ANSWER)
    except RepositoryNotFoundError:
        return None
    if public is False and not found.private:
        raise UserError(f"{repo_id} is public: pass `public=True` to push to it, or name another repository")
    return found


def check_access(repo_id: str, *, repo_type: str = "model", public: bool | None = None) -> None:
    """Raise `UserError` unless the Hub answers and the token can write under the name's owner. It changes nothing.

    Example:
        check_access("owner/name")

    Args:
        repo_id: The repository, as `OWNER/NAME`. It need not exist yet.
        repo_type: `model` or `dataset`.
        public: What will be passed to `push`, if that is known.
    """
    check_name(repo_id)
    api = signed_in()

    def ask() -> _Account | None:
        find_repo(api, repo_id, repo_type, public)
        try:
            return cast(_Account, api.whoami())
        except HfHubHTTPError as error:
            if error.response.status_code == 404:  # a mirror may lack this route; the push itself will tell
                return None
            raise

    if account := with_retries(ask, repo_id):
        _check_account(account, repo_id.partition("/")[0])


def _check_account(account: _Account, owner: str) -> None:
    token = account.get("auth", {}).get("accessToken", {})
    scopes = token.get("fineGrained", {}).get("scoped")
    cannot_write = scopes is not None and not any("repo.write" in scope.get("permissions", []) for scope in scopes)
    if token.get("role") == "read" or cannot_write:
        raise UserError("your Hugging Face token can only read: sign in with one that has write access")
    if token.get("role") == "fineGrained":  # such a token need not list the account's organisations
        return
    owners = [account["name"], *(org["name"] for org in account.get("orgs", []) if org.get("roleInOrg") != "read")]
    if owner.lower() not in map(str.lower, owners):
        raise UserError(f"your token has no permission to write under {owner}; it can under {', '.join(owners)}")
