import base64
import io
import json
import re
import shutil
from html.parser import HTMLParser

import datasets
import numpy as np
import pytest
from PIL import Image

from hub_cards.storage.integrity import damaged_files
from masking_bench import FunctionCaptioner, Grid, Selection, compare, load_run, summarize, write_report
from masking_bench.report.verdicts import findings
from vl_common.errors import UserError
from vl_common.files.kinds import CAPTION_RUN

HOSTILE = '=1+1 <script>alert("x")</script> $\\frac$ {{ 7 }} 猫'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.slow
@pytest.mark.usefixtures("real_figures")
def test_the_report_stands_alone_and_needs_only_the_run(photos, run, read_csv):
    finished = run(photos, Grid([0.25, 0.75], [4, 16], ["black", "white"]))
    shutil.rmtree(photos)
    page, (summary,) = Page(write_report(finished.folder, feature_model=None)), summarize(finished)
    files = {link for link in page.links if not link.startswith(("data:", "#"))}
    assert {"results.csv", "scores.csv", "scores.tex", "figures/curves-1.pdf"} <= files
    assert all((finished.folder / name).is_file() for name in files)
    latex = (finished.folder / "scores.tex").read_text("utf-8")
    assert f"{summary.resilience.mean:.3f}" in latex
    assert "\\label{tab:masking-resilience}" in latex
    tables = (finished.folder / "report.html").read_text("utf-8").count("<table")
    assert len(set(re.findall(r"\\label\{.*?\}", latex))) == latex.count("\\begin{table}") == tables
    assert {"ins", "del", "img"} <= page.tags
    for expected in (f"{summary.resilience.mean:.3f}", "black − white", "16 − 4", "There is no t-SNE", "at least 50"):
        assert expected in page.text
    assert Image.open(finished.folder / "figures" / "curves-1.png").format == "PNG"
    assert [float(row["similarity"]) for row in read_csv(finished.folder / "results.csv")] == [
        result.similarity for result in finished.results
    ]
    assert float(read_csv(finished.folder / "scores.csv")[0]["resilience"]) == summary.resilience.mean
    assert len(read_csv(finished.folder / "curves.csv")) == 1 + 8


@pytest.mark.usefixtures("real_figures")
def test_captions_and_names_stay_text(tmp_path, photo, run, read_csv):
    (tmp_path / "one").mkdir()
    photo().save(tmp_path / "one" / "@'&amp;.png")
    captioner = FunctionCaptioner(lambda image: HOSTILE, HOSTILE)
    folder = run(tmp_path / "one", Grid([0.5], [16], repeats=50), captioners=[captioner]).folder
    page = Page(write_report(folder, feature_model=None))
    assert "script" not in page.tags
    assert HOSTILE in page.text
    assert "@'&amp;.png" in page.text
    assert "No cell beats chance" in page.text
    row = read_csv(folder / "results.csv")[0]
    assert (row["caption"], row["captioner"], row["image_id"]) == (f"'{HOSTILE}", f"'{HOSTILE}", "'@'&amp;.png")


@pytest.mark.slow
def test_clevr_scenes_give_region_masks_and_rates_of_invention(tiny_dataset, run):
    def invents_when_masked(image):
        masked = (0, 0, 0) in {color for _, color in image.getcolors(1 << 20)}
        return "red blue green brown purple cyan yellow" if masked else "gray things"

    grid, selection = Grid([0.5], [32], ["black"]), Selection(sample=3, split="train")
    finished = run(tiny_dataset, grid, captioners=[invents_when_masked], selection=selection)
    areas = {(row.image_id, row.region): row.achieved_ratio for row in finished.results}
    assert all(areas[name, "objects"] == areas[name, "background"] > 0 for name in finished.originals)
    rates = {(row.region, row.ratio): (row.color.mean, row.shape.mean) for row in summarize(finished)[0].inventions}
    assert rates["anywhere", 0.5] == rates["objects", 0.5] == (1, 0)
    assert rates["anywhere", 0] == (0, 0)
    text = Page(write_report(finished.folder, feature_model=None)).text
    assert "Named but not present" in text
    assert "objects − background" in text


@pytest.mark.slow
@pytest.mark.usefixtures("real_figures")
def test_the_tsne_uses_the_named_model_or_fails(photos, run, tmp_path):
    from transformers import ConvNextImageProcessorPil, ResNetConfig, ResNetModel

    ResNetModel(ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1])).save_pretrained(tmp_path / "resnet")
    ConvNextImageProcessorPil(size={"shortest_edge": 32}).save_pretrained(tmp_path / "resnet")
    folder = run(photos, Grid([0.5], [8])).folder
    assert "4 originals, from: pets, photos" in Page(write_report(folder, feature_model=str(tmp_path / "resnet"))).text
    assert (folder / "figures" / "tsne.png").is_file()
    with pytest.raises(UserError, match="no such folder"):
        write_report(folder, feature_model=str(tmp_path / "absent"))


@pytest.mark.slow
@pytest.mark.usefixtures("real_figures")
def test_the_page_says_which_is_steadier_which_is_truer_and_how_sure(zoo, keepers, run, read_csv, capsys):
    grid = Grid([0.1, 0.9], [8], regions=["anywhere"], placement="uniform")
    folder = run(zoo, grid, captioners=keepers[::-1]).folder
    text = " ".join(Page(write_report(folder, feature_model=None)).text.split())
    assert "Which is steadier? honest" in text
    assert "Which is more truthful? honest" in text
    assert "uniform placement" in text
    assert "Which is more truthful? honest. The difference is -50.0 [" in capsys.readouterr().err
    rows = {(row["measure"], row["captions"]): row for row in read_csv(folder / "comparisons.csv")}
    chair = rows["chair_caption", "masked"]
    assert (chair["a"], chair["b"], float(chair["difference"]), chair["images"]) == ("liar", "honest", 0.5, "12")
    assert 0 < float(chair["low"]) < 0.5 < float(chair["high"])
    same = rows["recall", "unmasked"]
    assert float(same["low"]) < float(same["difference"]) == 0 < float(same["high"])
    scores = read_csv(folder / "scores.csv")[0]
    assert (scores["recall_unmasked"], scores["rouge_l_unmasked"], scores["added_true_masked"]) == ("1.0", "1.0", "0.0")
    assert [json.loads(row["hallucinated"]) for row in read_csv(folder / "results.csv")[:3]] == [[], [], ["hot dog"]]
    assert datasets.load_dataset(str(folder), split="test")[2]["hallucinated"] == ["hot dog"]


def test_with_only_references_the_verdict_is_about_closeness_to_them_and_not_about_truth(zoo, run):
    (zoo / "annotations/instances_val2017.json").unlink()

    def number(image):
        return int(np.asarray(image)[..., 2].max()) - 200

    captioners = [lambda image: f"a zebra in pen {number(image)}", lambda image: f"enclosure {number(image)}"]
    finished = run(zoo, Grid([0.25], [8]), captioners=captioners, names=["mistaken", "faithful"])
    said = " ".join(map(str, findings(finished, summaries := summarize(finished), compare(summaries))))
    assert "Which is closer to the references? mistaken." in said
    assert "truthful" not in said


@pytest.mark.slow
@pytest.mark.usefixtures("real_figures")
def test_few_images_get_no_interval_anywhere_and_the_reason(zoo, keepers, run, read_csv, capsys):
    folder = run(zoo, Grid([0.9], [8]), captioners=keepers, selection=Selection(sample=9)).folder
    page = Page(write_report(folder, feature_model=None)).text
    assert "Too few images to tell" in page
    for text in (page, (folder / "README.md").read_text("utf-8"), capsys.readouterr().err):
        assert "no interval with fewer than 10 images" in text
        assert not re.search(r"\bnan\b|\[[-+]?\d\.\d+, ", text)
    for name in ("scores", "curves", "measures", "comparisons", "recall"):
        for row in read_csv(folder / f"{name}.csv"):
            assert {value for column, value in row.items() if column.endswith(("low", "high")) or column == "p"} == {""}
            assert row["note"].startswith("no interval")


@pytest.mark.slow
@pytest.mark.usefixtures("real_figures")
def test_a_captioner_that_ignores_the_image_wins_nothing_and_the_report_says_why(zoo, keepers, run, read_csv):
    captioners = [FunctionCaptioner(lambda image: "a nice photo", "blind"), keepers[0]]
    folder = run(zoo, Grid([0.1], [8], regions=["anywhere"]), captioners=captioners).folder
    text = " ".join(Page(write_report(folder, feature_model=None)).text.split())
    assert "blind has no resilience: its captions barely differ between originals" in text
    assert "blind wins nothing" in text
    assert "Which is steadier? honest" in text
    blind = read_csv(folder / "scores.csv")[0]
    assert (blind["resilience"], blind["similarity_masked"], blind["recall_unmasked"]) == ("", "", "0.0")
    assert not {"resilience", "similarity"} & {row["measure"] for row in read_csv(folder / "comparisons.csv")}


def test_another_embedder_scores_the_saved_captions_as_a_new_run_would(photos, run, tmp_path):
    class Characters:
        name, revision = "characters", "2"

        def encode(self, texts):
            return np.array([[text.count(digit) for digit in "01234"] for text in texts])

    grid = Grid([0.5], [8])
    folder, fresh = run(photos, grid, out="study [v2]").folder, run(photos, grid, embedder=Characters())
    assert load_run(folder).results != fresh.results
    shutil.rmtree(photos)
    (folder / "notes.txt").write_text("mine")
    (folder / "README.md").write_text("my own card")
    assert "characters" in Page(write_report(folder, feature_model=None, embedder=Characters())).text
    assert (load_run(folder).results, load_run(folder).embedder) == (fresh.results, fresh.embedder)
    assert [(folder / name).read_text() for name in ("notes.txt", "README.md.old")] == ["mine", "my own card"]
    assert damaged_files(folder, CAPTION_RUN) == []


@pytest.mark.slow
def test_a_report_mends_its_own_files_and_names_damage_to_the_results(photos, run):
    folder = run(photos, Grid([0.5], [8])).folder
    write_report(folder, feature_model=None).write_text("damaged")
    write_report(folder, feature_model=None)
    assert damaged_files(folder, CAPTION_RUN) == []
    results = folder / "results.jsonl"
    results.write_text(results.read_text().replace('"similarity": 1.0', '"similarity": 0.0', 1))
    with pytest.raises(UserError, match=r"results\.jsonl is damaged"):
        write_report(folder, feature_model=None)


def entries_of(folder):
    """The page's entry for each image, as HTML."""
    page = write_report(folder, feature_model=None).read_text("utf-8")
    return page, re.findall(r"<details.*?</details>", page.partition('id="part"')[2].partition("<h2>")[0], re.DOTALL)


@pytest.mark.slow
def test_every_image_is_shown_under_every_mask_with_changed_words_and_invented_objects_marked(zoo, keepers, run):
    finished = run(zoo, Grid([0.9], [8], ["gray", "noise"]), captioners=keepers)
    _, entries = entries_of(finished.folder)
    assert [entry.count("<img") for entry in entries] == [1 + 2 * 3] * 12
    assert entries[0].count("<bdi>liar</bdi>") == entries[0].count("<bdi>honest</bdi>") == 7
    for expected in (
        "val2017/00.png",
        "<ins>two</ins> <mark>hot dogs</mark>",
        "<del>dog</del>",
        "on the background only",
    ):
        assert expected in entries[0]
    covers = [Image.open(io.BytesIO(base64.b64decode(each))) for each in re.findall(r'src="[^,]*,(.*?)"', entries[0])]
    assert [round(np.mean(cover), 2) for cover in covers[:2]] == [0, 0.9]
    assert covers[2].format == "JPEG"


@pytest.mark.slow
def test_a_page_keeps_to_its_limit_and_says_what_it_leaves_out(zoo, keepers, run, monkeypatch):
    folder = run(zoo, Grid([0.9], [8]), captioners=keepers).folder
    page, entries = entries_of(folder)
    limit = len(page.encode()) - sum(map(len, entries)) * 2 // 3
    monkeypatch.setattr("masking_bench.report.page.MOST_PAGE_BYTES", limit)
    page, entries = entries_of(folder)
    assert len(page.encode()) <= limit
    assert f"of 12 images {12 - len(entries)} are left out" in page
    assert "<img" in entries[0]


@pytest.mark.slow
def test_a_missing_verdict_gives_its_true_reason(zoo, keepers, run):
    def shy(image):
        number = int(np.asarray(image)[..., 2].max()) - 200
        return f"{'a dog' if number < 4 else 'something'} in pen {number}"

    grid = Grid([0.1], [4, 8], regions=["anywhere"], placement="squares")
    text = Page(write_report(run(zoo, grid, captioners=[keepers[0], shy]).folder, feature_model=None)).text
    assert "names an object of the source's categories on only 4 of the 12 images" in text
    assert "no interval with fewer than 10 images" not in text
    assert "There is no verdict on block size" in text
