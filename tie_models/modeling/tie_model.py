"""TIE as one `PreTrainedModel`, which holds the weights of all of its steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from PIL import Image
from transformers import PretrainedConfig, PreTrainedModel, T5ForConditionalGeneration
from transformers.utils import ModelOutput

from .cloze import Filler, ObjectVilt, PatchVilt
from .detector import Detector
from .grounder import GROUNDERS, Grounder
from .processor import GrounderProcessor
from .prompt import RuleDesigner, T5Designer
from .regions import RegionDetector
from .rewriter import Rewriter, WordTagger
from .tie import Tie

STEP_CLASSES: dict[str, tuple[type[PreTrainedModel], ...]] = {
    "detector": (Detector, RegionDetector),
    "prompt": (T5ForConditionalGeneration, WordTagger),
    "cloze": (ObjectVilt, PatchVilt),
    "grounder": tuple(GROUNDERS.values()),
}
"""The classes that each step of TIE may have."""


class TieConfig(PretrainedConfig):
    """The settings of a whole TIE model."""

    model_type = "tie"

    steps: dict[str, dict[str, Any]] | None = None
    """The config of each step that the model has, under its name in STEP_CLASSES."""
    attributes: list[str] | None = None
    cues: dict[str, int] | None = None
    """With `attributes`, the words by which rules add the masks in a model that has no T5."""
    strategy: str = "multi-step"
    """The order in which masks are filled: "base", "multi-step" or "path-select"."""


@dataclass
class TieModelOutput(ModelOutput):
    """The answers to a batch of texts."""

    boxes: torch.Tensor | None = None
    """(batch, 4): centre x, centre y, width and height, as shares of the image."""
    scores: torch.Tensor | None = None
    """(batch,): the model's own confidence, which is not calibrated."""
    explicit: list[str] | None = None
    """The texts that the grounder read, with their masks filled."""


class TieModel(PreTrainedModel):
    """Finds the object that a text refers to. It only predicts: each step is trained on its own.

    Example:
        model = AutoModel.from_pretrained(name, trust_remote_code=True)
        processor = AutoProcessor.from_pretrained(name, trust_remote_code=True)
        output = model(**processor(images=image, text=text), processor=processor)
    """

    config_class = TieConfig
    main_input_name = "pixel_values"
    _keep_in_fp32_modules_strict: ClassVar = ["detector"]

    def __init__(self, config: TieConfig) -> None:
        super().__init__(config)
        for step, classes in STEP_CLASSES.items():
            setattr(self, step, None)
            if settings := (config.steps or {}).get(step):
                (model_class,) = (each for each in classes if [each.__name__] == settings["architectures"])
                setattr(self, step, model_class(model_class.config_class.from_dict(dict(settings))))
        self.post_init()

    def _init_weights(self, module: torch.nn.Module) -> None:
        """Leave the weights to each step's own class."""

    def _with_tokenizers(self, processor: Any) -> Tie:
        grounder = Grounder(self.grounder, processor.tokenizer)
        if self.cloze is None:
            return Tie(self.detector, None, None, grounder)
        filler = Filler(self.cloze, processor.cloze_tokenizer)
        if self.prompt is None:
            rules = RuleDesigner(self.config.attributes, self.config.cues)
            return Tie(self.detector, rules, filler, grounder)
        if isinstance(self.prompt, WordTagger):
            return Tie(self.detector, Rewriter(self.prompt, processor.prompt_tokenizer), filler, grounder)
        return Tie(self.detector, T5Designer(self.prompt, processor.prompt_tokenizer, filler.answers), filler, grounder)

    def forward(
        self,
        pixel_values: torch.Tensor,
        text: Sequence[str],
        processor: GrounderProcessor,
        strategy: str | None = None,
    ) -> TieModelOutput:
        """Answer each text about its image.

        Args:
            pixel_values: The images, as (batch, 3, height, width) from 0 to 1.
            text: One text for each image.
            processor: The model's processor. Each step writes the text of the next, so the model needs its tokenizers.
            strategy: The order in which masks are filled. The default is the config's.
        """
        tie = self._with_tokenizers(processor)
        pixels = (255 * pixel_values.float()).round().byte().permute(0, 2, 3, 1).cpu().numpy()
        scenes = [tie.scene(Image.fromarray(one)) for one in pixels]
        answers = tie(text, scenes, strategy or self.config.strategy)
        return TieModelOutput(
            boxes=torch.stack([answer.box for answer in answers]),
            scores=torch.tensor([answer.confidence for answer in answers], dtype=torch.float64),
            explicit=[answer.explicit for answer in answers],
        )
