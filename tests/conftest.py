"""Fixtures for the whole suite, which runs in one process or in several, as with `pytest -n 2 --dist loadfile`."""

import os
import shutil
import tempfile
import uuid
from functools import partial
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

IS_WORKER = "PYTEST_XDIST_WORKER" in os.environ
if IS_WORKER:
    # Each worker has one core. More threads would wait for each other, and spin while they did.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", RAYON_NUM_THREADS="1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")
# The code that a saved model carries is copied here when it is loaded. The folder goes when the tests end.
_MODULES = tempfile.TemporaryDirectory(prefix="hf-modules-")
os.environ["HF_MODULES_CACHE"] = _MODULES.name

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    for item in items:
        if "smoke_run" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def shared_data():
    """Real files that other people made. They are not part of the project."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("../shared/data is absent")
    return folder


@pytest.fixture(scope="session", autouse=True)
def private_datasets_cache(tmp_path_factory):
    import datasets

    cache = tmp_path_factory.mktemp("datasets-cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_DATASETS_CACHE", str(cache))
        patch.setattr(datasets.config, "HF_DATASETS_CACHE", cache)
        yield


@pytest.fixture(scope="session")
def built_once(tmp_path_factory):
    """Gives `folder(name, build)`, which calls `build(path)` in the first worker to ask, while any other waits.

    All workers then read that one folder at the same time, so a test that writes to it must work on a copy.
    """
    own = tmp_path_factory.getbasetemp()
    root = (own.parent if IS_WORKER else own) / "built-once"
    root.mkdir(exist_ok=True)

    def folder(name, build):
        path, done = root / name / name, root / f"{name}.done"  # it has no neighbours, as in a folder of its own
        with FileLock(root / f"{name}.lock"):
            if not done.exists():
                shutil.rmtree(path.parent, ignore_errors=True)  # another worker may have failed halfway
                path.parent.mkdir()
                build(path)
                done.touch()
        return path

    return folder


@pytest.fixture(scope="session")
def tiny_dataset(built_once):
    """A 30-image dataset with every config. Tests that change it work on a copy."""
    from clevr_implicit_builder import build_dataset

    return built_once("tiny", partial(build_dataset, images=30, configs=["all"], hard_rows=8, diagnostic_rows=8))


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs a console script's `main` in this process, and returns its exit status, stdout and stderr."""

    def run(main, *arguments):
        monkeypatch.setattr("sys.argv", ["command", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or 0, *capsys.readouterr()

    return run


@pytest.fixture
def hub(monkeypatch, tmp_path_factory):
    """A stand-in for the Hub, with a token for it. Child processes inherit both. No request can go elsewhere."""
    from huggingface_hub import constants, set_client_factory
    from huggingface_hub.utils import _http, httpx

    from hub_stand_in import TOKEN, Hub

    hub, home = Hub(), tmp_path_factory.mktemp("hf-home")
    hub.waits = []
    variables = {"HF_ENDPOINT": hub.url, "HF_TOKEN": TOKEN, "HF_HOME": home, "HF_HUB_CACHE": home / "hub"}
    for name, value in {**variables, "HF_HUB_DISABLE_XET": 1, "HF_HUB_OFFLINE": 0, "NO_PROXY": "127.0.0.1"}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(constants, "ENDPOINT", hub.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(home / "hub"))
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(home / "token"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr("transformers.utils.hub._hf_api", None, raising=False)  # it remembers its first endpoint
    monkeypatch.setattr("time.sleep", hub.waits.append)

    def stay_here(request):
        if not str(request.url).startswith(f"{hub.url}/"):
            pytest.fail(f"a request was about to leave for {request.url}")

    set_client_factory(lambda: httpx.Client(event_hooks={"request": [stay_here]}, trust_env=False))
    yield hub
    set_client_factory(_http.default_client_factory)
    hub.stop()


@pytest.fixture(scope="session")
def smoke_run(tiny_dataset, built_once):
    """Every stage of TIE, trained for a few steps on `tiny_dataset`. Tests that change it work on a copy."""
    from tie_models import train_tie

    return built_once("smoke", partial(train_tie, tiny_dataset, preset="smoke"))


@pytest.fixture(autouse=True)
def private_reply_cache(tmp_path_factory, monkeypatch):
    """Each test starts with no cached reply, and leaves none in the user's own cache."""
    folder = tmp_path_factory.getbasetemp() / f"replies-{uuid.uuid4().hex}"
    monkeypatch.setattr("vl_common.models.cache.default_cache_folder", lambda: folder)
