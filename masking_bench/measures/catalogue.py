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


@dataclass(frozen=True)
class Measure:
    key: str
    """Its name in the CSV files."""
    label: str
    meaning: str
    values: Callable[[Sample], Sequence[float]]
    """One value for the caption, or one for each of its objects; none where the measure does not apply."""
    is_share: bool = False
    """Whether each value is a hit or a miss."""
    better: Literal["higher", "lower"] | None = "higher"
    pool: Callable[[Sequence[Sequence[float]]], float] | None = None
    """Makes a score that is no mean from every caption's values. Such a score gets no interval."""


def _similarity(sample: Sample) -> list[float]:
    return [sample.row.similarity] if sample.row.ratio else []


def _reference_similarity(sample: Sample) -> list[float]:
    return [] if sample.row.reference_similarity is None else [sample.row.reference_similarity]


def _image_match(sample: Sample) -> list[float]:
    return [] if sample.row.image_match is None else [sample.row.image_match]


def _own_value(name: str, sample: Sample) -> list[float]:
    value = (sample.row.measures or {}).get(name)
    return [] if value is None else [value]


def _chair_by_mention(sample: Sample) -> list[float]:
    return [category not in sample.truth.present for category in sample.named] if sample.truth else []


def _chair_by_caption(sample: Sample) -> list[float]:
    """Leave an empty caption out, or it would earn the credit of one that is true."""
    return [any(_chair_by_mention(sample))] if sample.truth and not sample.row.empty else []


def _recall(sample: Sample) -> list[float]:
    return [category in sample.named for category in sample.truth.labelled] if sample.truth else []


def _added_and_there(sample: Sample) -> list[float]:
    return [category in sample.truth.present for category in sample.added] if sample.truth else []


def _adds_a_true_object(sample: Sample) -> list[float]:
    return [any(_added_and_there(sample))] if sample.truth and sample.row.ratio else []


def _cider(sample: Sample) -> list[float]:
    if not sample.references or sample.evidence.cider.images < 2:  # with one image, every phrase weighs nothing
        return []
    return [sample.evidence.cider.score(sample.tokens, sample.references)]


def _bleu_counts(sample: Sample) -> list[float]:
    return overlap.bleu_counts(sample.tokens, sample.references) if sample.references else []


def _rouge_l(sample: Sample) -> list[float]:
    return [overlap.rouge_l(sample.tokens, sample.references)] if sample.references else []


MEASURES = {
    measure.key: measure
    for measure in (
        Measure("similarity", "Similarity", "the cosine to the same captioner's unmasked caption", _similarity),
        Measure(
            "image_match",
            "Match to the image",
            "how well a caption fits the unmasked image, as a contrastive model's cosine between the two",
            _image_match,
        ),
        Measure(
            "chair_mention",
            "CHAIR by mention",
            "the share of the objects named that the image lacks",
            _chair_by_mention,
            is_share=True,
            better="lower",
        ),
        Measure(
            "chair_caption",
            "CHAIR by caption",
            "the share of captions that name an object which the image lacks",
            _chair_by_caption,
            is_share=True,
            better="lower",
        ),
        Measure(
            "recall", "Object recall", "the share of the labelled categories that are named", _recall, is_share=True
        ),
        Measure(
            "added_true",
            "Added objects that are there",
            "of the objects that a masked caption names and the unmasked one does not, the share that the image holds",
            _added_and_there,
            is_share=True,
        ),
        Measure(
            "adds_true",
            "Captions that add a true object",
            "the share of masked captions that name a true object which the unmasked one does not",
            _adds_a_true_object,
            is_share=True,
        ),
        Measure("reference_similarity", "Similarity to references", "the mean cosine to them", _reference_similarity),
        Measure("cider", "CIDEr", "phrases shared with the references, where rare ones weigh more", _cider),
        Measure(
            "bleu",
            "BLEU-4",
            "phrases shared with the references, over all the captions at once and so without an interval",
            _bleu_counts,
            pool=overlap.corpus_bleu,
        ),
        Measure("rouge_l", "ROUGE-L", "the longest sequence of words shared with a reference", _rouge_l),
    )
}
