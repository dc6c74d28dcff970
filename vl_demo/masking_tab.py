"""The tab that masks a picture and compares its two captions."""

from collections.abc import Sequence
from importlib import resources
from itertools import zip_longest
from typing import Any, NamedTuple

import gradio as gr
import numpy as np
from PIL import Image

from masking_bench.captioning import DEFAULT_CAPTIONER
from masking_bench.grid import PRESETS
from masking_bench.masks import FILLS, UniformPlacement, paint, pixels_for
from masking_bench.measures.scoring import Embedder, open_embedder
from vl_common.errors import UserError
from vl_common.images import load_image
from vl_common.models.asking import Question, ask
from vl_common.models.cache import image_digest
from vl_common.models.captioners import Captioner, caption_in, open_captioner
from vl_common.models.options import ModelOptions
from vl_common.models.protocol import Failure
from vl_demo.large_models import LargeModels
from vl_demo.settings import DemoSettings
from vl_demo.tab import Job, Step, Tab, Updates, picture_field, text_field
from vl_demo.uploads import upload_field

# From scikit-image, in the public domain or under CC0.
EXAMPLES = {"Cat": "chelsea.png", "Astronaut": "astronaut.png", "Coffee": "coffee.png", "Rocket": "rocket.jpg"}


def masked(picture: Image.Image, ratio: float | None, block: float | None, fill: str) -> tuple[Image.Image, float]:
    """Return the picture as the benchmark's default grid would mask it, and the share of it that is covered."""
    if not (ratio and 0 < ratio <= 1 and block and 1 <= block <= min(picture.size)):
        raise UserError(f"Choose a ratio above 0 and up to 1, and a block of 1 to {min(picture.size)} pixels.")
    placement = UniformPlacement(picture.size, int(block), image_digest(picture))
    mask = placement.mask(pixels_for(ratio, picture.width * picture.height), exact=True)
    return paint(picture, mask, fill), float(mask.mean())


def _caption(captioner: Captioner, picture: Image.Image) -> str:
    (reply,) = ask(captioner.model, [Question(picture, captioner.prompt)], quiet=True)
    if isinstance(reply, Failure) or not caption_in(reply):
        reason = reply.reason if isinstance(reply, Failure) else "its reply was empty"
        raise UserError(f"{captioner.name} gave no caption: {reason}")
    return caption_in(reply)


class _Models(NamedTuple):
    captioner: Captioner
    embedder: Embedder


class MaskingTab(Tab):
    """The tab for masking. A job's results are the original's caption, the masked picture's, and their similarity."""

    def __init__(self, settings: DemoSettings, page: gr.Blocks, models: LargeModels) -> None:
        self.settings, self.models = settings, models
        self.steps = [Step(self.caption_original, "captions"), Step(self.caption_masked, "captions")]
        self.shown: list[gr.Image] = []
        self.captions: list[gr.Textbox] = []
        with gr.Row():
            with gr.Column(scale=1):
                self.example = gr.Radio(list(EXAMPLES), label="Pick an example")
                upload = upload_field()
                controls = [
                    gr.Slider(0.05, 0.95, 0.5, step=0.05, label="Ratio", info="The share to cover"),
                    gr.Slider(4, 256, 64, step=4, label="Block", info="A square's side, in pixels"),
                    gr.Radio(list(FILLS), value="gray", label="Fill"),
                ]
            with gr.Column(scale=2):
                with gr.Row(equal_height=True):
                    compare = gr.Button("Caption both", variant="primary", scale=1)
                    self.status = text_field("Progress", elem_id="progress", scale=4)
                with gr.Row():
                    for name in ("Original", "Masked"):
                        with gr.Column(min_width=240):
                            self.shown.append(picture_field(name, 220))
                            self.captions.append(text_field(f"{name} caption"))
                with gr.Row():
                    self.similarity, self.covered = text_field("Similarity"), text_field("Covered")
        outputs = [self.covered, self.similarity, *self.shown, *self.captions]
        self.connect(controls, outputs, [compare.click], self.steps)
        self.on_new_picture(page.load, lambda: self.pick(next(iter(EXAMPLES))))
        self.on_new_picture(self.example.input, self.pick, self.example)
        self.on_upload(upload, {})

    def _load(self) -> _Models:
        given, options = self.settings, ModelOptions(device=self.settings.device)
        captioner = open_captioner(given.captioner or DEFAULT_CAPTIONER, options)
        return _Models(captioner, open_embedder(given.embedder or PRESETS["default"].embedder, options))

    def pick(self, name: str) -> tuple[Image.Image, Updates]:
        return load_image((resources.files("skimage") / "data" / EXAMPLES[name]).read_bytes()), {self.example: name}

    def plan(self, *controls: Any) -> tuple[list[Step], str]:
        return self.steps, "Step 1 of 2: captioning the original. The first time, this downloads the captioner."

    def caption_original(self, job: Job, picture: Image.Image, *controls: Any) -> None:
        masked(picture, *controls)  # controls that make no mask are refused before the long wait
        with self.models.using(self._load) as (captioner, _):
            job.results, job.message = [_caption(captioner, picture)], "Step 2 of 2: captioning the masked picture."

    def caption_masked(self, job: Job, picture: Image.Image, *controls: Any) -> None:
        with self.models.using(self._load) as (captioner, embedder):
            captions = [*job.results, _caption(captioner, masked(picture, *controls)[0])]
            vectors = np.asarray(embedder.encode(captions), float)
        cosine = vectors[0] @ vectors[1] / np.linalg.norm(vectors, axis=1).prod().clip(1e-12)
        job.results = [*captions, f"{cosine:.2f}, where 1 is the same meaning"]
        job.message = f"Done. Captions by {captioner.name}, compared by {embedder.name}."

    def drawn_from(self, controls: tuple[Any, ...], results: Sequence[str]) -> object:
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
        return dict(zip_longest([*self.captions, self.similarity], results, fillvalue=""))
