"""The loop's options change how it runs, and never what it learns."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.optim.optimizer import register_optimizer_step_pre_hook
from transformers import BertConfig, BertForMaskedLM

from tie_models.presets import PAPER, SMOKE, Schedule
from tie_models.runs import CURVE
from tie_models.training import loop
from tie_models.training.loop import Task, fit, labelled_tokens, make_accelerator
from tie_models.training.options import PRECISIONS, LoopOptions
from tie_models.training.precision import run_precision
from vl_common.errors import UserError

pytestmark = pytest.mark.slow


def small_task(dropout=0.1, steps=5):
    """Its rows have from one to six labels, and its batches and its model both draw random numbers."""
    torch.manual_seed(0)
    sizes = {"vocab_size": 12, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = BertConfig(**sizes, intermediate_size=8, hidden_dropout_prob=dropout, attention_probs_dropout_prob=0)

    def batch(numbers):
        ids = torch.randint(12, (len(numbers), 6))
        return {"input_ids": ids, "labels": ids.masked_fill(torch.arange(6) > numbers[:, None] % 6, -100)}

    schedule = Schedule(steps, 7, 0.01, muon=False)
    return Task(BertForMaskedLM(config), schedule, 20, batch, lambda: {"score": 50.0}, loss_terms=labelled_tokens)


def fitted(task, folder, **options):
    fit(task, folder, make_accelerator(), 0, LoopOptions(**options))
    return (folder / "model.safetensors").read_bytes()


def test_a_run_resumes_to_the_same_weights_with_any_number_of_data_workers(tmp_path, monkeypatch):
    def dies(path, model, optimizer, progress, save=loop.save_state):
        save(path, model, optimizer, progress)
        if progress["step"] == 2:
            raise KeyboardInterrupt

    alone = fitted(small_task(), tmp_path / "alone", data_workers=0)
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(loop, "save_state", dies)
    with pytest.raises(KeyboardInterrupt):
        fitted(small_task(), tmp_path / "resumed", data_workers=2)
    assert fitted(small_task(), tmp_path / "resumed", data_workers=1) == alone


@pytest.mark.parametrize(
    "options", [{"gradient_accumulation": 2}, {"gradient_accumulation": 50}, {"precision": "float16"}]
)
def test_neither_parts_nor_loss_scaling_change_the_gradient(tmp_path, options):
    def gradient(name, **options):
        task, found = small_task(dropout=0, steps=1), []
        task.schedule = replace(task.schedule, clip=1e9)

        def keep(*_):
            found.append(torch.cat([weight.grad.flatten() for weight in task.model.parameters()]))

        with register_optimizer_step_pre_hook(keep):
            fitted(task, tmp_path / name, **options)
        return found[0]

    changed, plain = gradient("changed", **options), gradient("plain")
    assert (changed - plain).norm() / plain.norm() < (1e-2 if "precision" in options else 1e-5)


def test_float16_skips_a_step_that_overflows_and_resumes_with_its_scale(tmp_path, monkeypatch):
    def overflowing():
        task = small_task(steps=8)
        task.schedule = replace(task.schedule, muon=True)
        task.model.register_forward_hook(lambda model, given, output: {"loss": 8 * output["loss"]})
        return task

    def dies(path, model, optimizer, progress, save=loop.save_state):
        save(path, model, optimizer, progress)
        if progress["step"] == 6:
            assert progress["scaler"]["scale"] < 2**16
            raise KeyboardInterrupt

    alone = fitted(overflowing(), tmp_path / "alone", precision="float16")
    assert all(weight.isfinite().all() for weight in load_file(tmp_path / "alone" / "model.safetensors").values())
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(loop, "save_state", dies)
    with pytest.raises(KeyboardInterrupt):
        fitted(overflowing(), tmp_path / "resumed", precision="float16")
    assert fitted(overflowing(), tmp_path / "resumed", precision="float16") == alone


def test_one_process_trains_in_several_precisions_and_records_each(tmp_path):
    weights = {fitted(small_task(), tmp_path / name, precision=name) for name in PRECISIONS}
    assert len(weights) == len(PRECISIONS)
    for name in PRECISIONS:
        assert CURVE.read(tmp_path / name / "curve.json")["ran_in"] == [f"{name} on cpu"]


@pytest.mark.parametrize(
    ("has_bfloat16", "preset", "asked", "launchers", "chosen"),
    [
        (False, PAPER, None, "no", "float16"),
        (False, PAPER, None, "bf16", "float16"),
        (False, SMOKE, "bfloat16", "no", "float16"),
        (False, SMOKE, None, "no", None),
        (True, PAPER, None, "no", "bfloat16"),
        (True, PAPER, "float16", "bf16", "float16"),
        (True, PAPER, "float32", "no", "float32"),
    ],
)
def test_a_gpu_gets_a_precision_that_it_really_has(monkeypatch, has_bfloat16, preset, asked, launchers, chosen):
    monkeypatch.setattr(
        "torch.cuda.is_bf16_supported", lambda including_emulation=True: including_emulation or has_bfloat16
    )
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", launchers)
    assert run_precision(asked, preset, torch.device("cuda")) == chosen


def test_accumulation_shrinks_what_the_model_sees_and_keeps_the_update(tmp_path):
    task, rows = small_task(dropout=0), []
    task.model.bert.embeddings.word_embeddings.register_forward_pre_hook(lambda _, given: rows.append(len(given[0])))
    fitted(task, tmp_path / "parts", gradient_accumulation=3)
    fitted(small_task(dropout=0), tmp_path / "whole")
    assert rows == [3, 3, 1] * 5
    name = "bert.embeddings.word_embeddings.weight"
    torch.testing.assert_close(*(load_file(tmp_path / one / "model.safetensors")[name] for one in ("parts", "whole")))


def test_a_loss_that_needs_its_whole_batch_gets_a_warning(tmp_path, capsys):
    fitted(replace(small_task(steps=1), loss_terms=None), tmp_path / "stage", gradient_accumulation=2)
    assert "gradient accumulation has no effect on stage" in capsys.readouterr().err


@pytest.mark.parametrize("seconds_to_save", [0.1, 4, 60])
def test_saving_takes_a_small_share_of_the_time_whatever_the_size(tmp_path, monkeypatch, seconds_to_save):
    clock, saves, task = SimpleNamespace(now=0.0), [], small_task(steps=40)

    def save(*_):
        saves.append(clock.now)
        clock.now += seconds_to_save

    def slow_step(*_):
        clock.now += 10 + 5 * seconds_to_save

    task.model.register_forward_hook(slow_step)
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(loop, "save_state", save)
    fitted(task, tmp_path / "stage")
    assert len(saves) >= 3
    assert len(saves) * seconds_to_save / clock.now < 0.03


def test_each_stage_logs_to_tensorboard(tmp_path):
    for stage in ("first", "second"):
        fitted(small_task(), tmp_path / stage, report_to=("tensorboard",))
        logged = EventAccumulator(str(tmp_path / "logs" / stage)).Reload()
        assert [event.value for event in logged.Scalars("validation/score")] == [50.0] * 5
        first_loss = CURVE.read(tmp_path / stage / "curve.json")["points"][0]["loss"]
        assert logged.Scalars("train/loss")[0].value == pytest.approx(first_loss)


def test_a_part_takes_its_own_learning_rate_and_the_gradient_is_clipped(tmp_path):
    task, norms = replace(small_task(steps=1), part_rates={"bert.encoder": 1e-4}), []
    task.schedule = replace(task.schedule, weight_decay=0, clip=0.01)
    before = {name: weight.detach().clone() for name, weight in task.model.named_parameters()}

    def measure(optimizer, *_):
        norms.append(torch.nn.utils.get_total_norm([weight.grad for weight in task.model.parameters()]))

    with register_optimizer_step_pre_hook(measure):
        fitted(task, tmp_path / "stage")
    # Adam's first step moves a weight by its learning rate.
    moved = {name: (weight - before[name]).abs().max().item() for name, weight in task.model.named_parameters()}
    assert moved["bert.encoder.layer.0.output.dense.weight"] == pytest.approx(1e-4, rel=0.05)
    assert moved["cls.predictions.transform.dense.weight"] == pytest.approx(1e-2, rel=0.05)
    assert norms[0] == pytest.approx(0.01, rel=1e-3)


@pytest.mark.parametrize(
    ("given", "message"),
    [((0, None, ()), "`gradient_accumulation`"), ((1, -1, ()), "`data_workers`"), ((1, 0, "tensorbored"), "among")],
)
def test_a_wrong_option_is_named(given, message):
    with pytest.raises(UserError, match=message):
        LoopOptions(*given)
