"""The tab that masks a picture and compares its two captions."""

from collections.abc import Iterator
from functools import cached_property
from importlib import resources

import gradio as gr
import numpy as np
from PIL import Image

from masking_bench.captioning import DEFAULT_CAPTIONER
from masking_bench.grid import PRESETS
from masking_bench.masks import COLORS, UniformPlacement, paint, pixels_for
from masking_bench.measures.scoring import Embedder, SentenceEmbedder
from vl_common.errors import UserError
from vl_common.images import load_image
from vl_common.models.asking import Question, ask
from vl_common.models.cache import image_digest
from vl_common.models.captioners import Captioner, caption_in, open_captioner
from vl_common.models.options import ModelOptions
from vl_common.models.protocol import Failure
from vl_demo.parts import Updates, explaining, read_upload, required, text_field, upload_button
from vl_demo.settings import DemoSettings

# From scikit-image, in the public domain or under CC0.
EXAMPLES = {"Cat": "chelsea.png", "Astronaut": "astronaut.png", "Coffee": "coffee.png", "Rocket": "rocket.jpg"}


def masked(picture: Image.Image, ratio: float, block: int, color: str) -> Image.Image:
    """As the benchmark's default grid would mask it."""
    if not 0 < ratio <= 1 or not 1 <= block <= min(picture.size):
        raise UserError(
            f"The picture is {picture.width}×{picture.height}: choose a block of 1 to {min(picture.size)} pixels, "
            "and a ratio above 0 and up to 1."
        )
    placement = UniformPlacement(picture.size, int(block), image_digest(picture))
    return paint(picture, placement.mask(pixels_for(ratio, picture.width * picture.height), exact=True), color)


class MaskingTab:
    """Make it inside a `gr.Blocks`."""

    def __init__(self, settings: DemoSettings, page: gr.Blocks) -> None:
        self.settings, self.picture = settings, gr.State()
        with gr.Row():
            self.example = gr.Radio(list(EXAMPLES), label="Pick an example", scale=3)
            upload = upload_button()
        with gr.Row():
            controls = [
                gr.Slider(0.05, 0.95, 0.5, step=0.05, label="Ratio", info="The share that is covered"),
                gr.Slider(4, 256, 64, step=4, label="Block", info="A square's side, in pixels"),
                gr.Radio(list(COLORS), value="gray", label="Colour"),
            ]
        compare = gr.Button("Caption both", variant="primary")
        self.answer, self.shown, self.captions = text_field("Similarity"), [], []
        with gr.Row():
            for name in ("Original", "Masked"):
                with gr.Column():
                    self.shown.append(gr.Image(label=name, interactive=False, format="png", buttons=["download"]))
                    self.captions.append(text_field(f"{name} caption"))

        self.blank: Updates = dict.fromkeys([self.answer, *self.captions], "")
        outputs, inputs = [self.picture, self.example, *self.shown, *self.blank], [self.picture, *controls]
        no_picture = {**self.blank, self.picture: None, self.example: None, **dict.fromkeys(self.shown)}
        mask = explaining(self.answer, {**self.blank, self.shown[1]: None})(self.mask)
        for loaded in (
            page.load(lambda: self.pick(next(iter(EXAMPLES))), None, outputs),
            self.example.input(self.pick, self.example, outputs),
            upload.upload(explaining(self.answer, no_picture)(self.upload), upload, outputs),
        ):
            loaded.then(mask, inputs, outputs, show_progress="hidden")
        changes = [control.change for control in controls]
        gr.on(changes, mask, inputs, outputs, show_progress="hidden", trigger_mode="always_last")
        compare.click(self.compare, inputs, list(self.blank), show_progress="minimal")

    @cached_property
    def captioner(self) -> Captioner:
        return open_captioner(self.settings.captioner or DEFAULT_CAPTIONER, ModelOptions(device=self.settings.device))

    def caption(self, picture: Image.Image) -> str:
        (reply,) = ask(self.captioner.model, [Question(picture, self.captioner.prompt)], quiet=True)
        if isinstance(reply, Failure):
            raise UserError(f"{self.captioner.name} gave no caption: {reply.reason}")
        return caption_in(reply)

    @cached_property
    def embedder(self) -> Embedder:
        given = self.settings.embedder or PRESETS["default"].embedder
        return SentenceEmbedder(given, device=self.settings.device) if isinstance(given, str) else given

    def pick(self, name: str) -> Updates:
        picture = load_image((resources.files("skimage") / "data" / EXAMPLES[name]).read_bytes())
        return {self.picture: picture, self.shown[0]: picture, self.example: name}

    def upload(self, file: str) -> Updates:
        picture = read_upload(file)
        return {self.picture: picture, self.shown[0]: picture, self.example: None}

    def mask(self, picture: Image.Image | None, ratio: float, block: int, color: str) -> Updates:
        if picture is None:  # the message that says why stays
            return {self.shown[1]: None}
        return {**self.blank, self.shown[1]: masked(picture, ratio, block, color)}

    def compare(self, given: Image.Image | None, ratio: float, block: int, color: str) -> Iterator[Updates]:
        """Says what it is waiting for, step by step, and then the similarity."""
        try:
            pictures = [picture := required(given), masked(picture, ratio, block, color)]
            yield {**self.blank, self.answer: "Step 1 of 3: loading the embedder. The first time, this downloads it."}
            embedder = self.embedder
            yield {self.answer: "Step 2 of 3: loading the captioner, and captioning the original."}
            first = self.caption(pictures[0])
            yield {self.captions[0]: first, self.answer: "Step 3 of 3: captioning the masked picture."}
            second = self.caption(pictures[1])
        except UserError as error:
            yield {**self.blank, self.answer: str(error)}
            return
        vectors = np.asarray(embedder.encode([first, second]), float)
        cosine = vectors[0] @ vectors[1] / np.linalg.norm(vectors, axis=1).prod().clip(1e-12)
        models = f"Captions by {self.captioner.name}, compared by {embedder.name}."
        yield {self.captions[1]: second, self.answer: f"{cosine:.2f}, where 1 is the same meaning.\n{models}"}
