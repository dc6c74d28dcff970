"""Training in real processes, as a launcher starts them."""

import os
import socket
import subprocess
import sys

import pytest
from safetensors.torch import load_file

from tie_models import evaluate, read_evaluation
from tie_models.runs import CURVE, PROMPT, STAGES
from tie_models.training.run import train_tie

pytestmark = pytest.mark.slow

DIES_IN_CLOZE = """
import os
from tie_models.cli import train_main
from tie_models.training import loop

def dies(path, model, optimizer, progress, save=loop.save_state):
    save(path, model, optimizer, progress)
    if "cloze" in path.parent.name and progress["step"] == 3:
        os._exit(9)

loop.SECONDS_BETWEEN_SAVES, loop.save_state = 0, dies
train_main()
"""


def launch(*arguments, **variables):
    loopback = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    environment = {**os.environ, "ACCELERATE_USE_CPU": "true", **loopback, **variables}
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=600)


def in_two_processes(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = f"-m torch.distributed.run --nproc_per_node 2 --master_addr 127.0.0.1 --master_port {port}"
    return launch(*torchrun.split(), *arguments)


def test_two_processes_train_resume_and_score_each_example_once(tiny_dataset, tmp_path):
    (tmp_path / "dies.py").write_text(DIES_IN_CLOZE)
    options = ["--preset", "smoke", "--data", tiny_dataset, "--out", tmp_path / "run"]
    assert in_two_processes(tmp_path / "dies.py", *options).returncode != 0
    done = in_two_processes("-m", "tie_models.train", *options, "--workers", "2", "--gradient-accumulation", "2")
    assert done.returncode == 0, done.stderr[-3000:]
    assert "processes: 2" in done.stderr
    assert done.stderr.count("--workers has no effect") == 1
    assert "Resuming cloze at step 3" in done.stderr
    assert done.stdout.count("# TIE on") == 1
    evaluate(tiny_dataset, tmp_path / "run", out=tmp_path / "alone")
    shared, alone = (read_evaluation(tmp_path / name).rows for name in ("run/results/test", "alone"))
    assert shared == alone


@pytest.mark.parametrize(("launchers", "precision"), [("bf16", "bfloat16"), ("fp16", "float16")])
def test_every_stage_trains_in_the_launchers_precision(
    tiny_dataset, smoke_run, tmp_path, monkeypatch, launchers, precision
):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", launchers)
    train_tie(tiny_dataset, tmp_path / "run", preset="smoke")
    for stage in STAGES:
        assert all(one.isfinite().all() for one in load_file(tmp_path / "run" / stage / "model.safetensors").values())
        ours, in_float32 = (CURVE.read(run / stage / "curve.json") for run in (tmp_path / "run", smoke_run))
        if (stage, precision) == (PROMPT, "float16"):
            assert ours["ran_in"] == ["float32 on cpu"]
        else:
            assert ours["ran_in"] == [f"{precision} on cpu"]
            assert ours["points"][0]["loss"] != in_float32["points"][0]["loss"]
