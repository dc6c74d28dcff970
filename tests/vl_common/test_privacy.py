import json
import shlex

import pytest

from vl_common.console import Command
from vl_common.privacy import public_endpoint, public_request_fields, scrubbed
from vl_common.provenance import provenance


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning_effort": "low", "top_p": 0.9, "seed": 7, "stop": ["\n\n", "</box>"], "stop_token_ids": [2]},
        {"chat_template_kwargs": {"enable_thinking": False}, "thinking": {"type": "enabled", "budget_tokens": 900}},
        {"provider": {"order": ["one", "two"], "allow_fallbacks": False}, "eos_token_id": 2, "logit_bias": {"5": -9}},
        {"response_format": {"type": "json_schema", "json_schema": {"name": "box", "schema": {"required": ["id"]}}}},
    ],
)
def test_decoding_settings_are_recorded_whole(fields):
    assert public_request_fields(fields) == fields


@pytest.mark.parametrize(
    "fields",
    [
        {"api_key": "s3cret"},
        {"anything at all": ["s3cret"]},
        {"extra_headers": {"X-Mine": "Bearer s3cret"}},
        {"user": "s3cret@example.org", "pin": 53052},
        {"grammar": "/home/s3cret/box.gbnf"},
        {"stop": "sk-s3cret" + "x" * 20},
    ],
)
def test_any_other_text_in_a_request_is_hidden(fields):
    recorded = json.dumps(public_request_fields(fields))
    assert "s3cret" not in recorded
    assert "53052" not in recorded


@pytest.mark.parametrize(
    ("address", "recorded"),
    [
        ("http://127.0.0.1:8000/v1", "http://127.0.0.1:8000/v1"),
        ("https://host.example/v1beta/openai/", "https://host.example/v1beta/openai/"),
        ("https://me:s3@cret@host.example/s3cret/v1?k=s3cret#s3cret", "https://host.example/***/v1"),
        ("me:s3cret@host.example/v1", "***"),
    ],
)
def test_an_endpoint_is_recorded_without_whatever_could_be_a_key(address, recorded):
    assert public_endpoint(address) == recorded


@pytest.mark.parametrize(
    ("sentence", "recorded"),
    [
        ("/srv/lab/a.jpg is damaged", "a.jpg is damaged"),
        ("cannot read /mnt/my photos/a.jpg: no permission", "cannot read a.jpg: no permission"),
        ("No such file: 'C:\\Users\\Jo Doe\\a b.png' (see ~/lab/log.txt)", "No such file: 'a b.png' (see log.txt)"),
        ("(from https://me:pw@host.example/a/b?sig=1)", "(from https://host.example/a/b)"),
        ("POST /v1/chat/completions: 3/4 of owner/name/x failed </a>", None),
    ],
)
def test_a_stored_sentence_loses_its_paths_and_secrets_and_nothing_else(sentence, recorded):
    assert scrubbed({"reasons": [sentence, 3]}) == {"reasons": [recorded or sentence, 3]}


@pytest.mark.parametrize("joined", [False, True])
def test_a_recorded_command_holds_none_of_the_servers_secrets(monkeypatch, joined):
    flags = {"--extra-body": '{"top_k":1,"x":"s3cret"}', "--endpoint": "http://h/s3cret/v1", "--api-key-env": "s3cret"}
    words = [word for pair in flags.items() for word in (["=".join(pair)] if joined else pair)]
    monkeypatch.setattr("vl_common.console._running", [Command(["tie", *words], {})])
    recorded = " ".join(shlex.split(provenance()["command"])).replace("=", " ")
    assert recorded == 'tie --extra-body {"top_k": 1, "x": "***"} --endpoint http://h/***/v1 --api-key-env ***'
