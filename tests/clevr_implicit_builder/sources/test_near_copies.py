"""No scene is in two splits, and no photograph is lost to a likeness that is only in its name."""

import io
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from labelled_folders import CHESS, ROOKS, scene, write_yolo
from PIL import Image, ImageEnhance, ImageOps

from clevr_implicit_builder.build import build_dataset
from clevr_implicit_builder.checks import audit, verify
from clevr_implicit_builder.checks.audit import audit_dataset
from clevr_implicit_builder.checks.verify import verify_dataset
from clevr_implicit_builder.outputs.card import audit_markdown
from clevr_implicit_builder.sources.layouts import prepare_source
from clevr_implicit_builder.sources.photographs import importer
from clevr_implicit_builder.sources.photographs.near_copies import BATCH, find_families
from clevr_implicit_builder.sources.photographs.sketches import Sketch
from clevr_implicit_builder.sources.photographs.splitting import split_by_family
from clevr_implicit_builder.sources.plans import Request
from clevr_implicit_builder.storage.dataset import read_schema

MIRRORED = "0 0.9 0.5 0.1 0.4\n1 0.7 0.5 0.1 0.4\n0 0.3 0.5 0.1 0.4\n"
PAWNS = "2 0.2 0.2 0.1 0.2\n3 0.5 0.8 0.1 0.2\n2 0.9 0.2 0.1 0.2\n"
CROPPED = "0 0.125 0.375 0.125 0.5\n1 0.375 0.375 0.125 0.5\n0 0.875 0.375 0.125 0.5\n"
"""ROOKS, in the crop (0, 20, 160, 100)."""


def write(root, photographs):
    """`photographs` gives a picture and its labels by "SPLIT/NAME". Three unrelated ones join them in `train`."""
    photographs = {f"train/other{seed}": (scene(seed), ROOKS) for seed in (7, 8, 9)} | photographs
    write_yolo(root, {key: labels for key, (_, labels) in photographs.items()})
    for key, (picture, _) in photographs.items():
        picture.save(root / f"{key.replace('/', '/images/')}.jpg", quality=90 if "test" in key else 50)
    return root


def splits_of(source):
    plan = prepare_source(source, Request(**CHESS)).plan
    return {each.image_id: split for split, jobs in plan.items() for job in jobs for each, _ in job()}


def with_patch(picture, box):
    picture = picture.copy()
    picture.paste("white", box)
    return picture


@pytest.mark.parametrize(
    ("name", "picture", "labels", "split"),
    [
        ("smaller", scene(0).resize((100, 50)), ROOKS, "test"),
        ("stretched", scene(0).resize((160, 160)), ROOKS, "test"),
        ("darker", ImageEnhance.Brightness(scene(0)).enhance(0.8), ROOKS, "test"),
        ("mirrored", ImageOps.mirror(scene(0)), MIRRORED, "test"),
        ("relabelled", scene(0), PAWNS, "test"),
        ("next-move", with_patch(scene(0), (170, 10, 190, 30)), ROOKS + "2 0.9 0.2 0.1 0.2", "test"),
        ("a_jpg.rf.2", scene(0).rotate(180), MIRRORED, "test"),
        ("cropped", scene(0).crop((0, 20, 160, 100)), CROPPED, "test"),
        ("cropped-and-stretched", scene(0).crop((0, 20, 160, 100)).resize((96, 96)), CROPPED, "test"),
        ("one-object-cut-away", scene(0).crop((0, 0, 100, 100)), "0 0.2 0.5 0.2 0.4\n1 0.6 0.5 0.2 0.4", "test"),
        (
            "cropped-and-mirrored",
            ImageOps.mirror(scene(0).crop((0, 0, 100, 100))),
            "0 0.8 0.5 0.2 0.4\n1 0.4 0.5 0.2 0.4",
            "test",
        ),
        ("same-layout", scene(1).crop((0, 20, 160, 100)), CROPPED, "train"),
        ("same-camera", with_patch(scene(0), (170, 10, 190, 30)), PAWNS, "train"),
        ("same-labels", scene(1), ROOKS, "train"),
        ("a_jpg.rf.3", scene(1), PAWNS, "train"),
        ("a_jpg.rf.4", ImageOps.colorize(scene(1).convert("L"), "navy", "cyan"), ROOKS, "train"),
    ],
)
def test_a_photograph_joins_a_test_photograph_only_if_it_shows_its_scene(tmp_path, name, picture, labels, split):
    found = splits_of(write(tmp_path, {"test/a_jpg.rf.1": (scene(0), ROOKS), f"train/{name}": (picture, labels)}))
    assert (len(found), found["a_jpg.rf.1"], found[name]) == (5, "test", split)


def test_a_source_whose_test_split_repeats_its_training_scenes_is_split_again(tmp_path, capsys):
    copies = {f"{split}/{split}{seed}": (scene(seed), ROOKS) for seed in range(10, 20) for split in ("train", "test")}
    found = splits_of(write(tmp_path, copies))
    assert all(found[f"train{seed}"] == found[f"test{seed}"] for seed in range(10, 20))
    assert [list(found.values()).count(split) for split in ("train", "validation", "test")] == [13, 5, 5]
    assert "10 of the source's 13 training photographs with rows repeat a held-out scene" in capsys.readouterr().err


@pytest.mark.slow
def test_verify_and_the_audit_report_a_scene_in_two_splits(tmp_path, monkeypatch):
    cropped = scene(0).crop((0, 20, 160, 100)), CROPPED
    source = write(tmp_path / "source", {"test/a": (scene(0), ROOKS), "train/b": cropped})
    build_dataset(tmp_path / "sound", source=source, **CHESS)
    assert verify_dataset(tmp_path / "sound").problems == []
    assert "None is in two splits" in (tmp_path / "sound/README.md").read_text("utf-8")
    monkeypatch.setattr(importer, "find_families", lambda sketches: [[index] for index in range(len(sketches))])
    build_dataset(tmp_path / "leaky", source=source, **CHESS)
    # Without a manifest the rows are read as they are from the Hub.
    bare = shutil.copytree(tmp_path / "leaky", tmp_path / "bare", ignore=shutil.ignore_patterns("manifest.json"))
    for module in (audit, verify):
        monkeypatch.setattr(module, "schema_of_rows", lambda *_: read_schema(tmp_path / "leaky"))
    for folder in (tmp_path / "leaky", bare):
        assert verify_dataset(folder).problems == ["one scene is in several splits: b (train) and a (test)"]
        assert "**1 are in more than one split**, such as b" in audit_markdown(audit_dataset(folder))


def sketch(picture, objects):
    file = io.BytesIO()
    picture.save(file, "JPEG")
    return Sketch.of(file.getvalue(), objects, "")


@pytest.mark.parametrize("fixed_camera", [False, True])
def test_copies_are_found_among_more_photographs_than_one_batch_and_in_any_order(fixed_camera):
    generator, sketches = np.random.default_rng(0), []
    for seed in range(BATCH + 1):
        picture = scene(0 if fixed_camera else seed)
        objects = [
            {"type": kind, "bbox": [x, y, 12, 12]}
            for kind, x, y in generator.integers(0, (9, 180, 80), (4, 3)).tolist()
        ]
        for x, y, _, _ in (thing["bbox"] for thing in objects):
            picture.paste("white", (x, y, x + 12, y + 12))
        halved = [{**thing, "bbox": [number / 2 for number in thing["bbox"]]} for thing in objects]
        sketches += [sketch(picture, objects), sketch(picture.resize((100, 50), Image.Resampling.BOX), halved)]
    pairs = [[index, index + 1] for index in range(0, len(sketches), 2)]
    assert find_families(sketches) == find_families(sketches[::-1]) == pairs


@settings(max_examples=50)
@given(st.lists(st.tuples(st.integers(0, 5), st.sampled_from(["train", "validation", "test", None]), st.booleans())))
def test_any_family_ends_in_one_split(photographs):
    families = [[index for index, each in enumerate(photographs) if each[0] == family] for family in range(6)]
    families = list(filter(None, families))
    splits, _ = split_by_family(families, [each[1] for each in photographs], [each[2] for each in photographs])
    assert all(len({splits[index] for index in family}) == 1 for family in families)
    assert set(splits) <= {"train", "validation", "test"}
