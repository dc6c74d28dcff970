"""What both tabs share: a visitor's picture, and the rule that a result shows only beside what it was computed for.

No slow step writes to the page. It fills in a `Job`, and `Tab.show` then draws the page from the visitor's picture and
the controls as they are by then. All drawing goes through one queue, so an older drawing cannot arrive after a newer.
"""

import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gradio as gr
from PIL import Image

from vl_common import images
from vl_common.errors import UserError

MAX_MEGABYTES = 30
MAX_PIXELS = 25_000_000
"""Lower than the commands' limit, since every visitor's picture stays in memory."""

Updates = dict[Any, Any]
"""New values, by component."""
# Without preprocessing, a number that is half typed into a slider's box is no error.
_QUIETLY: dict[str, Any] = {"show_progress": "hidden", "trigger_mode": "always_last", "preprocess": False}
_DRAWING: dict[str, Any] = {**_QUIETLY, "concurrency_id": "drawing", "concurrency_limit": 1}


@dataclass(eq=False)
class Job:
    """One press of a tab's main button."""

    picture: Image.Image | None
    controls: tuple[Any, ...]
    message: str
    """What it is waiting for, its answer, or why it failed."""
    results: list[Any] = field(default_factory=list)
    """What its steps have given so far."""
    has_failed: bool = False


@dataclass
class Visit:
    """One visitor's state in one tab."""

    picture: Image.Image | None = None
    problem: str = ""
    """Why an upload gave no picture."""
    job: Job | None = None
    drawn: Any = None
    """What the pictures on the page were last drawn from."""


def text_field(label: str, **options: Any) -> gr.Textbox:
    """A field for output. Unlike Markdown or a pop-up, it shows a user's or a model's text as text."""
    return gr.Textbox(label=label, interactive=False, max_lines=12, **options)


def picture_field(label: str) -> gr.Image:
    return gr.Image(label=label, interactive=False, format="png", buttons=["download"])


def read_upload(upload: dict[str, Any]) -> Image.Image:
    """The picture from an upload button. Gradio has checked that its path is among the uploads."""
    file = upload["path"]
    name, limit = Path(file).name, f"{MAX_PIXELS:,}"
    try:
        width, height = images.image_size(file, name=name)
    except UserError as error:  # a picture over the commands' limit is over the page's too
        raise UserError(str(error).replace(f"{images.MAX_PIXELS:,}", limit)) from None
    if width * height > MAX_PIXELS:
        raise UserError(f"{name} is {width}×{height}; the limit is {limit} pixels.")
    return images.load_image(file, name=name)


class Tab(ABC):
    """A subclass lays out its components inside a `gr.Blocks`, and then calls `connect`."""

    answer: gr.Textbox
    """It needs an `elem_id`."""
    example: gr.Radio
    waiting: str
    """What the answer field says until a job's first step is done."""

    @abstractmethod
    def pictures(self, picture: Image.Image | None, controls: tuple[Any, ...], results: Sequence[Any]) -> Updates:
        """The pictures, for the results that belong to them."""

    @abstractmethod
    def texts(self, results: Sequence[Any]) -> Updates:
        """The fields other than the answer, for these results."""

    @abstractmethod
    def drawn_from(self, controls: tuple[Any, ...], results: Sequence[Any]) -> Any:
        """What `pictures` depends on, apart from the picture. While this stays the same, they are not sent again."""

    def connect(
        self,
        controls: Sequence[Any],
        outputs: Sequence[Any],
        start: Sequence[Any],
        steps: Sequence[Callable[..., None]],
    ) -> None:
        """Each of the events in `start` begins a job. Each step then gets the job, its picture and its controls."""
        self.visit = gr.State(Visit())
        self._inputs, self._outputs = [self.visit, *controls], [self.answer, self.example, *outputs]
        gr.on([control.change for control in controls], self.show, self._inputs, self._outputs, **_DRAWING)
        event = gr.on(list(start), self._start, self._inputs, self._outputs, **_DRAWING)
        for number, step in enumerate(steps):
            event = event.then(_guarded(step, number), self.visit, None, **_QUIETLY)
            event = event.then(self.show, self._inputs, self._outputs, **_DRAWING)
        scroll = f"document.getElementById('{self.answer.elem_id}').scrollIntoView({{block: 'nearest'}})"
        self.answer.change(None, self.answer, js=f"text => {{ if (text) setTimeout(() => {scroll}, 100) }}")

    def on_new_picture(self, event: Any, load: Callable[..., tuple[Image.Image, Updates]], *inputs: Any) -> None:
        """At `event`, `load` gives a picture from `inputs`, and new values for some controls."""
        controls = self._inputs[1:]

        def replace_picture(visit: Visit, *given: Any) -> Updates:
            visit.picture, visit.problem, visit.job, visit.drawn = None, "", None, None
            try:
                visit.picture, updates = load(*given[: len(inputs)])
            except UserError as error:
                visit.problem, updates = str(error), {}
            values = (
                updates.get(control, value) for control, value in zip(controls, given[len(inputs) :], strict=True)
            )
            return {self.example: None, **updates, **self.show(visit, *values)}

        event(replace_picture, [self.visit, *inputs, *controls], [*self._outputs, *controls], **_DRAWING)

    def show(self, visit: Visit, *controls: Any) -> Updates:
        job = visit.job if visit.job and visit.job.controls == controls else None
        results, updates = list(job.results) if job else [], {}
        if visit.drawn != (drawn := [self.drawn_from(controls, results)]):
            visit.drawn, updates = drawn, self.pictures(visit.picture, controls, results)
        return {**updates, **self.texts(results), self.answer: job.message if job else visit.problem}

    def _start(self, visit: Visit, *controls: Any) -> Updates:
        visit.job = Job(visit.picture, controls, self.waiting)
        return self.show(visit, *controls)


def _guarded(step: Callable[..., None], number: int) -> Callable[[Visit], None]:
    """Runs a step of the visitor's latest job, if it is that step's turn. A failure becomes the job's message."""

    def run_step(visit: Visit) -> None:
        job = visit.job
        if job is None or job.has_failed or len(job.results) != number:
            return
        try:
            if job.picture is None:
                raise UserError("There is no picture yet: pick an example, or upload one.")
            step(job, job.picture, *job.controls)
        except UserError as error:
            job.message, job.has_failed = str(error), True
        except Exception as error:  # a model can fail in any way, and Gradio would say only "Error"
            traceback.print_exc()
            job.message, job.has_failed = f"The model failed with {type(error).__name__}: {error}", True

    return run_step
