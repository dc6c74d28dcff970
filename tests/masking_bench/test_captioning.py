import numpy as np
import pytest
import transformers as hf

from masking_bench import Grid, compare, load_run, summarize
from masking_bench.report.verdicts import findings
from vl_common.errors import UserError

from endpoint_stand_in import Endpoint, completion
from tiny_models import TEXT, blip, git, llava, save, tokenizer, vit_gpt2

FAMILIES = {"blip": blip, "git": git, "vit_gpt2": vit_gpt2, "llava": llava}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for name, make in FAMILIES.items():
        save(make, root / name, spread=0.5)
    for part in (hf.BertModel(hf.BertConfig(**TEXT)), tokenizer()):
        part.save_pretrained(root / "bert")
    return root


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_runs_end_to_end_and_batched_equals_single(saved, family, photos, run, tmp_path):
    options = {"captioners": [saved / family], "embedder": str(saved / "bert"), "max_new_tokens": 6}
    grid = Grid([0.5], [16], ["black", "white"])
    batched, single = run(photos, grid, **options), run(photos, grid, batch_size=1, cache=tmp_path / "other", **options)
    assert batched.results == single.results
    captions = {result.caption for result in batched.results}
    assert len(captions) > 2
    assert batched.captioners[family]["dtype"] == "float32"
    assert batched.captioners[family]["decoding"]["max_new_tokens"] == 6
    assert all(0 < len(caption.split()) <= 6 for caption in captions)  # so no prompt is echoed
    assert min(result.similarity for result in batched.results) < 1


SERVED = "run zoo --out run --captioner m --ratios 0.25 --blocks 8 --regions anywhere --cache cache --judge none"


@pytest.fixture
def ask_server(command, read_csv, tmp_path):
    """Runs the command against a stand-in, and gives the first captioner's scores and the stored run."""

    def ask(server, *more):
        status, _, said = command(f"{SERVED} --feature-model none --endpoint {server.url}", *more)
        assert status == 0, said
        return read_csv(tmp_path / "run/scores.csv")[0], load_run(tmp_path / "run")

    return ask


def number_in(image):
    return int(np.asarray(image)[..., 2].max()) - 200


def test_a_perfect_captioner_that_thinks_first_gets_its_true_resilience_until_its_weights_are_swapped(zoo, ask_server):
    def thinks(request):
        words = ["<think>", *["hmm"] * 900, "</think>", f"pen{number_in(request.image)}"]
        limit = request.body["max_tokens"]
        return completion(" ".join(words[:limit]), "length" if len(words) > limit else "stop")

    with Endpoint(thinks) as server:
        assert float(ask_server(server)[0]["resilience"]) == 1
        server.answer = lambda request: f"w{np.sum(request.image)}"
        scores, run = ask_server(server, "--overwrite")
    assert (float(scores["resilience"]), run.reused) == (0, {"m": 0})


def test_new_weights_behind_one_name_replace_a_finished_study_only_with_overwrite(photos, command, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import pathlib\n"
        "def caption(image):\n"
        "    with open('calls', 'a') as calls: calls.write('.')\n"
        "    return pathlib.Path('weights').read_text()"
    )
    line = "run photos --out run --captioner mine.py:caption --blocks 8 --cache c --judge none --feature-model none"

    def captions_after(weights, *flags):
        (tmp_path / "weights").write_text(weights)
        (tmp_path / "calls").write_text("")
        status, _, said = command(line, *flags)
        return status, {row.caption for row in load_run(tmp_path / "run").results}, said

    assert captions_after("old")[:2] == (0, {"old"})
    status, captions, said = captions_after("new")
    assert (status, captions, "--overwrite" in said, (tmp_path / "calls").read_text()) == (2, {"old"}, True, ".")
    assert captions_after("new", "--overwrite")[:2] == (0, {"new"})


def test_two_captioners_with_one_source_never_share_replies(photos, run):
    def says(word):
        return lambda image: word

    finished = run(photos, Grid([0.5], [8]), captioners=[says("one"), says("two")], names=["one", "two"])
    assert all(row.caption == row.captioner for row in finished.results)


def test_a_second_run_is_refused_while_the_first_writes_to_its_folder(photos, run):
    def starts_another(image):
        with pytest.raises(UserError, match="another command is writing"):
            run(photos, Grid([0.5], [8]))
        return "first"

    assert {row.caption for row in run(photos / "a.png", Grid([0.5], [8]), captioners=[starts_another]).results} == {
        "first"
    }


def test_failed_requests_earn_nothing_and_the_same_command_asks_only_for_them(zoo, ask_server, tmp_path):
    def flags_some(request):
        number, is_masked = number_in(request.image), (np.asarray(request.image)[..., 2] == 127).any()
        return completion("", "content_filter: X") if (number, is_masked) in ((3, False), (5, True)) else f"pen{number}"

    options = "--max-side", "64", "--extra-body", '{"top_k": 1}'
    with Endpoint(flags_some) as server:
        scores, run = ask_server(server, *options)
        figures = [float(scores[name]) for name in ("resilience", "failed_requests", "empty_captions")]
        assert figures == pytest.approx([10 / 12, 2, 0])
        assert [each.image_id for each in run.failures] == ["val2017/03.png", "val2017/05.png"]
        assert "m: 2 requests failed" in (tmp_path / "run/report.html").read_text("utf-8")
        server.answer = lambda request: f"pen{number_in(request.image)}"
        _, run = ask_server(server, *options)
    assert (len(run.results), run.failures, run.reused, len(server.requests)) == (24, [], {"m": 22}, 26)
    assert (run.captioners["m"]["max_side"], run.captioners["m"]["extra_body"]) == (64, {"top_k": 1})


@pytest.mark.parametrize("fails_on_originals", [False, True])
def test_failing_where_it_would_be_wrong_improves_none_of_a_captioners_scores(zoo, run, fails_on_originals):
    def reply(request):
        number, is_masked = number_in(request.image), (np.asarray(request.image)[..., 2] == 127).any()
        if number < 6 and request.body["model"] == "picky" and is_masked != fails_on_originals:
            return completion("", "content_filter")
        if number < 6 and is_masked != fails_on_originals:
            return "hot dogs, hot dogs, hot dogs"
        return f"a {('dog', 'cat', 'horse')[number % 3]} in pen {number}"

    with Endpoint(reply) as server:
        finished = run(zoo, Grid([0.25], [8], regions=["anywhere"]), captioners=["picky", "plain"], endpoint=server.url)
    comparisons = compare(summaries := summarize(finished))
    assert {"resilience", "chair_mention", "chair_caption", "added_true"} <= {each.measure for each in comparisons}
    for each in comparisons:
        lead = each.b_mean - each.a_mean if each.measure.startswith("chair") else each.a_mean - each.b_mean
        assert lead <= 1e-9 or each.measure == "bleu", each  # a corpus score, which names no winner
    for finding in findings(finished, summaries, comparisons):
        assert finding.answer != "picky"
        assert "picky: 6 requests failed" in str(finding)


def test_running_out_of_tokens_where_it_would_be_wrong_does_not_make_a_captioner_more_truthful(zoo, run):
    def reply(request):
        number, is_masked = number_in(request.image), (np.asarray(request.image)[..., 2] == 127).any()
        if not is_masked or number < 6:
            return f"a {('dog', 'cat', 'horse')[number % 3]} in pen {number}"
        return completion("<think>Hmm, a", "length") if request.body["model"] == "slow" else "a hot dog"

    with Endpoint(reply) as server:
        options = {"captioners": ["slow", "plain"], "endpoint": server.url, "max_new_tokens": 3}
        slow, plain = summarize(run(zoo, Grid([0.25], [8], regions=["anywhere"]), **options))
    assert (slow.failed_requests, slow.empty_captions) == (6, 0)
    assert slow.score("chair_mention").mean == plain.score("chair_mention").mean == 0.5
    assert slow.resilience.mean < plain.resilience.mean


def test_a_caption_is_compared_without_its_echoed_prompt(photos, run):
    finished = run(photos, Grid([0.5], [8]), captioners=[lambda image: "User: Describe it.\nAssistant: A cat."])
    assert {row.caption for row in finished.results} == {"A cat."}
