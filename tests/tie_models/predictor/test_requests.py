import csv
import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tie_models import read_requests
from tie_models.cli import main
from tie_models.predictor import requests
from vl_common.errors import UserError


@pytest.fixture
def folder(rows, tmp_path):
    (tmp_path / "in [1]").mkdir()
    for number, row in enumerate(rows[:2]):
        row["image"].save(tmp_path / "in [1]" / f"{number}.PNG")
    (tmp_path / "in [1]" / "bad.png").write_bytes(b"no picture")
    return tmp_path


def test_a_folder_gets_a_line_for_each_image(pipeline, rows, folder, command):
    status, output, errors = command(main, "predict", folder / "in [1]", "the leftmost object")
    first, second, bad = map(json.loads, output.splitlines())
    assert [first["bbox"], second["bbox"]] == [pipeline(row["image"], "the leftmost object").bbox for row in rows[:2]]
    assert (bad["image"], "bbox" in bad, "not a readable image" in bad["error"]) == ("bad.png", False, True)
    assert (status, "1 request(s)" in errors) == (2, True)


FILES = {
    "r.csv": 'My requests\nID;Image;Text\na;in [1]\\0.PNG;{0}\nb;no.png;cube\nc;x;y;z\nd;"x;y\ne;in [1]/1.PNG;{1}\n',
    "r.jsonl": '{{"id": "a", "image": "in [1]/0.PNG", "text": "{0}"}}\n{{"image": "in [1]/0.PNG", "text": 3}}\n'
    '{{"image": "in [1]/0\n\n[7]\n{{"id": "e", "file_name": "in [1]/1.PNG", "expression": "{1}"}}',
}


@pytest.mark.parametrize("name", FILES)
def test_one_bad_row_loses_no_other(name, pipeline, rows, folder, command):
    (folder / name).write_text(FILES[name].format(*(row["expression"] for row in rows)), "utf-8-sig")
    command(main, "predict", folder / name, "--out", folder / "out.jsonl")
    first, *bad, last = map(json.loads, (folder / "out.jsonl").read_text().splitlines())
    assert (first["id"], last["id"]) == ("a", "e")
    assert [first["bbox"], last["bbox"]] == [pipeline(row["image"], row["expression"]).bbox for row in rows[:2]]
    assert len(bad) == 3 and all(record["error"] and record["line"] for record in bad)
    assert "--overwrite" in command(main, "predict", folder / name, "--out", folder / "out.jsonl")[2]


@given(st.lists(st.text('ab ,;"\né', min_size=1).map(lambda text: f"the {text} cube"), min_size=1, max_size=4))
def test_a_csv_files_texts_arrive_whole(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "requests.csv"
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([("image", "text"), *(("a.png", text) for text in texts)])
    assert [request.fields["text"] for request in read_requests(path)] == texts


def test_a_missing_model_is_refused_before_torch_is_imported(folder):
    arguments = "predict", folder / "in [1]", "the cube", "--model", folder / "absent"
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "tie_models", *arguments], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "absent" in done.stderr, "typer" in imported) == (2, True, True)
    assert not imported & {"torch", "transformers", "datasets"}


def test_too_many_requests_and_none_are_refused(folder, monkeypatch):
    (folder / "r.csv").write_text("image,words\na.png,the cube\n")
    with pytest.raises(UserError, match=r"no usable request\. Line 2: it has no text"):
        read_requests(folder / "r.csv")
    monkeypatch.setattr(requests, "MAX_REQUESTS", 2)
    with pytest.raises(UserError, match="more than 2 requests"):
        read_requests(folder, "the cube")
