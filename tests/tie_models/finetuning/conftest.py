import pytest

import tiny_chat
import tiny_models


@pytest.fixture(scope="package")
def smolvlm(tmp_path_factory):
    return tiny_models.save(tiny_chat.smolvlm, tmp_path_factory.mktemp("chat") / "smolvlm", spread=0.2)


@pytest.fixture(scope="package")
def llava(tmp_path_factory):
    return tiny_models.save(tiny_chat.llava, tmp_path_factory.mktemp("chat") / "llava", spread=0.2)
