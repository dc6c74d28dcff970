"""A researcher's own grounder, as docs/guides/tie.md shows it."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tie_models import train_tie
from tie_models.cli import main
from tie_models.runs import ARMS, TrainingRun
from vl_common.errors import UserError

pytestmark = pytest.mark.slow

MANUAL = (Path(__file__).parents[3] / "docs/guides/tie.md").read_text("utf-8")
(EXAMPLE,) = (block for block in re.findall(r"```python\n(.*?)```", MANUAL, re.S) if "class Pointer" in block)


@pytest.fixture(scope="module")
def run(smoke_run, tiny_dataset, tmp_path_factory):
    folder = tmp_path_factory.mktemp("custom")
    (folder / "pointer.py").write_text(EXAMPLE)
    train_tie(tiny_dataset, shutil.copytree(smoke_run, folder / "run"), preset="smoke", grounder=named(folder / "run"))
    return folder / "run"


def named(run):
    return f"{run.with_name('pointer.py')}:Pointer"


def test_it_trains_in_every_arm_on_our_grounders_schedule(run):
    for arm in ARMS:
        ours, theirs = (json.loads((run / f"{name}-{arm}/curve.json").read_text()) for name in ("mdetr", "pointer"))
        assert theirs["schedule"] == ours["schedule"]
    assert TrainingRun.open(run).custom_grounders == {"pointer": "pointer.py:Pointer"}


def test_the_report_and_the_cards_show_it(run):
    for name in ("results/test/results.md", "README.md", "pointer-tie/README.md"):
        assert re.search(r"POINTER \d+k", (run / name).read_text("utf-8"))
    assert "--grounder pointer.py:Pointer" in (run / "pointer-tie/README.md").read_text("utf-8")


def test_evaluate_and_compare_show_it_once_it_is_named(run, tiny_dataset, tmp_path, command):
    options = "--model", run, "--grounder", named(run), "--out", tmp_path / "scored"
    assert command(main, "evaluate", tiny_dataset, *options)[0] == 0
    fresh, first = (
        json.loads((out / "results.json").read_text()) for out in (tmp_path / "scored", run / "results/test")
    )
    assert fresh["scores"]["iou/pointer/tie"] == first["scores"]["iou/pointer/tie"]
    status, output, _ = command(main, "compare", tmp_path / "scored", "--out", tmp_path / "compared")
    assert (status, "POINTER" in output) == (0, True)


def test_no_arm_trains_with_other_code_than_the_rest(run, tiny_dataset, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("pointer-tie"))
    (tmp_path / "pointer.py").write_text(EXAMPLE.replace("-1e4", "-1e3"))
    with pytest.raises(UserError, match="has changed since it began to train"):
        train_tie(tiny_dataset, copy, preset="smoke", grounder=named(copy))


def test_its_code_never_runs_unless_it_is_named(run, tiny_dataset, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    Path("pointer.py").write_text("raise SystemExit(9)")
    status, output, errors = command(main, "evaluate", tiny_dataset, "--model", run, "--limit", 2)
    assert (status, "pointer.py:Pointer" in output + errors, "POINTER" in output) == (0, True, False)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("(nn.Module)", "", "must be a subclass of torch.nn.Module"),
        ("vocab_size, token_size):", "size):", "calling it with vocab_size and token_size raised TypeError"),
        ("self.head(tokens)", "self.tail(tokens)", r"raised AttributeError at line \d+"),
        ('{"loss": ', '{"cost": ', "a dict whose 'loss'"),
        ("(scores, nearest)", "(scores, nearest).detach()", "cannot learn"),
        ("scores.argmax(1)]", "scores.argmax(1), :2]", r"'box' is a tensor of shape \(3, 4\)"),
        ("class Pointer", "class Other", "has no .*Pointer"),
    ],
)
def test_a_class_that_misses_the_interface_is_refused_before_any_training(tiny_dataset, tmp_path, old, new, message):
    (tmp_path / "pointer.py").write_text(EXAMPLE.replace(old, new))
    with pytest.raises(UserError, match=message):
        train_tie(tiny_dataset, tmp_path / "run", preset="smoke", grounder=named(tmp_path / "run"))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("name", "message"), [("mine.py", "as file.py:Class"), ("mine.py:Mdetr", "is taken")])
def test_a_wrong_name_is_refused(tiny_dataset, tmp_path, name, message):
    with pytest.raises(UserError, match=message):
        train_tie(tiny_dataset, tmp_path / "run", preset="smoke", grounder=name)
