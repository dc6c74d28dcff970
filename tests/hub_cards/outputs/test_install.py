import json
import subprocess

import pytest

from hub_cards.outputs.install import requirement_from

GIT = {"vcs_info": {"vcs": "git", "commit_id": "abc123"}}


@pytest.mark.parametrize(
    ("source", "address"),
    [
        ({"url": "https://me:secret@example.org/lab/ours.git", **GIT}, "git+https://example.org/lab/ours.git@abc123"),
        ({"url": "https://example.org/ours.whl?token=secret", "archive_info": {}}, "https://example.org/ours.whl"),
        ({"url": "file:///home/me/ours.whl", "archive_info": {}}, None),
        ({"url": "file:///home/me/ours", **GIT}, None),
    ],
)
def test_the_install_line_has_the_packages_address_and_nothing_private(source, address):
    assert requirement_from(json.dumps(source), "1.0") == (address and f"clevr-implicit @ {address}")


@pytest.mark.parametrize(
    ("origin", "address"),
    [("git@example.org:lab/ours.git", "git+ssh://git@example.org/lab/ours.git"), ("/home/me/ours", None)],
)
def test_a_checkout_gives_the_address_that_it_was_cloned_from(tmp_path, origin, address):
    for words in (["init"], ["remote", "add", "origin", origin]):
        subprocess.run(["git", "-C", tmp_path, *words], check=True, capture_output=True)
    source = {"url": tmp_path.as_uri(), "dir_info": {"editable": True}}
    assert requirement_from(json.dumps(source), "1.0") == (address and f"clevr-implicit @ {address}")


def test_a_package_from_an_index_is_named_with_its_version():
    assert requirement_from(None, "1.0") == "clevr-implicit>=1.0"
