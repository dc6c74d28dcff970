import io
import shutil
from collections import Counter
from dataclasses import replace
from itertools import combinations, product

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from labelled_folders import CHESS, write_yolo
from PIL import ImageEnhance

from clevr_implicit_builder import build_dataset, load_split, load_splits, merge_shards, verify_dataset
from clevr_implicit_builder.checks.baselines import Baselines
from clevr_implicit_builder.checks.row_checks import twin_problems
from clevr_implicit_builder.cli import main
from clevr_implicit_builder.expressions.recipe import NO_LIMITS, Recipe
from clevr_implicit_builder.scenes.vocabulary import ATTRIBUTES, VALUES
from clevr_implicit_builder.sources.construction import (
    Schedule,
    allowed_cases,
    possible_cases,
    twin_objects,
    twin_scenes,
)
from clevr_implicit_builder.storage.dataset import DATASET, annotations, parquet_rows
from vl_common.errors import UserError
from vl_common.images import load_image
from vl_common.seeds import Stream

CASES = possible_cases(NO_LIMITS, "diagnostic")
TWINS_FILE = "data/diagnostic/test-00000.parquet"


def pairs(objects, case):
    return [
        {i, j}
        for i, j in combinations(range(len(objects)), 2)
        if all((objects[i][name] == objects[j][name]) == (case.kind == "same") for name in case.attributes)
    ]


def with_one_change(objects):
    for index, name in product(range(len(objects)), ATTRIBUTES):
        for value in VALUES[name]:
            yield [*objects[:index], replace(objects[index], **{name: value}), *objects[index + 1 :]]


def test_every_possible_case_has_twins_with_the_fewest_changes():
    for case in CASES:
        first, second = twins = twin_objects(case, Stream(*case))
        assert [pairs(each.objects, case) for each in twins] == [[{each.target, each.partner}] for each in twins]
        assert (len(first.objects), first.target != second.target) == (case.objects, True)
        changes = sum(a[name] != b[name] for a, b in zip(first.objects, second.objects, strict=True) for name in VALUES)
        assert changes in (1, 2)
        for each in twins if changes == 2 else ():
            found = (pairs(changed, case) for changed in with_one_change(each.objects))
            assert all(len(some) != 1 or some == [{each.target, each.partner}] for some in found)


def test_the_cases_that_are_called_impossible_are_so():
    # A scene with one pair still has just one when another object is taken out, so the smallest size settles it.
    smallest = {case[:2]: case for case in reversed(allowed_cases(NO_LIMITS)) if case.why_impossible()}
    assert sorted(case.objects for case in smallest.values()) == [3, 3, 3, 3, 4, 4, 5, 6, 8, 8, 10]
    for case in (case for case in smallest.values() if case.objects <= 6):
        looks = [dict(zip(case.attributes, each, strict=True)) for each in product(*map(VALUES.get, case.attributes))]
        assert all(len(pairs(objects, case)) != 1 for objects in product(looks, repeat=case.objects))


def test_twins_are_balanced_and_the_kind_says_nothing_of_the_size():
    schedule = Schedule(CASES, NO_LIMITS, seed=0)
    planned = [schedule[number] for number in range(960)]
    assert set(Counter((case.kind, case.objects) for case, _ in planned[:160]).values()) == {10}
    assert set(Counter(side for _, side in planned[:160]).values()) <= {39, 40, 41}
    assert set(planned) == set(product(CASES, ("left", "right", "front", "behind")))


@pytest.mark.slow
def test_no_baseline_gets_both_twins():
    def rows(purpose):
        return [annotated.rows()[0] for annotated, _ in twin_scenes(0, range(192), NO_LIMITS, purpose)]

    hits = Baselines(rows("fitting")).hits(rows("diagnostic"))
    for name in hits[0]:
        assert sum(a[name] * b[name] for a, b in zip(hits[::2], hits[1::2], strict=True)) / 96 < 0.05, name


def test_twins_have_their_own_images_and_the_card_lists_what_cannot_exist(tiny_dataset):
    rows = load_split(tiny_dataset, "test", "diagnostic")
    assert rows.column_names == [*load_split(tiny_dataset, "test").column_names, "twin"]
    assert (rows["twin"][::2], len(set(rows["image_id"]))) == (rows["id"][1::2], 8)
    card = (tiny_dataset / "README.md").read_text("utf-8")
    assert "| different color | – | – | – | – | – | – | – | – | if two objects differ in color" in card


def relit(row, _twin):
    ImageEnhance.Brightness(load_image(row["image"]["bytes"])).enhance(1.05).save(buffer := io.BytesIO(), "PNG")
    row["image"]["bytes"] = buffer.getvalue()


def with_another_change(row, _twin):
    bystander = next(t for i, t in enumerate(row["objects"]) if i not in (row["target"], row["partner"]))
    for name in ATTRIBUTES:
        bystander[name] = next(value for value in VALUES[name] if value != bystander[name])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (relit, "other lamps"),
        (with_another_change, "more than it must"),
        (lambda row, twin: row.update(image=twin["image"]), "does not show"),
        (lambda row, twin: row.update(target=twin["target"]), "the same referent"),
        (lambda row, twin: row.update(expression="The one"), "'expression' is"),
        (lambda row, twin: row["objects"][0].update(position=[0, 0, 0.35]), "do not stand where"),
    ],
)
def test_twins_that_differ_in_anything_else_are_noticed(tiny_dataset, spoil, message):
    row, twin, *_ = parquet_rows(tiny_dataset / TWINS_FILE)
    spoil(row, twin)
    assert any(message in problem for problem in twin_problems(row, twin))


def test_two_changes_are_noticed_where_one_would_do():
    annotated = [each for each, _ in twin_scenes(0, range(2), Recipe.parse(3, "color"))]
    row, twin = (each.rows()[0] for each in annotated)
    used = {thing["color"] for thing in row["objects"]}
    (bystander,) = (t for i, t in enumerate(twin["objects"]) if i not in (twin["target"], twin["partner"]))
    bystander["color"] = min(set(VALUES["color"]) - used)
    assert "where one would give another referent" in next(twin_problems(row, twin))


def test_verify_notices_a_missing_twin(tiny_dataset, tmp_path):
    folder = shutil.copytree(tiny_dataset, tmp_path / "out")
    table = pq.read_table(folder / TWINS_FILE)
    pq.write_table(pa.Table.from_pylist(table.to_pylist()[1:], table.schema), folder / TWINS_FILE)
    assert f"diagnostic, {table['id'][1]}: its twin is missing" in verify_dataset(folder).problems


@pytest.mark.slow
def test_a_recipe_holds_in_every_config_and_its_shards_merge(tmp_path):
    recipe = {"objects": "4-5", "compare": "Shape, color,size", "hold_out": "color+shape"}
    sizes = {"images": 20, "configs": "all", "hard_rows": 4, "diagnostic_rows": 4}
    for index in range(2):
        build_dataset(tmp_path / f"shard-{index}", shard=f"{index}/2", **recipe, **sizes)
    manifest = merge_shards([tmp_path / "shard-0", tmp_path / "shard-1"], tmp_path / "out")
    assert manifest["fingerprint"] == build_dataset(tmp_path / "whole", images=20, **recipe)["fingerprint"]
    assert manifest["settings"]["recipe"]["hold_out"] == [["color", "shape"]]
    assert "| `--objects` | 4-5 |" in (tmp_path / "out/README.md").read_text("utf-8")
    for config in ("default", "hard", "diagnostic", "unanswerable", "paraphrased"):
        for split, rows in load_splits(tmp_path / "out", config).items():
            compared = [set(row["attributes"]) for row in annotations(rows)]
            assert {len(objects) for objects in rows["objects"]} <= {4, 5}
            assert not any("material" in names for names in compared)
            assert split == "test" or not any(names >= {"color", "shape"} for names in compared)
    assert not any("same material" in text for text in load_split(tmp_path / "out", "all", "explicit")["expression"])
    assert [sorted(names) for names in load_split(tmp_path / "out", "test")["attributes"]].count(
        ["color", "shape"]
    ) == 2
    assert verify_dataset(tmp_path / "out").problems == []

    manifest["settings"]["recipe"]["objects"] = [6, 7]
    (tmp_path / "out/manifest.json").write_text(DATASET.dumps(manifest))
    assert "recipe does not allow it" in verify_dataset(tmp_path / "out").problems[0]


def test_a_recipe_drops_the_rows_of_photographs_that_it_does_not_allow(tmp_path):
    source = write_yolo(tmp_path / "source")
    build_dataset(tmp_path / "out", source=source, hold_out="color", **CHESS)
    assert list(load_splits(tmp_path / "out")) == ["test"]
    with pytest.raises(UserError, match="no row of the source is within"):
        build_dataset(tmp_path / "none", source=source, objects=9, **CHESS)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("--objects 2-5", "--objects must be 3 or more"),
        ("--objects 8-4", "a rising range"),
        ("--objects 40", "leave no room"),
        ("--objects 5 --compare material", "there are 2 choices of material"),
        ("--objects 10 --compare color --configs diagnostic", "more than 9 objects hold a second pair"),
        ("--compare weight", "'weight' is not one of color, shape"),
        ("--hold-out red+cube", "--hold-out takes attributes"),
        ("--compare color --hold-out color", "leaves nothing to train on"),
        ("--compare color --hold-out color+shape", "keeps out of every split"),
        ("--configs diagnostic --diagnostic-rows 7", "--diagnostic-rows must be even"),
    ],
)
def test_an_impossible_request_is_refused_with_its_reason(tmp_path, command, arguments, reason):
    status, _, errors = command(main, "build", "--out", tmp_path / "out", *arguments.split())
    assert (status, list(tmp_path.iterdir())) == (2, [])
    assert reason in errors
