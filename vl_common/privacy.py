"""Takes secrets and local paths out of whatever is stored, because stored folders get published.

What a user sends to a server may hold a key under any name. So there the rule lists what is kept, not what is hidden.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any
from urllib.parse import urlsplit

HIDDEN = "***"

# Neither the middle of a web address nor a stretch of an embedded image starts a path or a token.
WORD_START = r"(?<![\w+/.:<*-])"
TOKEN = re.compile(
    r"(?<![\w+/-])(?:hf_[A-Za-z0-9]{30,}|sk-[\w-]{20,}|AIza[\w-]{35}|gh[pousr]_\w{36}|gsk_\w{40,}|xai-\w{40,}"
    r"|AKIA[A-Z0-9]{16}|Bearer [\w.~+/-]{20,})"
)
"""The keys of well-known services, which can be told by their form."""
PATH_ROOT = r"(?:(?:file://)?/(?!v\d|api/)[A-Za-z][\w.-]+/|~[\w-]*[/\\]|[A-Za-z]:[/\\](?!/)|\\\\\w[\w.$-]*\\)"
"""How an absolute path begins, on any system. A server's route, such as /v1/chat, is not one."""

_ADDRESS = re.compile(r"(?P<scheme>\b\w+://)(?:[^/\s]*@)?(?P<place>[^?#\s]*)[^\s\"'<>)]*")
_PATH_FROM_OUTSIDE = re.compile(r"(?:^|(?<=[=,]))(?:/|~[/\\]|\.\.[/\\]|[A-Za-z]:[/\\]|\\\\)[^,]*")
_PATH_IN_A_SENTENCE = re.compile(
    rf"(?<=['\"]){PATH_ROOT}[^'\"\n]*(?=['\"])"
    # A space belongs to a path if another folder or file follows the word after it.
    rf"|{WORD_START}{PATH_ROOT}(?:[^\s'\"<>(),;]| (?=[\w-]+[/\\]))*"
)
_SECRET_NAME = re.compile(r"(?:key|secret|passw(?:or)?d|pin|auth\w*|credentials?|token|user|account|id)$", re.I)
_TEXT_SETTING = re.compile(
    r"(?:\w+_)?(?:effort|level|mode|format|type|verbosity|summary|tier|detail|resolution|stop|grammar|regex|choice)"
    r"|stop_\w+|guided_\w+|structured_outputs|json_schema|bad_words|samplers|safety_settings|chat_template"
    r"|order|only|ignore|sort|quantizations|data_collection|models|modalities|transforms|keep_alive",
    re.I,
)
_SCHEMAS = ("response_format", "json_schema", "guided_json", "structured_outputs", "safety_settings")
_PLAIN_ROUTE = re.compile(
    r"|v\d{1,2}(?:alpha|beta)?\d?|api|openai|openapi|inference|deployments|models|engines|compat\w*(?:-mode)?|paas"
)


def public_request_fields(fields: Any) -> Any:
    """Return the JSON that a user adds to each request, with `***` in place of whatever could be a secret.

    Numbers and switches are kept, unless they are named as a key or an account. A text is kept only under the name of
    a decoding setting.

    >>> public_request_fields({"top_k": 1, "reasoning": {"effort": "low"}, "x-gateway": "opensesame"})
    {'top_k': 1, 'reasoning': {'effort': 'low'}, 'x-gateway': '***'}
    """
    return _public_field("", fields)


def _public_field(name: str, value: Any) -> Any:
    if name in _SCHEMAS:
        return scrubbed(value)
    if isinstance(value, dict):
        return {inner: _public_field(inner, each) for inner, each in value.items()}
    if isinstance(value, list):
        return [_public_field(name, each) for each in value]
    if isinstance(value, str):
        return scrubbed(value) if _TEXT_SETTING.fullmatch(name) else HIDDEN
    is_secret = type(value) is int and _SECRET_NAME.search(name) and not name.endswith("token_id")
    return HIDDEN if is_secret else value


def hidden_values(given: Any, public: Any) -> Iterator[str]:
    """Yield what `public_request_fields` hid, so that it can be taken out of whatever a server says back."""
    if isinstance(given, dict):
        given, public = list(given.values()), list(public.values())
    if isinstance(given, list):
        for pair in zip(given, public, strict=True):
            yield from hidden_values(*pair)
    elif given != public:
        yield str(given)


def public_endpoint(address: str) -> str:
    """Return a server's address with no password or query, and with only the usual words of its route.

    >>> public_endpoint("https://me:opensesame@gateway.example/k3y/openai/v1?key=k3y")
    'https://gateway.example/***/openai/v1'
    """
    try:
        url = urlsplit(address.strip())
    except ValueError:
        return HIDDEN
    route = "/".join(part if _PLAIN_ROUTE.fullmatch(part) else HIDDEN for part in url.path.split("/"))
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{route}" if url.netloc else HIDDEN


def without_private_details(word: str) -> str:
    """Return a name, or a word of a command, with no password or query and no path out of the working folder.

    >>> without_private_details("/data/models/captioner.py:caption")
    'captioner.py:caption'
    """
    word = _ADDRESS.sub(r"\g<scheme>\g<place>", word)
    here = re.escape(f"{Path.cwd()}{os.sep}")
    word = re.sub(rf"(?:^|(?<=[=,])){here}", "", word)
    return _PATH_FROM_OUTSIDE.sub(_last_part, word)


def scrubbed(value: Any) -> Any:
    """Return a sentence, or any JSON value, with its absolute paths cut to their last part and its secrets hidden.

    >>> scrubbed("cannot open '/home/me/my photos/a.jpg', from http://me:opensesame@host/a?key=k3y")
    "cannot open 'a.jpg', from http://host/a"
    """
    if isinstance(value, dict):
        return {scrubbed(name): scrubbed(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [scrubbed(each) for each in value]
    if not isinstance(value, str):
        return value
    text = _PATH_IN_A_SENTENCE.sub(_last_part, _ADDRESS.sub(r"\g<scheme>\g<place>", value))
    return TOKEN.sub(HIDDEN, text)


def _last_part(path: re.Match[str]) -> str:
    return PureWindowsPath(path[0]).name or "."  # this class splits at either slash
