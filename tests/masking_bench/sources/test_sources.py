import functools
import http.server
import json
import threading
from importlib import resources

import datasets
import pytest

from clevr_implicit_builder.build import build_dataset
from clevr_implicit_builder.storage.dataset import load_split
from masking_bench import Grid, build_benchmark
from masking_bench.sources import hub_datasets
from vl_common.errors import UserError
from vl_common.images import load_image


@pytest.fixture
def table(photo):
    columns = {
        "picture": [photo(seed) for seed in range(12)],
        "caption": [f"number {seed}" for seed in range(12)],
        "objects": [{"bbox": [[4, 4, 20, 30]]}] * 12,
    }
    return datasets.Dataset.from_dict(columns).cast_column("picture", datasets.Image())


def ids(listing):
    return [file.image_id for file in listing.files]


def test_sub_folders_are_sources_and_clutter_is_passed_over(photos, listed):
    (photos / "._a.png").write_bytes(b"resource fork")
    (photos / "embeddings.parquet").write_text("about the photos")
    (photos / "notes.txt").write_text("not an image")
    (photos / "pets" / "loop").symlink_to(photos)
    build_benchmark(photos, photos / "built", Grid(block_sizes=[8]))
    assert [(file.image_id, file.source) for file in listed(photos).files] == [
        ("pets/c.png", "pets"),
        ("pets/old/d.png", "pets"),
        ("a.png", "photos"),
        ("b.png", "photos"),
    ]
    assert [file.source for file in listed(photos, sample=1).files] == ["pets", "photos"]


def test_metadata_is_relative_to_its_own_folder(photos, listed, capsys):
    (photos / "pets" / "metadata.csv").write_text("file_name,caption,licence\nold\\d.png,A dog,CC0\ngone.png,A cat,CC0")
    found = {file.image_id: file.annotations for file in listed(photos).files}
    assert (found["pets/old/d.png"].references, found["pets/old/d.png"].license) == (["A dog"], "CC0")
    assert not found["a.png"].references
    assert "named in pets/metadata.csv are absent: gone.png" in capsys.readouterr().err


def test_a_file_name_matches_across_unicode_forms_and_kinds_of_space(tmp_path, photo, listed):
    photo().save(tmp_path / "cafe\u0301 table.png")
    (tmp_path / "metadata.csv").write_text("file_name,caption\ncaf\xe9\xa0table.png,A table", "utf-8")
    assert listed(tmp_path).files[0].annotations.references == ["A table"]


def test_the_shared_photos_have_references_and_licences(shared_data, listed):
    files = listed(shared_data / "photos").files
    assert len(files) == 33
    assert all(len(file.annotations.references) >= 5 and file.annotations.license for file in files)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("csv", 'file_name,caption\na.png,"Café, open"\na.png,Two\n'.encode("utf-8-sig")),
        ("csv", "sep=;\r\nFile Name;Caption 1;Caption 2\r\n\r\n./a.png;Café, open;Two\r\n;;\r\n".encode("cp1252")),
        ("csv", "My photos\nfile_name\tcaptions\na.png\t['Café, open', 'Two']\n".encode("utf-16")),
        ("csv", 'caption,caption,image\r"Café, open",Two,a.png'.encode()),
        ("jsonl", '{"file_name": "a.png", "captions": ["Café, open ", "Two"]}\r\n\r\n'.encode("utf-16")),
        (
            "jsonl",
            json.dumps([{"file_name": "a.png", "text": text} for text in ("Café, open", "Two")], indent=2).encode(),
        ),
    ],
)
def test_metadata_reads_the_same_however_it_was_saved(folder, found, name, content):
    assert found(folder(["a.png"], {f"metadata.{name}": content}))["a.png"].references == ["Café, open", "Two"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("csv", "name,caption\na.png,x", "no file_name column"),
        ("csv", "file_name,caption\na.png,one, two", "line 2 has more cells"),
        ("csv", 'file_name,caption\na.png,"one\nb.png,two', "not valid CSV"),
        ("jsonl", '{"file_name": "a.png"}\n{"file_name": ', "line 2 is not valid JSON"),
        ("jsonl", '{"caption": "x"}', "line 1 has no file_name"),
        ("jsonl", '{"file_name": "a.png", "boxes": [[1, 2, 3]]}', "four numbers"),
    ],
)
def test_bad_metadata_names_its_line(folder, found, name, content, message):
    with pytest.raises(UserError, match=message):
        found(folder(["a.png"], {f"metadata.{name}": content}))


def test_no_source_means_scikit_image_photographs(listed):
    files = listed(None).files
    assert len(files) == 5
    assert all(min(load_image(file.path).size) >= 256 and file.annotations.license for file in files)


def test_a_dataset_sample_is_seeded_and_alike_in_every_form(table, tmp_path, listed, photo):
    def captions(source, **options):
        return sorted(file.annotations.references[0] for file in listed(source, **options).files)

    table.save_to_disk(tmp_path / "saved")
    table.to_parquet(tmp_path / "parquet" / "data" / "test-0.parquet")
    sample = captions(table, sample=4)
    assert len(sample) == 4
    for path in ("saved", "parquet", "parquet/data/test-0.parquet"):
        assert captions(tmp_path / path, sample=4) == sample
    assert captions(table, sample=4, seed=1) != sample
    assert set(captions(table, sample=6)) > set(sample)
    for file in listed(table, sample=4).files:
        assert load_image(file.path).tobytes() == photo(int(file.annotations.references[0].split()[1])).tobytes()


def test_a_hub_dataset_is_streamed_and_sampled_by_seed(table, listed, monkeypatch):
    def load_dataset(name, config, streaming):
        assert (name, streaming) == ("owner/pictures", True)
        return {"train": None, "test": table.to_iterable_dataset(num_shards=3)}

    monkeypatch.setattr(hub_datasets.datasets, "load_dataset", load_dataset)
    monkeypatch.setattr("masking_bench.sources.dispatch.hf_hub_download", lambda *_, **__: "absent/manifest.json")
    first, again, other = (
        [file.annotations.references for file in listed("owner/pictures", seed, sample=4).files] for seed in (0, 0, 1)
    )
    assert len(first) == 4
    assert first == again != other
    with pytest.raises(UserError, match="no split 'dev'; choose from train, test"):
        listed("owner/pictures", split="dev")


def test_a_datasets_boxes_need_a_declared_format(table, listed, capsys):
    assert not listed(table, sample=1).files[0].annotations.boxes
    assert "`box_format`" in capsys.readouterr().err
    assert listed(table, sample=1, box_format="xyxy").files[0].annotations.boxes == [[4, 4, 16, 26]]


def test_a_recipe_downloads_links_and_replaces_dead_ones(photos, table, tmp_path, listed):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=photos)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        links = [f"http://127.0.0.1:{server.server_port}/{name}.png" for name in "xyabz"]
        datasets.Dataset.from_dict({"link": links, "alt": list("xyabz")}).save_to_disk(tmp_path / "links")
        table.save_to_disk(tmp_path / "saved")
        sources = [
            {"name": "web", "dataset": "links", "url_column": "link", "caption_column": "alt"},
            {"name": "disk", "dataset": "saved"},
        ]
        recipe = {"format": "source recipe", "format_version": 1, "sample": 2, "sources": sources}
        (tmp_path / "recipe.json").write_text(json.dumps(recipe))
        listing = listed(tmp_path / "recipe.json")
        server.shutdown()
    assert [file.source for file in listing.files] == ["web", "web", "disk", "disk"]
    assert sorted(file.annotations.references for file in listing.files[:2]) == [["a"], ["b"]]
    assert listing.skipped
    assert all("404" in reason for reason in listing.skipped.values())


def test_the_papers_recipe_takes_ten_from_each_of_six_sources(listed, monkeypatch, photo):
    links = dict.fromkeys(["url", "url_png"], ["link"] * 11)
    rows = datasets.Dataset.from_dict({"image": [photo()] * 11, "answer": [["x"]] * 11, **links})
    monkeypatch.setattr(
        hub_datasets, "_load", lambda *_: dict.fromkeys(["train", "val", "test"], rows.to_iterable_dataset())
    )
    monkeypatch.setattr(
        hub_datasets, "_download", lambda *_: (resources.files("skimage") / "data/rocket.jpg").read_bytes()
    )
    listing = listed("paper-sources")
    assert len(set(ids(listing))) == 60
    assert len({file.source for file in listing.files}) == 6


def test_an_absent_or_empty_folder_is_named(tmp_path, listed):
    with pytest.raises(UserError, match="nowhere does not exist"):
        listed(tmp_path / "nowhere")
    with pytest.raises(UserError, match="found no images"):
        listed(tmp_path)


@pytest.mark.parametrize("source", ["saved", "parquet", "parquet/data/test-0.parquet", "parquet/set[1].parquet"])
def test_a_datasets_path_is_never_a_pattern(table, tmp_path, listed, source):
    for folder, rows in (("study [v2]", table), ("study v", table.select([0]))):
        rows.save_to_disk(tmp_path / folder / "saved")
        rows.to_parquet(tmp_path / folder / "parquet" / "data" / "test-0.parquet")
    if "[1]" in source:
        table.to_parquet(tmp_path / "study [v2]" / source)
        table.select([0]).to_parquet(tmp_path / "study [v2]" / "parquet" / "set1.parquet")
    assert len(listed(tmp_path / "study [v2]" / source).files) == 12


def test_a_datasets_class_labels_name_its_objects(photo, found):
    objects = {"bbox": datasets.List(datasets.List(datasets.Value("float32")))}
    objects["category"] = datasets.List(datasets.ClassLabel(names=["cat", "dog"]))
    rows = datasets.Dataset.from_dict(
        {"image": [photo()], "objects": [{"bbox": [[0.25, 0.5, 0.5, 0.25]], "category": [1]}]},
        datasets.Features({"image": datasets.Image(), "objects": objects}),
    )
    (image,) = found(rows, box_format="xywh-1").values()
    assert (image.boxes, image.categories, image.source_categories) == ([[16, 24, 32, 12]], ["dog"], ("cat", "dog"))
    assert not found(rows, box_format="xywh")["dataset/0"].boxes


def test_a_datasets_unread_column_is_named_and_can_be_chosen(table, found, capsys):
    rows = table.rename_column("caption", "prompt").select([3])
    assert not found(rows)["dataset/0"].references
    assert "column(s) not read: prompt" in capsys.readouterr().err
    assert found(rows, caption_column="prompt")["dataset/0"].references == ["number 3"]


def test_an_option_that_a_dataset_cannot_obey_is_explained(table, listed, capsys):
    assert len(listed(table.remove_columns("objects"), split="test", config="big", box_format="xyxy").files) == 12
    said = capsys.readouterr().err
    assert all(f"`{option}` has no effect" in said for option in ("split", "config", "box_format"))


def test_a_recipe_and_the_shipped_photographs_explain_unused_options(table, tmp_path, listed, capsys):
    table.save_to_disk(tmp_path / "saved")
    recipe = {"format": "source recipe", "format_version": 1, "sources": [{"name": "disk", "dataset": "saved"}]}
    (tmp_path / "captions.json").write_text(json.dumps(recipe))
    for source in (tmp_path / "captions.json", None):
        listed(source, split="test", config="big", image_column="picture", box_format="xywh")
        assert capsys.readouterr().err.count("has no effect") == 4


def test_a_split_is_found_in_any_letter_case(table, listed):
    splits = datasets.DatasetDict({"train": table.select([0]), "testA": table.select([1, 2])})
    assert [len(listed(splits, split=name).files) for name in ("TRAIN", "testa", "All")] == [1, 2, 3]


def test_config_chooses_a_clevr_implicit_datasets_scenes(tiny_dataset, found, capsys):
    hard = found(tiny_dataset, config="hard", box_format="xyxy")
    assert "`box_format` has no effect" in capsys.readouterr().err
    assert set(hard) == set(load_split(tiny_dataset, "test", "hard")["image_id"]) != set(found(tiny_dataset))
    assert all(len(scene.objects) == len(scene.boxes) > 2 for scene in hard.values())
    with pytest.raises(UserError, match="no config 'harder'"):
        found(tiny_dataset, config="harder")


@pytest.mark.slow
def test_a_dataset_built_from_photographs_keeps_their_categories(shared_data, tmp_path, found):
    build_dataset(tmp_path / "study [v2]", source=shared_data / "coco")
    built, source = found(tmp_path / "study [v2]", split="all", sample=100), found(shared_data / "coco")
    assert len(built) == 75
    assert all(image.license and not image.objects for image in built.values())
    complete = {name[-12:]: image for name, image in built.items() if image.source_categories}
    assert len(complete) > 60
    for name, image in complete.items():
        assert set(image.categories) == set(source[f"val2017/{name}.jpg"].categories)
