import json
import subprocess
import sys

import pytest

from clevr_implicit_builder.storage.dataset import StoredImages, load_split
from hub_cards.outputs.cards import with_name
from hub_cards.publish import push
from masking_bench import FunctionCaptioner, load_run, run_benchmark

import card_snippets


@pytest.mark.slow
def test_every_cards_snippet_loads_the_same_from_the_hub_as_from_disk(
    hub, tiny_dataset, masked_images, masking_run, tie_run, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    StoredImages(load_split(tiny_dataset, "test"))[0].save("scene.png")
    published, local = [], []
    for folder in (tiny_dataset, masked_images, masking_run, tie_run):
        kind, repo = "model" if folder == tie_run else "dataset", f"owner/{folder.name}"
        push(folder, repo)
        for card in sorted(folder.rglob("README.md")):
            published.append((kind, repo, card.relative_to(folder).as_posix()))
            local.append(card_snippets.run_snippet(with_name(card.read_text("utf-8"), str(folder))))
    assert len(published) == 4 + len(list(tie_run.glob("*/config.json"))) > 8
    # A new process, as a reader would have: it knows only the stand-in's address, and has an empty cache.
    done = subprocess.run(
        [sys.executable, card_snippets.__file__, json.dumps(published)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == local


def test_published_masked_images_give_the_same_results(hub, masked_images, masking_run, digits, tmp_path):
    push(masked_images, "owner/masked")
    local = load_run(masking_run)
    cached = FunctionCaptioner(pytest.fail, *local.captioners, revision="1")
    run_benchmark(
        "owner/masked", tmp_path, captioners=[cached], embedder=digits, judge=None, cache=masking_run.parent / "cache"
    )
    assert load_run(tmp_path).results == local.results
