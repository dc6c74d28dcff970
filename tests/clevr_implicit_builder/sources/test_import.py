import copy
import json
import shutil
from itertools import groupby

import numpy as np
import pytest
from PIL import Image

from clevr_implicit_builder.build import build_dataset
from clevr_implicit_builder.checks.verify import verify_dataset
from clevr_implicit_builder.cli import main
from clevr_implicit_builder.expressions.comparisons import unique_comparisons
from clevr_implicit_builder.render import Rendering
from clevr_implicit_builder.scenes.camera import project
from clevr_implicit_builder.scenes.scene import Scene
from clevr_implicit_builder.scenes.vocabulary import ATTRIBUTES
from clevr_implicit_builder.sources.importer import import_scenes
from clevr_implicit_builder.sources.plans import Request
from clevr_implicit_builder.sources.redraw import render_scenes
from clevr_implicit_builder.sources.selection import select_scenes
from clevr_implicit_builder.storage.dataset import load_split
from vl_common.boxes import iou
from vl_common.errors import UserError
from vl_common.files.folders import write_atomic


@pytest.fixture(scope="module")
def pictures():
    return [picture for _, picture in select_scenes(5, range(5))]


@pytest.fixture
def scenes(pictures, tmp_path):
    """Scene graphs in CLEVR's format, whose images lie under tmp_path/source."""
    (tmp_path / "source/images/val").mkdir(parents=True)
    records = []
    for number, picture in enumerate(pictures):
        Image.new("RGBA", (480, 320), "gray").save(tmp_path / f"source/images/val/{number}.png")
        things = picture.scene.objects
        coords = project(np.array([thing.position for thing in things]), picture.scene.camera, 480, 320)
        objects = [
            {name: getattr(thing, name) for name in (*ATTRIBUTES, "rotation")}
            | {"3d_coords": list(thing.position), "pixel_coords": [round(x), round(y), depth]}
            for thing, (x, y, depth) in zip(things, coords.tolist(), strict=True)
        ]
        records.append({"image_filename": f"{number}.png", "objects": objects})
    return records


@pytest.fixture
def load(tmp_path):
    def run(content, encoding="utf-8", edit=str):
        text = edit(json.dumps(content, indent=1))
        write_atomic(tmp_path / "source/scenes/scenes.json", text.encode(encoding))
        return import_scenes(tmp_path / "source", Request())

    return run


def by_image(imported):
    return {int(annotated.image_id): annotated for members in imported.splits.values() for annotated in members}


def test_boxes_come_from_the_recovered_camera_and_every_comparison_is_kept(scenes, pictures, load):
    imported = by_image(load({"scenes": scenes}))
    for number, picture in enumerate(pictures):
        assert min(map(iou, picture.boxes, (thing["bbox"] for thing in imported[number].objects))) > 0.88
        assert len(imported[number].expressions) == len(list(unique_comparisons(picture.scene.objects)))


def test_no_cell_passes_its_quota(scenes, load, monkeypatch):
    from clevr_implicit_builder.sources import importer

    monkeypatch.setattr(importer, "TABLE_2", dict.fromkeys(importer.TABLE_2, 1))
    cells = [(row["kind"], len(row["attributes"])) for a in by_image(load(scenes)).values() for row in a.expressions]
    assert len(cells) == len(set(cells)) > 4


def synonyms(text):
    for word, other in (
        ("gray", "Grey"),
        ("metal", "METALLIC"),
        ("sphere", "ball"),
        ("rubber", " matte "),
        ("color", "Color"),
    ):
        text = text.replace(f'"{word}"', f'"{other}"')
    return text


@pytest.mark.parametrize(
    "saved",
    [
        {"encoding": "utf-8-sig"},
        {"encoding": "utf-16"},
        {"edit": lambda text: text.replace("\n", "\r\n")},
        {"edit": synonyms},
    ],
)
def test_files_as_people_save_them_give_the_same_rows(scenes, load, saved):
    assert load(scenes[::-1], **saved).splits == load({"scenes": scenes}).splits


def test_one_file_per_scene_beside_the_collected_file_counts_once(scenes, load, tmp_path):
    clean = load({"scenes": scenes}).splits
    for number, scene in enumerate(scenes):
        write_atomic(tmp_path / f"source/scenes/{number}.json", json.dumps(scene))
    write_atomic(tmp_path / "source/questions/val.json", '{"questions": []}')
    assert import_scenes(tmp_path / "source", Request()).splits == clean


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda scene: scene["objects"][1].update(color="pink"), "object 1: unknown color 'pink'"),
        (lambda scene: scene["objects"][1].update(shape=2), "object 1: unknown shape 2"),
        (lambda scene: scene["objects"][0].pop("3d_coords"), "has no '3d_coords'"),
        (lambda scene: scene["objects"][0].update({"3d_coords": [0, float("nan"), 1]}), "'3d_coords' holds nan"),
        (lambda scene: scene.update(relationships={"left": [[]]}), "'relationships'"),
        (lambda scene: scene.update(objects=scene["objects"] * 30), "the limit is 64"),
        (lambda scene: scene.update(obj_bbox={"0": [1, 1, 5, 5]}), "'obj_bbox' must have the keys"),
    ],
)
def test_a_bad_scene_is_named_with_its_file_and_field(scenes, load, damage, message):
    damage(scenes[2])
    with pytest.raises(UserError, match=rf"scenes\.json: scene 2\.png.*{message}"):
        load(scenes)


def test_a_missing_image_is_named(scenes, load, tmp_path):
    (tmp_path / "source/images/val/3.png").unlink()
    with pytest.raises(UserError, match=r"3\.png.*is not under"):
        load(scenes)


def test_small_scenes_and_foreign_cameras_are_skipped_and_counted(scenes, load):
    scenes[0]["objects"] = scenes[0]["objects"][:2]
    scenes[1]["objects"][0]["pixel_coords"][0] += 25
    imported = load(scenes)
    assert set(by_image(imported)) == {2, 3, 4}
    assert imported.skipped == {"fewer than 3 objects": 1, "a camera that does not fit": 1}


def run_lengths(mask):
    runs = [len(list(run)) for _, run in groupby([False, *mask.ravel().tolist()])]
    return ",".join(map(str, [runs[0] - 1, *runs[1:]]))


def test_clevr_ref_plus_gives_its_own_boxes_and_expressions(scenes, pictures, tmp_path):
    for scene, picture in zip(scenes, pictures, strict=True):
        scene["obj_mask"] = {str(k + 1): run_lengths(picture.owners == k) for k in range(len(picture.boxes))}
        scene["obj_bbox"] = {key: [0, 0, 9, 9] for key in scene["obj_mask"]}
        scene["objects"][0]["pixel_coords"][0] += 25
    refexps = [
        {"refexp": f"Pick {referents}", "image_filename": "0", "program": [{"_output": referents}]}
        for referents in ([], [2], [0, 1])
    ]
    write_atomic(tmp_path / "source/scenes/val.json", json.dumps({"scenes": scenes}))
    write_atomic(tmp_path / "source/refexps/val.json", json.dumps({"refexps": refexps}))
    build_dataset(tmp_path / "out", source=tmp_path / "source", configs=["explicit"])
    shutil.rmtree(tmp_path / "source")
    (row,) = load_split(tmp_path / "out", "all", "explicit")
    assert (row["expression"], row["bbox"], row["image"].mode) == ("Pick [2]", pictures[0].boxes[2], "RGB")
    assert "from the source's CLEVR-Ref+ files" in (tmp_path / "out/README.md").read_text("utf-8")
    result = verify_dataset(tmp_path / "out")
    assert (result.problems, result.unsolved) == ([], 1)


def test_two_different_scenes_cannot_share_an_image(scenes, load):
    with pytest.raises(UserError, match="the same 'image_filename'"):
        load([*scenes, {**copy.deepcopy(scenes[0]), "image_filename": "1.png"}])


@pytest.mark.parametrize(
    ("folder", "status", "words"),
    [
        ("one-file-per-scene", 0, ["on 1 images"]),
        ("two-objects", 2, ["10 with fewer than 3 objects", "CLEVR_val_scenes.json", "CLEVR_val_000000.png"]),
        ("super-clevr", 2, ["CLEVR_scenes.json", "superCLEVR_new_000000.png", "shape 'truck'"]),
        ("foreign-values", 2, ["CLEVR_scenes.json", "0.png", "unknown"]),
    ],
)
def test_other_peoples_files_work_or_are_explained(shared_data, tmp_path, command, folder, status, words):
    code, output, errors = command(
        main, "build", "--source", shared_data / "clevr-variants" / folder, "--out", tmp_path / "o"
    )
    assert code == status
    assert [word for word in words if word not in output + errors] == []


@pytest.mark.parametrize(
    ("scene_file", "image_folder"), [("{}/scenes.json", "{}/images"), ("scenes/hans_scenes_{}.json", "images/{}")]
)
def test_splits_may_reuse_file_names(scenes, tmp_path, scene_file, image_folder):
    root = tmp_path / "hans"
    for split, members in (("train", scenes[:2]), ("val", scenes[2:4])):
        renamed = [{**scene, "image_filename": f"{number}.png"} for number, scene in enumerate(members)]
        write_atomic(root / scene_file.format(split), json.dumps({"scenes": renamed}))
        for scene in renamed:
            path = root / image_folder.format(split) / scene["image_filename"]
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (480, 320), "red" if split == "val" else "blue").save(path)
    assert import_scenes(root, Request()).paths == {
        f"{split}-{number}": root / image_folder.format(split) / f"{number}.png"
        for split in ("train", "val")
        for number in (0, 1)
    }
    assert len(set(render_scenes(root, tmp_path / "drawn", width=24, height=16))) == 4
    (root / image_folder.format("val") / "1.png").unlink()
    with pytest.raises(UserError, match=r"val.*1\.png.*is not under"):
        import_scenes(root, Request())


@pytest.mark.parametrize("with_camera", [True, False])
def test_what_render_wrote_is_a_source(scenes, pictures, tmp_path, with_camera):
    for thing in (thing for scene in scenes for thing in scene["objects"] if not with_camera):
        del thing["pixel_coords"]
    (tmp_path / "mine.json").write_text(json.dumps(scenes))
    render_scenes(tmp_path / "mine.json", tmp_path / "drawn")
    build_dataset(tmp_path / "out", source=tmp_path / "drawn")
    assert verify_dataset(tmp_path / "out").problems == []
    for row in load_split(tmp_path / "out", "all"):
        scene = pictures[int(row["image_id"])].scene
        drawn = Rendering(scene if with_camera else Scene(scene.objects))
        assert iou(row["bbox"], drawn.boxes[row["target"]]) > 0.9
