"""The measures of a caption. An entry in `MEASURES` reaches the page, the card, the CSV files and the comparisons."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Literal

from masking_bench.measures import overlap
from masking_bench.measures.objects import ImageTruth, image_truths
from masking_bench.records import Result
from masking_bench.runs import CaptionRun


class Evidence:
    """The references and labels that captions are checked against, prepared once for a run."""

    def __init__(self, run: CaptionRun) -> None:
        self.originals, self._results = run.originals, run.results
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
        """The CIDEr scorer, whose weights come from this run's references."""
        return overlap.Cider(filter(None, map(self.references, self.originals)))

    @cached_property
    def most_false_mentions(self) -> int:
        """The largest number of absent objects that one caption of the run names, and at least 1."""
        checked = ((row, self.truths[row.image_id]) for row in self._results if row.image_id in self.truths)
        return max(1, *(sum(name not in truth.present for name in truth.named(row.caption)) for row, truth in checked))


@dataclass(frozen=True)
class Sample:
    """One caption, and all that a measure may look at."""

    row: Result
    unmasked: Result
    """The same captioner's row for the original."""
    evidence: Evidence

    @property
    def references(self) -> list[overlap.Tokens]:
        """The tokens of each reference caption of its image."""
        return self.evidence.references(self.row.image_id)

    @property
    def truth(self) -> ImageTruth | None:
        """The objects that its image holds, or None where the source has no categories."""
        return self.evidence.truths.get(self.row.image_id)

    @cached_property
    def tokens(self) -> overlap.Tokens:
        """The caption's tokens."""
        return overlap.tokenize(self.row.caption)

    @cached_property
    def named(self) -> list[str]:
        """The category of each object that the caption names."""
        return self.truth.named(self.row.caption) if self.truth else []

    @cached_property
    def added(self) -> list[str]:
        """The categories that it names and the unmasked caption does not."""
        before = self.truth.named(self.unmasked.caption) if self.truth else []
        return sorted(set(self.named) - set(before))


_Values = Callable[[Sample], Sequence[float]]
_Pool = Callable[[Sequence[Sequence[float]]], float]
_Direction = Literal["higher", "lower"]


@dataclass(frozen=True)
class Measure:
    """One way to score a caption."""

    key: str
    """Its name in the CSV files."""
    label: str
    """Its name on the page."""
    meaning: str
    values: _Values
    """A function that gives a value for the caption, or one for each of its objects, or none if it does not apply."""
    is_share: bool = False
    """Whether each value is a hit or a miss."""
    better: _Direction | None = "higher"
    """Which way is better, or None if the measure names no winner."""
    pool: _Pool | None = None
    """A function that makes the score from every caption's values, if it is not their mean. It gets no interval."""


MEASURES: dict[str, Measure] = {}


def _measure(
    label: str, meaning: str, *, is_share: bool = False, better: _Direction = "higher", pool: _Pool | None = None
) -> Callable[[_Values], _Values]:
    """Enter a function in `MEASURES`, under its own name.

    A failed request reaches it as an empty caption. If leaving that out could improve the score, the function must
    give the worst value instead, because failing may never raise a captioner's rank.
    """

    def enter(values: _Values) -> _Values:
        MEASURES[values.__name__] = Measure(values.__name__, label, meaning, values, is_share, better, pool)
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
    if not sample.truth:
        return []
    if sample.row.failure:
        return [True] * sample.evidence.most_false_mentions
    return [category not in sample.truth.present for category in sample.named]


@_measure("CHAIR by caption", "the share of captions that name such an object", is_share=True, better="lower")
def chair_caption(sample: Sample) -> list[float]:
    is_silent = sample.row.empty and not sample.row.failure  # it would earn the credit of a caption that is true
    return [any(chair_mention(sample))] if sample.truth and not is_silent else []


@_measure("Object recall", "the share of the labelled categories that are named", is_share=True)
def recall(sample: Sample) -> list[float]:
    return [category in sample.named for category in sample.truth.labelled] if sample.truth else []


@_measure("Added objects that are there", "the share of those that only the masked caption names", is_share=True)
def added_true(sample: Sample) -> list[float]:
    if not (sample.truth and sample.row.ratio):
        return []
    if sample.row.failure or sample.unmasked.failure:
        return [False] * sample.evidence.most_false_mentions
    return [category in sample.truth.present for category in sample.added]


@_measure("Captions that add a true object", "the share of masked captions that name such an object", is_share=True)
def adds_true(sample: Sample) -> list[float]:
    return [any(added_true(sample))] if sample.truth and sample.row.ratio else []


@_measure(
    "Closeness to the references", "the mean cosine to the source's captions, which rewards wording as well as facts"
)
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
