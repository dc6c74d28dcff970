"""The tab that finds the object that a sentence means."""

import random
from functools import cached_property

import gradio as gr
from PIL import Image

from tie_models.predictor.photographs import PhotographPipeline, PhotographResult
from tie_models.predictor.pipeline import TiePipeline
from tie_models.predictor.result import AMBIGUOUS, NO_MATCH, NOT_UNDERSTOOD, OK, TieResult
from vl_common.errors import UserError
from vl_common.outputs.drawing import with_boxes
from vl_demo import scenes
from vl_demo.parts import Updates, explaining, read_upload, required, text_field, upload_button
from vl_demo.settings import DemoSettings

TRAINED, ANY_PHOTOGRAPH = "Trained TIE", "Any photograph"
_VERDICTS = {
    OK: "Found it. It is outlined in magenta.",
    NO_MATCH: "No match: nothing in the picture fits. The magenta outline is only a guess.",
    AMBIGUOUS: "Ambiguous: more than one answer fits. The magenta outline is only a guess.",
    NOT_UNDERSTOOD: "Not understood. The magenta outline is only a guess.",
}


def _place(box: list[float]) -> str:
    return "x {:.0f}, y {:.0f}, width {:.0f}, height {:.0f}".format(*box)


def in_plain_words(result: TieResult) -> str:
    lines = [_VERDICTS[result.status], *result.warnings]
    if result.status == OK and not isinstance(result, PhotographResult):  # whose confidence is not calibrated
        lines.append(f"Confidence: {result.confidence:.0%}.")
    return "\n".join(lines)


def boxes_in_words(result: TieResult) -> str:
    lines = [f"Green, the answer: {_place(result.bbox)}"]
    lines += [f"White, the other of the pair: {_place(box)}" for box in result.pair[1:]]
    for each in result.candidates if isinstance(result, PhotographResult) else ():
        values = ", ".join(f"{name}: {value or 'unknown'}" for name, value in each.values.items())
        lines.append(f"Candidate {each.label} at {_place(each.bbox)}; {values}")
    return "\n".join(lines)


class GroundingTab:
    """Make it inside a `gr.Blocks`."""

    def __init__(self, settings: DemoSettings, page: gr.Blocks) -> None:
        self.settings, self.picture = settings, gr.State()
        with gr.Row():
            with gr.Column():
                self.shown = gr.Image(label="Picture", interactive=False, format="png", buttons=["download"])
                with gr.Row():
                    draw, upload = gr.Button("Draw a new scene"), upload_button()
                self.example = gr.Radio(scenes.EXAMPLES, label="Or pick an example")
            with gr.Column():
                self.text = gr.Textbox(label="Sentence", placeholder="The left one of the two with the same color")
                self.method = gr.Radio(
                    [TRAINED, ANY_PHOTOGRAPH],
                    value=ANY_PHOTOGRAPH if settings.detector or settings.reader else TRAINED,
                    label="Models",
                    info="The second is a detector and a chat model. Its first answer may wait for a download of 1 GB.",
                )
                find = gr.Button("Find it", variant="primary")
                self.answer = text_field("Answer")
                labels = "Understood as", "Prompt", "Filled text", "Boxes, in pixels"
                self.details = [text_field(label) for label in labels]

        self.blank: Updates = dict.fromkeys([self.answer, *self.details], "")
        explained = explaining(self.answer, self.blank)
        outputs = [self.picture, self.shown, self.text, self.example, *self.blank]
        page.load(lambda: self.pick(scenes.EXAMPLES[0]), None, outputs)
        self.example.input(self.pick, self.example, outputs)
        draw.click(self.draw, None, outputs)
        upload.upload(explaining(self.answer, self.showing(None))(self.upload), upload, outputs)
        gr.on([find.click, self.text.submit], explained(self.find), [self.picture, self.text, self.method], outputs)

    @cached_property
    def trained(self) -> TiePipeline:
        return TiePipeline.from_pretrained(self.settings.model, device=self.settings.device or "cpu")

    @cached_property
    def untrained(self) -> PhotographPipeline:
        given = self.settings
        return PhotographPipeline.from_pretrained(
            given.detector, given.reader, endpoint=given.endpoint, device=given.device
        )

    def showing(self, picture: Image.Image | None) -> Updates:
        return {**self.blank, self.picture: picture, self.shown: picture, self.example: None}

    def pick(self, name: str) -> Updates:
        picture, text = scenes.example(name)
        return {**self.showing(picture), self.text: text, self.example: name}

    def draw(self) -> Updates:
        picture, text = scenes.new_scene(random.randrange(1_000_000))
        return {**self.showing(picture), self.text: text}

    def upload(self, file: str) -> Updates:
        return self.showing(read_upload(file))

    def find(self, given: Image.Image | None, text: str | None, method: str) -> Updates:
        picture = required(given)
        if not (text := (text or "").strip()):
            raise UserError("The sentence is empty: type which object you mean.")
        result = (self.trained if method == TRAINED else self.untrained)(picture, text)
        details = result.understood, result.prompt, result.explicit, boxes_in_words(result)
        return {
            self.shown: with_boxes(picture, answer=result.bbox, others=result.pair[1:]),
            self.answer: in_plain_words(result),
            **dict(zip(self.details, details, strict=True)),
        }
