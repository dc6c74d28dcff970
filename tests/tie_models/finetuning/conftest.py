import pytest

import tiny_chat
import tiny_models


@pytest.fixture(autouse=True, scope="package")
def in_float32():
    """Make results the same on a CPU that has bfloat16 and on one that has not."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tie_models.finetuning.student.has_bfloat16", lambda device: False)
        yield


@pytest.fixture(scope="package")
def smolvlm(tmp_path_factory):
    return tiny_models.save(tiny_chat.smolvlm, tmp_path_factory.mktemp("chat") / "smolvlm", spread=0.2)


@pytest.fixture(scope="package")
def deep_smolvlm(tmp_path_factory):
    """One with enough layers for `Scaffold`."""
    folder = tmp_path_factory.mktemp("chat") / "deep"
    return tiny_models.save(lambda: tiny_chat.smolvlm(layers=9), folder, spread=0.2)


@pytest.fixture(scope="package")
def llava(tmp_path_factory):
    return tiny_models.save(tiny_chat.llava, tmp_path_factory.mktemp("chat") / "llava", spread=0.2)
