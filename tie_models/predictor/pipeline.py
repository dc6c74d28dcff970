"""TIE from end to end: an image and an implicit expression in, a box out."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, overload

import torch

from clevr_implicit_builder.scenes.schema import CLEVR, Schema
from tie_models.modeling.checkpoints import load_saved, quiet_transformers
from tie_models.modeling.cloze import Filler
from tie_models.modeling.detector import Detector, pixel_scene
from tie_models.modeling.grounder import Grounder
from tie_models.modeling.prompt import RuleDesigner, T5Designer
from tie_models.modeling.regions import RegionDetector
from tie_models.modeling.tokens import to_pixels
from tie_models.modeling.words import split_words
from tie_models.predictor.answering import TieAnswer, answer
from tie_models.predictor.calibration import bundled_calibration
from tie_models.predictor.language.text import checked_text, normalise, tidied
from tie_models.predictor.pictures.sight import as_given, look
from tie_models.predictor.questions import clevr_question, photograph_question
from tie_models.predictor.result import TieResult
from tie_models.runs import FAMILIES, TrainingRun, grounder_stage
from vl_common.errors import UserError
from vl_common.images import ImageSource, load_image
from vl_common.models.processes import checked_device
from vl_common.threads import in_threads

BATCH_SIZE = 64
UNCHECKED = "This run has no detector, so nothing checked that exactly one pair fits."


class UnfamiliarText(UserWarning):
    """The answer may be wrong, because the text is unlike any that the models were trained on."""


def _for_inference(model: Any, run: TrainingRun, device: torch.device) -> None:
    """The small models run in double precision, so that rounding never makes a prediction depend on its batch."""
    model.to(device, torch.float32 if run.reads_pixels or device.type == "mps" else torch.float64)


def load_detector(run: TrainingRun, device: torch.device) -> Detector:
    """Its weights are laid out as its inputs are, so no convolution has to copy them."""
    return load_saved([Detector, RegionDetector], run.stage("detector")).to(device, memory_format=torch.channels_last)


def load_filler(run: TrainingRun, stage: str, device: torch.device) -> Filler:
    filler = Filler.from_pretrained(run.stage(stage))
    _for_inference(filler.model, run, device)
    return filler


def load_grounder(run: TrainingRun, stage: str, device: torch.device) -> Grounder:
    custom = run.named_grounders.get(stage.partition("-")[0])
    grounder = Grounder.from_pretrained(run.stage(stage), custom)
    if custom:  # its code may count on float32
        grounder.model.to(device)
    else:
        _for_inference(grounder.model, run, device)
    return grounder


@dataclass
class TiePipeline:
    detector: Detector | None
    """None for full-size models, which read pixels."""
    designer: T5Designer | RuleDesigner
    filler: Filler
    grounder: Grounder
    strategy: str = "multi-step"
    schema: Schema = CLEVR
    calibration: Callable[[Mapping[str, float]], float] = field(default_factory=bundled_calibration)

    @classmethod
    def from_pretrained(
        cls,
        model: str | Path | None = None,
        *,
        designer: str | Path | None = None,
        grounder: str | None = None,
        strategy: str = "multi-step",
        device: str | torch.device = "cpu",
    ) -> "TiePipeline":
        """Load a training run from a folder or the Hub, or by default the models that come with the package.

        Args:
            designer: "rules", or a fine-tuned T5. The default is the run's own T5; the bundled models use the rules.
            grounder: "mdetr" or "vltvg". The default is the one that did better on validation.
            strategy: "base", "multi-step" or "path-select".
        """
        if grounder not in (None, *FAMILIES):
            raise UserError(f"the grounder must be {' or '.join(FAMILIES)}, not {grounder!r}")
        quiet_transformers()
        device, run = torch.device(checked_device(device)), TrainingRun.open(model)
        detector = None if run.reads_pixels else load_detector(run, device)
        filler = load_filler(run, "cloze", device)
        finder = load_grounder(run, grounder_stage("tie", grounder or run.best_grounder()), device)
        designer = designer or run.manifest.get("designer") or run.stage("prompt")
        if designer == RuleDesigner.name:
            return cls(detector, RuleDesigner(run.schema), filler, finder, strategy, run.schema)
        t5 = T5Designer.from_pretrained(designer)
        t5.model.to(device)
        return cls(detector, t5, filler, finder, strategy, run.schema)

    @overload
    def __call__(self, image: ImageSource, text: str) -> TieResult: ...  # type: ignore[overload-overlap]

    @overload
    def __call__(self, image: ImageSource | Sequence[ImageSource], text: str | Sequence[str]) -> list[TieResult]: ...

    def __call__(self, image: Any, text: Any) -> TieResult | list[TieResult]:
        """One image and one text give one result. With a list of either, the single one serves every item."""
        many_images, many_texts = isinstance(image, list | tuple), isinstance(text, list | tuple)
        count = len(image) if many_images else len(text) if many_texts else 1
        images, texts = (image if many_images else [image] * count), (text if many_texts else [text] * count)
        if len(images) != len(texts):
            raise UserError(f"got {len(images)} images and {len(texts)} texts")
        texts, results = [checked_text(one) for one in texts], []
        for start in range(0, count, BATCH_SIZE):
            results += self._batch(images[start : start + BATCH_SIZE], texts[start : start + BATCH_SIZE])
        self._warn_of_unknown_words(
            [text for text, result in zip(texts, results, strict=True) if not result.understood]
        )
        return results if many_images or many_texts else results[0]

    @cached_property
    def _eyes(self) -> Detector:
        """Full-size models have no detector, so the bundled one finds their scene and sets their status."""
        return self.detector or load_detector(TrainingRun.open(None), torch.device("cpu"))

    def _warn_of_unknown_words(self, texts: Sequence[str]) -> None:
        """For texts that reached the grounder in their own words."""
        if self.schema.photographs:
            return
        tokenizer, words = self.grounder.tokenizer, {word for text in texts for word in split_words(normalise(text))}
        if unknown := sorted(word for word in words if tokenizer.unk_token in tokenizer.tokenize(word)):
            message = f"the model does not know, and leaves out, these words: {', '.join(unknown)}"
            warnings.warn(message, UnfamiliarText, stacklevel=3)

    def _batch(self, images: Sequence[ImageSource], texts: Sequence[str]) -> list[TieResult]:
        if self.schema.photographs and self.detector is None:
            return self._unchecked(images, texts)
        see = as_given if self.schema.photographs else look
        sources = {id(source): source for source in images}
        pictures, detect = map(load_image, sources.values()), partial(see, detector=self._eyes)
        # The detector is too small to keep two cores busy with one picture.
        found = (
            in_threads(detect, pictures, min(2, torch.get_num_threads())) if len(sources) > 1 else map(detect, pictures)
        )
        sights = dict(zip(sources, found, strict=True))
        ask = partial(photograph_question, schema=self.schema) if self.schema.photographs else clevr_question
        questions = [ask(text, sights[id(source)]) for source, text in zip(images, texts, strict=True)]
        for_tie = [question for question in questions if question.needs_tie]
        scenes = [each.sight.objects if self.detector else pixel_scene(each.sight.canvas) for each in for_tie]
        answers = iter(self._tie([question.wording for question in for_tie], scenes))
        return [
            answer(question, next(answers) if question.needs_tie else None, self.schema, self.calibration)
            for question in questions
        ]

    def _unchecked(self, images: Sequence[ImageSource], texts: Sequence[str]) -> list[TieResult]:
        """Full-size models on photographs: no detector knows their objects, so nothing can check them."""
        pictures = [load_image(source) for source in images]
        answers = self._tie([tidied(text) for text in texts], [pixel_scene(picture) for picture in pictures])
        return [
            TieResult(got.prompt, got.explicit, to_pixels(got.box, picture.size), got.confidence, warnings=[UNCHECKED])
            for got, picture in zip(answers, pictures, strict=True)
        ]

    def _tie(self, texts: Sequence[str], scenes: Sequence[torch.Tensor]) -> list[TieAnswer]:
        """The paper's three steps."""
        if not texts:
            return []
        prompts = self.designer(texts)
        fillings = self.filler(prompts, scenes, self.strategy)
        found = self.grounder([filling.explicit for filling in fillings], scenes)
        return [
            TieAnswer(prompt, filling.explicit, got.box, round(filling.probability * got.confidence, 4))
            for prompt, filling, got in zip(prompts, fillings, found, strict=True)
        ]
