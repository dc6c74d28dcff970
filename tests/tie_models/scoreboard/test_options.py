import inspect
import subprocess
import sys
from dataclasses import fields

import pytest

from tie_models import evaluate, evaluate_model
from tie_models.cli import main
from tie_models.scoreboard.options import AnswerOptions, RowOptions, ScoringKeywords
from vl_common.models.options import ModelOptions

NAMES = {field.name for group in (RowOptions, AnswerOptions, ModelOptions) for field in fields(group)}


def test_an_editor_is_shown_every_option():
    assert ScoringKeywords.__optional_keys__ == NAMES


@pytest.mark.parametrize("function", [evaluate, evaluate_model])
def test_help_shows_and_explains_every_option(function):
    assert inspect.signature(function).parameters.keys() > NAMES
    assert all(f"\n    {name}: " in function.__doc__ for name in NAMES)


def test_an_unknown_keyword_is_named():
    with pytest.raises(TypeError, match="no option called 'limits'"):
        evaluate("absent", limits=3)


def test_the_options_that_most_people_need_come_first(command):
    first_panel = command(main, "evaluate", "--help")[1].partition("Options")[2].partition("╰")[0]
    assert all(f"--{name}" in first_panel for name in ("model", "out", "limit", "split", "box-format"))
    assert first_panel.count("│ --") <= 12


REFUSES = """
import sys
from tie_models.cli import main

for flag in ("--tie", "--strategy", "--box-format", "--text", "--model"):
    sys.argv[3:] = [flag, "absent"]
    try:
        main()
    except SystemExit as stop:
        print(stop.code, sorted({"datasets", "torch", "transformers"} & set(sys.modules)))
"""


def test_a_bad_option_is_refused_before_any_heavy_library_is_imported(tiny_dataset):
    done = subprocess.run([sys.executable, "-c", REFUSES, "evaluate", tiny_dataset], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["2 []"] * 5, done.stderr
    assert "--tie: absent does not exist" in done.stderr
