"""What one step of supervised training computes."""

from dataclasses import replace

import pytest
import torch
from datasets import Dataset
from peft import PeftModel
from PIL import Image
from transformers import AutoModelForImageTextToText
from trl import SFTConfig, SFTTrainer

from clevr_implicit_builder.scenes.vocabulary import VALUES
from tie_models.finetuning import smolvlm as smolvlm_parts
from tie_models.finetuning.batches import Exchange, Lesson, Packer, pixels_of, plain_batch
from tie_models.finetuning.features import FeatureStore
from tie_models.finetuning.lessons import LISTING_QUESTION, Course
from tie_models.finetuning.losses import AnswerLoss, answer_logits
from tie_models.finetuning.material import open_material
from tie_models.finetuning.optimizer import AdapterOptimizer
from tie_models.finetuning.options import FinetuneOptions
from tie_models.finetuning.plan import Pace, fit_length, make_plan
from tie_models.finetuning.scaffold import cell_labels
from tie_models.finetuning.student import Student, chat_encoder
from tie_models.finetuning.trainers import collator
from vl_common import UserError
from vl_common.models.processes import ProcessGroup
from vl_common.models.revisions import find_model

import tiny_chat


def prepared(model, on_cpu=True, **keywords):
    options, version = FinetuneOptions(**keywords), find_model(model)
    material = open_material(options, on_cpu)
    plan = make_plan(options, version, material, on_cpu, 1)
    return version, plan, Course(material, plan.style, 0, scenes=10, length=100)


def loss_and_gradients(student, loss):
    student.model.zero_grad()
    loss.backward()
    weights = [weight for weight in student.model.parameters() if weight.requires_grad]
    return loss.item(), torch.cat([weight.grad.flatten() for weight in weights])


@pytest.mark.parametrize("way", ["plain", "packed", "packed with kept features"])
def test_a_batch_gives_the_loss_and_gradients_of_trls_own_loop(way, smolvlm, tmp_path):
    version, plan, course = prepared(smolvlm, image_size=32, tower="frozen" if "kept" in way else "trained")
    student = Student.load(version, chat_encoder(version, False), plan, "cpu", False)
    for name, weight in student.model.named_parameters():
        if "lora_B" in name:  # at 0, it would leave lora_A without a gradient
            torch.nn.init.normal_(weight, std=0.1)
    lessons = [course.lesson(number) for number in (50, 51)]
    rows = [
        {
            "images": [lesson.image],
            "prompt": [{"role": "user", "content": exchange.question}],
            "completion": [{"role": "assistant", "content": exchange.answer}],
        }
        for lesson in lessons
        for exchange in lesson.exchanges
    ]
    config = SFTConfig(str(tmp_path), use_cpu=True, bf16=False, max_length=None, activation_checkpointing=False)
    peer = SFTTrainer(student.model, config, None, Dataset.from_list(rows), None, student.encoder.processor)
    their_batch = peer.data_collator(rows)
    their_loss, their_gradients = loss_and_gradients(student, peer.compute_loss(student.model, dict(their_batch)))

    def encode(scene):
        pixels = pixels_of(student.encoder, [course.material.scene(scene).image])
        return smolvlm_parts.tower_features(student.network, pixels)[0]

    store = FeatureStore(tmp_path / "features", course.scenes)
    store.fill(encode, ProcessGroup())
    batch = Packer(student.encoder, store if "kept" in way else None)(lessons)
    if way == "plain":
        batch = plain_batch(student.encoder, lessons)
    else:
        assert batch["inputs"]["input_ids"].numel() < their_batch["attention_mask"].sum()
    logits = answer_logits(student.model, student.network, batch)
    loss, gradients = loss_and_gradients(student, AnswerLoss()(logits, batch["targets"]).mean())
    assert len(logits) == (their_batch["labels"] != -100).sum()
    assert loss == pytest.approx(their_loss, rel=1e-4)
    assert (gradients - their_gradients).norm() < (2e-3 if "kept" in way else 1e-4) * their_gradients.norm()


def test_a_near_miss_of_a_number_costs_less_than_a_far_one():
    tokenizer = tiny_chat.tokenizer()
    loss, targets = AnswerLoss.for_tokenizer(tokenizer), torch.tensor(tokenizer.encode("41,"))

    def cost(said):
        return loss(10.0 * torch.eye(len(tokenizer))[tokenizer.encode(said)], targets).mean()

    assert cost("41,") < cost("49,") < cost("31,") < cost("91,")


def test_the_whitened_step_is_adams_step_on_a_layer_that_reads_whitened_patches():
    torch.manual_seed(0)
    patches, whitening, start = torch.randn(20, 4, 6), torch.randn(3, 6), torch.randn(5, 24)
    weight, addition = start.clone().requires_grad_(), torch.zeros(5, 9, requires_grad=True)
    ours, adam = AdapterOptimizer([torch.zeros(1)], 0.1), torch.optim.Adam([addition], 0.01, betas=(0.9, 0.98))
    ours.add_whitened(weight, whitening, 0.01)

    planes = torch.tensor([[1, 1, 1, 1], [-1, -1, 1, 1], [-1, 1, -1, 1]]) / 2

    def with_addition():
        return patches.flatten(1) @ start.T + (planes @ patches @ whitening.T).flatten(1) @ addition.T

    for _ in range(5):
        weight.grad = addition.grad = None
        (patches.flatten(1) @ weight.T).square().mean().backward()
        with_addition().square().mean().backward()
        ours.step()
        adam.step()
    assert not torch.allclose(weight, start, atol=1e-2)
    assert torch.allclose(patches.flatten(1) @ weight.T, with_addition(), atol=1e-4)


def test_a_whitened_layer_that_gets_no_gradient_stays_as_it_is():
    weight, optimizer = torch.ones(5, 24, requires_grad=True), AdapterOptimizer([torch.zeros(1)], 0.1)
    optimizer.add_whitened(weight, torch.ones(3, 6), 0.01)
    weight.sum().backward()
    optimizer.step()
    weight.grad, learned = None, weight.detach().clone()
    optimizer.step()
    assert torch.equal(weight, learned)


def test_a_course_first_lists_the_objects_and_then_asks_about_them(smolvlm):
    course = prepared(smolvlm)[2]
    assert [exchange.question for exchange in course.lesson(0).exchanges] == [LISTING_QUESTION]
    questions = [exchange.question for exchange in course.lesson(50).exchanges]
    assert ["only two" in question for question in questions[:5]] == [False, False, False, False, True]
    assert sorted(course.lesson(number).scene for number in range(20, 30)) == list(range(10))


def test_no_lesson_compares_a_combination_that_is_held_out(smolvlm):
    course = prepared(smolvlm, objects=3, compare="color,shape", hold_out="color+shape")[2]
    questions = [exchange.question for number in range(30, 50) for exchange in course.lesson(number).exchanges]
    compared = {("color" in question, "shape" in question) for question in questions if "only two" in question}
    assert compared == {(True, False), (False, True)}


def test_a_gpu_trains_the_tower_on_the_whole_datasets_recipe_and_a_cpu_does_not(smolvlm):
    (_, small, easy), (_, large, whole) = prepared(smolvlm), prepared(smolvlm, on_cpu=False)
    assert (small.trains_tower, easy.material.recipe.objects) == (False, (3, 6))
    assert (large.trains_tower, bool(whole.material.recipe)) == (True, False)


@pytest.mark.parametrize("available", [None, 10_000])
def test_the_steps_and_the_encoding_together_fill_the_minutes(smolvlm, available):
    length = fit_length(prepared(smolvlm, minutes=30)[1], Pace({0.5: 2.0, 1.0: 6.0}, image=0.5), available)
    assert 4.0 * length.steps + 0.5 * length.scenes == pytest.approx(1800, rel=0.01)


def test_the_time_left_counts_the_slower_steps_that_are_still_to_come():
    pace = Pace({0.25: 1.0, 0.9: 2.0, 1.0: 10.0}, image=0.0)
    assert [pace.seconds(100, done) for done in (0, 50, 95, 100)] == pytest.approx([255, 180, 50, 0])


@pytest.mark.parametrize(
    ("batch_size", "processes", "on_cpu", "parts"),
    [(8, 1, True, (2, 4)), (8, 2, True, (1, 4)), (9, 1, True, (3, 3)), (2, 1, True, (1, 2)), (32, 2, False, (1, 16))],
)
def test_a_cpu_takes_a_step_in_small_equal_parts(smolvlm, batch_size, processes, on_cpu, parts):
    assert prepared(smolvlm, batch_size=batch_size)[1].parts(processes, on_cpu) == parts


def test_a_cell_is_labelled_with_its_main_object_and_its_own_place():
    ball = {"color": "red", "shape": "sphere", "material": "metal", "size": "large", "bbox": [200, 170, 100, 60]}
    labels = cell_labels(Lesson(0, Image.new("RGB", (480, 320)), [], [ball]), side=2)
    *attributes, x, y, holds_centre, column, row = (label.argmax(1).tolist() for label in labels)
    named = [["none", *values][numbers[3]] for values, numbers in zip(VALUES.values(), attributes, strict=True)]
    assert named == [ball[name] for name in VALUES]
    assert [bool(number) for number in attributes[0]] == [False, False, True, True]
    assert (x[2:], y[2:], holds_centre) == ([10, 10], [12, 12], [0, 0, 0, 1])
    assert (column, row) == ([0, 1, 0, 1], [0, 0, 1, 1])


def scaffolded(model):
    version, plan, course = prepared(model)
    student = Student.load(version, chat_encoder(version, False), plan, "cpu", False)
    return student, collator(student, plan, None), course


def test_each_token_of_an_answer_looks_at_the_cell_of_the_next_place(deep_smolvlm):
    student, _, course = scaffolded(deep_smolvlm)
    lesson = replace(course.lesson(0), exchanges=[Exchange("", "a=10,60 b=80,05"), Exchange("", "50,50,99,99")])
    assert student.scaffold.hints([lesson])["looks"].tolist() == [*[8] * 7, *[3] * 8, -1, *[15] * 11, -1]


def test_only_the_opening_of_a_comparisons_answer_counts_more(deep_smolvlm):
    student, make_batch, course = scaffolded(deep_smolvlm)
    answers = [("red: cube=10,60", True), ("20,70", True), ("30,80", False)]
    batch = make_batch([replace(course.lesson(0), exchanges=[Exchange("", *answer) for answer in answers])])
    heavier = student.encoder.tokenizer.decode(batch["targets"][batch["hints"]["weights"] > 1])
    assert heavier.replace(" ", "") == "red20,70"
    assert all(exchange.compares == ("only two" in exchange.question) for exchange in course.lesson(50).exchanges)


def test_the_two_parts_of_the_answers_loss_add_up_to_the_loss_on_the_whole_vocabulary(deep_smolvlm, monkeypatch):
    monkeypatch.setattr("tie_models.finetuning.scaffold._TOKENS_FOR_EACH_FULL_CHOICE", 1)
    student, make_batch, course = scaffolded(deep_smolvlm)
    batch = make_batch([course.lesson(0)])
    digits = AnswerLoss.for_tokenizer(student.encoder.tokenizer).digits
    monkeypatch.setattr("tie_models.finetuning.scaffold.AnswerLoss", lambda digits: AnswerLoss(digits, 2.0, 1.0))
    in_parts = student.scaffold.answers_loss(student.model, batch)
    whole = AnswerLoss(digits, 2.0, 1.0)(answer_logits(student.model, student.network, batch), batch["targets"])
    assert in_parts.item() == pytest.approx(whole.mean().item(), rel=1e-5)


def test_an_adapter_that_keeps_the_first_layers_gives_their_logits_when_every_layer_runs(deep_smolvlm, tmp_path):
    student, make_batch, course = scaffolded(deep_smolvlm)
    batch = make_batch([course.lesson(50)])
    student.save(tmp_path, tmp_path)
    loaded = PeftModel.from_pretrained(AutoModelForImageTextToText.from_pretrained(deep_smolvlm), tmp_path)
    ours, network = answer_logits(student.model, student.network, batch), loaded.get_base_model()
    assert [each.model.text_model.config.num_hidden_layers for each in (student.network, network)] == [8, 9]
    assert torch.allclose(answer_logits(loaded, network, batch), ours, atol=1e-4)
    with loaded.disable_adapter():
        assert not torch.allclose(answer_logits(loaded, network, batch), ours, atol=1e-2)


@pytest.mark.parametrize(
    ("asked", "layers"),
    [({}, 8), ({"layers": 3}, 3), ({"layers": 30}, None), ({"on_cpu": False}, None), ({"method": "grpo"}, None)],
)
def test_layers_are_switched_off_only_on_request_or_for_a_cpus_lessons(deep_smolvlm, asked, layers):
    assert prepared(deep_smolvlm, **asked)[1].layers == layers


def test_another_family_keeps_its_layers(llava):
    with pytest.raises(UserError, match="only for SmolVLM"):
        prepared(llava, layers=1)
