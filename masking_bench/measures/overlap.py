"""CIDEr, BLEU and ROUGE-L against reference captions. On the same tokens they equal COCO's evaluation code."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from statistics import fmean

import numpy as np
import regex
from rapidfuzz.distance import LCSseq
from sacrebleu.metrics.bleu import BLEU

Tokens = tuple[str, ...]
_Weights = dict[Tokens, float]

_ORDERS = (1, 2, 3, 4)
_CIDER_LENGTH_SIGMA = 6.0
_ROUGE_BETA = 1.2
UNSPACED_LETTER = r"[\w&&[\p{Line_Break=ID}\p{Line_Break=CJ}\p{Line_Break=SA}]]"
"""A character of a script that is written without spaces, such as Chinese, Japanese or Thai. Each is a token."""
LETTER = rf"[\w--{UNSPACED_LETTER}]"
# As the Penn Treebank does: "isn't" and "dog's" are two tokens, "hot-dog" and "2.5" are one, and punctuation goes.
_TOKEN = regex.compile(
    rf"{UNSPACED_LETTER}|{LETTER}+(?=n't\b)|n't\b|(?<=\w)'(?:s|re|ve|ll|d|m)\b|\d+(?:[.,:]\d+)+"
    rf"|{LETTER}+(?:[-/]{LETTER}+)*|[&%$]",
    regex.V1,
)


def tokenize(caption: str) -> Tokens:
    """Split a caption into lower-case tokens, without its punctuation."""
    return tuple(_TOKEN.findall(caption.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")))


def _ngrams(tokens: Tokens, order: int) -> Counter[Tokens]:
    return Counter(tokens[start : start + order] for start in range(len(tokens) - order + 1))


class Cider:
    """CIDEr-D (Vedantam et al. 2015). A phrase weighs more, the fewer of these images' references hold it."""

    def __init__(self, references_by_image: Iterable[Sequence[Tokens]]) -> None:
        self._images_with: Counter[Tokens] = Counter()
        self.images = 0
        for references in references_by_image:
            self._images_with.update(
                {gram for each in references for order in _ORDERS for gram in _ngrams(each, order)}
            )
            self.images += 1
        self._weights = lru_cache(maxsize=64)(self._weigh)  # an image's references serve each of its captions

    def _weigh(self, tokens: Tokens) -> list[_Weights]:
        return [
            {gram: count * math.log(self.images / self._images_with.get(gram, 1)) for gram, count in grams.items()}
            for grams in (_ngrams(tokens, order) for order in _ORDERS)
        ]

    def score(self, caption: Tokens, references: Sequence[Tokens]) -> float:
        """Score one caption against its image's references, from 0 to 10."""
        scores = []
        for reference in references:
            gap = max(len(caption), 1) - len(reference)
            cosines = map(_clipped_cosine, self._weights(caption), self._weights(reference))
            scores.append(fmean(cosines) * math.exp(-(gap**2) / (2 * _CIDER_LENGTH_SIGMA**2)))
        return 10 * fmean(scores)


def _clipped_cosine(caption: _Weights, reference: _Weights) -> float:
    """Give a cosine in which repeating a word earns no more than the reference has of it."""
    shared = sum(min(caption[gram], weight) * weight for gram, weight in reference.items() if gram in caption)
    return shared / (math.hypot(*caption.values()) * math.hypot(*reference.values())) if shared else 0.0


def rouge_l(caption: Tokens, references: Sequence[Tokens]) -> float:
    """Score ROUGE-L. The best precision and the best recall may come from different references, as in COCO's code."""
    common = [LCSseq.similarity(caption, reference) for reference in references]
    if not any(common):
        return 0.0
    precision = max(common) / len(caption)
    recall = max(length / len(reference) for length, reference in zip(common, references, strict=True))
    return (1 + _ROUGE_BETA**2) * precision * recall / (recall + _ROUGE_BETA**2 * precision)


_BLEU = BLEU(tokenize="none", smooth_method="none", effective_order=True)


def bleu_counts(caption: Tokens, references: Sequence[Tokens]) -> list[float]:
    """Count one caption's matches and totals for each order, its length, and the nearest reference's length."""
    found = _BLEU.sentence_score(" ".join(caption), [" ".join(reference) for reference in references])
    return [*found.counts, *found.totals, found.sys_len, found.ref_len]


def corpus_bleu(counts: Sequence[Sequence[float]]) -> float:
    """Score BLEU-4 from 0 to 1, without smoothing."""
    sums = [int(total) for total in np.sum(counts, axis=0)]
    return BLEU.compute_bleu(sums[:4], sums[4:8], sums[8], sums[9], smooth_method="none").score / 100
