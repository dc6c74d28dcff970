"""TIE from end to end: an image and a sentence in, a box and a status out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, overload

import torch

from tie_models.loading.stages import load_detector, load_tie
from tie_models.modeling.detector import Detector, pixel_scene
from tie_models.modeling.strategies import STRATEGIES
from tie_models.modeling.tie import Designer, Tie
from tie_models.modeling.tokens import to_pixels
from tie_models.predictor.answering import Calibration, answer, bundled_calibration, trained_wording
from tie_models.predictor.language.meaning import Reading
from tie_models.predictor.language.reader import read_sentence
from tie_models.predictor.language.text import checked_text, normalise, tidied
from tie_models.predictor.language.words import Vocabulary
from tie_models.predictor.pictures.search import DetectedScene, detect_as_given, find_scene
from tie_models.predictor.result import TieResult
from tie_models.runs import Stage, TrainingRun
from vl_common.errors import UserError
from vl_common.images import ImageSource, load_image
from vl_common.models.local.weights import quiet_transformers
from vl_common.models.processes import checked_device
from vl_common.threads import in_threads

BATCH_SIZE = 64
UNCHECKED = "This run has no detector, so nothing checked that exactly one pair fits."


@dataclass
class TiePipeline:
    """Finds the object that a sentence means, with the models of a training run. Make one with `from_pretrained`.

    Example:
        pipeline = TiePipeline.from_pretrained()
        result = pipeline("scene.png", "Two things match in colour. Which is nearer?")
        print(result.status, result.bbox)
    """

    run: TrainingRun
    tie: Tie
    """The run's loaded models."""
    grounder_stage: Stage
    designer_name: str | Path | None = None
    """The designer that was asked for in place of the run's own."""
    strategy: str = "multi-step"
    calibration: Calibration = field(default_factory=bundled_calibration)

    def __post_init__(self) -> None:
        self.schema = self.run.schema

    @classmethod
    def from_pretrained(
        cls,
        model: str | Path | None = None,
        *,
        designer: str | Path | None = None,
        grounder: str | None = None,
        strategy: str = "multi-step",
        device: str | torch.device = "cpu",
    ) -> TiePipeline:
        """Load a training run. The run's own code, if it carries any, is never executed.

        Args:
            model: The run's folder or Hub name. The default is the models that come with the package.
            designer: What adds the masks: "rules", or a fine-tuned T5. The default is the run's own.
            grounder: "mdetr", "vltvg", or a stage such as "mdetr-implicit", which then answers without TIE's masks.
                The default is the grounder that did best on validation.
            strategy: The order in which masks are filled: "base", "multi-step" or "path-select".
            device: Where the models run, such as "cpu" or "cuda:1".

        Returns:
            The pipeline, ready to be called.

        Example:
            pipeline = TiePipeline.from_pretrained("runs/tie", grounder="vltvg")
        """
        if strategy not in STRATEGIES:
            raise UserError(f"`strategy` must be one of {', '.join(STRATEGIES)}, not {strategy!r}")
        device, run = torch.device(checked_device(device)), TrainingRun.open(model)
        with quiet_transformers():
            tie = load_tie(run, device, designer=designer, grounder=grounder)
        return cls(run, tie, run.answering_grounder(grounder, designer), designer, strategy)

    def save_pretrained(self, folder: str | Path) -> None:
        """Save the models as one, which plain `transformers` loads with none of our packages installed.

        The saved model has no parser, so it answers every sentence and gives no status. `from_pretrained` also opens
        the folder, and then adds the parser again.

        Args:
            folder: A new or empty folder, one that was saved in this way before, or the run's own.

        Example:
            TiePipeline.from_pretrained("runs/tie").save_pretrained("my-tie")
        """
        from tie_models.loading.saving import save_tie

        designer = self.designer_name if self.designer else None
        with quiet_transformers():
            save_tie(self.run, folder, designer=designer, grounder=self.grounder_stage.name, strategy=self.strategy)

    @property
    def designer(self) -> Designer | None:
        """The model that adds the masks, or None where a grounder answers alone."""
        return self.tie.designer

    @overload
    def __call__(self, image: ImageSource, text: str) -> TieResult: ...  # type: ignore[overload-overlap]

    @overload
    def __call__(self, image: ImageSource | Sequence[ImageSource], text: str | Sequence[str]) -> list[TieResult]: ...

    def __call__(self, image: Any, text: Any) -> TieResult | list[TieResult]:
        """Find the object that a sentence means.

        Args:
            image: A path, encoded bytes or a Pillow image; or a list of them.
            text: A sentence of up to 300 characters, or a list of them. Two lists are paired in order, and a single
                image or text serves every item of the other's list.

        Returns:
            One result, or a list of results if either argument is a list.
        """
        lengths = [len(given) for given in (image, text) if isinstance(given, list | tuple)]
        if len(set(lengths)) > 1:
            raise UserError(f"got {len(image)} images and {len(text)} texts")
        count = lengths[0] if lengths else 1
        images, texts = (given if isinstance(given, list | tuple) else [given] * count for given in (image, text))
        texts, results = [checked_text(one) for one in texts], []
        for start in range(0, count, BATCH_SIZE):
            results += self._batch(images[start : start + BATCH_SIZE], texts[start : start + BATCH_SIZE])
        return results if lengths else results[0]

    @cached_property
    def _checking_detector(self) -> Detector:
        """The detector that finds the scene and sets the status. Full-size models borrow the bundled one."""
        return self.tie.detector or load_detector(TrainingRun.open(None), torch.device("cpu"))

    def _detect(self, images: Sequence[ImageSource]) -> list[DetectedScene]:
        """Detect the objects in each image. One that is given several times is looked at once."""
        sources = {id(source): source for source in images}
        detect = partial(detect_as_given if self.schema.photographs else find_scene, detector=self._checking_detector)
        pictures = map(load_image, sources.values())
        # The detector is too small to keep two cores busy with one picture.
        threads = min(2, torch.get_num_threads())
        found = in_threads(detect, pictures, threads) if len(sources) > 1 else map(detect, pictures)
        scenes = dict(zip(sources, found, strict=True))
        return [scenes[id(source)] for source in images]

    def _text_for_tie(self, text: str, reading: Reading) -> str | None:
        """Return the text that TIE gets, or None where the detections answer alone.

        TIE also gets a text that was not understood, because its box is then the best guess.
        """
        if reading.meaning:
            return trained_wording(reading.meaning, self.schema)
        return tidied(text) if self.schema.photographs else normalise(text)

    def _batch(self, images: Sequence[ImageSource], texts: Sequence[str]) -> list[TieResult]:
        if self.schema.photographs and self.tie.detector is None:
            return self._unchecked(images, texts)
        scenes, readings = self._detect(images), [read_sentence(text, Vocabulary.of(self.schema)) for text in texts]
        for_tie = {k: text for k, text in enumerate(map(self._text_for_tie, texts, readings)) if text}
        seen = [scenes[k].objects if self.tie.detector else pixel_scene(scenes[k].canvas) for k in for_tie]
        answers = dict(zip(for_tie, self.tie(list(for_tie.values()), seen, self.strategy), strict=True))
        return [
            answer(readings[k], scenes[k], answers.get(k), self.schema, self.calibration) for k in range(len(texts))
        ]

    def _unchecked(self, images: Sequence[ImageSource], texts: Sequence[str]) -> list[TieResult]:
        """Answer with full-size models on photographs. No detector knows their objects, so nothing checks them."""
        pictures = [load_image(source) for source in images]
        answers = self.tie(list(map(tidied, texts)), list(map(pixel_scene, pictures)), self.strategy)
        return [
            TieResult(got.prompt, got.explicit, to_pixels(got.box, picture.size), got.confidence, warnings=[UNCHECKED])
            for got, picture in zip(answers, pictures, strict=True)
        ]
