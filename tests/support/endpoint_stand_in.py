"""An OpenAI-compatible chat server on loopback, whose replies a test scripts.

with Endpoint(lambda request: "[1, 2, 3, 4]") as server:
    evaluate_model(data, "any-name", endpoint=server.url, ...)
    assert len(server.requests) == 8
"""

import base64
import io
import json
import sys
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from PIL import Image


@dataclass
class Received:
    number: int
    """Counted from 0, in order of arrival."""
    path: str
    headers: dict
    """By lower-case name."""
    body: dict
    time: float

    def _parts(self, kind):
        return [part[kind] for part in self.body["messages"][0]["content"] if part["type"] == kind]

    @property
    def prompt(self):
        return "".join(self._parts("text"))

    @property
    def image(self):
        (part,) = self._parts("image_url")
        return Image.open(io.BytesIO(base64.b64decode(part["url"].partition(",")[2]))).convert("RGB")


@dataclass
class Response:
    status: int
    body: dict | str
    headers: dict = field(default_factory=dict)
    seconds_a_byte: float = 0.0
    """Above 0, the body trickles."""


def completion(content, finish_reason="stop", **message):
    """`finish_reason="length"` is a reply that was cut short; `reasoning_content=` is thinking sent apart."""
    message = {"role": "assistant", "content": content, **message}
    choice = {"index": 0, "finish_reason": finish_reason, "message": message}
    return Response(200, {"id": "1", "object": "chat.completion", "created": 0, "choices": [choice]})


def error(status, message="scripted failure", retry_after=0.001, **details):
    """By default the client is told to retry at once, so that a lasting failure takes a test no time."""
    return Response(status, {"error": {"message": message, **details}}, {"Retry-After": str(retry_after)})


class Endpoint(ThreadingHTTPServer):
    """`answer` turns a `Received` into a text, a `completion(...)` or an `error(...)`, after `delay` seconds."""

    request_queue_size = 128

    def __init__(self, answer=lambda request: "a reply", delay=0.0):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.delay = answer, delay
        self.requests, self.in_flight, self.most_in_flight = [], 0, 0
        self.lock = threading.Lock()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # as when a client is killed, or stops waiting
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        with server.lock:
            request = Received(len(server.requests), self.path, headers, body, time.monotonic())
            server.requests.append(request)
            server.in_flight += 1
            server.most_in_flight = max(server.most_in_flight, server.in_flight)
        threading.Event().wait(server.delay)  # not `time.sleep`, which some tests replace
        is_known = self.path.partition("?")[0] == "/v1/chat/completions"
        response = server.answer(request) if is_known else error(404, "no such path")
        with server.lock:
            server.in_flight -= 1
        self._send(completion(response) if isinstance(response, str) else response)

    def _send(self, response):
        content = (response.body if isinstance(response.body, str) else json.dumps(response.body)).encode()
        self.send_response(response.status)
        headers = {"Content-Type": "application/json", "Content-Length": len(content), **response.headers}
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        step = 1 if response.seconds_a_byte else len(content) or 1
        for start in range(0, len(content), step):
            threading.Event().wait(response.seconds_a_byte)
            self.wfile.write(content[start : start + step])

    def log_message(self, *_):
        pass
