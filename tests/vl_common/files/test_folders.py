import errno
import hashlib
import json
import os
from functools import partial
from itertools import count
from pathlib import Path

import pytest

from vl_common.errors import UserError
from vl_common.files.folders import card_seal, claim_folder, staged_folder, update_folder, write_atomic
from vl_common.files.formats import Format

KIND = Format("test folder", 2)


def write(out, text, overwrite=False, settings=None):
    with staged_folder(out, KIND, settings or {}, overwrite) as stage:
        (stage.result / "data.txt").write_text(text)


def interrupt(out, settings):
    with pytest.raises(KeyboardInterrupt), staged_folder(out, KIND, settings, overwrite=True) as stage:
        (stage.work / "progress").write_text("half")
        (stage.result / "data.txt").write_text("half")
        raise KeyboardInterrupt


def test_a_finished_folder_has_its_format_and_no_leftovers(tmp_path):
    write(tmp_path / "out", "one")
    assert KIND.read_manifest(tmp_path / "out")["format_version"] == 2
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_replacing_needs_overwrite(tmp_path):
    write(tmp_path / "out", "one")
    with pytest.raises(UserError, match="`overwrite=True`"):
        write(tmp_path / "out", "two")
    write(tmp_path / "out", "three", overwrite=True)
    assert (tmp_path / "out/data.txt").read_text() == "three"


def test_an_interrupted_overwrite_keeps_the_old_folder(tmp_path):
    write(tmp_path / "out", "one")
    interrupt(tmp_path / "out", {})
    assert (tmp_path / "out/data.txt").read_text() == "one"


@pytest.mark.parametrize(("seed", "kept"), [(1, True), (2, False)])
def test_work_survives_only_for_the_same_settings(tmp_path, seed, kept):
    interrupt(tmp_path / "out", {"seed": 1})
    assert not (tmp_path / "out").exists()
    with staged_folder(tmp_path / "out", KIND, {"seed": seed}) as stage:
        assert (stage.work / "progress").exists() == kept
        assert not list(stage.result.iterdir())


def test_the_users_own_files_survive_an_overwrite(tmp_path):
    write(tmp_path / "out", "one")
    write_atomic(tmp_path / "out/notes/mine.txt", "keep")
    write(tmp_path / "out", "two", overwrite=True)
    assert (tmp_path / "out/notes/mine.txt").read_text() == "keep"


def test_a_crash_in_the_middle_of_the_swap_brings_the_old_folder_back(tmp_path):
    write(tmp_path / "out", "one")
    (tmp_path / ".out.partial").mkdir()
    (tmp_path / "out").rename(tmp_path / ".out.partial/.old")
    with pytest.raises(UserError, match="`overwrite=True`"):
        write(tmp_path / "out", "two")
    assert (tmp_path / "out/data.txt").read_text() == "one"


def test_the_users_files_come_back_after_a_crash_even_if_the_next_command_is_refused(tmp_path):
    write(tmp_path / "out", "one")
    write_atomic(tmp_path / ".out.partial/.old/mine.txt", "keep")
    with pytest.raises(UserError, match="`overwrite=True`"):
        write(tmp_path / "out", "two")
    assert (tmp_path / "out/mine.txt").read_text() == "keep"


@pytest.mark.parametrize("name", ["thesis.tex", "manifest.json"])
def test_a_folder_that_is_not_ours_is_never_touched(tmp_path, name):
    write_atomic(tmp_path / "out" / name, "{}")
    with pytest.raises(UserError, match="not a test folder"):
        write(tmp_path / "out", "one", overwrite=True)
    with pytest.raises(UserError, match="not a test folder"):
        claim_folder(tmp_path / "out", KIND, {})
    assert [path.name for path in (tmp_path / "out").iterdir()] == [name]


def test_a_newer_format_is_refused(tmp_path):
    write_atomic(tmp_path / "out/manifest.json", json.dumps({"format": "test folder", "format_version": 3}))
    with pytest.raises(UserError, match=r"version 3.*upgrade"):
        write(tmp_path / "out", "one", overwrite=True)


def test_two_commands_cannot_write_one_folder(tmp_path):
    with staged_folder(tmp_path / "out", KIND, {}), pytest.raises(UserError, match="another command"):
        write(tmp_path / "out", "one")


def test_an_unwritable_place_is_named(tmp_path):
    (tmp_path / "file").write_text("")
    with pytest.raises(UserError, match=r"cannot write to .*out"):
        write(tmp_path / "file/out", "one")


def tree(folder):
    """Every entry: a file's text, a link's target, or None for a folder."""
    return {
        path.relative_to(folder).as_posix(): (
            str(path.readlink()) if path.is_symlink() else None if path.is_dir() else path.read_text()
        )
        for path in folder.rglob("*")
        if path.name != "manifest.json"
    }


def write_files(out, files, overwrite=False):
    with staged_folder(out, KIND, {}, overwrite) as stage:
        for name, text in files.items():
            write_atomic(stage.result / name, text)


def refuse(monkeypatch, names, rule):
    """Make the named calls of `os` raise the error that `rule` returns for their paths."""

    def call(real, *paths, **options):
        if error := rule(*(Path(path) for path in paths if isinstance(path, str | Path))):
            raise error
        return real(*paths, **options)

    for name in names:
        monkeypatch.setattr(os, name, partial(call, getattr(os, name)))


@pytest.fixture(params=["ordinary", "busy", "another file system", "read-only parent", "current folder"])
def out(request, tmp_path, monkeypatch):
    """An empty folder that behaves as a mount point may."""
    out = tmp_path / "study [v2]" / "out"
    out.mkdir(parents=True)

    def renaming(source, target):
        if request.param == "another file system" and (out in source.parents) != (out in target.parents):
            return OSError(errno.EXDEV, "Invalid cross-device link")
        return out in (source, target) and OSError(errno.EBUSY, "Device or resource busy")

    if request.param == "current folder":
        monkeypatch.chdir(out)
    elif request.param != "ordinary":
        refuse(monkeypatch, ["rename", "replace"], renaming)
    if request.param == "read-only parent":
        refuse(monkeypatch, ["mkdir"], lambda path: path.parent == out.parent and OSError(errno.EROFS, "Read-only"))
    return out


OLD_CARD, NEW_CARD = (text + card_seal(text.encode()).decode() for text in ("old", "new"))
OLD = {"README.md": OLD_CARD, "data/a.txt": "old", "data/stale/b.txt": "old", "gone/c.txt": "old"}
NEW = {"README.md": NEW_CARD, "data/a.txt": "new", "taken.txt": "new"}


def add_the_users_own(out, elsewhere):
    """Returns the tree that an overwrite with NEW must leave."""
    write_atomic(elsewhere / "far.txt", "far")
    (out / "empty/inner").mkdir(parents=True)
    (out / "data/empty").mkdir()
    (out / "linked").symlink_to(elsewhere)
    (out / "data/dangling").symlink_to("nowhere")
    (out / "taken.txt").write_text("mine")
    folders = dict.fromkeys(["data", "data/empty", "empty", "empty/inner"])
    return {**NEW, **folders, "linked": str(elsewhere), "data/dangling": "nowhere", "taken.txt.old": "mine"}


def test_an_overwrite_keeps_empty_folders_and_links_wherever_out_is(out, tmp_path):
    (out / "lost+found").mkdir()
    write_files(out, OLD)
    expected = add_the_users_own(out, tmp_path / "elsewhere")
    write_files(out, NEW, overwrite=True)
    assert tree(out) == {**expected, "lost+found": None}
    assert KIND.read_manifest(out)["files"] == sorted(NEW)
    assert (list(out.parent.iterdir()), tree(tmp_path / "elsewhere")) == ([out], {"far.txt": "far"})
    assert Path.cwd().exists()


def test_work_resumes_wherever_out_is(out):
    interrupt(out, {"seed": 1})
    with staged_folder(out, KIND, {"seed": 1}) as stage:
        assert (stage.work / "progress").read_text() == "half"
    assert tree(out) == {}


def test_a_kill_at_any_step_of_a_swap_loses_nothing_and_never_passes_a_mixture_as_whole(out, tmp_path, monkeypatch):
    steps, fatal = count(), -1
    refuse(monkeypatch, ["rename", "replace", "unlink", "rmdir"], lambda *_: next(steps) == fatal and SystemExit())
    for step in count():
        write_files(out, OLD, overwrite=True)
        if step == 0:
            expected = add_the_users_own(out, tmp_path / "elsewhere")
        else:
            (out / "taken.txt.old").rename(out / "taken.txt")
        try:
            with staged_folder(out, KIND, {}, overwrite=True) as stage:
                for name, text in NEW.items():
                    write_atomic(stage.result / name, text)
                steps, fatal = count(), step
            break
        except SystemExit:
            fatal = -1
        try:
            listed = KIND.read_manifest(out)["files"]
        except UserError as error:
            assert "run that command again" in str(error) or not out.exists()
        else:
            assert {name: (out / name).read_text() for name in listed} in (OLD, NEW)
        write_files(out, NEW, overwrite=True)
        assert tree(out) == expected
    fatal = -1
    assert step > 10


def test_nothing_is_deleted_through_a_link(out, tmp_path):
    write_files(out, OLD)
    write_atomic(tmp_path / "disk/c.txt", "moved")
    (out / "gone/c.txt").unlink()
    (out / "gone").rmdir()
    (out / "gone").symlink_to(tmp_path / "disk")
    write_files(out, NEW, overwrite=True)
    assert (out / "gone/c.txt").read_text() == "moved"


@pytest.mark.parametrize("files", [None, 3, ["../beside.txt"]])
def test_a_folder_whose_list_is_damaged_can_be_overwritten_and_keeps_its_files(tmp_path, files, capsys):
    write_atomic(tmp_path / "beside.txt", "mine")
    write(tmp_path / "out", "one")
    write_atomic(tmp_path / "out/manifest.json", KIND.dumps({"files": files}))
    write(tmp_path / "out", "two", overwrite=True)
    assert tree(tmp_path) == {"beside.txt": "mine", "out": None, "out/data.txt": "two", "out/data.txt.old": "one"}
    assert "manifest.json has no valid list" in capsys.readouterr().err


def test_every_file_but_the_card_has_a_checksum_that_follows_an_update(tmp_path):
    write_files(tmp_path / "out", NEW)
    update_folder(tmp_path / "out", KIND, {"taken.txt": "later", "report/page.html": b"later"}, {"rows": 2})
    manifest, new, later = KIND.read_manifest(tmp_path / "out"), hashlib.sha256(b"new"), hashlib.sha256(b"later")
    assert (manifest["files"], manifest["rows"]) == (sorted([*NEW, "report/page.html"]), 2)
    assert manifest["checksums"] == {
        "data/a.txt": new.hexdigest(),
        **dict.fromkeys(["taken.txt", "report/page.html"], later.hexdigest()),
    }
