"""The pretrained preset, on a tiny ResNet and a tiny BERT, and once on the real models."""

import shutil
from dataclasses import replace

import pytest
import torch
import transformers as hf
from safetensors.torch import load_file
from saved_models import check_answers_as_its_stages

from clevr_implicit_builder.scenes.schema import CLEVR
from clevr_implicit_builder.storage.dataset import load_split
from tie_models import TiePipeline, train_tie
from tie_models.data.examples import Examples, SplitWithDetections
from tie_models.loading.stages import load_stage
from tie_models.modeling.tokens import BOX, from_pixels, overlaps
from tie_models.presets import SMOKE
from tie_models.training import loop
from tie_models.training.tasks.initial import use_pretrained_words
from tie_models.training.tasks.regions import SCENE_LABELS, with_detected_labels
from tie_models.training.vocabulary import build_tokenizer, value_words
from vl_common.errors import UserError

from tiny_models import bert, save

pytestmark = pytest.mark.slow

STAGES = ("detector", "cloze", "mdetr-tie", "vltvg-implicit")


def resnet():
    return hf.ResNetModel(hf.ResNetConfig(embedding_size=4, hidden_sizes=[8] * 3, depths=[1] * 3)), []


@pytest.fixture(scope="module")
def preset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pretrained")
    sources = {"detector_backbone": save(resnet, folder / "resnet"), "word_embeddings": save(bert, folder / "bert")}
    return replace(SMOKE, small=replace(SMOKE.small, **sources), rule_prompts=True, grounders=STAGES[2:])


@pytest.fixture(scope="module")
def run(preset, tiny_dataset, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pretrained-run") / "run"
    train_tie(tiny_dataset, folder, preset=preset)
    return folder


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


def test_blanking_the_scenes_labels_changes_no_weight(preset, run, tiny_dataset, tmp_path):
    for split in ("train", "validation"):
        blank = load_split(tiny_dataset, split).map(lambda row: {"objects": [], "target": -1, "partner": -1})
        blank.to_parquet(tmp_path / "blank" / f"{split}.parquet")
    for stage in STAGES:
        train_tie(tmp_path / "blank", tmp_path / "run", preset=preset, stage=stage)
        assert weights(tmp_path / "run" / stage) == weights(run / stage)


def test_a_killed_detector_resumes_from_its_cached_features(preset, run, tiny_dataset, tmp_path, monkeypatch):
    def dies(path, model, optimizer, progress, save=loop.save_state):
        save(path, model, optimizer, progress)
        if progress["step"] == 3:
            raise KeyboardInterrupt

    copy = shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("detector"))
    monkeypatch.setattr("tie_models.modeling.regions.RegionDetector.grid", pytest.fail)
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(loop, "save_state", dies)
    with pytest.raises(KeyboardInterrupt):
        train_tie(tiny_dataset, copy, preset=preset, stage="detector")
    train_tie(tiny_dataset, copy, preset=preset, stage="detector")
    assert weights(copy / "detector") == weights(run / "detector")


@pytest.mark.parametrize("rate", [0, 1e-3])
def test_the_backbone_trains_only_at_a_rate_above_zero(preset, tiny_dataset, tmp_path, rate):
    train_tie(tiny_dataset, tmp_path, preset=preset, stage="detector", settings={"small.backbone_rate": rate})
    name = "embedder.embedder.convolution.weight"
    before = load_file(f"{preset.small.detector_backbone}/model.safetensors")[name]
    after = load_file(tmp_path / "detector" / "model.safetensors")[f"backbone.resnet.{name}"]
    assert torch.equal(before, after) == (tmp_path / "cache").exists() == (rate == 0)


def test_a_pushed_run_loads_in_the_pipeline_without_its_cache(hub, run, tiny_dataset):
    from hub_cards import push

    push(run, "owner/name")
    assert not [name for name in hub.repos["model", "owner/name"].files if "features" in name]
    row = load_split(tiny_dataset, "test")[0]
    result = TiePipeline.from_pretrained("owner/name")(row["image"], row["expression"])
    assert (result.prompt, "[MASK]" in result.explicit, len(result.bbox)) == (row["prompt"], False, 4)


def test_its_one_model_answers_as_its_stages_do(run, tiny_dataset):
    check_answers_as_its_stages(run, list(load_split(tiny_dataset, "test"))[:2])


def test_no_file_of_a_run_names_the_folders_of_its_local_models(run, tmp_path_factory):
    root = str(tmp_path_factory.getbasetemp()).encode()
    assert [path for path in run.rglob("[!.]*") if path.is_file() and root in path.read_bytes()] == []


def test_other_weights_under_the_same_name_are_other_work(preset, run, tiny_dataset, tmp_path):
    def resume(folder):
        train_tie(
            tiny_dataset,
            run,
            preset=replace(preset, small=replace(preset.small, word_embeddings=folder)),
            stage="cloze",
        )

    resume(str(shutil.copytree(preset.small.word_embeddings, tmp_path / "moved" / "bert")))
    with pytest.raises(UserError, match=r"the files of small\.word_embeddings"):
        resume(save(bert, tmp_path / "bert", spread=0.5))


def test_with_true_detections_the_words_give_the_true_partner(tiny_dataset):
    true = Examples(load_split(tiny_dataset, "train"))
    tokens = {}
    for row in true.rows:
        values = [[word in thing.values() for word in value_words(CLEVR)] for thing in row["objects"]]
        boxes = from_pixels([thing["bbox"] for thing in row["objects"]], (480, 320))
        tokens[row["image_id"]] = torch.cat([torch.tensor(values), boxes, torch.ones(len(boxes), 1)], 1)
    bare = Examples(load_split(tiny_dataset, "train").remove_columns(SCENE_LABELS), CLEVR)
    found = with_detected_labels(SplitWithDetections(bare, tokens)).examples
    assert (found.column("target"), found.column("partner")) == (true.column("target"), true.column("partner"))


def test_word_embeddings_keep_the_pretrained_angles(preset):
    tokenizer, words = build_tokenizer(), torch.nn.Embedding(20, 64)
    use_pretrained_words(words, tokenizer, preset.small.word_embeddings)
    source = hf.AutoModel.from_pretrained(preset.small.word_embeddings).get_input_embeddings().weight
    pieces = hf.AutoTokenizer.from_pretrained(preset.small.word_embeddings)(
        tokenizer.convert_ids_to_tokens(range(20)), add_special_tokens=False
    )["input_ids"]
    theirs = torch.stack([source[ids].mean(0) for ids in pieces])
    angles = [torch.cosine_similarity(each[:, None], each, -1) for each in (words.weight, theirs - theirs.mean(0))]
    torch.testing.assert_close(*angles, atol=1e-4, rtol=0)


def test_a_backbone_that_is_no_resnet_is_refused_before_any_training(preset, tiny_dataset, tmp_path):
    with pytest.raises(UserError, match="must name a ResNet"):
        train_tie(
            tiny_dataset, tmp_path / "run", preset=preset, settings={"small.backbone": preset.small.word_embeddings}
        )
    assert not (tmp_path / "run").exists()


@pytest.mark.network
def test_the_real_models_train_at_a_small_budget_and_find_objects_in_new_scenes(tiny_dataset, tmp_path):
    settings = {"rule_prompts": True, "steps": 2, "small.detector.steps": 120, "small.detector.batch_size": 4}
    results = train_tie(tiny_dataset, tmp_path, preset="pretrained", settings=settings, workers=1)
    assert "grounding/vltvg/tie" in results["scores"]
    detector, found = load_stage(tmp_path, "detector"), []
    for row in load_split(tiny_dataset, "test"):
        boxes = from_pixels([thing["bbox"] for thing in row["objects"]], row["image"].size)
        found += (overlaps(boxes[:, None], detector.detect(row["image"])[:, BOX])[0].amax(1) >= 0.5).tolist()
    assert sum(found) / len(found) > 0.5
