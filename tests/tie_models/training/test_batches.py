import torch

from clevr_implicit_builder.expressions.recipe import Recipe
from clevr_implicit_builder.scenes.schema import CLEVR
from clevr_implicit_builder.storage.dataset import StoredImages, load_split
from tie_models.data.decoded_images import DecodedImages
from tie_models.data.examples import Examples
from tie_models.modeling.tokens import BOX, GEOMETRY, SCORE
from tie_models.presets import SMOKE
from tie_models.training.loop import batch_numbers
from tie_models.training.tasks.augment import mirrored, mirrored_text, renamed
from tie_models.training.tasks.detector import detector_task
from tie_models.training.tasks.prompt import prompt_task
from tie_models.training.vocabulary import value_words

VALUE_WORDS = value_words(CLEVR)
FEATURES = len(VALUE_WORDS) + GEOMETRY


def test_each_epoch_holds_every_example_once():
    numbers = torch.cat([batch_numbers(0, step, 4, 10) for step in range(5)]).tolist()
    assert sorted(numbers[:10]) == sorted(numbers[10:]) == list(range(10))
    assert numbers[:10] != numbers[10:]


def test_sorting_batches_by_length_loses_no_example():
    batches = [batch_numbers(0, step, 4, 16, lengths=range(16)).tolist() for step in range(4)]
    assert sorted(batches) == torch.arange(16).view(4, 4).tolist()


def test_sorting_by_scene_size_too_loses_no_example_and_every_round_has_each_length_and_size():
    lengths, sizes = [number // 8 for number in range(32)], [number % 4 for number in range(32)]
    batches = [batch_numbers(0, step, 2, 32, lengths, sizes).tolist() for step in range(16)]
    assert sorted(number for batch in batches for number in batch) == list(range(32))
    for key in (lengths, sizes):
        assert all(key[first] == key[second] for first, second in batches)
        assert all({key[batch[0]] for batch in batches[start:][:4]} == {0, 1, 2, 3} for start in range(0, 16, 4))


def test_without_scene_sizes_the_order_is_the_first_releases():
    batches = [batch_numbers(3, step, 3, 10, lengths=[5, 1, 4, 1, 3, 9, 2, 6, 5, 3]).tolist() for step in (0, 5, 11)]
    assert batches == [[4, 9, 9], [8, 0, 8], [6, 6, 4]]


def test_renaming_keeps_words_and_objects_in_step():
    torch.manual_seed(0)
    objects, names = renamed(torch.eye(FEATURES)[None, : len(VALUE_WORDS)])
    assert names.tolist() == objects[0].argmax(1).tolist() != list(range(len(VALUE_WORDS)))


def test_a_flip_moves_the_boxes_and_swaps_the_words():
    objects = torch.zeros(2, 2, FEATURES)  # each scene's second token is padding
    objects[:, 0, BOX], objects[:, 0, SCORE] = torch.tensor([0.25, 0.5, 0.1, 0.1]), 1
    scenes, boxes = mirrored(objects, objects[:, 0, BOX], torch.tensor([True, False]))
    assert (scenes[..., BOX.start].tolist(), boxes[:, 0].tolist()) == ([[0.75, 0], [0.25, 0]], [0.75, 0.25])
    assert mirrored_text("The left one, right of the bright cube") == "The right one, left of the bright cube"


def test_the_detector_decodes_each_image_once_and_gets_the_same_batches(tiny_dataset, monkeypatch):
    examples, decoded = Examples(load_split(tiny_dataset, "train")), []
    load = StoredImages.__getitem__
    monkeypatch.setattr(StoredImages, "__getitem__", lambda images, row: decoded.append(row) or load(images, row))
    images = DecodedImages(examples)
    task, batches = detector_task(SMOKE, examples, examples, images), []
    for _ in range(2):
        torch.manual_seed(0)
        batches.append(task.batch(torch.arange(4)))
    assert len(decoded) == 4
    torch.testing.assert_close(*batches, atol=0, rtol=0)
    found = examples.detect(task.model.eval(), prepared=images)
    assert sorted(decoded) == sorted(examples.first_rows.values())
    torch.testing.assert_close(found, examples.detect(task.model), atol=0, rtol=0)


def test_t5_sees_no_comparison_that_the_dataset_holds_out(tiny_dataset):
    examples = Examples(load_split(tiny_dataset, "train"))
    examples = examples.with_rows([row for row in examples.rows if "color" not in row["attributes"]])

    def masks_a_color(recipe):
        task = prompt_task(SMOKE, examples, examples, recipe)
        labels = task.batch(torch.arange(task.examples))["labels"]
        mask, color = task.tokenizer.convert_tokens_to_ids(["[MASK]", "color"])
        return bool(((labels[:, :-1] == mask) & (labels[:, 1:] == color)).any())

    assert (masks_a_color(Recipe()), masks_a_color(Recipe.parse(hold_out="color"))) == (True, False)
