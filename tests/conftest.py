import os
import tempfile
import uuid
from pathlib import Path

import pytest
from hypothesis import settings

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
def tiny_dataset(tmp_path_factory):
    """A 30-image dataset with every config. Tests that change it work on a copy."""
    from clevr_implicit_builder.build import build_dataset

    folder = tmp_path_factory.mktemp("built") / "tiny"
    build_dataset(folder, images=30, configs=["all"], hard_rows=8, diagnostic_rows=8)
    return folder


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
def smoke_run(tiny_dataset, tmp_path_factory):
    from tie_models.training.run import train_tie

    folder = tmp_path_factory.mktemp("runs") / "smoke"
    train_tie(tiny_dataset, folder, preset="smoke")
    return folder


@pytest.fixture(autouse=True)
def private_reply_cache(tmp_path_factory, monkeypatch):
    """Each test starts with no cached reply, and leaves none in the user's own cache."""
    folder = tmp_path_factory.getbasetemp() / f"replies-{uuid.uuid4().hex}"
    monkeypatch.setattr("vl_common.models.cache.default_cache_folder", lambda: folder)
