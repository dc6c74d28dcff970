"""Scores captions by the cosine between their sentence embeddings."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, Protocol

import numpy as np

from masking_bench.records import BenchmarkRow, Original, Result, as_dict
from vl_common.models.hub import loading_model
from vl_common.models.revisions import find_model

_DECIMALS = 6


class Embedder(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def revision(self) -> str: ...

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        """A (texts, width) array."""


class SentenceEmbedder:
    """A sentence-transformers model, by Hub name or folder."""

    def __init__(self, name: str, *, device: str | None = None, trust_remote_code: bool = False) -> None:
        version = find_model(name)
        from sentence_transformers import SentenceTransformer

        self.name, self.revision = name, version.revision
        with loading_model(name):
            self._model: Any = SentenceTransformer(
                version.location,
                revision=version.branch,
                device=device,
                trust_remote_code=trust_remote_code,
                model_kwargs={"weights_only": True, "dtype": "float32"},
            )

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        return np.asarray(self._model.encode(list(texts), show_progress_bar=False))


def score_captions(
    captioner: str,
    captioned: Iterable[tuple[BenchmarkRow, str]],
    originals: Mapping[str, Original],
    unmasked: Mapping[str, str],
    embedder: Embedder,
    unmasked_vectors: Mapping[str, np.ndarray] | None = None,
) -> Iterator[Result]:
    """Score one model's captions, an image at a time. `unmasked` holds its caption of each original, by image id."""
    unrelated = unrelated_similarities(originals, unmasked_vectors or caption_vectors(unmasked, embedder))
    for image_id, group in groupby(captioned, key=lambda pair: pair[0].image_id):
        pairs, references = list(group), originals[image_id].references
        vectors = _unit_vectors([unmasked[image_id], *references, *(caption for _, caption in pairs)], embedder)
        for row, caption in pairs:
            to_references = [vectors[caption] @ vectors[reference] for reference in references]
            same = caption == unmasked[image_id]
            yield Result(
                **as_dict(row),
                captioner=captioner,
                caption=caption,
                similarity=1.0 if same else _cosine(vectors[caption] @ vectors[unmasked[image_id]]),
                reference_similarity=_cosine(np.mean(to_references)) if references else None,
                unrelated_similarity=unrelated.get(image_id) if row.ratio == 0 else None,
                empty=not caption,
            )


def caption_vectors(captions: Mapping[str, str], embedder: Embedder) -> dict[str, np.ndarray]:
    """Unit vectors, under the same keys."""
    vectors = _unit_vectors(list(captions.values()), embedder)
    return {key: vectors[caption] for key, caption in captions.items()}


def unrelated_similarities(originals: Mapping[str, Original], vectors: Mapping[str, np.ndarray]) -> dict[str, float]:
    """Each original's mean cosine to the others, from one sum rather than every pair. Copies count once."""
    by_content = {originals[image_id].digest: vector for image_id, vector in vectors.items()}
    if len(by_content) < 2:
        return {}
    total, others = sum(by_content.values()), len(by_content) - 1
    return {
        image_id: _cosine(vector @ (total - by_content[originals[image_id].digest]) / others)
        for image_id, vector in vectors.items()
    }


def _unit_vectors(texts: Sequence[str], embedder: Embedder) -> dict[str, np.ndarray]:
    distinct = sorted(set(texts))
    vectors = np.asarray(embedder.encode(distinct), np.float64)
    return dict(zip(distinct, vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12), strict=True))


def _cosine(value: Any) -> float:
    return round(float(np.clip(value, -1, 1)), _DECIMALS)
