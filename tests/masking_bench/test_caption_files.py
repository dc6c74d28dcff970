import json
from dataclasses import replace
from types import SimpleNamespace

import datasets
import pytest
from hypothesis import given
from hypothesis import strategies as st

from masking_bench import Grid, build_benchmark
from masking_bench.caption_files import CaptionColumns, read_caption_file
from masking_bench.captioning import Index
from masking_bench.records import BenchmarkRow, Original, as_dict, version_2_mask_id
from masking_bench.report.tables import to_csv
from vl_common.errors import UserError

ORIGINAL = BenchmarkRow(image_id="a.png", source="s")
ROWS = [
    ORIGINAL,
    *(
        replace(ORIGINAL, ratio=0.25, achieved_ratio=0.26, block_size=8, color=color, mask_id=mask_id)
        for color, mask_id in (("black", "m1"), ("gray", "m2"))
    ),
]
ORIGINALS = {"a.png": Original(image_id="a.png", source="s", width=9, height=9, digest="d")}
INDEX = Index(SimpleNamespace(grid=Grid(exact=False)), ORIGINALS, ROWS)


def read(tmp_path, text, name="mine.csv", **options):
    (tmp_path / name).write_text(text, "utf-8")
    return texts_in(tmp_path / name, CaptionColumns(**options))


def texts_in(path, columns=None):
    return {name: [reply.text for reply in replies] for name, replies in read_caption_file(path, INDEX, columns)}


def test_captions_added_to_a_built_dataset_score_as_the_function_that_made_them(photos, run, tmp_path):
    def tone(image):
        return f"tone {image.resize((1, 1)).getpixel((0, 0))}"

    built = build_benchmark(photos, tmp_path / "built", Grid([0.25, 0.5], [8]))
    rows = datasets.load_dataset(str(built), split="test")
    rows.add_column("caption", [tone(image) for image in rows["image"]]).shuffle(0).to_parquet(
        tmp_path / "tone.parquet"
    )
    elsewhere = run(built, out="elsewhere", captioners=None, caption_files=[tmp_path / "tone.parquet"], cache=None)
    assert elsewhere.results == run(built, captioners=[tone]).results


WORDS = ["a", "dog,", ";", '"hi"', "it's", "two\nlines", "café", "猫", "=1", "-"]


@given(
    st.lists(st.lists(st.sampled_from(WORDS), max_size=4).map(" ".join), min_size=3, max_size=3),
    st.permutations(range(3)),
)
def test_any_captions_in_any_order_arrive_whole(tmp_path_factory, captions, order):
    folder = tmp_path_factory.mktemp("captions")
    records = [{**as_dict(ROWS[number]), "caption": captions[number]} for number in order]
    (folder / "mine.csv").write_bytes(to_csv(records))
    (folder / "mine.json").write_text(json.dumps(records))
    for name in ("mine.csv", "mine.json"):
        assert texts_in(folder / name) == {"mine": captions}


def test_a_spreadsheets_spelling_is_read_and_columns_that_never_vary_may_be_left_out(tmp_path):
    text = "\ufeffMy captions\nImage ID;Ratio;Colour;Prediction;Achieved ratio\n"
    text += "a.png;0;;one;\n\na.png;0,25;Black;two;0,26\na.png;25%;grey;three;26%"
    assert read(tmp_path, text) == {"mine": ["one", "two", "three"]}


HEADER = "image_id,ratio,color,caption,mask_id\n"
WHOLE = "a.png,0,none,one,\na.png,0.25,black,two,m1\na.png,0.25,gray,three,m2\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "a.png,0,none,one", r"lacks 2 of 3 captions for mine, such as that of a.png \(ratio 0.25"),
        (HEADER + WHOLE + "a.png,0,none,other", "line 5 gives a second, different caption"),
        (HEADER + "b.png,0,none,one", "no row of this benchmark"),
        (HEADER + "a.png,half,none,one", "line 2, ratio: 'half' is not a number"),
        ("image_id,ratio,caption\na.png,0.25,two", "line 2 has no color"),
        ("image_id,caption\na.png,one", "line 2 has no ratio"),
        (HEADER + "a.png,0.25,gray,two,m1", "line 2 has the color gray, but its mask_id is that of a.png"),
        ("image_id,ratio,caption,my caption\na.png,0,one,two", "`prediction_column` with one of caption, my_caption"),
        ("image_id,ratio,color,achieved_ratio,text\na.png,0.25,gray,0.31,two", "made for other masks"),
    ],
)
def test_a_file_that_does_not_fit_the_benchmark_is_refused(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, text)


def test_rows_of_other_images_are_counted_and_an_odd_column_can_be_named(tmp_path, capsys):
    text = HEADER.replace("caption", "What it said") + WHOLE + "b.png,0,none,four"
    assert read(tmp_path, text, caption="What it said") == {"mine": ["one", "two", "three"]}
    assert "1 row(s) are of no image in this benchmark, first on line 5" in capsys.readouterr().err


def test_captions_in_a_mixed_encoding_get_a_warning(photo, run, tmp_path, capsys):
    photo().save(tmp_path / "a.png")
    text = "image_id,ratio,caption\na.png,0,a café by the road\n".encode() + "a.png,0.5,a café\n".encode("cp1252")
    (tmp_path / "mine.csv").write_bytes(text)
    built = build_benchmark(tmp_path / "a.png", tmp_path / "built", Grid([0.5], [8]))
    run(built, captioners=[], caption_files=[tmp_path / "mine.csv"], cache=None)
    said = capsys.readouterr().err
    assert "mine.csv seems to mix text encodings" in said
    assert "nothing shows which masks it was made for" in said


def completed(text):
    return {"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}


@pytest.mark.parametrize(
    ("layout", "options"),
    [
        (lambda rows: [{"mask_id": row.mask_id, "caption": row.caption} for row in rows], {}),
        (lambda rows: [{"custom_id": row.mask_id, "text": row.caption} for row in rows], {}),
        (lambda rows: [{"My Id": row.mask_id, "text": row.caption} for row in rows], {"id_column": "My Id"}),
        (lambda rows: [{"custom_id": row.mask_id, "response": {"body": completed(row.caption)}} for row in rows], {}),
        (lambda rows: {row.mask_id: row.caption for row in rows}, {}),
        (lambda rows: {row.mask_id: f"USER: <image>\nDescribe it. ASSISTANT: {row.caption}" for row in rows}, {}),
    ],
    ids=["mask_id", "custom_id", "a named column", "batch output", "one object", "echoed prompts"],
)
def test_captions_in_any_order_are_joined_by_their_mask_id_alone(photos, run, tmp_path, layout, options):
    made = run(photos, Grid([0.25, 0.5], [8]), out="made", names=["mine"])
    (tmp_path / "mine.json").write_text(json.dumps(layout(made.results[::-1])))
    scored = run(photos, made.grid, captioners=[], caption_files=[tmp_path / "mine.json"], cache=None, **options)
    assert [replace(row, cut_short=None) for row in scored.results] == made.results


def test_captions_of_a_region_are_refused_once_its_boxes_have_moved(photos, run, tmp_path, capsys):
    def score(box, name):
        (photos / "metadata.jsonl").write_text(json.dumps({"file_name": "a.png", "boxes": [box]}))
        files = {"captioners": [], "caption_files": [tmp_path / name], "cache": None} if name else {}
        return run(photos, Grid([0.5], [8]), **files)

    made = score([8, 8, 20, 20], None)
    older = [
        replace(row, mask_id=version_2_mask_id(row, made.originals[row.image_id], made.grid)) for row in made.results
    ]
    for name, rows in (("mine.json", made.results), ("older.json", older)):
        (tmp_path / name).write_text(json.dumps(list(map(as_dict, rows))))
        assert score([8, 8, 20, 20], name).results == made.results
        assert ("an earlier release's mask_id" in capsys.readouterr().err) == (rows is older)
    with pytest.raises(UserError, match="other boxes"):
        score([30, 8, 20, 20], "mine.json")


@pytest.mark.parametrize("change", [{"seed": 1}, {"placement": "grid"}])
def test_captions_of_other_exact_masks_are_refused(photos, run, tmp_path, change):
    made = run(photos, Grid([0.5], [8]), out="made")
    rows = [as_dict(row) for row in made.results]
    (tmp_path / "with.json").write_text(json.dumps(rows))
    (tmp_path / "without.json").write_text(json.dumps([{**row, "mask_id": None} for row in rows]))
    assert run(photos, made.grid, captioners=[], caption_files=[tmp_path / "with.json"]).results == made.results
    for name, cause in (("with.json", "made for other masks"), ("without.json", "nothing shows which masks")):
        with pytest.raises(UserError, match=cause):
            run(photos, replace(made.grid, **change), captioners=[], caption_files=[tmp_path / name])
