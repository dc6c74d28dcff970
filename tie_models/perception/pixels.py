"""What the full-size models see in place of object tokens."""

import numpy as np
import torch
from PIL import Image

from tie_models.perception.views import standard


def pixel_scene(image: Image.Image) -> torch.Tensor:
    """(3, height, width) at CLEVR's size, from 0 to 1."""
    return torch.from_numpy(np.array(standard(image))).permute(2, 0, 1) / 255
