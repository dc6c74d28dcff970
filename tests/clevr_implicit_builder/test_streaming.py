import pickle
from collections import Counter
from itertools import islice

import datasets
import numpy as np
import pytest
from datasets.distributed import split_dataset_by_node
from PIL import Image
from pycocotools import mask as coco_masks

from clevr_implicit_builder import load_split, stream
from clevr_implicit_builder.checks import row_checks
from clevr_implicit_builder.checks.solver import solve_described
from clevr_implicit_builder.render import Rendering
from vl_common.errors import UserError

SMALL = {"objects": "3-4"}


def first(rows, count):
    return list(islice(rows, count))


def numbers(rows):
    return [int(row["image_id"].rpartition("_")[2]) for row in rows]


@pytest.fixture
def shaded(monkeypatch):
    """Lists the scenes that get shaded, and gives each a blank image."""
    scenes = []
    monkeypatch.setattr(Rendering, "pixels", lambda self: scenes.append(self.scene) or np.zeros((320, 480, 3), "u1"))
    return scenes


def test_rows_have_the_datasets_columns_and_the_solver_agrees_with_them(tiny_dataset):
    rows = stream()
    assert isinstance(rows, datasets.IterableDataset)
    assert rows.features == load_split(tiny_dataset, "test").features
    for row in rows.take(24):
        assert (list(row), row["image"].size, row["image"].mode) == (rows.column_names, (480, 320), "RGB")
        assert list(row_checks.implicit_problems(row)) == []


def test_a_row_depends_only_on_the_seed_and_its_number():
    rows = first(stream(3, **SMALL), 4)
    assert first(stream(3, **SMALL).skip(2), 2) == rows[2:]
    assert first(pickle.loads(pickle.dumps(stream(3, **SMALL))), 1) == rows[:1]
    assert first(stream(4, **SMALL), 1)[0]["objects"] != rows[0]["objects"]


def test_other_options_give_other_ids_and_masks_do_not(shaded):
    plain, masked, larger = (first(stream(**options), 1)[0] for options in ({}, {"segmentation": True}, {"objects": 5}))
    assert (plain["id"], plain["bbox"]) == (masked["id"], masked["bbox"])
    assert plain["id"] != larger["id"]


def test_no_scene_of_a_build_is_in_the_stream(tiny_dataset, shaded):
    def places(rows):
        return {tuple(thing["position"][:2]) for objects in rows["objects"] for thing in objects}

    streamed = places(stream().take(30))
    assert not any(streamed & places(load_split(tiny_dataset, "all", name)) for name in ("default", "diagnostic"))


def test_rows_keep_to_the_recipe(shaded):
    rows = first(stream(objects="4-5", compare="color,shape,size", hold_out="color+shape", kinds="same"), 60)
    assert {(row["kind"], len(row["objects"])) for row in rows} == {("same", 4), ("same", 5)}
    assert {"+".join(sorted(row["attributes"])) for row in rows} == {"color", "shape", "color+size", "shape+size"}


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"objects": 40}, "leave no room"),
        ({"objects": 5, "compare": "material"}, "there are 2 choices of material"),
        ({"compare": "weight"}, "'weight' is not one of"),
        ({"compare": "color", "hold_out": "color"}, "nothing to train on"),
        ({"compare": "color", "kinds": "different"}, "any third differs"),
        ({"kinds": "larger"}, "not a kind of comparison"),
        ({"unanswerable": 0.6}, "between 0 and 0.5"),
        ({"unanswerable": float("nan")}, "between 0 and 0.5"),
    ],
)
def test_an_impossible_request_is_refused_when_the_stream_is_made(options, reason):
    with pytest.raises(UserError, match=reason):
        stream(**options)


def test_twins_are_adjacent_and_have_one_sentence_and_two_referents(shaded):
    rows = first(stream(twins=True, **SMALL), 12)
    for row, twin in zip(rows[::2], rows[1::2], strict=True):
        assert (row["twin"], twin["twin"], row["expression"]) == (twin["id"], row["id"], twin["expression"])
        assert row["target"] != twin["target"]


@pytest.mark.parametrize("twins", [False, True])
def test_a_row_with_no_referent_is_beside_a_twin_that_differs_in_one_value(shaded, twins):
    rows = first(stream(objects="3-6", unanswerable=0.25, twins=twins), 80)
    statuses = Counter(row["status"] for row in rows)
    assert (statuses["ok"], min(statuses["no match"], statuses["ambiguous"]) >= 7) == (60, True)
    assert {number % 2 for number, row in enumerate(rows) if row["bbox"] is None} == {0, 1}
    for number, row in enumerate(rows):
        twin = rows[number ^ 1]
        if row["status"] == "ok":
            assert list(row_checks.implicit_problems(row)) == []
            assert row["twin"] == (twin["id"] if twins or twin["bbox"] is None else None)
        else:
            assert (row["twin"], row["bbox"], row["target"]) == (twin["id"], None, None)
            assert [t["position"][:2] for t in row["objects"]] == [t["position"][:2] for t in twin["objects"]]
            assert [*row_checks.unanswerable_problems(row), *row_checks.unanswerable_twin_problems(row, twin)] == []


def test_a_sentence_that_always_has_a_pair_becomes_ambiguous(shaded):
    rows = first(stream(objects=3, compare="size", unanswerable=0.5), 8)
    assert Counter(row["status"] for row in rows) == {"ok": 4, "ambiguous": 4}


@pytest.mark.filterwarnings("ignore:__array__ implementation")
def test_pycocotools_decodes_each_mask_to_the_pixels_of_its_object(shaded):
    for row in stream(segmentation=True, unanswerable=0.5).take(4):
        owners = Rendering(shaded[-1]).owners
        for index, thing in enumerate(row["objects"]):
            assert np.array_equal(coco_masks.decode(thing["segmentation"]), owners == index)
            assert coco_masks.toBbox(thing["segmentation"]).tolist() == thing["bbox"]
        assert row["segmentation"] == (row["objects"][row["target"]]["segmentation"] if row["bbox"] else None)


def test_no_image_is_encoded(monkeypatch):
    monkeypatch.setattr(Image.Image, "save", None)
    rows = stream(**SMALL).map(lambda row: {"width": row["image"].width}).filter(lambda row: row["width"])
    assert [row["width"] for row in rows.take(2)] == [480, 480]
    assert first(stream(**SMALL).select_columns(["image"]), 1)[0]["image"].size == (480, 320)
    assert first(stream(**SMALL).with_format("numpy"), 1)[0]["image"].shape == (320, 480, 3)


@pytest.mark.parametrize("change", [lambda rows: rows, lambda rows: rows.map(dict), lambda rows: rows.take(50)])
def test_a_state_resumes_without_rendering_what_it_skips(shaded, change):
    rows, resumed = (change(stream(twins=True, **SMALL)) for _ in range(2))
    reader = iter(rows)
    first(reader, 5)
    resumed.load_state_dict(rows.state_dict())
    expected = first(reader, 3)
    shaded.clear()
    assert first(resumed, 3) == expected
    assert len(shaded) <= 4  # `map` makes the last row again


def test_skipping_renders_nothing(shaded):
    assert numbers(stream(twins=True, **SMALL).skip(10**12).skip(1).take(2)) == [10**12 + 1, 10**12 + 2]
    assert len(shaded) <= 3


@pytest.mark.parametrize("processes", [2, 3, 8])
def test_processes_share_the_rows_and_keep_twins_together(shaded, processes):
    parts = [split_dataset_by_node(stream(twins=True, **SMALL), rank, processes) for rank in range(processes)]
    assert [numbers(first(part, 2)) for part in parts] == [[2 * rank, 2 * rank + 1] for rank in range(processes)]
    assert len(shaded) == 2 * processes


def test_shuffling_repeats_no_row(shaded):
    assert len(set(numbers(stream(**SMALL).shuffle(seed=0, buffer_size=4).take(24)))) == 24


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")
def test_workers_in_several_processes_read_each_row_once(shaded):
    from torch.utils.data import DataLoader

    def read(rows):
        loader = DataLoader(rows, batch_size=2, num_workers=2, collate_fn=numbers, multiprocessing_context="fork")
        return [number for batch in islice(loader, 2) for number in batch]

    rows = stream(twins=True, **SMALL).skip(4)
    assert sorted(n for rank in range(2) for n in read(split_dataset_by_node(rows, rank, 2))) == list(range(4, 12))
    assert read(rows.take(4)) == [4, 5, 6, 7]


def test_accelerate_gives_each_process_its_own_rows(shaded):
    from accelerate.data_loader import prepare_data_loader
    from torch.utils.data import DataLoader

    def read(rank):
        loader = DataLoader(stream(**SMALL), batch_size=2, collate_fn=numbers)
        return next(iter(prepare_data_loader(loader, num_processes=2, process_index=rank, dispatch_batches=False)))

    assert [read(0), read(1)] == [[0, 2], [1, 3]]


def test_a_scene_has_every_row_that_the_recipe_allows_and_a_text_for_its_objects(shaded):
    rows = stream(objects="3-6", hold_out="color+shape")
    for number, own in enumerate(rows.take(8)):
        scene = rows.scene(number)
        assert (scene.rows[0], len(scene.rows) >= 2) == (own, True)
        asked = {(row["kind"], frozenset(row["attributes"]), row["side"]) for row in scene.rows}
        assert len(asked) == len({row["id"] for row in scene.rows}) == len(scene.rows)
        assert not any(attributes >= {"color", "shape"} for _, attributes, _ in asked)
        assert [problem for row in scene.rows for problem in row_checks.implicit_problems(row)] == []
        for index in range(len(scene.objects)):
            text = scene.plain_text(index)
            assert text is None or solve_described(text, scene.objects) == index
        assert scene.plain_text(own["target"])
