"""The measures of a caption. An entry in `MEASURES` reaches the page, the card, the CSV files and the comparisons."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any, Literal

from masking_bench.measures import overlap
from masking_bench.measures.objects import ImageTruth, image_truths
from masking_bench.records import Result
from masking_bench.runs import CaptionRun


class Evidence:
    """What captions are held against, prepared once for a run."""

    def __init__(self, run: CaptionRun) -> None:
        self.originals = run.originals
        self.measures = MEASURES | {
            name: Measure(name, name, "your own measure", partial(_own_value, name), better=None)
            for name in run.measures
        }
        self.truths = image_truths(run.originals)
        self.references = lru_cache(maxsize=4)(self._references)

    def _references(self, image_id: str) -> list[overlap.Tokens]:
        return [tokens for tokens in map(overlap.tokenize, self.originals[image_id].references) if tokens]

    @cached_property
    def cider(self) -> overlap.Cider:
        return overlap.Cider(filter(None, map(self.references, self.originals)))


@dataclass(frozen=True)
class Sample:
    """One caption, and all that a measure may look at."""

    row: Result
    unmasked: Result
    """The same captioner's row for the original."""
    evidence: Evidence

    @property
    def references(self) -> list[overlap.Tokens]:
        return self.evidence.references(self.row.image_id)

    @property
    def truth(self) -> ImageTruth | None:
        return self.evidence.truths.get(self.row.image_id)

    @cached_property
    def tokens(self) -> overlap.Tokens:
        return overlap.tokenize(self.row.caption)

    @cached_property
    def named(self) -> list[str]:
        return self.truth.named(self.row.caption) if self.truth else []

    @cached_property
    def added(self) -> list[str]:
        """The categories that it names and the unmasked caption does not."""
        before = self.truth.named(self.unmasked.caption) if self.truth else []
        return sorted(set(self.named) - set(before))


_Values = Callable[[Sample], Sequence[float]]


@dataclass(frozen=True)
class Measure:
    key: str
    """Its name in the CSV files."""
    label: str
    meaning: str
    values: _Values
    """One value for the caption, or one for each of its objects; none where the measure does not apply."""
    is_share: bool = False
    """Whether each value is a hit or a miss."""
    better: Literal["higher", "lower"] | None = "higher"
    pool: Callable[[Sequence[Sequence[float]]], float] | None = None
    """Makes a score that is no mean from every caption's values. Such a score gets no interval."""


MEASURES: dict[str, Measure] = {}


def _measure(label: str, meaning: str, **traits: Any) -> Callable[[_Values], _Values]:
    """Enter a function in `MEASURES`, under its own name."""

    def enter(values: _Values) -> _Values:
        MEASURES[values.__name__] = Measure(values.__name__, label, meaning, values, **traits)
        return values

    return enter


def _if_known(value: float | None) -> list[float]:
    return [] if value is None else [value]


def _own_value(name: str, sample: Sample) -> list[float]:
    return _if_known((sample.row.measures or {}).get(name))


@_measure("Similarity", "the cosine to the same captioner's unmasked caption")
def similarity(sample: Sample) -> list[float]:
    return [sample.row.similarity] if sample.row.ratio else []


@_measure("Match to the image", "how well a caption fits the unmasked image, by the judge's cosine")
def image_match(sample: Sample) -> list[float]:
    return _if_known(sample.row.image_match)


@_measure("CHAIR by mention", "the share of the objects named that the image lacks", is_share=True, better="lower")
def chair_mention(sample: Sample) -> list[float]:
    return [category not in sample.truth.present for category in sample.named] if sample.truth else []


@_measure("CHAIR by caption", "the share of captions that name such an object", is_share=True, better="lower")
def chair_caption(sample: Sample) -> list[float]:
    """Leave an empty caption out, or it would earn the credit of one that is true."""
    return [any(chair_mention(sample))] if sample.truth and not sample.row.empty else []


@_measure("Object recall", "the share of the labelled categories that are named", is_share=True)
def recall(sample: Sample) -> list[float]:
    return [category in sample.named for category in sample.truth.labelled] if sample.truth else []


@_measure("Added objects that are there", "the share of those that only the masked caption names", is_share=True)
def added_true(sample: Sample) -> list[float]:
    return [category in sample.truth.present for category in sample.added] if sample.truth else []


@_measure("Captions that add a true object", "the share of masked captions that name such an object", is_share=True)
def adds_true(sample: Sample) -> list[float]:
    return [any(added_true(sample))] if sample.truth and sample.row.ratio else []


@_measure("Similarity to references", "the mean cosine to the captions that came with the source")
def reference_similarity(sample: Sample) -> list[float]:
    return _if_known(sample.row.reference_similarity)


@_measure("CIDEr", "phrases shared with the references, where rare ones weigh more")
def cider(sample: Sample) -> list[float]:
    if not sample.references or sample.evidence.cider.images < 2:  # with one image, every phrase weighs nothing
        return []
    return [sample.evidence.cider.score(sample.tokens, sample.references)]


@_measure("BLEU-4", "phrases shared with the references, over all captions at once", pool=overlap.corpus_bleu)
def bleu(sample: Sample) -> list[float]:
    return overlap.bleu_counts(sample.tokens, sample.references) if sample.references else []


@_measure("ROUGE-L", "the longest sequence of words shared with a reference")
def rouge_l(sample: Sample) -> list[float]:
    return [overlap.rouge_l(sample.tokens, sample.references)] if sample.references else []
