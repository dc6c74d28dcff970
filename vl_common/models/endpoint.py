"""A model behind an OpenAI-compatible server, such as vLLM, llama.cpp, `transformers serve` or a paid API."""

from __future__ import annotations

import asyncio
import base64
import io
import ipaddress
import json
import os
import random
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import count
from threading import Lock
from typing import TypedDict
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

import httpx2
from PIL import Image
from pydantic import JsonValue

from vl_common.console import warn
from vl_common.errors import UserError
from vl_common.models.families import TOKENS_TO_THINK, Family
from vl_common.models.hub import public_name
from vl_common.models.options import ModelOptions
from vl_common.models.protocol import Failure, ModelSettings, Reply
from vl_common.privacy import HIDDEN, hidden_values, public_endpoint, public_request_fields, scrubbed

DEFAULT_CONCURRENCY = 8
DEFAULT_TIMEOUT = 300.0
"""Seconds for one request: its wait in the server's queue, its reply and its retries."""
RETRIES = 5

_LONGEST_WAIT = 120
_LONGEST_READ = 10_000
_FAULTS_THAT_SUGGEST_AN_OUTAGE = 5
_LIMITS = ("max_tokens", "max_completion_tokens")
_EXCEEDS_THE_CONTEXT = re.compile(r"max_(new_|completion_)?tokens|context (length|window|size)")
_ADVICE = {
    402: "Check the account's credit.",
    404: "Check the model's name, and the address, which usually ends in /v1.",
    405: "Check the address, which usually ends in /v1.",
    429: "Wait, or lower `concurrency`.",
}
_RESUME = "Run it again to go on from the replies so far."


class _Part(TypedDict, total=False):
    text: str
    refusal: str | None


class _Message(_Part, total=False):
    content: str | list[_Part] | None
    reasoning_content: str | None
    reasoning: str | None


class _Choice(TypedDict, total=False):
    message: _Message
    finish_reason: str | None
    error: JsonValue


class _Completion(TypedDict, total=False):
    """The parts of a server's answer that are read. Any of them may be missing."""

    choices: list[_Choice]
    error: JsonValue


class ServedModel:
    """A model that is asked over HTTP, one request for each question, with greedy decoding. `open_model` makes one.

    The image goes as a PNG, which keeps its exact pixels.
    """

    batch_size = 1
    family = Family()

    def __init__(self, name: str, options: ModelOptions) -> None:
        url, extra = _base_url(options.endpoint or ""), options.extra_body or {}
        self.name, self.options = public_name(name), options
        self.concurrency = options.concurrency or DEFAULT_CONCURRENCY
        self.endpoint = public_endpoint(url.geturl())
        limit_is_extra = any(key in extra for key in _LIMITS)
        self.limit_is_default = options.max_new_tokens is None and not limit_is_extra
        limit = {} if limit_is_extra else {"max_tokens": options.max_new_tokens or TOKENS_TO_THINK}
        self.decoding: dict[str, int] = limit | ({} if "temperature" in extra else {"temperature": 0})
        """The fields that we add to each request. One that the server refuses is dropped."""
        address = url._replace(netloc=url.netloc.rpartition("@")[2], query="").geturl()
        unrecorded = {"endpoint": address, "model": name, "query": url.query} | ({"extra_body": extra} if extra else {})
        self.identity = {**self.settings, **unrecorded}
        """The settings as they were asked for, with the parts that results leave out. The cache keeps only its hash."""

        self._served_name, self._url = name, url._replace(path=f"{url.path}/chat/completions").geturl()
        self._is_openai = url.scheme == "https" and f".{url.hostname}".endswith(".api.openai.com")
        self._key_variable = options.api_key_env or ("OPENAI_API_KEY" if self._is_openai else None)
        self._headers = _credentials(self._key_variable, self._is_openai)
        secrets = [value.removeprefix("Bearer ") for value in self._headers.values()]
        secrets += [unquote(url.password or ""), *dict(parse_qsl(url.query)).values()]
        secrets += hidden_values(url.path.split("/"), urlsplit(self.endpoint).path.split("/"))
        secrets += hidden_values(extra, public_request_fields(extra))
        self._hidden = {secret: HIDDEN for secret in sorted(secrets, key=len, reverse=True) if len(secret) > 3}
        self._hidden |= dict.fromkeys((name, json.dumps(name)[1:-1]), self.name)
        self._uses_proxy = not _is_loopback(url.hostname or "")
        self._certificates = httpx2.create_ssl_context()
        self._lock, self._faults_in_a_row, self._name_is_checked = Lock(), 0, False

    @property
    def settings(self) -> ModelSettings:
        """What is being sent, without its secrets. A temperature or a limit that the server has refused is None."""
        limit = next((self.decoding[key] for key in _LIMITS if key in self.decoding), None)
        decoding: dict[str, JsonValue] = {"max_new_tokens": limit, "temperature": self.decoding.get("temperature")}
        settings, options = ModelSettings(endpoint=self.endpoint, model=self.name, decoding=decoding), self.options
        if options.revision:
            settings["revision"] = options.revision
        if options.extra_body:
            settings["extra_body"] = public_request_fields(options.extra_body)
        if options.max_side:
            settings["max_side"] = options.max_side
        return settings

    def replies(self, images: Sequence[Image.Image], prompts: Sequence[str | None]) -> list[Reply | Failure]:
        """Send a request for each image and its prompt. A server that is down, or refuses the key, is a `UserError`."""
        outcomes = [self._reply(image, prompt) for image, prompt in zip(images, prompts, strict=True)]
        with self._lock:
            if looks_down := self._faults_in_a_row >= _FAULTS_THAT_SUGGEST_AN_OUTAGE:
                self._faults_in_a_row = 0
        # The faults may be those inputs' own. In an outage the run ends, and does not retry every question.
        if looks_down and isinstance(trial := self._reply(Image.new("RGB", (64, 64), "gray"), "Say OK."), Failure):
            raise UserError(f"{self.endpoint} keeps failing: {trial.reason}. {_RESUME}")
        return outcomes

    def _reply(self, image: Image.Image, prompt: str | None) -> Reply | Failure:
        content = [{"type": "image_url", "image_url": {"url": data_url(self.options.shown(image))}}]
        messages = [{"role": "user", "content": [*content, {"type": "text", "text": prompt}] if prompt else content}]
        deadline = time.monotonic() + (self.options.timeout or DEFAULT_TIMEOUT)
        try:
            while True:
                with self._lock:
                    decoding = dict(self.decoding)
                body = {"model": self._served_name, "messages": messages, **decoding, **(self.options.extra_body or {})}
                response = self._post_with_retries(body, deadline)
                if response.status_code not in (400, 422) or not self._drop_refused_setting(decoding, response.text):
                    return self._outcome(response)
        except TimeoutError:
            return self._fault("no reply in time; raise `timeout`, or lower `concurrency`")
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            raise UserError(f"cannot reach {self.endpoint}: {self._quoted(error) or 'no answer'}. {_RESUME}") from None
        except httpx2.RequestError as error:
            return self._fault(f"the connection was lost: {self._quoted(error)}")

    def _post_with_retries(self, body: Mapping[str, JsonValue], deadline: float) -> httpx2.Response:
        """Try again after a lost connection, a 408, 409, 429 or 5xx, if the wait for it ends before the deadline."""
        for attempt in count():
            wait = 2**attempt * random.uniform(0.4, 0.5)
            try:
                response = asyncio.run(self._post(body, deadline))
            except httpx2.TransportError:
                if attempt == RETRIES or time.monotonic() + wait >= deadline:
                    raise
            else:
                asked = response.headers.get("retry-after", "")
                wait = float(asked) if re.fullmatch(r"\d+(\.\d+)?", asked) else wait
                can_wait = attempt < RETRIES and wait <= _LONGEST_WAIT and time.monotonic() + wait < deadline
                if not (can_wait and _is_worth_retrying(response.status_code)):
                    break
            time.sleep(wait)
        return response

    async def _post(self, body: Mapping[str, JsonValue], deadline: float) -> httpx2.Response:
        """Send one request, and cancel it at the deadline. A client's own timeout restarts with every byte."""
        # A redirect to another server loses the key, but would keep OpenAI's ids.
        client = httpx2.AsyncClient(
            verify=self._certificates,
            timeout=httpx2.Timeout(None, connect=10),
            follow_redirects=not self._is_openai,
            trust_env=self._uses_proxy,
        )
        async with client, asyncio.timeout(deadline - time.monotonic()):
            return await client.post(self._url, json=body, headers=self._headers)

    def _drop_refused_setting(self, sent: Mapping[str, int], complaint: str) -> bool:
        """Stop sending a setting of ours that the server complains of, and say whether there was one."""
        with self._lock:
            if "temperature" in sent and "temperature" in complaint.lower():
                if self.decoding.pop("temperature", None) is not None:
                    warn(f"{self.name} refuses a temperature of 0, so its replies are samples at its own temperature")
            elif "max_tokens" in sent and "max_completion_tokens" in complaint:  # OpenAI's reasoning models
                if "max_tokens" in self.decoding:
                    self.decoding["max_completion_tokens"] = self.decoding.pop("max_tokens")
            elif self.limit_is_default and sent.keys() & _LIMITS and _EXCEEDS_THE_CONTEXT.search(complaint):
                for key in _LIMITS:  # a model with a short context then gets all that it has left
                    self.decoding.pop(key, None)
            else:
                return False
        return True

    def _outcome(self, response: httpx2.Response) -> Reply | Failure:
        status, said = response.status_code, self._quoted(response.text)
        if status == 401 or status in _ADVICE:
            wait = response.headers.get("retry-after")
            said += f" (Retry-After: {self._quoted(wait)})" if wait and status == 429 else ""
            advice = _ADVICE.get(status) or self._advice_on_the_key()
            raise UserError(f"{self.endpoint} answered HTTP {status}: {said}. {advice} {_RESUME}")
        if _is_worth_retrying(status):
            return self._fault(f"HTTP {status}: {said}")
        if not response.is_success:  # it may be this input alone that is refused
            advice = {403: f". {self._advice_on_the_key()}", 413: ". Lower `max_side`."}.get(status, "")
            return Failure(f"HTTP {status}: {said}{advice}")
        try:
            completion = response.json()
            outcome = read_completion(completion)
        except (ValueError, LookupError, TypeError, AttributeError):
            return self._fault(f"not a chat completion: {said}")
        self._faults_in_a_row = 0
        self._check_name(completion.get("model"))
        return Failure(self._quoted(outcome.reason)) if isinstance(outcome, Failure) else outcome

    def _advice_on_the_key(self) -> str:
        if self._key_variable:
            return f"Check the key in {self._key_variable}."
        return "No key was sent: OPENAI_API_KEY goes only to OpenAI. Name the key's variable with `api_key_env`."

    def _fault(self, reason: str) -> Failure:
        """Count a failure that may be the server's own, and not the input's."""
        with self._lock:
            self._faults_in_a_row += 1
        return Failure(reason)

    def _check_name(self, served: object) -> None:
        """Warn if another model answered. Some servers use the one that they hold, whatever is asked for."""
        with self._lock:
            is_first, self._name_is_checked = not self._name_is_checked, True
        if is_first and isinstance(served, str) and served and self.name.lower() not in served.lower():
            answered = self._quoted(public_name(served))
            warn(f"{self.endpoint} was asked for {self.name}, and calls the model that answered {answered}")

    def _quoted(self, said: object) -> str:
        """Cut what a server said to one short line, without any secret or path."""
        text = str(said)
        for private, shown in self._hidden.items():
            text = text.replace(private, shown)
        return str(scrubbed(" ".join(text[:_LONGEST_READ].split())))[:300]


def _is_loopback(host: str) -> bool:
    """Say whether a host is this computer, which no proxy can reach. Servers print 0.0.0.0 as their own address."""
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        return address.is_loopback or address.is_unspecified
    return f".{host.rstrip('.')}".endswith(".localhost")


def _is_worth_retrying(status: int) -> bool:
    return status in (408, 409, 429) or status >= 500


def _credentials(key_variable: str | None, is_openai: bool) -> dict[str, str]:
    """Make the headers that say who asks. No server gets a key that was not meant for it."""
    variables = {"Authorization": key_variable} if key_variable else {}
    if is_openai:
        variables |= {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}
    headers = {}
    for header, variable in variables.items():
        if value := os.environ.get(variable, "").strip():
            if not (value.isascii() and value.isprintable()):
                raise UserError(f"{variable} holds characters that no key has; paste it again")
            headers[header] = f"Bearer {value}" if header == "Authorization" else value
    if key_variable and "Authorization" not in headers:
        if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", key_variable):  # it may be the key itself, so it is not repeated
            raise UserError("`api_key_env` must name an environment variable that holds the key; there is none such")
        raise UserError(
            f"the environment variable {key_variable} holds no key. Set it, or name another with `api_key_env`"
        )
    return headers


def _base_url(endpoint: str) -> SplitResult:
    """Read an address as people paste it, with or without /v1 or /chat/completions. An error repeats no password."""
    try:
        url = urlsplit(endpoint.strip())
        is_valid = url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise UserError("`endpoint` must be an http or https address, such as http://127.0.0.1:8000/v1")
    return url._replace(path=url.path.rstrip("/").removesuffix("/chat/completions") or "/v1", fragment="")


def data_url(image: Image.Image) -> str:
    """Encode an image as the `data:` address of a PNG, which is how a request carries it."""
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=1)
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()


def read_completion(completion: _Completion) -> Reply | Failure:
    """Read the body of a 200, which may still say that the request failed."""
    if error := completion.get("error") or completion["choices"][0].get("error"):
        return Failure(f"the server sent an error: {error}")
    choice = completion["choices"][0]
    ending = str(choice.get("finish_reason")).lower()
    if ending.startswith(("content_filter", "refusal", "safety", "error", "abort")):
        return Failure(f"the server ended the reply with {choice['finish_reason']!r}")
    message = choice["message"]
    content = message.get("content") or ""
    parts = [_Part(text=content)] if isinstance(content, str) else content
    if refusals := [each["refusal"] for each in (message, *parts) if each.get("refusal")]:
        return Failure(f"the model's provider refused the request: {refusals[0]}")
    text = "".join(part.get("text", "") for part in parts)
    cut_short = ending in ("length", "max_tokens", "model_length")
    thinking = message.get("reasoning_content") or message.get("reasoning")
    if isinstance(thinking, str) and thinking.strip():
        closing = "" if cut_short and not text else "</think>"
        text = f"<think>{thinking}{closing}{text}"
    return Reply(text.strip(), cut_short)
