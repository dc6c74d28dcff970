import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from clevr_implicit_builder import export_dataset, load_split, verify_dataset

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")


def test_the_segmentation_config_is_the_default_rows_with_masks_that_do_not_overlap(tiny_dataset):
    rows = load_split(tiny_dataset, "test", "segmentation")
    assert sorted(rows["id"]) == sorted(load_split(tiny_dataset, "test")["id"])
    for row in rows:
        masks = coco_masks.decode([thing["segmentation"] for thing in row["objects"]])
        assert (masks.shape, masks.sum(axis=2).max()) == ((320, 480, len(row["objects"])), 1)
        assert coco_masks.toBbox(row["segmentation"]).tolist() == row["bbox"]
        for index, thing in enumerate(row["objects"]):
            if thing["color"] == "red":
                red, green, _ = np.asarray(row["image"], int)[masks[..., index] == 1].T
                assert (red > green).mean() > 0.95


def test_pycocotools_gives_the_exported_masks_a_perfect_score_against_the_stored_ones(tiny_dataset, tmp_path):
    truth = COCO(export_dataset(tiny_dataset, tmp_path / "coco", "coco") / "test.json")
    stored = {row["id"]: row["segmentation"] for row in load_split(tiny_dataset, "test", "segmentation")}
    answers = [
        {"image_id": number, "category_id": 1, "score": 1.0, "segmentation": stored[image["original_id"]]}
        for number, image in truth.imgs.items()
    ]
    assert all(truth.annToMask(each).sum() == each["area"] for each in truth.anns.values())
    scoring = COCOeval(truth, truth.loadRes(json.loads(json.dumps(answers))), "segm")
    scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    assert scoring.stats[0] == pytest.approx(1)


@pytest.mark.parametrize(
    ("config", "spoil", "message"),
    [
        ("segmentation", lambda row: row.update(segmentation=row["objects"][row["partner"]]["segmentation"]), "mask"),
        ("segmentation", lambda row: row["objects"][0]["segmentation"].update(counts="0"), "does not fit its box"),
        ("unanswerable", lambda row: row.update(twin_of="absent"), "its twin is not among"),
    ],
)
def test_verify_notices_a_wrong_mask_or_twin(tiny_dataset, tmp_path, config, spoil, message):
    path = shutil.copytree(tiny_dataset, tmp_path / "out") / f"data/{config}/test-00000.parquet"
    table = pq.read_table(path)
    rows = table.to_pylist()
    spoil(rows[0])
    pq.write_table(pa.Table.from_pylist(rows, table.schema), path)
    assert any(message in problem for problem in verify_dataset(tmp_path / "out").problems[1:])
