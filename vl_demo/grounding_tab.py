"""The tab that finds the object that a sentence means."""

import random
from collections.abc import Sequence
from functools import cached_property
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
from vl_demo.settings import DemoSettings
from vl_demo.tab import Job, Tab, Updates, picture_field, read_upload, text_field

TRAINED, ANY_PHOTOGRAPH = "Trained TIE", "Any photograph"
_VERDICTS = {OK: "Found it. It is outlined in magenta.", NO_MATCH: "No match.", AMBIGUOUS: "Ambiguous."}


def _has_a_guess(result: TieResult) -> bool:
    """Whether a result that is not "ok" has a box worth showing."""
    return result.status in (NO_MATCH, AMBIGUOUS) and NO_SCENE not in result.warnings


def in_plain_words(result: TieResult) -> str:
    if NO_SCENE in result.warnings:
        return f'{NO_SCENE}\nFor a photograph, choose "{ANY_PHOTOGRAPH}" under Models.'
    lines = [*([] if result.status == NOT_UNDERSTOOD else [_VERDICTS[result.status]]), *result.warnings]
    if result.status == OK and not isinstance(result, PhotographResult):  # whose confidence is not calibrated
        lines.append(f"Confidence: {result.confidence:.0%}.")
    return "\n".join([*lines, "A white outline is only a guess."] if _has_a_guess(result) else lines)


def _place(box: list[float]) -> str:
    return "x {:.0f}, y {:.0f}, width {:.0f}, height {:.0f}".format(*box)


def boxes_in_words(result: TieResult) -> str:
    lines = [f"Magenta, the answer: {_place(result.bbox)}"] if result.status == OK else []
    lines += [f"White, a guess: {_place(result.bbox)}"] if _has_a_guess(result) else []
    lines += [f"White, the other of the pair: {_place(box)}" for box in result.pair[1:]]
    for each in result.candidates if isinstance(result, PhotographResult) else ():
        values = "".join(f"; {name}: {value or 'unknown'}" for name, value in each.values.items())
        lines.append(f"Candidate {each.label} at {_place(each.bbox)}{values}")
    return "\n".join(lines)


class GroundingTab(Tab):
    waiting = "Looking…"

    def __init__(self, settings: DemoSettings, page: gr.Blocks) -> None:
        self.settings = settings
        with gr.Row():
            with gr.Column():  # on a phone, this much fits on one screen
                self.text = gr.Textbox(label="Sentence", placeholder="The left one of the two with the same color")
                find = gr.Button("Find it", variant="primary")
                self.answer = text_field("Answer", elem_id="answer")
                self.shown = picture_field("Picture")
            with gr.Column():
                with gr.Row():
                    # Not an image field: Gradio would decode the file itself, and say only "Error" of a bad one.
                    draw, upload = gr.Button("Draw a new scene"), gr.UploadButton("Upload a picture")
                self.example = gr.Radio(scenes.EXAMPLES, label="Or pick an example")
                hint = "The second is a detector and a reader. Its first answer may wait for a download of 1 GB."
                self.method = gr.Radio([TRAINED, ANY_PHOTOGRAPH], value=TRAINED, label="Models", info=hint)
                labels = "Understood as", "Prompt", "Filled text", "Boxes, in pixels"
                self.details = [text_field(label) for label in labels]
        self.connect([self.text, self.method], [self.shown, *self.details], [find.click, self.text.submit], [self.find])
        self.on_new_picture(page.load, lambda: self.pick(scenes.EXAMPLES[0]))
        self.on_new_picture(self.example.input, self.pick, self.example)
        self.on_new_picture(draw.click, self.draw)
        self.on_new_picture(upload.upload, self.upload, upload)

    @cached_property
    def trained(self) -> TiePipeline:
        return TiePipeline.from_pretrained(self.settings.model, device=self.settings.device or "cpu")

    @cached_property
    def untrained(self) -> PhotographPipeline:
        given = self.settings
        return PhotographPipeline.from_pretrained(
            given.detector, given.reader, endpoint=given.endpoint, api_key_env=given.api_key_env, device=given.device
        )

    def pick(self, name: str) -> tuple[Image.Image, Updates]:
        picture, text = scenes.example(name)
        return picture, {self.text: text, self.method: TRAINED, self.example: name}

    def draw(self) -> tuple[Image.Image, Updates]:
        picture, text = scenes.new_scene(random.randrange(1_000_000))
        return picture, {self.text: text, self.method: TRAINED}

    def upload(self, file: dict[str, Any]) -> tuple[Image.Image, Updates]:
        """Whoever named a detector or a reader means them for their own pictures."""
        return read_upload(file), {
            self.method: ANY_PHOTOGRAPH
        } if self.settings.detector or self.settings.reader else {}

    def find(self, job: Job, picture: Image.Image, text: str | None, method: str) -> None:
        if not text or not text.strip():
            raise UserError("The sentence is empty: type which object you mean.")
        result = (self.trained if method == TRAINED else self.untrained)(picture, text)
        job.results, job.message = [result], in_plain_words(result)

    def drawn_from(self, controls: tuple[Any, ...], results: Sequence[TieResult]) -> Any:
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
