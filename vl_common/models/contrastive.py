"""Contrastive models, such as SigLIP and CLIP, which say how well a text fits an image and write nothing."""

from __future__ import annotations

import hashlib
import math
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from vl_common.errors import UserError, writing_to
from vl_common.models import cache
from vl_common.models.hub import is_hub_name, public_name, split_revision
from vl_common.models.local.batch_size import BatchSize
from vl_common.models.local.weights import load_checkpoint, load_part, quiet_transformers
from vl_common.models.local.whole_image import keep_whole_image
from vl_common.models.options import TOWER_PRECISIONS, ModelOptions
from vl_common.models.processes import checked_device, process_group
from vl_common.models.revisions import find_model, is_saved_model

T = TypeVar("T")

DEFAULT_CONTRASTIVE = "google/siglip-base-patch16-224"
MODEL_TYPES = ("siglip", "siglip2", "clip", "metaclip_2", "chinese_clip", "altclip")
_USUAL_BATCH = 8
OPTIONS = ("batch_size", "device", "precision", "trust_remote_code", "cache", "no_cache")
"""The fields of `ModelOptions` that a contrastive model uses."""


def is_contrastive(name: str) -> bool:
    """Say whether a folder or a Hub name holds a contrastive model. Only its config is read."""
    location, _ = split_revision(name)
    is_model = is_hub_name(location) or (Path(location).is_dir() and is_saved_model(name))
    return is_model and find_model(name).model_type in MODEL_TYPES


def crop(image: Image.Image, box: Sequence[float], margin: float = 0.1) -> Image.Image:
    """Cut the box `[x, y, width, height]` out of an image, with a margin on each side. The crop is never empty."""
    x, y, width, height = box
    left = min(max(0, math.floor(x - margin * width)), image.width - 1)
    top = min(max(0, math.floor(y - margin * height)), image.height - 1)
    right = max(left + 1, min(image.width, math.ceil(x + (1 + margin) * width)))
    bottom = max(top + 1, min(image.height, math.ceil(y + (1 + margin) * height)))
    return image.crop((left, top, right, bottom))


class ContrastiveModel:
    """A model such as SigLIP or CLIP, which turns images and texts into vectors that can be compared.

    Each different image and text is embedded once, and its vector is kept between runs. The weights are loaded only
    when something has to be embedded.

    >>> model = ContrastiveModel("google/siglip-base-patch16-224")
    >>> fits = model.embed_images([image]) @ model.embed_texts(["a red cube", "a blue ball"]).T
    """

    def __init__(self, name: str = DEFAULT_CONTRASTIVE, options: ModelOptions | None = None) -> None:
        self._version, self._options = find_model(name), options or ModelOptions()
        if self._version.model_type not in MODEL_TYPES:
            raise UserError(f"{name} is not a contrastive model: its type is none of {', '.join(MODEL_TYPES)}")
        self._source, self.name, self.revision = name, public_name(name), self._version.revision
        self.precision = self._options.precision or "float32"
        if self.precision in TOWER_PRECISIONS:
            raise UserError(f"`precision={self.precision!r}` is only for SmolVLM on a CPU")
        self.computed = 0
        """How many vectors were not in the cache."""
        self._batch = BatchSize(self.name, self._options.batch_size, _USUAL_BATCH, "cpu")
        self._memory = sqlite3.connect(":memory:", check_same_thread=False) if self._options.no_cache else None

    def embed_images(self, images: Iterable[Image.Image]) -> np.ndarray:
        """Return the unit vectors of images, as (images, width). Only a batch of the images is held at a time."""
        in_rgb = (image.convert("RGB") for image in images)
        return self._kept(in_rgb, cache.image_digest, self._image_vectors)

    def embed_texts(self, texts: Iterable[str]) -> np.ndarray:
        """Return the unit vectors of texts, as (texts, width). A text that `is_too_long` is read up to the limit."""
        return self._kept(texts, _text_digest, self._text_vectors)

    def logits(self, image_vectors: np.ndarray, text_vectors: np.ndarray) -> np.ndarray:
        """Return the cosines, as (images, texts), at the model's own temperature, ready for a softmax."""
        return self._scale * (image_vectors @ text_vectors.T)

    def is_too_long(self, text: str) -> bool:
        """Say whether a text has more tokens than the model reads."""
        return len(self._processor.tokenizer(text, verbose=False).input_ids) > self._text_length

    @cached_property
    def _scale(self) -> float:
        return float(self._kept(["scale"], str, lambda _: np.exp([[self._model.logit_scale.item()]]))[0, 0])

    @cached_property
    def _processor(self) -> Any:
        from transformers import AutoProcessor

        processor = load_part(
            AutoProcessor, self._version.processor_source, trust_remote_code=self._options.trust_remote_code
        )
        keep_whole_image(processor.image_processor)
        return processor

    @cached_property
    def _text_length(self) -> int:
        from transformers import AutoConfig

        positions = load_part(
            AutoConfig, (self._version.base or self._version).name
        ).text_config.max_position_embeddings
        return int(min(positions, self._processor.tokenizer.model_max_length))

    @cached_property
    def _model(self) -> Any:
        from transformers import AutoModel

        from vl_common.models.local.cpu_kernels import speed_up

        device = checked_device(self._options.device or process_group().own_device())
        trust = self._options.trust_remote_code
        model = load_checkpoint(AutoModel, self._source, device=device, dtype=self.precision, trust_remote_code=trust)
        self._batch = BatchSize(self.name, self._options.batch_size, _USUAL_BATCH, device)
        speed_up(model)
        return model

    def _image_vectors(self, images: Sequence[Image.Image]) -> np.ndarray:
        inputs = self._processor.image_processor(images=images, return_tensors="pt")
        return self._unit_vectors(self._model.get_image_features, inputs.to(self._model.dtype))

    def _text_vectors(self, texts: Sequence[str]) -> np.ndarray:
        # SigLIP reads its last position, and was trained on lower-case text that was padded to the full length.
        is_siglip = self._version.model_type.startswith("siglip")
        inputs = self._processor.tokenizer(
            [text.lower() for text in texts] if is_siglip else list(texts),
            padding="max_length" if is_siglip else True,
            truncation=True,
            max_length=self._text_length,
            return_tensors="pt",
            **({"return_attention_mask": False} if is_siglip else {}),
        )
        return self._unit_vectors(self._model.get_text_features, inputs)

    def _unit_vectors(self, features_of: Callable[..., Any], inputs: Any) -> np.ndarray:
        import torch

        with torch.inference_mode(), quiet_transformers():
            vectors = features_of(**inputs.to(self._model.device)).pooler_output.float()
        return torch.nn.functional.normalize(vectors, dim=-1).cpu().numpy()

    def _kept(
        self, items: Iterable[T], key_of: Callable[[T], str], compute: Callable[[Sequence[T]], Any]
    ) -> np.ndarray:
        """Return each item's vector. One that the cache lacks is computed and stored at once, so that a run resumes."""
        model, remaining, vectors = f"{self.revision} {self.precision}", iter(items), []
        query = "SELECT vector FROM embeddings WHERE model = ? AND item = ?"
        with self._database() as database:
            while batch := [(key_of(item), item) for item in islice(remaining, self._batch.size)]:
                found = {key: row[0] for key, _ in batch if (row := database.execute(query, (model, key)).fetchone())}
                if new := {key: item for key, item in batch if key not in found}:
                    computed = np.asarray(self._batch.in_batches(compute, list(new.values())), "<f4")
                    found |= {key: vector.tobytes() for key, vector in zip(new, computed, strict=True)}
                    with database:
                        rows = [(model, key, found[key]) for key in new]
                        database.executemany("REPLACE INTO embeddings VALUES (?, ?, ?)", rows)
                    self.computed += len(new)
                vectors += [np.frombuffer(found[key], "<f4") for key, _ in batch]
        return np.stack(vectors) if vectors else np.zeros((0, 0), np.float32)

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        table = "CREATE TABLE IF NOT EXISTS embeddings (model TEXT, item TEXT, vector BLOB, PRIMARY KEY (model, item))"
        if self._memory:
            self._memory.execute(table)
            yield self._memory
            return
        path = Path(self._options.cache or cache.default_cache_folder()) / "embeddings-1.sqlite"
        with writing_to(path.parent):
            path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with closing(sqlite3.connect(path, timeout=120)) as database:
                database.execute(table)
                yield database
        except sqlite3.Error as error:
            raise UserError(f"cannot use the cache {path}: {error}. Name another folder with `cache`.") from error


def _text_digest(text: str) -> str:
    return "text " + hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()
