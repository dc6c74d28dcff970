"""Lays the originals out in two dimensions: t-SNE of a vision model's features."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from PIL import Image

from vl_common.errors import UserError
from vl_common.models.local.weights import load_checkpoint, load_part
from vl_common.models.processes import best_device
from vl_common.models.revisions import find_model

DEFAULT_FEATURE_MODEL = "microsoft/resnet-50"
FEWEST_DOTS, MOST_DOTS = 4, 500
"""The limits on the number of originals in the map. A larger run is sampled."""


def check_feature_model(name: str | None) -> None:
    """Refuse a model that the user named and that does not exist. A report can do without the default one."""
    if name not in (None, DEFAULT_FEATURE_MODEL):
        find_model(str(name))


def image_features(images: Iterable[Image.Image], name: str) -> np.ndarray:
    """Give the model's pooled output, as (images, width)."""
    find_model(name)  # a wrong name fails before the slow imports
    import torch
    from transformers import AutoImageProcessor, AutoModel

    processor = load_part(AutoImageProcessor, name)
    model = load_checkpoint(AutoModel, name, device=best_device(), dtype="float32")
    if model.main_input_name != "pixel_values":
        raise UserError(f"`feature_model`: {name} is not a vision model")
    with torch.inference_mode():
        inputs = (processor(images=image, return_tensors="pt").to(model.device) for image in images)
        return np.stack([model(**each).pooler_output.flatten().cpu().numpy() for each in inputs])


def project(features: np.ndarray) -> np.ndarray:
    """Lay out (images, width) features as (images, 2) positions, so that similar images lie close together."""
    from sklearn.manifold import TSNE

    perplexity = min(30, (len(features) - 1) / 3)
    return np.asarray(TSNE(perplexity=perplexity, init="random", random_state=0).fit_transform(features))
