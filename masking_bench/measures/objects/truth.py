"""Holds a caption's objects against the image's, as CHAIR does (Rohrbach et al. 2018)."""

from __future__ import annotations

from collections.abc import Mapping

from masking_bench.measures.objects.mentions import Mention, mentions_in, names_for
from masking_bench.records import Original


class ImageTruth:
    """What one image holds: its labelled objects and, since labels miss some, those that its references name."""

    def __init__(self, original: Original) -> None:
        self._names = names_for(tuple(original.source_categories))
        self.labelled = sorted(set(original.categories) - {""})
        self.present = {wider for category in self.labelled for wider in self._names.with_wider(category)}
        for reference in original.references:
            for category in self.named(reference):
                self.present |= self._names.with_wider(category)

    def named(self, caption: str) -> list[str]:
        """A category for each mention, so one that is named twice is there twice."""
        return [self._meaning(mention) for mention in mentions_in(caption, self._names)]

    def _meaning(self, mention: Mention) -> str:
        return next((category for category in mention if category in self.present), mention[0])

    def hallucinated(self, caption: str) -> list[str]:
        return sorted(set(self.named(caption)) - self.present)


def image_truths(originals: Mapping[str, Original]) -> dict[str, ImageTruth]:
    """By image id, for the originals whose source has categories."""
    return {image_id: ImageTruth(original) for image_id, original in originals.items() if original.source_categories}
