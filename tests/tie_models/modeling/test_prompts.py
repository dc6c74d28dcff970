from itertools import combinations

import pytest
import torch

from clevr_implicit_builder.expressions.kinds import PAPER_KINDS
from clevr_implicit_builder.scenes.schema import CLEVR
from clevr_implicit_builder.scenes.vocabulary import MASK
from clevr_implicit_builder.storage.dataset import load_split
from tie_models.data.prompt_corpus import GROUPS, PHRASES, prompt_pairs
from tie_models.loading.checkpoints import load_t5
from tie_models.loading.stages import rule_designer
from tie_models.modeling.prompt import SENTINEL
from tie_models.training.tasks.prompt import tiny_designer


def test_the_rules_give_the_datasets_prompts(tiny_dataset):
    rows = load_split(tiny_dataset, "all")
    assert rule_designer(CLEVR)([*rows["expression"], "The red cube"]) == [*rows["prompt"], "The red cube"]


@pytest.mark.parametrize(("first", "second"), list(combinations(PHRASES.values(), 2)))
def test_the_splits_share_no_wording_and_no_noun(first, second):
    for name in ("nouns", "things", "landmark", "plain"):
        assert set(getattr(first, name)).isdisjoint(getattr(second, name))
    for kind in PAPER_KINDS:
        assert set(first.wordings[kind]).isdisjoint(second.wordings[kind])


@pytest.mark.parametrize("group", GROUPS)
def test_a_prompt_is_its_text_with_masks_where_it_compares(group):
    for text, prompt in prompt_pairs("test", group, 50):
        assert prompt.replace(f"{MASK} ", "") == text
        assert (MASK in prompt) == (group != "no comparison")


def test_even_an_untrained_t5_only_adds_masks():
    torch.manual_seed(0)
    texts = [text for text, _ in prompt_pairs("test", "both new", 8)]
    prompts = tiny_designer(texts[:2])(texts)
    assert [prompt.replace(f"{MASK} ", "") for prompt in prompts] == texts


def test_t5_adds_no_mask_beside_a_value_that_the_text_states():
    designer = tiny_designer(["color shape"])
    mask = designer.tokenizer.mask_token_id
    designer.model.lm_head.register_forward_hook(lambda *passed: passed[2].index_fill(-1, torch.tensor(mask), 99.0))
    assert designer(["red color"])[0].startswith(MASK)
    designer.values = ["red"]
    assert designer(["Red, color", "red color shape"]) == ["Red, color", f"red color {f'{MASK} ' * 12}shape"]


@pytest.mark.network
def test_t5s_targets_are_its_inputs_with_a_sentinel_for_each_mask(tiny_dataset):
    rows, designer = load_split(tiny_dataset, "all"), load_t5("google-t5/t5-small")
    batch, mask = designer.training_batch(rows["expression"], rows["prompt"]), designer.tokenizer.vocab[SENTINEL]
    for ids, labels, prompt in zip(batch["input_ids"], batch["labels"], rows["prompt"], strict=True):
        assert labels[(labels > 0) & (labels != mask)].tolist() == ids[ids > 0].tolist()
        assert (labels == mask).sum() == prompt.count(MASK)
