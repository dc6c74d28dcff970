"""Models that are large for their machine: how they are loaded, and how many images they take at a time."""

import pytest
import torch
import transformers as hf

from vl_common.errors import UserError
from vl_common.models.asking import Question, ask
from vl_common.models.local.batch_size import LARGEST_BATCH, BatchSize
from vl_common.models.naming import open_model

from tiny_models import noise, save, smolvlm

QUESTIONS = [Question(noise(seed), "w1") for seed in range(7)]
WAYS_TO_RUN_OUT = [
    torch.OutOfMemoryError("CUDA out of memory"),
    RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes"),
    OSError(12, "Cannot allocate memory"),
    MemoryError(),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save(smolvlm, tmp_path_factory.mktemp("smolvlm"), 0.5)


def with_room_for(model, rows):
    def check(module, inputs):
        if len(inputs[0]) > rows:
            raise torch.OutOfMemoryError("CUDA out of memory")

    model.network.get_input_embeddings().register_forward_pre_hook(check)
    return model


def test_a_model_that_does_not_fit_is_spread_and_gives_the_same_replies(folder, monkeypatch):
    expected = ask(open_model(folder, max_new_tokens=4), QUESTIONS[:2])
    size = sum(weight.nbytes for weight in open_model(folder).network.parameters())
    monkeypatch.setattr("transformers.integrations.accelerate.get_max_memory", lambda *_: {"cpu": int(size * 0.8)})
    model = open_model(folder, max_new_tokens=4, device="auto")
    assert ask(model, QUESTIONS[:2]) == expected
    assert set(model.network.hf_device_map.values()) == {"cpu", "disk"}


@pytest.mark.parametrize("step", ["from_pretrained", "to"])
@pytest.mark.parametrize("error", WAYS_TO_RUN_OUT)
def test_running_out_of_memory_while_loading_gets_a_message(folder, monkeypatch, step, error):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(hf.Idefics3ForConditionalGeneration, step, fail)
    with pytest.raises(UserError, match=r"ran out of memory\. `device=auto`"):
        ask(open_model(folder), QUESTIONS[:1])


def test_a_batch_shrinks_when_memory_runs_out_and_every_reply_stays_the_same(folder):
    model = with_room_for(open_model(folder, max_new_tokens=4), 2)
    assert ask(model, QUESTIONS) == ask(open_model(folder, max_new_tokens=4), QUESTIONS)
    assert model.batch_size <= 2


def test_choices_shrink_too(folder):
    questions = [Question(QUESTIONS[0].image, f"w{number}", choices=("w8", "w9")) for number in range(1, 5)]
    assert ask(with_room_for(open_model(folder), 1), questions) == ask(open_model(folder), questions)


def test_no_room_for_one_image_gets_a_message(folder):
    with pytest.raises(UserError, match="out of memory on a single image: lower `max_side`"):
        ask(with_room_for(open_model(folder), 0), QUESTIONS)


@pytest.mark.parametrize(
    ("asked", "free", "size"), [(None, 500, 3), (None, 4000, 28), (None, 10**6, LARGEST_BATCH), (5, 4000, 5)]
)
def test_on_a_gpu_the_default_batch_follows_the_free_memory(monkeypatch, asked, free, size):
    weights, sizes = 9000, []
    monkeypatch.setattr(torch.cuda, "reset_peak_memory_stats", lambda card: None)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda card: weights)
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda card: weights)
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda card: weights + 100 * sizes[-1])
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda card: (free, weights + free))
    results = BatchSize("m", asked, 4, "cuda").in_batches(lambda batch: sizes.append(len(batch)) or batch, range(99))
    assert (results, sizes[:2]) == (list(range(99)), [asked or 4, size])
