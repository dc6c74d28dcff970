"""A push refuses private details, whichever release or machine stored them."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hub_cards.hub.privacy import check_private_details
from vl_common.errors import UserError
from vl_common.outputs.text import markdown_text

STORED = Path(__file__).parents[2] / "stored"
BODY = {"top_k": 1, "x_gateway": "s3cret"}


def check(name, content):
    check_private_details(
        Path("folder"), {name: (content if isinstance(content, str) else json.dumps(content)).encode()}
    )


@pytest.mark.parametrize(
    "path",
    ["/scratch/lab 3/scans/a", "/data/a.png", "~/a.png", "D:\\lab\\a", "d:/lab/a", "\\\\nas\\lab\\a", "file:///srv/a"],
)
def test_a_stored_path_of_any_machine_is_refused(path, tmp_path):
    with pytest.raises(UserError, match=r"predictions\.jsonl, line 2, holds the local path"):
        check("predictions.jsonl", "{}\n" + json.dumps({"id": "1", "image_id": path}))
    pq.write_table(pa.table({"image": [{"bytes": None, "path": path}], "n": [[1]]}), tmp_path / "a.parquet")
    with pytest.raises(UserError, match="in the column image, holds the local path"):
        check_private_details(Path("folder"), {"a.parquet": tmp_path / "a.parquet"})


@pytest.mark.parametrize("text", ["<td>/lustre/lab 3/a.JPG</td>", "in /home/jo/runs", r"| C:\Users\jo\x |"])
def test_a_path_in_a_page_is_refused(text):
    with pytest.raises(UserError, match="holds the local path"):
        check("page.html", text)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("results.json", json.dumps({"settings": {"extra_body": BODY}}, indent=2)),
        ("results.json", {"command": f"tie evaluate --extra-body '{json.dumps(BODY)}'"}),
        ("README.md", f"| {markdown_text('extra_body')} | {markdown_text(json.dumps(BODY))} |"),
        ("results.json", {"endpoint": "https://host.example/s3cret/v1"}),
        ("README.md", f"| endpoint | {markdown_text(json.dumps('https://host.example/s3cret/v1'))} |"),
        ("README.md", "from https://jo:s3cret@host.example/a"),
        ("rows.csv", "1,https://host.example/a.png?token=s3cret"),
        ("predictions.jsonl", {"reason": "HTTP 400: bad key sk-s3cret" + "x" * 20}),
    ],
)
def test_a_secret_is_refused_and_not_repeated(name, content):
    with pytest.raises(UserError, match=f"{name}, line") as refusal:
        check(name, content)
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize(
    "record",
    [
        {"expression": "/etc/hosts in the title bar", "reply": "/usr/bin/env is at [1, 2, 3, 4]"},
        {"label": "/m/01g317", "reason": "/v1/chat/completions failed", "image_id": "val/a/b.png"},
        {"url": "https://host.example/home/jo/a.png?size=2", "counts": "Z:\\1\\P0"},
        {"endpoint": "http://127.0.0.1:8000/***/v1", "extra_body": {"x": "***", "reasoning_effort": "low"}},
    ],
)
def test_what_only_looks_private_goes_up(record):
    check("predictions.jsonl", record)
    check("README.md", "\n".join(f"| {markdown_text(k)} | {markdown_text(json.dumps(v))} |" for k, v in record.items()))


def test_nothing_in_the_stored_samples_is_taken_for_private():
    files = {str(path): path for path in STORED.glob("v*/**/*") if path.is_file()}
    assert len(files) > 100
    check_private_details(Path("folder"), files)
