import subprocess
import sys

import pytest
import typer

from vl_common.console import run_app
from vl_common.errors import UserError
from vl_common.models.options import ModelOptions, with_model_options


def test_a_command_gets_every_option_as_a_flag_and_its_errors_name_the_flag(command):
    app, seen = typer.Typer(), []

    @app.command()
    @with_model_options
    def score(data: str, limit: int = 0, *, options: ModelOptions) -> None:
        seen.append((data, limit, options))

    def main():
        run_app(app, "score")

    assert command(main, "rows", "--limit", 3, "--extra-body", '{"a": 1}', "--no-cache", "--max-side", 9)[0] == 0
    assert seen == [("rows", 3, ModelOptions(extra_body={"a": 1}, no_cache=True, max_side=9))]
    assert command(main, "rows", "--max-side", 0)[::2] == (2, "error: --max-side: 0 is less than 1\n")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("extra_body", body) for body in ("{a: 1}", "[1]", '{"stream": true}', '{"a": NaN}')),
        ("precision", "int4"),
        ("timeout", float("nan")),
        ("concurrency", 0),
        ("revision", " "),
    ],
)
def test_a_value_that_makes_no_sense_is_refused_by_name(name, value):
    with pytest.raises(UserError, match=f"`{name}`"):
        ModelOptions(**{name: value})


def test_asking_imports_no_torch():
    code = "import sys, vl_common.models.asking, vl_common.models.captioners; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
