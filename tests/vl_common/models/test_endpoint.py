import json
import socket
import threading
import time
from dataclasses import replace

import httpx2
import pytest
from PIL import Image

from vl_common.errors import UserError
from vl_common.models.asking import Question, ask
from vl_common.models.cache import open_cache
from vl_common.models.naming import open_model
from vl_common.models.protocol import Failure, Reply

from endpoint_stand_in import Endpoint, Response, completion, error


def questions(count):
    return [Question(Image.new("RGB", (4, 3), (number, 0, 0)), f"q{number}") for number in range(count)]


def served(url, name="m", revision="1", **options):
    return open_model(name, endpoint=url, revision=revision, **options)


def echo(request):
    return f"{request.prompt} {request.image.getpixel((0, 0))[0]}"


@pytest.fixture(autouse=True)
def no_key(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)


@pytest.fixture
def cache(tmp_path):
    with open_cache(tmp_path) as opened:
        yield opened


def test_replies_keep_their_order_and_requests_overlap_up_to_the_limit():
    together = threading.Barrier(4, timeout=20)

    def answer(request):
        together.wait()
        return echo(request)

    with Endpoint(answer) as server:
        replies = ask(open_model("m", endpoint=server.url, concurrency=4, max_new_tokens=9), questions(12))
    assert replies == [Reply(f"q{number} {number}") for number in range(12)]
    assert server.most_in_flight == 4
    assert {key: server.requests[0].body[key] for key in ("model", "max_tokens", "temperature")} == {
        "model": "m",
        "max_tokens": 9,
        "temperature": 0,
    }


def test_a_question_is_asked_once_until_something_that_can_change_its_reply_does(cache):
    (question,) = questions(1)
    with Endpoint(lambda request: completion("a", "length")) as server, Endpoint() as other:
        model = served(server.url)
        assert ask(model, [question, question], cache) == [Reply("a", cut_short=True)] * 2
        assert ask(served(server.url + "/", concurrency=1), [question], cache) == [Reply("a", True)]
        assert len(server.requests) == 1
        ask(model, [Question(question.image, "other"), Question(Image.new("RGB", (3, 4)), question.prompt)], cache)
        ask(served(server.url, name="n"), [question], cache)
        ask(served(server.url, max_new_tokens=5), [question], cache)
        ask(served(server.url + "?api-version=2"), [question], cache)
        ask(served(other.url), [question], cache)
        for change in ({"revision": "2"}, {"max_side": 2}, {"extra_body": {"top_k": 1}}):
            ask(served(server.url, **change), [question], cache)
        ask(model, [question])
    assert (len(server.requests), len(other.requests)) == (10, 1)


def test_a_slow_request_does_not_keep_later_replies_out_of_the_cache(tmp_path, cache):
    stored = []

    def answer(request):
        if request.prompt == "q0":
            assert last_has_come.wait(20)
        elif request.prompt == "q5":
            with open_cache(tmp_path) as seen_from_outside:
                stored.extend(ask(served(server.url), questions(5)[1:], seen_from_outside))
            last_has_come.set()
        return echo(request)

    last_has_come = threading.Event()
    with Endpoint(answer) as server:
        ask(served(server.url, concurrency=2), questions(6), cache)
    assert (len(stored), len(server.requests)) == (4, 6)


def test_a_retry_waits_as_long_as_the_server_says(monkeypatch):
    waits = []
    monkeypatch.setattr("time.sleep", waits.append)
    script = [error(429, retry_after=7), error(503, retry_after=30), "done"]
    with Endpoint(lambda request: script[request.number]) as server:
        assert ask(served(server.url), questions(1)) == [Reply("done")]
    assert waits == pytest.approx([7, 30], abs=0.5)


@pytest.mark.parametrize(
    ("response", "reason"),
    [
        (error(500), "HTTP 500"),
        (error(400, "image too large"), "image too large"),
        (completion(None, "content_filter"), "content_filter"),
        (error(403, "flagged by moderation"), "flagged"),
        (completion("half", "content_filter: PROHIBITED_CONTENT"), "PROHIBITED_CONTENT"),
        (completion(None, refusal="I cannot."), "I cannot."),
        (completion([{"type": "refusal", "refusal": "No."}]), "No."),
        (Response(200, {**completion("").body, "error": {"message": "upstream"}}), "upstream"),
        (Response(200, {"choices": [{"message": {"content": ""}, "error": {"code": 502}}]}), "502"),
        (completion(None, "length", reasoning="hmm"), "default token limit"),
        (Response(200, "<html>Sign in</html>"), "Sign in"),
    ],
)
def test_a_lasting_failure_is_no_reply_and_is_asked_again(cache, response, reason):
    with Endpoint(lambda request: response if request.prompt == "q1" else "fine") as server:
        first, failed, third = ask(served(server.url), questions(3), cache)
        assert first == third == Reply("fine")
        assert isinstance(failed, Failure)
        assert reason in failed.reason
        server.answer, before = echo, len(server.requests)
        assert ask(served(server.url), questions(3), cache)[1] == Reply("q1 1")
    assert len(server.requests) == before + 1


@pytest.mark.parametrize(
    "slowness", [{"delay": 60}, {"answer": lambda _: replace(completion("a"), seconds_a_byte=0.1)}]
)
def test_the_timeout_bounds_a_whole_request_even_if_the_server_trickles(slowness):
    start = time.monotonic()
    with Endpoint(**slowness) as server, pytest.raises(UserError, match="no reply in time"):
        ask(served(server.url, timeout=0.5), questions(1))
    assert time.monotonic() - start < 10  # the trickle would take 15 s
    assert len(server.requests) <= 1


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (error(401), "only to OpenAI.*`api_key_env`"),
        (error(404), "model's name"),
        (error(429, retry_after=3600), "Retry-After: 3600"),
        (error(500), "keeps failing"),
    ],
)
def test_a_server_that_stops_working_ends_the_run_and_earlier_replies_are_kept(cache, response, message):
    with Endpoint(lambda request: "fine" if request.number < 3 else response) as server:
        with pytest.raises(UserError, match=message):
            ask(served(server.url, concurrency=2), questions(40), cache)
        assert len({request.prompt for request in server.requests}) < 20
        server.answer = echo
        assert sum(reply.reused for reply in ask(served(server.url), questions(40), cache)) == 3


def test_a_model_that_refuses_everything_is_not_asked_everything():
    with Endpoint(lambda request: error(400, "no images")) as server, pytest.raises(UserError, match="no images"):
        ask(served(server.url, concurrency=1), questions(40))
    assert len(server.requests) == 8


@pytest.mark.parametrize("status", [403, 500])
def test_one_bad_image_with_many_questions_at_the_start_does_not_stop_the_run(status):
    bad = {each.prompt for each in questions(20)}
    with Endpoint(lambda request: error(status) if request.prompt in bad else "fine") as server:
        outcomes = ask(served(server.url, concurrency=2), questions(40))
    assert [type(outcome) for outcome in outcomes] == [Failure] * 20 + [Reply] * 20


def thinker(request):
    """Needs 1,000 tokens to think."""
    has_room = request.body["max_tokens"] > 1000
    return completion("box", reasoning="hmm") if has_room else completion(None, "length", reasoning="hmm")


def test_a_thinker_has_room_by_default_and_misses_under_a_limit_that_the_user_set():
    with Endpoint(thinker) as server:
        assert ask(served(server.url), questions(1)) == [Reply("<think>hmm</think>box")]
        for limit in ({"max_new_tokens": 64}, {"extra_body": '{"max_tokens": 64}'}):
            assert ask(served(server.url, **limit), questions(1)) == [Reply("<think>hmm", cut_short=True)]


def test_the_run_stops_early_if_the_default_limit_cuts_every_reply_before_its_answer():
    with Endpoint(lambda request: completion("Let me see", "length")) as server:
        with pytest.raises(UserError, match="Raise `max_new_tokens`"):
            ask(served(server.url, concurrency=1), questions(40), holds_answer=lambda text: "[" in text)
        assert len(server.requests) == 8
        assert ask(served(server.url), questions(1), holds_answer=lambda text: "see" in text) == [
            Reply("Let me see", True)
        ]


def test_a_server_with_a_short_context_is_left_to_choose_the_limit_unless_the_user_set_one():
    complaint = error(400, "This model's maximum context length is 4096 tokens. However, you requested 4700.")
    with Endpoint(lambda request: complaint if "max_tokens" in request.body else "fine") as server:
        model = served(server.url)
        assert ask(model, questions(3)) == [Reply("fine")] * 3
        assert model.settings["decoding"]["max_new_tokens"] is None
        with pytest.raises(UserError, match="context length"):
            ask(served(server.url, max_new_tokens=4096), questions(1))


def test_the_extra_body_and_the_longest_side_are_used_and_recorded():
    with Endpoint() as server:
        model = served(server.url, extra_body='{"top_k": 1, "temperature": 0.5}', max_side=100)
        ask(model, [Question(Image.new("RGB", (400, 300)), "q")])
    (request,) = server.requests
    assert (request.body["top_k"], request.body["temperature"], request.image.size) == (1, 0.5, (100, 75))
    assert (model.settings["extra_body"], model.settings["max_side"]) == ({"top_k": 1, "temperature": 0.5}, 100)


def test_an_address_where_nothing_listens_is_named(monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}/v1"
        with pytest.raises(UserError, match=f"cannot reach {url}"):
            ask(served(url), questions(2))


@pytest.mark.parametrize(
    ("response", "reply"),
    [
        (completion("box", reasoning_content="hmm"), Reply("<think>hmm</think>box")),
        (completion(None, "length", reasoning="hmm"), Reply("<think>hmm", True)),
        (completion(None, "length"), Reply("", True)),
        (completion([{"type": "thinking", "thinking": []}, {"type": "text", "text": " box"}]), Reply("box")),
        (completion("half \ud83d"), Reply("half \\ud83d")),
    ],
)
def test_thinking_and_content_are_read_as_servers_send_them(response, reply):
    with Endpoint(lambda request: response) as server:
        assert ask(served(server.url, max_new_tokens=9), questions(1)) == [reply]


def test_a_reasoning_model_gets_the_options_that_it_accepts(capsys):
    def answer(request):
        if "max_tokens" in request.body:
            return error(400, "Use 'max_completion_tokens' instead.", param="max_tokens")
        if "temperature" in request.body:
            return error(400, "`temperature` is deprecated for this model.", param=None)
        return str(request.body["max_completion_tokens"])

    with Endpoint(answer) as server:
        model = served(server.url, max_new_tokens=7)
        assert ask(model, questions(4)) == [Reply("7")] * 4
    assert model.settings["decoding"] == {"max_new_tokens": 7, "temperature": None}
    assert capsys.readouterr().err.count("refuses a temperature of 0") == 1


@pytest.fixture
def credentials(monkeypatch):
    for name in ("HF_TOKEN", "OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "MY_KEY"):
        monkeypatch.setenv(name, f"secret-{name}\n")


def test_another_server_gets_only_the_key_that_was_named_and_it_is_never_kept(credentials, tmp_path, cache):
    with Endpoint(lambda request: error(400, str(request.headers)) if request.prompt == "q1" else "fine") as server:
        ask(served(server.url), questions(1))
        assert "secret" not in str(server.requests)
        model = served(server.url, api_key_env="MY_KEY")
        outcomes = ask(model, questions(2), cache)
    assert [value for value in server.requests[-1].headers.values() if "secret" in value] == ["Bearer secret-MY_KEY"]
    assert "secret" not in f"{outcomes} {model.settings}"
    assert b"secret" not in (tmp_path / "captions.sqlite").read_bytes()


@pytest.mark.parametrize(
    ("address", "sent"),
    [
        ("https://api.openai.com/v1", 3),
        ("https://eu.api.openai.com/v1", 3),
        ("http://api.openai.com/v1", 0),
        ("https://api.openai.com.example.invalid/v1", 0),
        ("https://example.invalid/api.openai.com/v1", 0),
    ],
)
def test_openais_key_and_ids_go_only_to_openai(credentials, monkeypatch, address, sent):
    headers = []

    async def record_without_sending(client, request, **_):
        headers.extend(request.headers.values())
        return httpx2.Response(200, json=completion("fine").body)

    monkeypatch.setattr(httpx2.AsyncClient, "send", record_without_sending)
    assert ask(served(address), questions(1)) == [Reply("fine")]
    assert sum("secret-OPENAI" in value for value in headers) == sent


def test_a_redirect_to_another_server_is_followed_without_the_key(credentials):
    with (
        Endpoint() as other,
        Endpoint(lambda _: Response(307, "", {"Location": f"{other.url}/chat/completions"})) as first,
    ):
        assert ask(served(first.url, api_key_env="MY_KEY"), questions(1)) == [Reply("a reply")]
    assert "secret" in str(first.requests)
    assert "secret" not in str(other.requests)


@pytest.mark.parametrize("variable", ["UNSET_KEY", "sk-pasted-by-mistake"])
def test_a_key_that_is_missing_is_an_error_that_repeats_no_key(variable):
    with pytest.raises(UserError, match="`api_key_env`") as refusal:
        served("http://127.0.0.1:1/v1", api_key_env=variable)
    assert (variable in str(refusal.value)) == variable.isupper()


@pytest.mark.parametrize("folder", ["/home/alice/", "~/alice/", "./alice/", "../alice/", "C:\\Users\\alice\\"])
def test_a_served_name_that_is_a_path_is_sent_whole_and_recorded_short(cache, folder):
    with Endpoint(lambda request: "fine" if request.prompt == "q0" else error(400, request.body["model"])) as server:
        model = served(server.url, name=f"{folder}final")
        outcomes = ask(model, questions(2), cache)
        assert not ask(served(server.url, name="/home/bob/final"), questions(1), cache)[0].reused
    assert server.requests[0].body["model"] == f"{folder}final"
    assert model.name == "final"
    assert "alice" not in f"{model.settings} {outcomes}"


def test_credentials_in_the_address_are_sent_but_not_recorded():
    with Endpoint() as server:
        model = served(server.url.replace("//", "//me:secret@") + "?key=secret2")
        ask(model, questions(1))
    assert server.requests[0].path.endswith("?key=secret2")
    assert server.requests[0].headers["authorization"] == "Basic bWU6c2VjcmV0"
    assert model.settings["endpoint"] == server.url
    assert "secret" not in json.dumps(model.settings)


@pytest.mark.parametrize("ending", ["", "/", "/v1/", "/v1/chat/completions"])
def test_an_address_is_taken_as_people_paste_it(ending):
    with Endpoint() as server:
        assert ask(served(server.url.removesuffix("/v1") + ending), questions(1)) == [Reply("a reply")]


@pytest.mark.parametrize("address", ["", "127.0.0.1:8000", "http://", "http://127.0.0.1:port"])
def test_what_is_no_address_is_refused(address):
    with pytest.raises(UserError, match="`endpoint` must be"):
        open_model("m", endpoint=address)


def test_the_user_hears_of_an_option_without_effect_and_of_another_model_answering(capsys):
    response = completion("fine")
    response.body["model"] = "other.gguf"
    with Endpoint(lambda request: response) as server:
        ask(open_model("mine", endpoint=server.url, precision="bfloat16"), questions(3))
    said = capsys.readouterr().err
    assert "`precision` has no effect" in said
    assert said.count("other.gguf") == 1


def test_secrets_in_the_extra_body_are_sent_but_neither_recorded_nor_quoted_back(cache, tmp_path):
    extra = {"top_k": 1, "x-gateway": "opensesame", "metadata": {"headers": ["Basic opensesame"]}}
    with Endpoint(
        lambda request: error(400, str(list(request.body.items())[-2:])) if request.prompt == "q1" else "fine"
    ) as server:
        model = served(server.url, extra_body=extra)
        outcomes = ask(model, questions(2), cache)
        ask(served(server.url, extra_body={**extra, "x-gateway": "another"}), questions(1), cache)
    assert [request.body["x-gateway"] for request in server.requests] == ["opensesame", "opensesame", "another"]
    assert model.settings["extra_body"] == {"top_k": 1, "x-gateway": "***", "metadata": {"headers": ["***"]}}
    assert "x-gateway" in outcomes[1].reason
    assert b"opensesame" not in str(outcomes).encode() + (tmp_path / "captions.sqlite").read_bytes()


def test_reused_replies_keep_the_record_of_a_temperature_that_was_refused(cache):
    with Endpoint(lambda request: error(400, "no temperature") if "temperature" in request.body else "fine") as server:
        ask(served(server.url), questions(1), cache)
        again = served(server.url)
        assert ask(again, questions(1), cache)[0].reused
    assert again.settings["decoding"]["temperature"] is None


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_request_to_this_computer_ignores_a_proxy(monkeypatch, host):
    with Endpoint() as server, Endpoint() as proxy:
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(name, proxy.url.removesuffix("/v1"))
        assert ask(served(server.url.replace("127.0.0.1", host)), questions(1)) == [Reply("a reply")]
    assert (len(server.requests), proxy.requests) == (1, [])
