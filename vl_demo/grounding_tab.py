"""The tab that finds the object that a sentence means."""

import random
from collections.abc import Sequence
from typing import Any

import gradio as gr
from PIL import Image

from tie_models.predictor.answering import NO_SCENE
from tie_models.predictor.photographs import PhotographPipeline, PhotographResult
from tie_models.predictor.pipeline import TiePipeline
from tie_models.predictor.result import AMBIGUOUS, NO_MATCH, NOT_UNDERSTOOD, OK, TieResult
from vl_common.errors import UserError
from vl_common.outputs.drawing import with_boxes
from vl_demo import scenes
from vl_demo.large_models import LargeModels
from vl_demo.settings import DemoSettings
from vl_demo.tab import Job, Step, Tab, Updates, picture_field, text_field
from vl_demo.uploads import upload_field

TRAINED, ANY_PHOTOGRAPH = "Trained TIE", "Any photograph"
_VERDICTS = {OK: "Found it. It is outlined in magenta.", NO_MATCH: "No match.", AMBIGUOUS: "Ambiguous."}
_MODELS_HINT = (
    "The first is for scenes like the examples. The second is a detector and a reader of attributes, "
    "whose first answer may wait for a download of 1 GB."
)
_DETAILS = {
    "Understood as": "The sentence, in the dataset's words",
    "Prompt": "With a mask for each value that it leaves unsaid",
    "Filled text": "With the values that the model saw",
    "Boxes, in pixels": None,
}


def _sentence(text: str | None) -> str:
    if not text or not text.strip():
        raise UserError("The sentence is empty: type which object you mean.")
    return text


def _has_a_guess(result: TieResult) -> bool:
    """Say whether a result that is not "ok" has a box worth showing."""
    return result.status in (NO_MATCH, AMBIGUOUS) and NO_SCENE not in result.warnings


def in_plain_words(result: TieResult) -> str:
    """Return the text of the answer field: the verdict, and any warnings."""
    if NO_SCENE in result.warnings:
        return f'{NO_SCENE}\nFor a photograph, choose "{ANY_PHOTOGRAPH}" under Models.'
    lines = [] if result.status == NOT_UNDERSTOOD else [_VERDICTS[result.status]]
    lines += result.warnings
    if result.status == OK and not isinstance(result, PhotographResult):  # whose confidence is not calibrated
        lines.append(f"Confidence: {result.confidence:.0%}.")
    if _has_a_guess(result):
        lines.append("A white outline is only a guess.")
    return "\n".join(lines)


def _place(box: list[float]) -> str:
    return "x {:.0f}, y {:.0f}, width {:.0f}, height {:.0f}".format(*box)


def boxes_in_words(result: TieResult) -> str:
    """Return a line for each outline in the picture, and for each candidate in a photograph."""
    lines = [f"Magenta, the answer: {_place(result.bbox)}"] if result.status == OK else []
    lines += [f"White, a guess: {_place(result.bbox)}"] if _has_a_guess(result) else []
    lines += [f"White, the other of the pair: {_place(box)}" for box in result.pair[1:]]
    for candidate in result.candidates if isinstance(result, PhotographResult) else ():
        values = "".join(f"; {name}: {value or 'unknown'}" for name, value in candidate.values.items())
        lines.append(f"Candidate {candidate.label} at {_place(candidate.bbox)}{values}")
    return "\n".join(lines)


class GroundingTab(Tab):
    """The tab for TIE. A job's one result is the pipeline's."""

    def __init__(self, settings: DemoSettings, page: gr.Blocks, models: LargeModels) -> None:
        self.settings, self.models = settings, models
        # Loaded now, so that a wrong model fails before any visitor comes.
        self.trained = TiePipeline.from_pretrained(settings.model, device=settings.device or "cpu")
        self.steps = {
            TRAINED: Step(self.find_in_scene, "scenes"),
            ANY_PHOTOGRAPH: Step(self.find_in_photograph, "photographs"),
        }
        with gr.Row():
            with gr.Column():  # on a phone, this much fits on one screen
                self.text = gr.Textbox(label="Sentence", placeholder="The left one of the two with the same color")
                find = gr.Button("Find it", variant="primary")
                self.status = text_field("Answer", elem_id="answer")
                self.shown = picture_field("Picture", 300)
            with gr.Column():
                self.example = gr.Radio(scenes.EXAMPLES, label="Pick an example")
                draw, upload = gr.Button("Draw a new scene"), upload_field()
                self.method = gr.Radio(list(self.steps), value=TRAINED, label="Models", info=_MODELS_HINT)
            with gr.Column():
                self.details = [text_field(label, info=hint) for label, hint in _DETAILS.items()]
        starts = [find.click, self.text.submit]
        self.connect([self.text, self.method], [self.shown, *self.details], starts, list(self.steps.values()))
        self.on_new_picture(page.load, lambda: self.pick(scenes.EXAMPLES[0]))
        self.on_new_picture(self.example.input, self.pick, self.example)
        self.on_new_picture(draw.click, self.draw)
        # Whoever named a detector or a reader means them for their own pictures.
        self.on_upload(upload, {self.method: ANY_PHOTOGRAPH} if settings.detector or settings.reader else {})

    def pick(self, name: str) -> tuple[Image.Image, Updates]:
        picture, text = scenes.example(name)
        return picture, {self.text: text, self.method: TRAINED, self.example: name}

    def draw(self) -> tuple[Image.Image, Updates]:
        picture, text = scenes.new_scene(random.randrange(1_000_000))
        return picture, {self.text: text, self.method: TRAINED}

    def plan(self, *controls: Any) -> tuple[list[Step], str]:
        _, method = controls
        if method == TRAINED:
            return [self.steps[TRAINED]], "Looking…"
        return [self.steps[ANY_PHOTOGRAPH]], "Looking… On a CPU, this takes a few seconds for each object."

    def find_in_scene(self, job: Job, picture: Image.Image, text: str | None, _: str) -> None:
        result = self.trained(picture, _sentence(text))
        job.results, job.message = [result], in_plain_words(result)

    def find_in_photograph(self, job: Job, picture: Image.Image, text: str | None, _: str) -> None:
        sentence = _sentence(text)
        with self.models.using(self._load_for_photographs) as pipeline:
            result = pipeline(picture, sentence)
        job.results, job.message = [result], in_plain_words(result)

    def _load_for_photographs(self) -> PhotographPipeline:
        given = self.settings
        return PhotographPipeline.from_pretrained(
            given.detector, given.reader, endpoint=given.endpoint, api_key_env=given.api_key_env, device=given.device
        )

    def drawn_from(self, controls: tuple[Any, ...], results: Sequence[TieResult]) -> object:
        return list(results)

    def pictures(self, picture: Image.Image | None, controls: tuple[Any, ...], results: Sequence[TieResult]) -> Updates:
        for result in results:
            if picture and result.status == OK:
                picture = with_boxes(picture, answer=result.bbox, others=result.pair[1:])
            elif picture and _has_a_guess(result):
                picture = with_boxes(picture, others=[result.bbox, *result.pair[1:]])
        return {self.shown: picture}

    def texts(self, results: Sequence[TieResult]) -> Updates:
        if not results or not (result := results[0]).understood or NO_SCENE in result.warnings:
            return dict.fromkeys(self.details, "")
        details = result.understood, result.prompt, result.explicit, boxes_in_words(result)
        return dict(zip(self.details, details, strict=True))
