import pytest

from tie_models.training.run import train


@pytest.fixture(scope="session")
def smoke_run(tiny_dataset, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "smoke"
    train(tiny_dataset, folder, preset="smoke")
    return folder
