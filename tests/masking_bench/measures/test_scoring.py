import shutil
import zlib

import datasets
import numpy as np
import pytest
from PIL import Image

from masking_bench import Grid, Selection, compare, load_run, merge_runs, summarize, write_report
from vl_common.errors import UserError

from tiny_contrastive import save_contrastive

GRID = Grid([0.25], [8], regions=["anywhere"])


class ToneJudge:
    """Matches a picture to a text that starts with its red and green tones."""

    name, revision = "tones", "1"

    def __init__(self):
        self.images = 0

    def embed_images(self, images):
        tones = [np.median(image, axis=(0, 1))[:2] for image in images]
        self.images += len(tones)
        return self._vectors(tones)

    def embed_texts(self, texts):
        return self._vectors([[int(word) if word.isdigit() else 0 for word in text.split()[:2]] for text in texts])

    def _vectors(self, tones):
        angles = np.array(tones) / 60
        return np.hstack([np.cos(angles), np.sin(angles)]) / np.sqrt(2)


def seeing(image):
    pixels = np.asarray(image).reshape(-1, 3)
    red, green, _ = np.median(pixels[pixels[:, 2] != 127], axis=0).astype(int)
    return f"{red} {green}"


def blind(image):
    """Gives each picture its own caption, the same under every mask, that says nothing true of it."""
    number = zlib.crc32(bytes([np.asarray(image)[..., 2].max()]))
    return f"{number % 251} {number % 241}"


@pytest.fixture
def unlabelled(zoo):
    shutil.rmtree(zoo / "annotations")
    return zoo


def test_without_annotations_the_page_names_a_real_captioner_above_a_blind_one(unlabelled, run, capsys):
    unjudged = summarize(run(unlabelled, GRID, captioners=[blind, seeing]))
    assert unjudged[0].resilience.mean > unjudged[1].resilience.mean
    judged = run(unlabelled, GRID, captioners=[blind, seeing], judge=(judge := ToneJudge()))
    summaries = summarize(judged)
    assert (summaries[0].resilience, summaries[1].resilience, judge.images) == (None, unjudged[1].resilience, 12)
    assert {each.measure: each.better for each in compare(summaries)} == {"image_match": "seeing"}
    page = write_report(judged.folder, feature_model=None).read_text("utf-8")
    assert page.count('<p class="answer">seeing</p>') == 2
    assert (
        "Which fits the images better? seeing. blind wins nothing: its unmasked captions fit" in capsys.readouterr().err
    )


def test_a_real_captioner_keeps_its_resilience_on_a_few_images(unlabelled, run):
    for count in (2, 5):
        finished = run(unlabelled, GRID, captioners=[seeing], judge=ToneJudge(), selection=Selection(sample=count))
        assert summarize(finished)[0].resilience


def test_a_judge_that_cannot_match_the_sources_own_references_decides_nothing(zoo, keepers, run):
    finished = run(zoo, GRID, captioners=keepers, judge=ToneJudge())
    assert all(summary.resilience for summary in summarize(finished))
    assert "so it decides nothing" in write_report(finished.folder, feature_model=None).read_text("utf-8")


def test_judged_shards_merge_without_a_model_and_a_stored_run_can_be_judged_later(unlabelled, run, tmp_path):
    options = {"captioners": [blind, seeing], "judge": ToneJudge()}
    whole = run(unlabelled, GRID, **options)
    parts = [run(unlabelled, GRID, out=f"part{number}", shard=f"{number}/2", **options).folder for number in (0, 1)]
    later = run(unlabelled, GRID, out="later", captioners=[blind, seeing]).folder
    shutil.rmtree(unlabelled)
    write_report(later, feature_model=None, judge=ToneJudge())
    for other in map(load_run, (merge_runs(parts, tmp_path / "merged"), later)):
        assert other.results == whole.results
        assert [bool(summary.why_blind) for summary in summarize(other)] == [True, False]


@pytest.mark.slow
def test_a_saved_contrastive_model_judges_by_name(photos, run, tmp_path):
    save_contrastive(tmp_path / "judge", "siglip")
    finished = run(photos, GRID, judge=str(tmp_path / "judge"))
    assert finished.judge["name"] == "judge"
    assert all(0 <= row.image_match <= 1 for row in finished.results)
    assert len({vector.tobytes() for vector in finished.source_vectors["images"].values()}) == 4


def test_every_fill_has_the_same_placement_and_its_own_name_and_captions(photos, photo, run):
    def inverted(image, mask):
        return 255 - np.asarray(image)

    seen = {}

    def remember(image):
        seen[key := str(zlib.crc32(image.tobytes()))] = np.asarray(image)
        return key

    grid = Grid([0.5], [8], ["gray", "blur", "noise", inverted])
    finished = run(photos / "a.png", grid, captioners=[remember])
    original, gray, blur, noise, own = (seen[row.caption] for row in finished.results)
    assert [row.color for row in finished.results][2:] == ["blur", "noise", f"{__name__}:inverted"]
    mask = (gray != original).any(axis=2)
    assert all((each[~mask] == original[~mask]).all() for each in (blur, noise, own))
    assert blur[mask, 0].std() < original[mask, 0].std() / 2 < noise[mask, 0].std() / 4
    assert (own[mask] == 255 - original[mask]).all()
    assert run(photos / "a.png", grid, captioners=[remember]).results == finished.results


def test_an_edited_fill_gets_new_captions_and_a_stored_run_never_runs_it(photos, command, tmp_path):
    line = "run photos --out run --ratios 1 --blocks 8 --captioner mine.py:caption --revision 1 --cache c --judge none"
    for level in (10, 20):
        (tmp_path / "fill.py").write_text(f"def flat(image, mask): return image.point(lambda _: {level})")
        assert command(f"{line} --colors {tmp_path}/fill.py:flat --feature-model none --overwrite")[0] == 0
        row = load_run(tmp_path / "run").results[1]
        assert (row.color, row.caption) == ("fill.py:flat", str((level,) * 3))
    (tmp_path / "fill.py").write_text("raise SystemExit('ran')")
    assert command("report run --feature-model none")[0] == 0


def test_a_users_measure_gets_intervals_and_paired_differences(zoo, keepers, run, read_csv):
    def lost_words(caption, unmasked, references, image):
        assert (references, type(image)) == ([unmasked], Image.Image)
        return len(unmasked.split()) - len(caption.split())

    finished = run(zoo, Grid([0.9], [8], regions=["anywhere"]), captioners=keepers, measures=[lost_words])
    summaries = summarize(finished)
    assert [summary.score("lost_words").mean for summary in summaries] == [0, 2]
    assert (compare(summaries)[-1].difference.mean, compare(summaries)[-1].better) == (-2, None)
    assert "lost_words" in write_report(finished.folder, feature_model=None).read_text("utf-8")
    assert read_csv(finished.folder / "results.csv")[-1]["lost_words"] == "2.0"
    assert datasets.load_dataset(str(finished.folder), split="test")[-1]["measures"] == {"lost_words": 2}


def test_a_measure_that_fails_names_the_image_and_loses_no_caption(photos, command, tmp_path):
    (tmp_path / "own.py").write_text("def size(caption, row): return 1 / (row.image_id != 'b.png')")
    status, _, said = command(
        "run photos --out run --blocks 8 --captioner mine.py:caption --no-cache --judge none --measure own.py:size"
    )
    assert (status, "size failed on b.png" in said, "ZeroDivisionError" in said) == (2, True, True)
    (tmp_path / "own.py").write_text("def size(caption): return len(caption)")
    assert command("report run --measure own.py:size --feature-model none")[0] == 0
    assert [row.measures["size"] == len(row.caption) for row in load_run(tmp_path / "run").results] == [True] * 16


@pytest.mark.parametrize(
    ("measure", "message"),
    [(lambda caption, other: 1, "must take the caption"), (lambda caption: "1", "finite number")],
)
def test_a_measure_of_the_wrong_form_is_refused(photos, run, measure, message):
    with pytest.raises(UserError, match=message):
        run(photos, GRID, measures=[measure])
