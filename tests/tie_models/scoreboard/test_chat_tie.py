"""TIE by a chat model: it fills the masks itself, and is then asked for the box."""

import re

import pytest

from clevr_implicit_builder.expressions.wording import fill
from clevr_implicit_builder.scenes.schema import CLEVR
from clevr_implicit_builder.storage.dataset import load_split
from tie_models import evaluate, read_evaluation, results_markdown
from tie_models.cli import main
from tie_models.scoreboard.chat_tie import MAX_DEAD_ENDS, Cloze, path_select
from vl_common.errors import UserError

from endpoint_stand_in import Endpoint, error
from tiny_models import llava, save


@pytest.fixture(scope="module")
def comparer(tiny_dataset):
    """Makes a model that knows each mask's word, and that finds the referent only from a text that names the values."""
    known = [(row["image"].convert("RGB").tobytes(), row) for row in load_split(tiny_dataset, "test")]

    def model(words=lambda row, place, request: ", ".join(row["values"][place:])):
        def answer(request):
            pixels = request.image.tobytes()
            for row in (row for image, row in known if image == pixels):
                if f"{row['explicit']}." in request.prompt:
                    return str(row["bbox"])
                shape = re.escape(row["prompt"]).replace(r"\[MASK\]", r"(\S+)")
                if (found := re.search(f'"{shape}"', request.prompt)) and "[MASK]" in found.groups():
                    return words(row, found.groups().index("[MASK]"), request)
            return "[0, 0, 1, 1]"

        return answer

    return model


def own_tie(data, server, **options):
    return evaluate(data, "m", endpoint=server.url, box_format="xywh", text="tie", tie="self", **options)


def means(results, *measures):
    return [results["scores"][measure]["all"]["mean"] for measure in measures]


def cloze_requests(server):
    return [request for request in server.requests if "[MASK]" in request.prompt]


def test_the_results_give_the_papers_tables_3_and_4_also_as_latex(tiny_dataset, comparer, tmp_path, command):
    with Endpoint(comparer()) as server:
        flags = ["--endpoint", server.url, "--box-format", "xywh", "--text", "tie", "--tie", "self"]
        status, output, _ = command(main, "evaluate", tiny_dataset, "--model", "m", *flags, "--out", tmp_path / "o")
    results = read_evaluation(tmp_path / "o").stored_results()
    assert (status, means(results, "cloze/base", "cloze/multi-step", "cloze/path-select")) == (0, [100] * 3)
    assert means(results, *(f"grounding/self/{arm}" for arm in ("implicit", "tie", "explicit"))) == [0, 100, 100]
    assert (means(results, "accuracy"), results["tie_gain"]["mean"]) == ([100], 100)
    assert all(words in output for words in ("Table 3", "Table 4", "after its own TIE"))
    latex = " ".join((tmp_path / "o/results.tex").read_text().split())
    assert "Path-select, this model & 100.0 & 100.0 & 100.0" in latex
    assert "m & 0.0 & 100.0 & 100.0" in latex


@pytest.mark.parametrize("strategy", ["base", "multi-step", "path-select"])
def test_base_asks_once_and_the_others_once_for_each_mask(tiny_dataset, rows, comparer, strategy):
    with Endpoint(comparer()) as server:
        results = own_tie(tiny_dataset, server, strategy=strategy)
    asked = len(rows) if strategy == "base" else sum(len(row["values"]) for row in rows)
    assert (len(cloze_requests(server)), means(results, "accuracy", f"cloze/{strategy}")) == (asked, [100, 100])
    assert [name for name in results["scores"] if name.startswith("cloze/")] == [f"cloze/{strategy}"]


def test_path_select_goes_back_from_a_wrong_word_that_multi_step_keeps(tiny_dataset, rows, comparer, tmp_path):
    def hasty(row, place, request):
        right = row["values"]
        wrong = next(value for value in CLEVR.values[row["attributes"][0]] if value not in right[:1])
        if place == 0:
            return right[0] if len(right) == 1 or f"is not {wrong}" in request.prompt else wrong
        is_astray = fill(row["prompt"], [*right[:place], *["[MASK]"] * (len(right) - place)]) not in request.prompt
        return "None." if is_astray and '"none"' in request.prompt else right[place]

    with Endpoint(comparer(hasty)) as server:
        results = own_tie(tiny_dataset, server, out=tmp_path / "o")
    one_mask = 100 * sum(len(row["values"]) == 1 for row in rows) / len(rows)
    assert means(results, "cloze/path-select", "cloze/multi-step", "accuracy") == pytest.approx([100, *[one_mask] * 2])
    assert one_mask < 100


def test_path_select_gives_up_on_a_model_that_always_says_none():
    search, questions = path_select(Cloze.of("[MASK] color and [MASK] shape and [MASK] size", CLEVR)), []
    with pytest.raises(StopIteration) as end:
        questions.append(next(search))
        while True:
            last = questions[-1]
            questions.append(search.send(("none",) if last.may_say_none and last.filled[1:] else last.next_values[:1]))
    assert end.value.value == ("gray", "cube", "small")
    assert len(questions) <= 2 * (MAX_DEAD_ENDS + 3)


def test_unusable_words_are_counted_and_leave_the_implicit_text(tiny_dataset, rows, comparer, tmp_path):
    with Endpoint(comparer(lambda *_: "A banana, I think.")) as server:
        results = own_tie(tiny_dataset, server, out=tmp_path / "o")
    assert (results["rows_not_rewritten"], means(results, "accuracy", "cloze/base")) == (len(rows), [0, 0])
    assert all(row.text == row.expression for row in read_evaluation(tmp_path / "o").rows)
    assert f"unusable on {len(rows)} rows" in results_markdown(results)


def test_a_failed_request_for_a_word_is_a_miss_that_the_same_command_fills_in(tiny_dataset, rows, comparer, tmp_path):
    answer = comparer()
    with Endpoint(lambda request: error(400) if request.number == 1 else answer(request)) as server:
        first = own_tie(tiny_dataset, server, strategy="base", out=tmp_path / "o")
        second = own_tie(tiny_dataset, server, strategy="base", out=tmp_path / "o")
    assert (first["failed_requests"], first["causes"]) == (1, {"request failed": 1})
    assert (second["failed_requests"], second["causes"], len(cloze_requests(server))) == (0, {}, len(rows) + 1)


def test_a_failed_request_before_tie_is_no_gain(tiny_dataset, rows, comparer):
    answer = comparer()

    def fails_on_the_implicit_text(request):
        is_implicit = any(f"{row['expression']}." in request.prompt for row in rows)
        return error(400) if is_implicit else answer(request)

    with Endpoint(fails_on_the_implicit_text) as server:
        results = own_tie(tiny_dataset, server, strategy="base", limit=2)
    assert (means(results, "grounding/self/implicit", "accuracy"), results["tie_gain"]) == ([0, 100], None)


@pytest.mark.parametrize(
    ("filled", "reply", "words"),
    [
        ((), "Red, blue, cube, sphere.", ("red", "blue", "cube", "sphere")),
        ((), '["grey", "blue", "block", "ball"]', ("gray", "blue", "cube", "sphere")),
        ((), "<think>green? cyan?</think>red and blue", ("red", "blue")),
        ((), "I see red, green and cyan things. Answer: red blue cube sphere", ("red", "blue", "cube", "sphere")),
        (("red",), "with different red blue color and cube sphere shape", ("blue", "cube", "sphere")),
        ((), "gray red blue green brown purple cyan yellow", ()),
        ((), "cube sphere", ()),
        ((), "none", ()),
    ],
)
def test_a_replys_words_fill_the_masks_in_order(filled, reply, words):
    asked = Cloze.of("with different [MASK] [MASK] color and [MASK] [MASK] shape", CLEVR)
    assert Cloze(asked.prompt, asked.attributes, CLEVR, filled).read(reply) == words


def test_a_local_model_is_read_by_likelihood_and_so_always_gives_values(tiny_dataset, tmp_path):
    evaluate(tiny_dataset, save(llava, tmp_path / "m"), tie="self", limit=2, max_new_tokens=2, out=tmp_path / "o")
    for row in read_evaluation(tmp_path / "o").rows:
        assert [len(words) for words in row.predicted.values.values()] == [len(row.label.values)] * 3
        assert row.text == fill(row.label.prompt, row.predicted.values["multi-step"])


def test_only_a_chat_model_can_fill_the_masks_itself(tiny_dataset):
    with pytest.raises(UserError, match="lets a chat model fill the masks, and this model is a function"):
        evaluate(tiny_dataset, lambda image, text: None, text="tie", tie="self")


def test_a_score_on_the_bundled_models_text_says_who_made_the_comparison(tiny_dataset, tmp_path, capsys):
    evaluate(tiny_dataset, lambda image, text: None, text="tie", limit=1, out=tmp_path / "o", page=tmp_path / "p.html")
    files = [tmp_path / "p.html", *(tmp_path / "o" / name for name in ("results.md", "results.tex", "README.md"))]
    for text in (capsys.readouterr().err, *(file.read_text() for file in files)):
        assert "our bundled model made the comparison" in text
    assert read_evaluation(tmp_path / "o").results.tie["by"] == "bundled"
