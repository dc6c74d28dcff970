import errno
import io
import sqlite3
import subprocess
import sys
from typing import Annotated

import pytest
import typer

from vl_common.console import parse_shard, run_app, warn
from vl_common.errors import UserError, writing_to
from vl_common.privacy import without_private_details
from vl_common.provenance import provenance


def program(action):
    app = typer.Typer()

    @app.command()
    def run(source: str = "", max_tokens: int = 1, again: Annotated[bool, typer.Option("--overwrite")] = False):
        action()

    @app.command()
    def other(shard: str = ""):
        pass

    return lambda: run_app(app, "tool")


def raising(error):
    def action():
        raise error

    return action


def test_a_message_names_flags_in_a_command_and_arguments_in_python(command, capsys):
    message = "raise `max_tokens`, pass `overwrite=True` or `source='a b'`, and not `shard` or `tool run`"
    status, _, errors = command(program(raising(UserError(message))), "run")
    assert status == 2
    assert errors == "error: raise --max-tokens, pass --overwrite or --source a b, and not `shard` or `tool run`\n"
    warn(message)
    assert capsys.readouterr().err == f"warning: {message}\n"


def caused_by(cause):
    error = RuntimeError("the writer failed")
    error.__cause__ = cause
    return error


FULL_DISKS = [
    OSError(errno.ENOSPC, "Kein Speicherplatz"),
    sqlite3.OperationalError("database or disk is full"),
    Exception("Error while serializing: I/O error: No space left on device (os error 28)"),
    caused_by(OSError(errno.EDQUOT, "over quota")),
]


@pytest.mark.parametrize("error", FULL_DISKS)
def test_a_full_disk_is_a_message_whichever_library_meets_it(command, tmp_path, error):
    status, _, errors = command(program(raising(error)), "run")
    assert (status, errors[:23]) == (2, "error: the disk is full")
    with pytest.raises(UserError, match="cannot write to"), writing_to(tmp_path):
        raise error


def test_a_fault_of_ours_keeps_its_traceback(command):
    with pytest.raises(KeyError):
        command(program(raising(KeyError("bug"))), "run")


def test_results_print_where_the_code_page_lacks_their_characters(monkeypatch):
    output = io.TextIOWrapper(io.BytesIO(), encoding="cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", output)
    monkeypatch.setattr(sys, "argv", ["tool", "run"])
    with pytest.raises(SystemExit):
        program(lambda: print("−0.2 猫", end=""))()
    assert output.buffer.getvalue().decode() == "−0.2 猫"


def test_a_shard_is_one_of_its_parts():
    assert parse_shard(" 3 / 4") == (3, 4)
    for text in ("4/4", "1", "-1/2", "a/b"):
        with pytest.raises(UserError, match="`shard` must be I/N"):
            parse_shard(text)


def test_the_command_is_recorded_as_it_can_be_typed_again(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    records = []
    command(program(lambda: records.append(provenance("no-such-library"))), "run", "--source", tmp_path / "my data/a")
    assert records[0]["command"] == "tool run --source 'my data/a'"
    assert {"clevr-implicit", "python", "torch"} <= records[0]["versions"].keys()
    assert provenance()["command"] is None


@pytest.mark.parametrize(
    ("word", "recorded"),
    [
        ("http://me:secret@127.0.0.1:8000/v1?key=secret", "http://127.0.0.1:8000/v1"),
        ("--model=/srv/private/checkpoint-9/", "--model=checkpoint-9"),
        ("gray,~/private/fill.py:smear", "gray,fill.py:smear"),
        ("C:\\Users\\private\\model", "model"),
        ("../private/data", "data"),
        ("owner/model", "owner/model"),
        ("0/4", "0/4"),
    ],
)
def test_a_recorded_command_holds_no_secret_and_no_path_of_the_machine(word, recorded):
    assert without_private_details(word) == recorded


def test_a_file_that_a_users_function_leaves_open_is_written_when_the_command_ends(tmp_path):
    (tmp_path / "mine.py").write_text("log = open('log.txt', 'w')\ndef answer(): log.write('asked')")
    script = (
        "import typer; from vl_common.console import run_app; from vl_common.models.functions import import_function\n"
        "app = typer.Typer(); app.command()(lambda: import_function('mine.py:answer', 'model')[0]()); run_app(app, 'a')"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert (tmp_path / "log.txt").read_text() == "asked"
