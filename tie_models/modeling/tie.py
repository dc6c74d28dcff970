"""TIE's three steps in a row: add masks to a text, fill them from the image, and ground the explicit text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from PIL import Image

from .cloze import Filler, Filling
from .detector import Detector, pixel_scene
from .grounder import Grounder
from .prompt import RuleDesigner, T5Designer
from .rewriter import Rewriter

Designer = T5Designer | RuleDesigner | Rewriter
"""What turns a text into a prompt."""


class TieAnswer(NamedTuple):
    """What each step said about one text. For a grounder alone, both texts are the one that it was given."""

    prompt: str
    explicit: str
    box: torch.Tensor
    """Centre x, centre y, width and height, as shares of the image."""
    confidence: float
    """The cloze model's probability of its words, times the grounder's confidence. It is not calibrated."""


@dataclass
class Tie:
    """The trained models that answer a text. A grounder alone has no designer and no filler."""

    detector: Detector | None
    """None for full-size models, which read pixels."""
    designer: Designer | None
    filler: Filler | None
    grounder: Grounder

    def scene(self, image: Image.Image) -> torch.Tensor:
        """Return what the models see of an image: its object tokens, or its pixels."""
        return self.detector.detect(image) if self.detector else pixel_scene(image)

    def __call__(
        self, texts: Sequence[str], scenes: Sequence[torch.Tensor], strategy: str = "multi-step"
    ) -> list[TieAnswer]:
        """Answer one batch of texts, each about its own scene. `strategy` is the order in which masks are filled."""
        if not texts:
            return []
        if self.designer and self.filler:
            prompts = self.designer(texts)
            fillings = self.filler(prompts, scenes, strategy)
        else:
            prompts, fillings = list(texts), [Filling([], text, 1.0) for text in texts]
        groundings = self.grounder([filling.explicit for filling in fillings], scenes)
        return [
            TieAnswer(prompt, filling.explicit, grounding.box, round(filling.probability * grounding.confidence, 4))
            for prompt, filling, grounding in zip(prompts, fillings, groundings, strict=True)
        ]
