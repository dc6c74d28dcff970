"""Reads the output files of batch services, in which each line holds a request's own id and the service's response."""

from collections.abc import Iterable
from typing import Any

from vl_common.files.rows import Cells
from vl_common.models.protocol import Failure, Reply

BATCH_ID_COLUMNS = ("custom_id", "key")
"""The columns in which a batch's output repeats the id that the user gave a request."""


def _text_of(parts: Iterable[Any]) -> str:
    return "".join(part.get("text") or "" for part in parts if not part.get("thought")).strip()


def batch_outcome(cells: Cells) -> Reply | Failure | None:
    """Return the reply in a line of OpenAI's, Anthropic's or Gemini's batch output, or None for any other row.

    A request that the service did not answer is a `Failure`.
    """
    if cells.keys().isdisjoint(BATCH_ID_COLUMNS):
        return None
    try:
        return _outcome(cells)
    except (AttributeError, KeyError, TypeError):
        return Failure("the service's response has no message")


def _outcome(cells: Cells) -> Reply | Failure | None:
    from vl_common.models.endpoint import read_completion

    match cells:
        case {"response": {"body": {"choices": [_, *_]} as completion}} | {
            "response": {"choices": [_, *_]} as completion
        }:
            return read_completion(completion)
        case {"response": {"body": {"output": list(items)} as body}}:
            parts = [part for item in items if item.get("type") == "message" for part in item["content"]]
            return Reply(_text_of(parts), cut_short=body.get("status") == "incomplete")
        case {"result": {"message": {"content": list(parts)} as message}}:
            return Reply(_text_of(parts), cut_short=message.get("stop_reason") == "max_tokens")
        case {"response": {"candidates": [candidate, *_]}}:
            is_cut = candidate.get("finishReason") == "MAX_TOKENS"
            return Reply(_text_of(candidate["content"].get("parts", ())), cut_short=is_cut)
        case {"response": {"status_code": int(status)}} if status >= 400:
            return Failure(f"the service answered with the status {status}")
        case {"error": dict()} | {"result": {"type": "errored" | "canceled" | "expired"}}:
            return Failure("the service did not carry out the request")
    return None
