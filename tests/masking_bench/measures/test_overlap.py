import random

import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider as CocoCider
from pycocoevalcap.rouge.rouge import Rouge

from masking_bench.measures.overlap import Cider, bleu_counts, corpus_bleu, rouge_l, tokenize
from vl_common.labels.formats.coco import read_coco


def check_against_coco(captions, references):
    made = {number: [" ".join(caption)] for number, caption in enumerate(captions)}
    written = {number: [" ".join(tokens) for tokens in each] for number, each in enumerate(references)}
    pairs, cider = list(zip(captions, references, strict=True)), Cider(references)
    assert [cider.score(*pair) for pair in pairs] == pytest.approx(CocoCider().compute_score(written, made)[1])
    assert [rouge_l(*pair) for pair in pairs] == pytest.approx(Rouge().compute_score(written, made)[1])
    bleu = corpus_bleu([bleu_counts(*pair) for pair in pairs])
    assert bleu == pytest.approx(Bleu().compute_score(written, made, verbose=0)[0][3])
    assert bleu > 0


@pytest.mark.parametrize("seed", range(5))
def test_the_scores_equal_cocos_on_random_captions_with_repeats_and_empty_ones(seed):
    generator = random.Random(seed)

    def sentence(shortest):
        return tuple(
            generator.choices(["a", "a", "a", "the", "dog", "cat", "on", "mat"], k=generator.randint(shortest, 12))
        )

    references = [[sentence(1) for _ in range(generator.randint(1, 5))] for _ in range(40)]
    check_against_coco([(), *(sentence(0) for _ in range(39))], references)


def test_the_scores_equal_cocos_on_peoples_captions(shared_data):
    images = read_coco(shared_data / "coco/annotations/captions_val2017.json").entries
    written = [[tokenize(caption) for caption in image.captions] for image in images]
    check_against_coco([each[0] for each in written], [each[1:] for each in written])


def test_tokens_lose_case_and_punctuation_and_split_as_the_treebanks_do():
    tokens = tokenize('The dog\N{RIGHT SINGLE QUOTATION MARK}s "hot-dog" isn\'t 2.5 m long... ')
    assert " ".join(tokens) == "the dog 's hot-dog is n't 2.5 m long"


def test_each_character_of_a_script_without_spaces_is_a_token():
    assert tokenize("红色的iPhone手机。ねこ แมว 고양이 बिल्ली") == (
        *"红色的",
        "iphone",
        *"手机ねこแมว",
        "고양이",
        "बिल्ली",
    )
    references = [[tokenize("桌子上放着一个红色的方块")], [tokenize("草地上有一个蓝色的圆球")]]
    caption = tokenize("桌子上放着一个红色的盒子")
    assert Cider(references).score(caption, references[0]) > 7
    assert rouge_l(caption, references[0]) == pytest.approx(10 / 12)
