
import pytest
import transformers as hf

from masking_bench import Grid

from tiny_models import TEXT, blip, git, llava, save, tokenizer, vit_gpt2

FAMILIES = {"blip": blip, "git": git, "vit_gpt2": vit_gpt2, "llava": llava}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for name, make in FAMILIES.items():
        save(make, root / name, spread=0.5)
    for part in (hf.BertModel(hf.BertConfig(**TEXT)), tokenizer()):
        part.save_pretrained(root / "bert")
    return root


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_runs_end_to_end_and_batched_equals_single(saved, family, photos, run, tmp_path):
    options = {"captioners": [saved / family], "embedder": str(saved / "bert"), "max_new_tokens": 6}
    grid = Grid([0.5], [16], ["black", "white"])
    batched, single = run(photos, grid, **options), run(photos, grid, batch_size=1, cache=tmp_path / "other", **options)
    assert batched.results == single.results
    captions = {result.caption for result in batched.results}
    assert len(captions) > 2
    assert all(0 < len(caption.split()) <= 6 for caption in captions)  # so no prompt is echoed
    assert min(result.similarity for result in batched.results) < 1
