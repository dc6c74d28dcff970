"""Tries a conversation with the Hub again after a passing failure, and explains a lasting one."""

import json
import time
from collections.abc import Callable
from itertools import count
from typing import TypeVar

from huggingface_hub import constants
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils import httpx, parse_ratelimit_headers

from vl_common.console import note
from vl_common.errors import UserError

T = TypeVar("T")

ATTEMPTS = 5
_LONGEST_WAIT = 301  # the Hub counts requests over five minutes
# 412 means that someone else committed meanwhile.
_PASSING = {408, 412, 429, 500, 502, 503, 504}


def with_retries(action: Callable[[], T], repo_id: str) -> T:
    """Run `action`, which must be safe to repeat. The client itself retries neither creation nor commits."""
    if constants.is_offline_mode():
        raise UserError("the Hub is switched off here: unset HF_HUB_OFFLINE")
    attempts = count(1)
    while True:
        try:
            return action()
        except (httpx.HTTPError, OSError, RuntimeError, ValueError) as error:
            cause, attempt = _root(error), next(attempts)
            message, passing = _explain(cause, repo_id)
            if not passing or attempt == ATTEMPTS:
                raise UserError(message + (f", after {ATTEMPTS} attempts" if passing else "")) from error
            seconds = _wait(cause, attempt)
            note(f"Trying again in {seconds} s: {message}")
            time.sleep(seconds)


def _root(error: BaseException) -> BaseException:
    """Find the HTTP error behind an exception, since the client wraps those of uploads and downloads."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, HfHubHTTPError | httpx.TransportError):
        cause = cause.__cause__
    return cause or error


def _explain(cause: BaseException, repo_id: str) -> tuple[str, bool]:
    """Say what went wrong, and whether it may pass."""
    if isinstance(cause, HfHubHTTPError):
        status = cause.response.status_code
        said = ": " + " ".join(cause.server_message.split())[:300] if cause.server_message else ""
        if status == 401:
            return "the Hub does not accept your token: run `hf auth login`, or correct HF_TOKEN", False
        if status == 403:
            return f"your token has no permission to write to {repo_id} (403{said})", False
        if status == 429:
            return "the Hub is limiting your requests (429)", True
        if status in _PASSING:
            return f"the Hub is not available ({status})", True
        return f"the Hub refused {repo_id} ({status}{said})", False
    if isinstance(cause, httpx.TransportError | ConnectionError | TimeoutError):
        return f"cannot reach the Hub at {constants.ENDPOINT}: check your connection", True
    if isinstance(cause, json.JSONDecodeError):  # card validation parses a gateway's error page before its status
        return "the Hub's answer cannot be read", True
    return f"cannot push to {repo_id}: {' '.join(str(cause).split())[:300]}", False


def _wait(cause: BaseException, attempt: int) -> int:
    asked = _asked_waits(cause.response) if isinstance(cause, HfHubHTTPError) else []
    return min(max(asked), _LONGEST_WAIT) if asked else 2 ** (attempt - 1)


def _asked_waits(response: httpx.Response) -> list[int]:
    """List the seconds that an answer asks us to wait. Any answer may carry `RateLimit`, so only a 429's counts."""
    retry_after = response.headers.get("Retry-After", "")
    limit = parse_ratelimit_headers(response.headers) if response.status_code == 429 else None
    waits = [int(retry_after)] if retry_after.isdecimal() else []
    # Its seconds are whole, so the window may last a part of one more.
    return [*waits, limit.reset_in_seconds + 1] if limit else waits
