import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from clevr_implicit_builder import cli as builder_cli
from clevr_implicit_builder.storage.dataset import DATASET, SHARD
from hub_cards import cli
from hub_cards.hub import retries
from hub_cards.hub.artifacts import PUBLISHABLE
from hub_cards.publish import check_access, push
from masking_bench import Grid, build_benchmark
from masking_bench import cli as masking_cli
from vl_common.errors import UserError
from vl_common.files import kinds

from hub_stand_in import Repo

NAME = "owner/name"
REPO = "dataset", NAME


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def folder(masked_images, tmp_path):
    return shutil.copytree(masked_images, tmp_path / "masked")


def test_a_push_is_private_and_holds_only_the_folders_own_files(hub, folder):
    own = contents(folder)
    (folder / "notes.txt").write_text("mine")
    push(folder, NAME)
    repo = hub.repos[REPO]
    assert (repo.private, repo.commits) == (True, 1)
    assert repo.files.keys() == {*own, ".gitattributes"}
    assert all(repo.files[name] == own[name] for name in own if name != "README.md")
    assert f'name = "{NAME}"' in repo.files["README.md"].decode()
    assert contents(folder) == {**own, "notes.txt": b"mine"}


def test_a_second_push_changes_nothing(hub, folder, capsys):
    push(folder, NAME)
    hub.calls.clear()
    push(folder, NAME)
    assert not {"commit", "store", "create", "settings"} & set(hub.calls)
    assert "is up to date" in capsys.readouterr().err


def test_stale_files_go_and_the_owners_stay(hub, masked_images, tmp_path, monkeypatch):
    photos, grid = masked_images.parent / "photos", Grid([0.1, 0.2, 0.3], [4, 8], ["black", "white"])
    monkeypatch.setattr("hub_cards.storage.dataset_folder.MAX_SHARD_SIZE", 1000)
    push(build_benchmark(photos, tmp_path / "large", grid), NAME)
    repo, theirs = hub.repos[REPO], {"LICENSE": b"mine", "data/extra.parquet": b"mine too"}
    assert "data/test-00001.parquet" in repo.files
    repo.files.update(theirs)
    push(masked_images, NAME)
    assert repo.files.keys() == {*contents(masked_images), *theirs, ".gitattributes"}
    assert theirs.items() <= repo.files.items()


def test_only_the_flag_makes_anything_public(hub, folder):
    push(folder, NAME)
    push(folder, NAME, public=True)
    push(folder, "owner/open", public=True)
    assert not any(repo.private for repo in hub.repos.values())
    hub.calls.clear()
    with pytest.raises(UserError, match="is public: pass `public=True`"):
        push(folder, NAME)
    with pytest.raises(UserError, match="is public: pass `public=True`"):
        check_access(NAME, repo_type="dataset", public=False)
    assert set(hub.calls) == {"info"}


@pytest.mark.parametrize("manifest", [b'{"format": "CLEVR-Implicit dataset", "format_version": 1}', b"[1]", b"mine"])
def test_a_repository_that_holds_something_else_is_left_alone(hub, folder, manifest):
    hub.repos[REPO] = Repo(files={"manifest.json": manifest, "data/test-00003.parquet": b"rows"})
    with pytest.raises(UserError, match="holds something else"):
        push(folder, NAME)
    assert hub.repos[REPO].commits == 0


def test_a_dry_run_needs_no_network_or_token(hub, folder, command, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    status, printed, _ = command(cli.main, "push", folder, "--repo-id", NAME, "--dry-run")
    assert (status, hub.calls) == (0, [])
    assert all(f"  {name}\n" in printed for name in contents(folder))
    assert "private dataset repository" in printed
    assert "# Masked images for captioning" in printed


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("route", ["info", "create", "tree", "validate", "preupload", "batch", "store", "commit"])
def test_a_passing_failure_is_retried(hub, folder, route, status):
    hub.fail(route, status, times=2)
    push(folder, NAME)
    assert hub.repos[REPO].commits == 1
    assert hub.repos[REPO].files["data/test-00000.parquet"] == (folder / "data/test-00000.parquet").read_bytes()


def test_a_commit_whose_answer_was_lost_is_not_made_twice(hub, folder):
    hub.fail("commit", 503, times=1, too_late=True)
    push(folder, NAME)
    assert hub.repos[REPO].commits == hub.calls.count("commit") == 1


def test_waits_grow_and_follow_the_hubs_advice(hub, folder):
    hub.fail("create", 503, times=3)
    hub.fail("commit", 429, times=1, headers={"Retry-After": "40"})
    push(folder, NAME)
    assert hub.waits == [1, 2, 4, 40]


@pytest.mark.parametrize(
    ("route", "status", "cause", "tries"),
    [
        ("create", 401, "does not accept your token", 1),
        ("create", 403, "no permission to write to owner/name", 1),
        ("commit", 403, "no permission to write to owner/name", 1),
        ("commit", 429, "limiting your requests (429), after 5 attempts", retries.ATTEMPTS),
        ("commit", 503, "not available (503), after 5 attempts", retries.ATTEMPTS),
    ],
)
def test_a_lasting_failure_gets_a_plain_message(hub, folder, command, route, status, cause, tries):
    before = contents(folder)
    hub.fail(route, status)
    code, printed, said = command(cli.main, "push", folder, "--repo-id", NAME)
    assert (code, printed, hub.calls.count(route)) == (2, "", tries)
    assert cause in said.splitlines()[-1]
    assert contents(folder) == before
    hub.heal()
    assert command(cli.main, "push", folder, "--repo-id", NAME)[0] == 0


def test_stale_files_are_not_forgotten_when_the_old_manifest_cannot_be_fetched(hub, folder):
    push(folder, NAME)
    hub.fail("resolve", 503)
    with pytest.raises(UserError, match="503"):
        push(folder, NAME)


def test_a_card_that_the_hub_rejects_is_explained(hub, folder):
    (folder / "README.md").write_text("---\n[\n---\n")
    with pytest.raises(UserError, match="invalid metadata"):
        push(folder, NAME)


@pytest.mark.parametrize("call", [lambda folder: check_access(NAME), lambda folder: push(folder, NAME)])
def test_no_token_a_wrong_token_and_no_network_are_told_apart(hub, folder, monkeypatch, call):
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(UserError, match="no Hugging Face token"):
        call(folder)
    monkeypatch.setenv("HF_TOKEN", "expired")
    with pytest.raises(UserError, match="does not accept your token"):
        call(folder)
    hub.stop()
    with pytest.raises(UserError, match="cannot reach the Hub"):
        call(folder)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match="HF_HUB_OFFLINE"):
        call(folder)


def test_the_early_check_knows_who_may_write_and_creates_nothing(hub):
    hub.account["orgs"] = [{"name": "Lab", "roleInOrg": "write"}, {"name": "guests", "roleInOrg": "read"}]
    check_access("lab/name")
    for owner in ("guests", "stranger"):
        with pytest.raises(UserError, match=f"no permission to write under {owner}"):
            check_access(f"{owner}/name")
    for token in ({"role": "read"}, {"role": "fineGrained", "fineGrained": {"scoped": [{"permissions": []}]}}):
        hub.account["auth"]["accessToken"] = token
        with pytest.raises(UserError, match="can only read"):
            check_access(NAME)
    token["fineGrained"]["scoped"][0]["permissions"].append("repo.write")
    check_access("unlisted-lab/name")
    assert not hub.repos


def edit_manifest(folder, **changes):
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps({**manifest, **changes}))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (shutil.rmtree, "does not exist"),
        (lambda folder: (folder / "manifest.json").unlink(), "it has no manifest.json"),
        (lambda folder: (folder / "README.md").unlink(), "has no README.md"),
        (lambda folder: (folder / "data/test-00000.parquet").unlink(), "test-00000.parquet is missing"),
        (lambda folder: edit_manifest(folder, format=SHARD.name), "it is a CLEVR-Implicit shard"),
        (lambda folder: edit_manifest(folder, format_version=99), "format version 99"),
        (lambda folder: edit_manifest(folder, files=None), "files is null"),
        (lambda folder: edit_manifest(folder, files=["README.md", "../notes.txt"]), "outside the folder"),
        (lambda folder: edit_manifest(folder, note=str(Path.home() / "photos")), "holds the local path"),
        (lambda folder: edit_manifest(folder, model="/srv/private/step-9"), "holds the local path /srv"),
        (lambda folder: (folder / "README.md").write_text(f"use hf_{'x' * 34}"), "line 1, holds what looks like"),
    ],
)
def test_a_folder_that_should_not_go_up_is_refused_before_any_request(hub, folder, command, spoil, cause):
    spoil(folder)
    status, _, said = command(cli.main, "push", folder, "--repo-id", NAME)
    assert (status, hub.calls) == (2, [])
    assert cause in said


@pytest.mark.parametrize("name", ["name", "a/b/c", "owner/two words", "owner/a--b", "/name", "owner/name\n"])
def test_a_repository_needs_an_owner_and_a_name(hub, folder, name):
    with pytest.raises(UserError, match="OWNER/NAME"):
        push(folder, name)


def test_publishing_knows_the_current_version_of_every_format():
    from tie_models.runs import RUN

    assert {kind.format for kind in PUBLISHABLE.values()} >= {DATASET, kinds.MASKED_IMAGES, kinds.CAPTION_RUN, RUN}


def test_a_training_run_leaves_its_working_files_at_home(hub, tie_run, tmp_path):
    run = shutil.copytree(tie_run, tmp_path / "run")
    private = "cloze/optimizer.safetensors", ".cloze.partial/curve.json", "cache/a.json", "reproduce/.a/b.json", "a.md"
    for name in (*private, "reproduce/report.md", ".lock"):
        (run / name).parent.mkdir(exist_ok=True, parents=True)
        (run / name).write_text("{}")
    push(run, NAME)
    repo = hub.repos["model", NAME]
    left_out = contents(run).keys() - repo.files.keys()
    paths_of_data = {"results/test/.dataset.json", "results/validation/.dataset.json"}
    expected = {*private, *paths_of_data, ".lock"} - {"cache/a.json"}
    assert {name for name in left_out if not name.startswith("cache/")} == expected
    assert not any(name.startswith("cache/") for name in repo.files)
    assert not any(str(tmp_path.parent).encode() in content for content in repo.files.values())
    shutil.rmtree(run / "prompt")
    push(run, NAME)
    assert not any(name.startswith("prompt/") for name in repo.files)


@pytest.fixture
def masking(command, monkeypatch, tmp_path, digits):
    """Runs `masking-bench` on a photo, with a captioner that is named by its full path."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr("masking_bench.measures.scoring.SentenceEmbedder", lambda name, **_: digits)
    Image.new("RGB", (32, 32), "teal").save(tmp_path / "photo.png")
    (tmp_path / "mine.py").write_text("def caption(image): return str(image.getpixel((9, 9)))")
    models = (
        "--captioner",
        tmp_path / "mine.py:caption",
        "--cache",
        tmp_path / "cache",
        "--judge",
        "none",
        "--feature-model",
        "none",
    )
    return lambda verb, *more: command(
        masking_cli.main, verb, tmp_path / "photo.png", "--blocks", 8, *(models if verb == "run" else ()), *more
    )


@pytest.mark.slow
@pytest.mark.parametrize("verb", ["clevr", "build", "run"])
def test_commands_check_the_token_first_and_keep_their_result_when_the_push_fails(
    hub, command, masking, tmp_path, monkeypatch, verb
):
    def work(out, *more):
        options = "--out", tmp_path / out, "--push-to-hub", NAME, *more
        return (
            command(builder_cli.main, "build", "--images", 3, *options) if verb == "clevr" else masking(verb, *options)
        )

    hub.fail("whoami", 401, times=1)
    status, _, said = work("first")
    assert (status, said.count("\n"), list(tmp_path.glob("*first*"))) == (2, 1, [])
    hub.fail("commit", 403, times=1)
    status, _, said = work("second")
    assert status == 2
    assert f"hub-cards push {tmp_path / 'second'} --repo-id {NAME}" in said
    assert (tmp_path / "second/README.md").is_file()
    assert work("third", "--public")[0] == 0
    repo = hub.repos[REPO]
    assert (repo.private, repo.files.keys()) == (False, {*contents(tmp_path / "third"), ".gitattributes"})
    assert not any(str(tmp_path).encode() in content for content in repo.files.values())


def test_options_that_cannot_publish_are_refused(hub, command, tmp_path):
    for options, cause in (("--public", "needs --push-to-hub"), (f"--shard 0/2 --push-to-hub {NAME}", "merge")):
        status, _, said = command(builder_cli.main, "build", "--images", 3, "--out", tmp_path / "out", *options.split())
        assert (status, hub.calls) == (2, [])
        assert cause in said
