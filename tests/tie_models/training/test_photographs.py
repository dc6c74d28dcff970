"""TIE in a world that is not CLEVR's."""

import json

import pytest
import torch
from labelled_folders import write_picture
from PIL import Image

from clevr_implicit_builder.build import build_dataset
from clevr_implicit_builder.checks.solver import solve_implicit
from clevr_implicit_builder.scenes.schema import Group, Schema
from clevr_implicit_builder.storage.dataset import read_schema
from tie_models import TiePipeline
from tie_models.cli import main
from tie_models.data.examples import Examples, LabelledImages
from tie_models.data.synthetic_scenes import synthetic_split
from tie_models.data.training_splits import Splits
from tie_models.loading.stages import rule_designer
from tie_models.modeling.tokens import to_pixels
from tie_models.predictor.matching import solve
from tie_models.scoreboard.measures.metrics import box_hits
from tie_models.training.tasks.augment import moved, renamed
from tie_models.training.vocabulary import STOP_WORDS, build_tokenizer, check_words, value_words
from vl_common.errors import UserError
from vl_common.seeds import Stream

CLASSES = [f"{color}-{kind}" for color in ("black", "white") for kind in ("rook", "pawn", "king")]
STREET = Schema(
    {"type": ("car", "fire truck", "dog", "cat"), "fur color": ("dark red", "red")},
    (
        Group("vehicles", ("type",), {"type": ("car", "fire truck")}),
        Group("fire trucks", ("fur color",), {"type": ("fire truck",)}),
    ),
)


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    """It has no validation split. Some photographs have too few objects for a row, and some none."""
    root, stream = tmp_path_factory.mktemp("board") / "study [v2]", Stream("board")
    for number in range(30):
        split = root / "source" / ("train" if number < 24 else "test")
        write_picture(split / "images" / f"{number}.jpg", (320 + number, 200))
        lines = [f"{stream.below(6)} {0.1 + 0.13 * place} 0.5 0.08 0.2" for place in range(number % 7)]
        (split / "labels").mkdir(exist_ok=True)
        (split / "labels" / f"{number}.txt").write_text("\n".join(lines))
    (root / "source" / "data.yaml").write_text(f"names: {CLASSES}")
    build_dataset(root / "data", source=root / "source", attributes=["color", "type"], noun="piece")
    return root / "data"


@pytest.mark.slow
def test_photographs_train_score_and_predict_with_no_preset_named(board, command):
    out = board.with_name("run [1]")
    status, output, errors = command(
        main, "train", "--data", board, "--out", out, "--steps", 2, "--set", "small.dealt_rows=40", "--workers", 1
    )
    assert status == 0, errors
    assert "photographs with changed settings" in output
    assert "92.19" not in output  # the paper's figure for CLEVR
    assert json.loads((out / "manifest.json").read_text())["settings"]["preset"]["cloze"]["steps"] == 2
    scores = json.loads((out / "results/test/results.json").read_text())["scores"]
    assert {"grounding/mdetr/tie", "grounding/mdetr/implicit", "grounding/solver"} <= set(scores)
    row = Splits(board, "default").expressions("test")[0]
    result = TiePipeline.from_pretrained(out)(row["image"].resize((2048, 1280)), row["expression"])
    assert result.prompt == row["prompt"]
    assert set(result.explicit.split()) - set(row["prompt"].split()) <= set(value_words(read_schema(board)))


def test_the_papers_experiments_and_the_photographs_preset_refuse_other_data(board, tiny_dataset, tmp_path, command):
    assert "use `tie train`" in command(main, "reproduce", "--data", board, "--out", tmp_path / "run")[2]
    options = "--data", tiny_dataset, "--out", tmp_path / "run", "--preset", "photographs"
    assert "is for a dataset of photographs" in command(main, "train", *options)[2]
    assert not (tmp_path / "run").exists()


def test_no_held_out_photograph_is_trained_on(board):
    splits = Splits(board, "default")
    train, held_out = (set(splits.photographs(split)["image_id"]) for split in ("train", "validation"))
    assert (len(train | held_out), train & held_out) == (24, set())
    assert set(splits.expressions("train")["image_id"]) <= train
    assert set() < set(splits.expressions("validation")["image_id"]) <= held_out


def test_made_up_rows_are_true_and_their_tokens_solve_them(board):
    splits, schema = Splits(board, "default"), read_schema(board)
    photographs, real = LabelledImages(splits.photographs("train"), schema), Examples(splits.expressions("train"))
    synthetic, solved = synthetic_split(photographs, real, 100, bool, 0), 0
    for number, row in enumerate(synthetic.rows):
        assert solve_implicit(row["expression"], row["objects"], schema.stored()).target == row["target"]
        assert rule_designer(schema)([row["expression"]]) == [row["prompt"]]
        box = solve(row["expression"], synthetic.objects[row["image_id"]], schema)
        solved += box_hits(to_pixels(box, synthetic.size(number)), row["bbox"])
    assert len(synthetic.rows) == 100
    assert solved >= 95  # a token is misread now and then, on purpose


def test_a_value_of_several_words_is_one_token_and_a_noun_is_its_value():
    text = "The left one of the only two fire trucks with the same dark red fur color"
    tokenizer = build_tokenizer([text], STOP_WORDS, schema=STREET)
    assert tokenizer.tokenize(text) == ["left", "fire_truck", "same", "dark_red", "fur", "color"]


def test_renaming_keeps_each_value_under_its_noun():
    torch.manual_seed(0)
    drawn = {tuple(renamed(torch.zeros(1, 1, 11), STREET)[1][:4].tolist()) for _ in range(40)}
    assert drawn == {(0, 1, 2, 3), (1, 0, 2, 3), (0, 1, 3, 2), (1, 0, 3, 2)}


@pytest.mark.parametrize("values", [{"a": ("yes", "no"), "b": ("yes", "no")}, {"a": ("left", "up")}])
def test_a_word_with_two_meanings_is_refused(values):
    with pytest.raises(UserError, match="and also a"):
        check_words(Schema(values, (Group("things", ("a",)),)))


def test_a_moved_image_keeps_its_objects_under_their_boxes():
    torch.manual_seed(0)
    image = Image.new("RGB", (100, 50))
    image.paste("red", (2, 10, 12, 20))
    for _ in range(20):
        changed, (box,) = moved(image, torch.tensor([[0.07, 0.3, 0.1, 0.2]]))
        left, top, right, bottom = changed.getbbox()
        assert to_pixels(box, image.size) == pytest.approx([left, top, right - left, bottom - top], abs=0.01)
