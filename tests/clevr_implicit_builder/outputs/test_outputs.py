import re

import pytest

from clevr_implicit_builder.checks.audit import audit_dataset
from clevr_implicit_builder.checks.baselines import OUTERMOST, Baselines
from clevr_implicit_builder.outputs.gallery import write_gallery
from clevr_implicit_builder.storage.dataset import DATASET, load_split, load_splits
from vl_common.errors import UserError


def test_the_audit_matches_the_card_and_the_rows(tiny_dataset):
    audit = audit_dataset(tiny_dataset)
    assert audit == DATASET.read_manifest(tiny_dataset)["audit"]
    assert sum(cell["rows"] for cell in audit["cells"].values()) == 58
    assert all(shared["images"] == shared["scenes"] == 0 for shared in audit["overlap"].values())
    outermost = audit["baselines"]["default"]["accuracy"][OUTERMOST]["all"]
    card = (tiny_dataset / "README.md").read_text("utf-8")
    assert f"| {OUTERMOST} | {outermost:.1f} |" in card
    assert "cannot fill same-1, different-2, different-3" in card


def test_the_audit_notices_a_leak_between_splits(tiny_dataset, tmp_path):
    train = load_split(tiny_dataset, "train")
    train.to_parquet(tmp_path / "train.parquet")
    train.select([0]).to_parquet(tmp_path / "test.parquet")
    assert audit_dataset(tmp_path)["overlap"]["train and test"] == {"images": 1, "scenes": 1, "expressions": 1}


def test_the_learned_baseline_finds_a_planted_shortcut():
    objects = [{"bbox": [100 * k, 50, 20 + k, 20]} for k in (2, 0, 3, 1)]
    row = {
        "kind": "same",
        "attributes": ["color"],
        "side": "right",
        "objects": objects,
        "target": 0,
        "bbox": objects[0]["bbox"],
    }
    (hits,) = Baselines([row] * 50).hits([row])
    assert (hits["chance"], hits[OUTERMOST], hits["object 2 from the named side"], hits["largest object"]) == (
        0.25,
        0,
        1,
        0,
    )
    assert hits["learned from positions and text"] == hits["text-only prior: the usual box"] == 1


def test_the_gallery_shows_texts_as_text(tiny_dataset, tmp_path):
    rows = load_split(tiny_dataset, "test").map(lambda row: {"expression": "<script>alert(1)</script>"})
    rows.to_parquet(tmp_path / "test.parquet")
    page = write_gallery(tmp_path, rows=3).read_text("utf-8")
    assert "<script>" not in page
    assert page.count("&lt;script&gt;") == page.count("data:image/png") == 3
    assert len(load_splits(tmp_path)["test"]) == len(rows)


def test_the_gallery_never_replaces_another_file(tiny_dataset, tmp_path):
    (tmp_path / "mine.html").write_text("mine")
    with pytest.raises(UserError, match="not a gallery"):
        write_gallery(tiny_dataset, tmp_path / "mine.html")


def test_the_gallery_keeps_twins_together(tiny_dataset, tmp_path):
    page = write_gallery(tiny_dataset, tmp_path, config="diagnostic", rows=3).read_text("utf-8")
    shown = re.findall(r'alt="The scene (\w+)([ab])"', page)
    assert [letter for _, letter in shown] == ["a", "b", "a", "b"]
    assert shown[0][0] == shown[1][0] != shown[2][0] == shown[3][0]
