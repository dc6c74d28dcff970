import numpy as np
import pytest
import transformers as hf

from masking_bench import Grid, compare, load_run, summarize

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
        scores, run = ask_server(server)
    assert (float(scores["resilience"]), run.reused) == (0, {"m": 0})


def test_new_weights_behind_one_function_get_new_captions(photos, command, tmp_path):
    (tmp_path / "mine.py").write_text("import pathlib\ndef caption(image): return pathlib.Path('weights').read_text()")
    for weights in ("old", "new"):
        (tmp_path / "weights").write_text(weights)
        command(
            "run photos --out run --captioner mine.py:caption --blocks 8 --cache c --judge none --feature-model none"
        )
        assert {row.caption for row in load_run(tmp_path / "run").results} == {weights}


def test_failed_requests_are_neither_scored_nor_cached_and_stop_nothing(zoo, ask_server, tmp_path):
    def flags_some(request):
        number, is_masked = number_in(request.image), (np.asarray(request.image)[..., 2] == 127).any()
        return completion("", "content_filter: X") if (number, is_masked) in ((3, False), (5, True)) else f"pen{number}"

    options = "--revision", "1", "--max-side", "64", "--extra-body", '{"top_k": 1}'
    with Endpoint(flags_some) as server:
        scores, run = ask_server(server, *options)
        assert [float(scores[name]) for name in ("resilience", "failed_requests", "empty_captions")] == [1, 2, 0]
        assert [each.image_id for each in run.failures] == ["val2017/03.png", "val2017/05.png"]
        assert "2 requests failed" in (tmp_path / "run/report.html").read_text("utf-8")
        server.answer = lambda request: f"pen{number_in(request.image)}"
        _, run = ask_server(server, *options)
    assert (len(run.results), run.failures, run.reused, len(server.requests)) == (24, [], {"m": 22}, 26)
    assert (run.captioners["m"]["max_side"], run.captioners["m"]["extra_body"]) == (64, {"top_k": 1})


def test_captioners_are_compared_on_the_images_that_both_captioned(zoo, run):
    def reply(request):
        number, is_masked = number_in(request.image), (np.asarray(request.image)[..., 2] == 127).any()
        if number == 0 and is_masked:
            return completion("", "content_filter") if request.body["model"] == "picky" else "lost"
        return f"pen{number}"

    with Endpoint(reply) as server:
        grid = Grid([0.25], [8], regions=["anywhere"])
        picky, plain = summaries = summarize(run(zoo, grid, captioners=["picky", "plain"], endpoint=server.url))
    assert picky.resilience.mean > plain.resilience.mean
    assert (compare(summaries)[0].difference.mean, compare(summaries)[0].images) == (0, 11)
