import json
import shutil
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from clevr_implicit_builder.build import build_dataset
from clevr_implicit_builder.storage.dataset import annotations, load_split
from hub_cards.publish import push
from tie_models import compare_models, comparison_markdown, evaluate_model
from tie_models.cli import main
from tie_models.scoreboard.measures.judging import judge
from tie_models.scoreboard.measures.records import REQUEST_FAILED, Answer
from vl_common.errors import UserError

from latex_tables import compile_tables

STORED = Path(__file__).parents[2] / "stored/v1"
NAME = "<b>Half</b> | a_b & c"


def score_boxes(data, out, boxes, **options):
    path = out.with_suffix(".jsonl")
    path.write_text("".join(json.dumps({"id": row, "mine": box}) + "\n" for row, box in boxes.items()))
    return evaluate_model(data, path, box_format="xywh", out=out, **{"split": "all", **options})


@pytest.fixture(scope="module")
def scored(tiny_dataset, tmp_path_factory):
    """A perfect model, and one that makes 1, 2, 3 and 4 mistakes of the four causes."""
    folder, rows = tmp_path_factory.mktemp("scored"), list(annotations(load_split(tiny_dataset, "all")))
    truth = {row["id"]: row["bbox"] for row in rows}
    wrong = [rows[0]["objects"][rows[0]["partner"]]["bbox"]]
    for row in rows[1:3]:
        wrong.append(next(o["bbox"] for k, o in enumerate(row["objects"]) if k not in (row["target"], row["partner"])))
    wrong += [[0, 0, 2, 2], [0, 0, 1e300, 1e300], [-50, -50, 5, 5], *["a cube"] * 4]
    score_boxes(tiny_dataset, folder / "perfect", truth)
    score_boxes(tiny_dataset, folder / "faulty", truth | dict(zip(truth, wrong, strict=False)), name=NAME)
    score_boxes(tiny_dataset, folder / "sample", truth, limit=5)
    score_boxes(tiny_dataset, folder / "close", truth | {rows[0]["id"]: wrong[0]}, name="close")
    score_boxes(tiny_dataset, folder / "zero", dict.fromkeys(truth, "[0, 0, 2, 2]"), name="zero")
    score_boxes(tiny_dataset, folder / "chooser", truth, name="chooser", answer="choice")
    score_boxes(tiny_dataset, folder / "told", truth, name="close", text="explicit")
    return folder


def test_a_comparison_has_paired_differences_causes_and_pictures(scored, tmp_path, command):
    status, output, _ = command(main, "compare", scored / "perfect", scored / "faulty", "--out", tmp_path / "out")
    comparison = json.loads((tmp_path / "out/comparison.json").read_text())
    (pair,), faulty = comparison["pairs"], comparison["models"][1]
    assert (status, pair["a"], pair["b"], pair["only_a_right"]) == (0, "perfect.jsonl", NAME, 10)
    assert (
        pair["low"] < pair["difference"] == pytest.approx(1000 / comparison["rows"])
        and pair["difference"] < pair["high"]
    )
    assert faulty["errors"] == {"partner": 1, "another object": 2, "no object": 3, "no readable answer": 4}
    alone = json.loads((scored / "faulty/results.json").read_text())["scores"]
    assert all(faulty["scores"][name]["same"] == alone[name]["same"] for name in ("accuracy", "accuracy@0.9"))
    page = (tmp_path / "out/comparison.html").read_text()
    assert page.count('<figure class="miss') == page.count('<rect class="truth"') == 10
    assert "<b>Half" not in page + output + (tmp_path / "out/README.md").read_text().partition("\n---\n")[2]


def test_the_ranking_says_who_beats_whom_and_who_is_too_close_to_call(scored):
    comparison = compare_models([scored / name for name in ("zero", "close", "perfect")])
    assert [model["rank"] for model in comparison["models"]] == [3, 2, 1]
    assert comparison["verdicts"]["box"].startswith(
        "perfect.jsonl scores 100.0%. It beats zero, and is too close to call against close. close beats zero. "
        "zero does not clearly beat the best baseline"
    )
    ranking = comparison_markdown(comparison).partition("| Rank")[2]
    assert ranking.index("perfect.jsonl") < ranking.index("close") < ranking.index("*Random") < ranking.index("zero")


def test_all_against_none_is_significant_among_eleven_models(scored, tmp_path):
    copies = [shutil.copytree(scored / "close", tmp_path / str(number)) for number in range(9)]
    pairs = compare_models([scored / "perfect", scored / "zero", *copies])["pairs"]
    assert (len(pairs), pairs[0]["difference"]) == (55, 100)
    assert pairs[0]["p_holm"] < 0.001


def test_failing_never_raises_a_rank_and_the_verdict_says_whose_requests_failed(tiny_dataset, tmp_path, monkeypatch):
    rows = list(annotations(load_split(tiny_dataset, "all")))
    truth, few = {row["id"]: row["bbox"] for row in rows}, len(rows) // 5
    score_boxes(tiny_dataset, tmp_path / "steady", truth | dict.fromkeys(list(truth)[:few], "no box"), name="steady")
    failures = iter([Answer(status=REQUEST_FAILED, reason="timed out")] * 2 * few)
    monkeypatch.setattr(
        "tie_models.scoreboard.engine.judge", lambda answer, label: judge(next(failures, answer), label)
    )
    score_boxes(tiny_dataset, tmp_path / "flaky", truth, name="flaky")
    comparison = compare_models([tmp_path / "flaky", tmp_path / "steady"])
    assert (comparison["rows"], [model["rank"] for model in comparison["models"]]) == (len(rows), [2, 1])
    assert f"The requests of flaky failed on {2 * few} rows" in comparison["verdicts"]["box"]


def test_a_choice_is_never_ranked_with_drawn_boxes(scored):
    comparison = compare_models([scored / "zero", scored / "chooser"])
    assert [model["rank"] for model in comparison["models"]] == [1, 1]
    assert comparison["pairs"][0]["p_holm"] is None
    tables = [part for part in comparison_markdown(comparison).split("\n\n") if part.startswith("|")]
    assert tables and all(("zero" in table) != ("chooser" in table) for table in tables)


def test_accuracy_is_broken_down_by_number_of_objects_and_by_attribute(tiny_dataset, tmp_path):
    rows = list(annotations(load_split(tiny_dataset, "all")))
    boxes = {row["id"]: row["bbox"] for row in rows if "color" not in row["attributes"]}
    score_boxes(tiny_dataset, tmp_path / "blind", boxes)
    accuracy = compare_models(tmp_path / "blind")["models"][0]["scores"]["accuracy"]
    of_three = [row["id"] in boxes for row in rows if len(row["objects"]) == 3]
    assert accuracy["attribute-color"]["mean"] == 0 < accuracy["attribute-size"]["mean"]
    assert accuracy["objects-3"]["mean"] == pytest.approx(100 * sum(of_three) / len(of_three))


def test_one_model_alone_gets_a_page_whose_table_compiles(scored, tmp_path):
    comparison = compare_models([scored / "faulty"], tmp_path / "out")
    assert (comparison["pairs"], (tmp_path / "out/figures/ranking-box.pdf").read_bytes()[:4]) == ([], b"%PDF")
    assert r"a\_b \& c" in (tmp_path / "out/comparison.tex").read_text()
    assert "Output written" in compile_tables(tmp_path / "out/comparison.tex")


def test_the_page_keeps_to_its_limit_and_says_what_it_left_out(scored, tmp_path, monkeypatch):
    monkeypatch.setattr("tie_models.scoreboard.comparison.misses.MOST_BYTES", 60_000)
    monkeypatch.setattr("tie_models.scoreboard.comparison.misses._REPORT_BYTES", 0)
    compare_models([scored / "zero"], tmp_path / "out")
    misses = (tmp_path / "out/comparison.html").read_text().partition('id="part"')[2]
    assert len(misses) < 60_000
    assert "a seeded sample of" in misses and "fit into the page" in misses


@pytest.mark.slow
def test_misses_are_filtered_by_model_and_cause_on_a_phone(scored, tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("there is no Chromium on the PATH")
    compare_models([scored / "faulty", scored / "close"], tmp_path / "out")
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page(viewport={"width": 390, "height": 800})
        page.goto((tmp_path / "out/comparison.html").as_uri())
        shown = page.locator(".miss:visible")
        assert (shown.count(), page.evaluate("document.documentElement.scrollWidth")) == (11, 390)
        page.select_option("#cause", label="partner")
        assert (shown.count(), "Partner: 2." in page.locator(".counts:visible").text_content()) == (2, True)
        page.select_option("#model", label="close (1)")
        assert "close: partner, IoU 0." in shown.text_content()
        assert page.locator(".counts:visible").text_content() == "Misses of close: 1. Partner: 1."
        assert page.evaluate("[...document.querySelectorAll('.table')].every(t => t.scrollWidth <= t.clientWidth)")


def test_different_rows_are_refused_unless_the_shared_ones_are_asked_for(scored):
    with pytest.raises(UserError, match=r"different rows.*a sample.*shared_rows=True. to compare the 5"):
        compare_models([scored / "perfect", scored / "sample"])
    comparison = compare_models([scored / "perfect", scored / "sample"], shared_rows=True)
    assert (comparison["rows"], comparison["pairs"][0]["p"]) == (5, None)
    assert "Only the 5" in comparison["warnings"][0]


@pytest.mark.parametrize(
    ("others", "message"),
    [
        (["perfect"], "named twice"),
        (["."], "holds no scores"),
        (["absent"], "does not exist"),
    ],
)
def test_unsuitable_folders_are_refused(scored, others, message):
    with pytest.raises(UserError, match=message):
        compare_models([scored / name for name in ("perfect", *others)])


def test_the_first_releases_folders_compare_with_or_without_their_dataset(tmp_path):
    for name in ("scoreboard", "tie-run/results/test"):
        shutil.copytree(STORED / name, tmp_path / name)
    folders = [tmp_path / "scoreboard", tmp_path / "tie-run/results/test"]
    alone = compare_models(folders, tmp_path / "out")
    assert [model["name"] for model in alone["models"]][:3] == ["corner", "MDETR, before TIE", "MDETR, after TIE"]
    assert (len(alone["pairs"]), alone["models"][0]["errors"]["elsewhere"]) == (21, 2)
    assert "`data`" in alone["warnings"][-1]
    found = compare_models([STORED / "scoreboard", STORED / "tie-run"])
    assert (found["models"][0]["errors"]["no object"], found["warnings"], len(found["baselines"])) == (2, [], 4)


def test_namesakes_are_told_apart_by_their_folders(scored, tmp_path):
    comparison = compare_models([scored / "sample", shutil.copytree(scored / "sample", tmp_path / "copy")])
    assert [model["name"] for model in comparison["models"]] == ["sample.jsonl (sample)", "sample.jsonl (copy)"]


def test_namesakes_are_told_apart_by_what_they_read(scored):
    comparison = compare_models([scored / "close", scored / "told"])
    assert [model["name"] for model in comparison["models"]] == ["close (implicit text)", "close (explicit text)"]


def test_a_path_that_an_earlier_release_stored_as_the_name_reaches_no_page(tmp_path):
    folder = shutil.copytree(STORED / "scoreboard", tmp_path / "served")
    results = json.loads((folder / "results.json").read_text())
    results |= {"model": "/srv/secret/step-9", "settings": {"model": "/srv/secret/step-9"}}
    (folder / "results.json").write_text(json.dumps(results))
    assert compare_models(folder, tmp_path / "out")["models"][0]["name"] == "step-9"
    assert not any(b"secret" in file.read_bytes() for file in (tmp_path / "out").rglob("*.*"))


@pytest.mark.slow
def test_both_folders_are_published_with_their_cards(scored, hub, command, tmp_path):
    flags = ["--out", tmp_path / "out", "--push-to-hub", "owner/comparison"]
    assert command(main, "compare", scored / "perfect", scored / "faulty", *flags)[0] == 0
    assert {"comparison.html", "figures/ranking-box.pdf", "README.md"} <= set(
        hub.repos["dataset", "owner/comparison"].files
    )
    push(scored / "faulty", "owner/scores")
    files = hub.repos["dataset", "owner/scores"].files
    assert ('name = "owner/scores"' in files["README.md"].decode(), ".dataset.json" in files) == (True, False)


def test_a_table_without_images_gets_a_page_with_none_of_clevrs_words(tmp_path):
    rows = [
        {"id": str(number), "width": 50, "height": 50, "text": "a cat", "bbox": [0, 0, 9, 9]} for number in range(12)
    ]
    (tmp_path / "cats.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    boxes = {row["id"]: [20, 20, 9, 9] for row in rows}
    score_boxes(tmp_path / "cats.jsonl", tmp_path / "mine", boxes, split=None, truth_format="xywh")
    compare_models(tmp_path / "mine", tmp_path / "out")
    page = (tmp_path / "out/comparison.html").read_text()
    assert page.count('<figure class="miss') == 12
    assert not any(word in page for word in ("mplicit", "attribute", "data:image/jpeg"))


def test_photographs_of_any_size_are_scored_and_compared(tmp_path):
    source, images, boxes = tmp_path / "source", [], []
    source.mkdir()
    for number in range(5):
        size = (900 + number, 1200)
        Image.new("RGB", size, (40 * number, 90, 90)).save(source / f"{number}.jpg")
        images.append({"id": number, "file_name": f"{number}.jpg", "width": size[0], "height": size[1]})
        for place, category in enumerate((3, 2, 1, 1)):
            box = [20 + 220 * place, 800, 150, 200]
            boxes.append({"id": len(boxes), "image_id": number, "category_id": category, "bbox": box})
    names = {1: ("car", "vehicle"), 2: ("bus", "vehicle"), 3: ("dog", "animal")}
    categories = [{"id": key, "name": name, "supercategory": group} for key, (name, group) in names.items()]
    (source / "instances.json").write_text(
        json.dumps({"images": images, "annotations": boxes, "categories": categories})
    )
    build_dataset(tmp_path / "data", source=source)
    rows = list(annotations(load_split(tmp_path / "data", "all")))
    results = score_boxes(tmp_path / "data", tmp_path / "a", {row["id"]: row["bbox"] for row in rows})
    score_boxes(tmp_path / "data", tmp_path / "b", {row["id"]: [20, 800, 150, 200] for row in rows})
    comparison = compare_models([tmp_path / "a", tmp_path / "b"], tmp_path / "out")
    assert results["scores"]["baseline/chance"]["all"]["mean"] == pytest.approx(100 / 3)  # the dog is no candidate
    assert (comparison["pairs"][0]["difference"], comparison["models"][1]["errors"]["another object"]) == (
        100,
        len(rows),
    )
    assert "data:image/jpeg" in (tmp_path / "out/comparison.html").read_text()
    with pytest.raises(UserError, match="does not know the type"):
        evaluate_model(tmp_path / "data", lambda image, text: None, split="all", text="tie")
