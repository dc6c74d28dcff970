"""TIE from end to end: an image and an implicit expression in, a box out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, overload

import torch

from clevr_implicit_builder.scenes.schema import CLEVR, Schema
from tie_models.loading.stages import load_designer, load_detector, load_filler, load_grounder
from tie_models.modeling.cloze import Filler
from tie_models.modeling.detector import Detector, pixel_scene
from tie_models.modeling.grounder import Grounder
from tie_models.modeling.prompt import RuleDesigner, T5Designer
from tie_models.modeling.tokens import to_pixels
from tie_models.predictor.answering import Calibration, TieAnswer, answer, bundled_calibration, trained_wording
from tie_models.predictor.language.meaning import Reading
from tie_models.predictor.language.reader import read_sentence
from tie_models.predictor.language.text import checked_text, normalise, tidied
from tie_models.predictor.language.words import Vocabulary
from tie_models.predictor.pictures.search import DetectedScene, detect_as_given, find_scene
from tie_models.predictor.result import TieResult
from tie_models.runs import CLOZE, GROUNDER_FAMILIES, Stage, TrainingRun
from vl_common.errors import UserError
from vl_common.images import ImageSource, load_image
from vl_common.models.local.weights import quiet_transformers
from vl_common.models.processes import checked_device
from vl_common.threads import in_threads

BATCH_SIZE = 64
UNCHECKED = "This run has no detector, so nothing checked that exactly one pair fits."


@dataclass
class TiePipeline:
    """Finds the object that a sentence means, with the models of a training run.

    Example:
        pipeline = TiePipeline.from_pretrained()
        result = pipeline("scene.png", "Two things match in colour. Which is nearer?")
        print(result.status, result.bbox)
    """

    detector: Detector | None
    """None for full-size models, which read pixels."""
    designer: T5Designer | RuleDesigner
    filler: Filler
    grounder: Grounder
    strategy: str = "multi-step"
    schema: Schema = CLEVR
    calibration: Calibration = field(default_factory=bundled_calibration)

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
        if grounder not in (None, *GROUNDER_FAMILIES):
            raise UserError(f"`grounder` must be {' or '.join(GROUNDER_FAMILIES)}, not {grounder!r}")
        quiet_transformers()
        device, run = torch.device(checked_device(device)), TrainingRun.open(model)
        detector = None if run.reads_pixels else load_detector(run, device)
        filler = load_filler(run, CLOZE, device)
        finder = load_grounder(run, Stage(grounder or run.best_grounder(), "tie"), device)
        return cls(detector, load_designer(run, device, designer), filler, finder, strategy, run.schema)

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
        return results if many_images or many_texts else results[0]

    @cached_property
    def _checking_detector(self) -> Detector:
        """Full-size models have no detector, so the bundled one finds their scene and sets their status."""
        return self.detector or load_detector(TrainingRun.open(None), torch.device("cpu"))

    def _detect(self, images: Sequence[ImageSource]) -> list[DetectedScene]:
        """Detects the objects in each image. One that is given several times is looked at once."""
        sources = {id(source): source for source in images}
        detect = partial(detect_as_given if self.schema.photographs else find_scene, detector=self._checking_detector)
        pictures = map(load_image, sources.values())
        # The detector is too small to keep two cores busy with one picture.
        threads = min(2, torch.get_num_threads())
        found = in_threads(detect, pictures, threads) if len(sources) > 1 else map(detect, pictures)
        scenes = dict(zip(sources, found, strict=True))
        return [scenes[id(source)] for source in images]

    def _text_for_tie(self, text: str, reading: Reading) -> str | None:
        """None where the detections answer alone. For a text that was not understood, TIE's box is the best guess."""
        if reading.meaning:
            return trained_wording(reading.meaning, self.schema)
        return tidied(text) if self.schema.photographs else normalise(text)

    def _batch(self, images: Sequence[ImageSource], texts: Sequence[str]) -> list[TieResult]:
        if self.schema.photographs and self.detector is None:
            return self._unchecked(images, texts)
        scenes, readings = self._detect(images), [read_sentence(text, Vocabulary.of(self.schema)) for text in texts]
        for_tie = {k: text for k, text in enumerate(map(self._text_for_tie, texts, readings)) if text}
        seen = [scenes[k].objects if self.detector else pixel_scene(scenes[k].canvas) for k in for_tie]
        answers = dict(zip(for_tie, self._tie(list(for_tie.values()), seen), strict=True))
        return [
            answer(readings[k], scenes[k], answers.get(k), self.schema, self.calibration) for k in range(len(texts))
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
        """The paper's three steps: add masks, fill them, and ground the explicit text."""
        if not texts:
            return []
        prompts = self.designer(texts)
        fillings = self.filler(prompts, scenes, self.strategy)
        found = self.grounder([filling.explicit for filling in fillings], scenes)
        return [
            TieAnswer(prompt, filling.explicit, got.box, round(filling.probability * got.confidence, 4))
            for prompt, filling, got in zip(prompts, fillings, found, strict=True)
        ]
