"""The tab that masks a picture and compares its two captions."""

from collections.abc import Sequence
from functools import cached_property
from importlib import resources
from typing import Any

import gradio as gr
import numpy as np
from PIL import Image

from masking_bench.captioning import DEFAULT_CAPTIONER
from masking_bench.grid import PRESETS
from masking_bench.masks import FILLS, UniformPlacement, paint, pixels_for
from masking_bench.measures.scoring import Embedder, SentenceEmbedder
from vl_common.errors import UserError
from vl_common.images import load_image
from vl_common.models.asking import Question, ask
from vl_common.models.cache import image_digest
from vl_common.models.captioners import Captioner, caption_in, open_captioner
from vl_common.models.options import ModelOptions
from vl_common.models.protocol import Failure
from vl_demo.settings import DemoSettings
from vl_demo.tab import Job, Tab, Updates, picture_field, read_upload, text_field

# From scikit-image, in the public domain or under CC0.
EXAMPLES = {"Cat": "chelsea.png", "Astronaut": "astronaut.png", "Coffee": "coffee.png", "Rocket": "rocket.jpg"}


def masked(picture: Image.Image, ratio: float | None, block: float | None, fill: str) -> tuple[Image.Image, float]:
    """The picture as the benchmark's default grid would mask it, and the share of it that is covered."""
    if not (ratio and 0 < ratio <= 1 and block and 1 <= block <= min(picture.size)):
        raise UserError(f"Choose a ratio above 0 and up to 1, and a block of 1 to {min(picture.size)} pixels.")
    placement = UniformPlacement(picture.size, int(block), image_digest(picture))
    mask = placement.mask(pixels_for(ratio, picture.width * picture.height), exact=True)
    return paint(picture, mask, fill), float(mask.mean())


class MaskingTab(Tab):
    """A job's results are the original's caption, and then the masked picture's."""

    waiting = "Step 1 of 2: captioning the original. The first time, this downloads the captioner."

    def __init__(self, settings: DemoSettings, page: gr.Blocks) -> None:
        self.settings = settings
        with gr.Row():
            self.example = gr.Radio(list(EXAMPLES), label="Pick an example", scale=3)
            upload = gr.UploadButton("Upload a picture")
        with gr.Row():
            controls = [
                gr.Slider(0.05, 0.95, 0.5, step=0.05, label="Ratio", info="The share to cover"),
                gr.Slider(4, 256, 64, step=4, label="Block", info="A square's side, in pixels"),
                gr.Radio(list(FILLS), value="gray", label="Fill"),
            ]
        self.covered, compare = text_field("Covered"), gr.Button("Caption both", variant="primary")
        self.answer, self.shown, self.captions = text_field("Similarity", elem_id="similarity"), [], []
        with gr.Row():
            for name in ("Original", "Masked"):
                with gr.Column():
                    self.shown.append(picture_field(name))
                    self.captions.append(text_field(f"{name} caption"))
        outputs = [self.covered, *self.shown, *self.captions]
        self.connect(controls, outputs, [compare.click], [self.caption_original, self.caption_masked])
        self.on_new_picture(page.load, lambda: self.pick(next(iter(EXAMPLES))))
        self.on_new_picture(self.example.input, self.pick, self.example)
        self.on_new_picture(upload.upload, lambda file: (read_upload(file), {}), upload)

    @cached_property
    def captioner(self) -> Captioner:
        return open_captioner(self.settings.captioner or DEFAULT_CAPTIONER, ModelOptions(device=self.settings.device))

    @cached_property
    def embedder(self) -> Embedder:
        given = self.settings.embedder or PRESETS["default"].embedder
        return SentenceEmbedder(given, device=self.settings.device) if isinstance(given, str) else given

    def pick(self, name: str) -> tuple[Image.Image, Updates]:
        return load_image((resources.files("skimage") / "data" / EXAMPLES[name]).read_bytes()), {self.example: name}

    def _caption(self, picture: Image.Image) -> str:
        (reply,) = ask(self.captioner.model, [Question(picture, self.captioner.prompt)], quiet=True)
        if isinstance(reply, Failure) or not caption_in(reply):
            reason = reply.reason if isinstance(reply, Failure) else "its reply was empty"
            raise UserError(f"{self.captioner.name} gave no caption: {reason}")
        return caption_in(reply)

    def caption_original(self, job: Job, picture: Image.Image, *controls: Any) -> None:
        masked(picture, *controls)  # controls that make no mask are refused before the long wait
        job.results, job.message = [self._caption(picture)], "Step 2 of 2: captioning the masked picture."

    def caption_masked(self, job: Job, picture: Image.Image, *controls: Any) -> None:
        captions = [*job.results, self._caption(masked(picture, *controls)[0])]
        vectors = np.asarray(self.embedder.encode(captions), float)
        cosine = vectors[0] @ vectors[1] / np.linalg.norm(vectors, axis=1).prod().clip(1e-12)
        models = f"Captions by {self.captioner.name}, compared by {self.embedder.name}."
        job.results, job.message = captions, f"{cosine:.2f}, where 1 is the same meaning.\n{models}"

    def drawn_from(self, controls: tuple[Any, ...], results: Sequence[str]) -> Any:
        return controls

    def pictures(self, picture: Image.Image | None, controls: tuple[Any, ...], results: Sequence[str]) -> Updates:
        covered, note = None, ""
        try:
            if picture:
                covered, share = masked(picture, *controls)
                note = f"{share:.1%} of the picture"
        except UserError as error:
            note = str(error)
        return {self.shown[0]: picture, self.shown[1]: covered, self.covered: note}

    def texts(self, results: Sequence[str]) -> Updates:
        return dict(zip(self.captions, [*results, "", ""], strict=False))
