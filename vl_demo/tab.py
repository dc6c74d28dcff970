"""What both tabs share: a visitor's picture, and the rule that a result shows only beside what it was computed for.

No slow step writes to the page. It fills in a `Job`, and `Tab.show` then draws the page from the visitor's picture and
the controls as they are by then. All drawing goes through one queue, so an older drawing cannot arrive after a newer.
That queue serves every visitor, so nothing slow may run in it: each model, and the decoding of uploads, has its own.
"""

import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypedDict

import gradio as gr
from gradio.components import Component
from PIL import Image

from vl_common.errors import UserError
from vl_demo.uploads import ChosenPicture, UploadedFile

Updates = dict[Component, object]
"""New values for some of the page's components."""


class _EventOptions(TypedDict):
    show_progress: Literal["hidden"]
    trigger_mode: Literal["always_last"]
    preprocess: bool
    concurrency_id: str
    concurrency_limit: int


def _in_queue(name: str) -> _EventOptions:
    """Return Gradio's options for an event that waits its turn in the named queue, and shows no spinner."""
    # Without preprocessing, a number that is half typed into a slider's box is no error.
    return _EventOptions(
        show_progress="hidden", trigger_mode="always_last", preprocess=False, concurrency_id=name, concurrency_limit=1
    )


_DRAWING = _in_queue("drawing")


class Step(NamedTuple):
    """One slow part of a job."""

    run: Callable[..., None]
    """The function that does it. It gets the job, its picture and its controls, and fills in the job."""
    queue: str
    """The name of the queue in which it waits. Steps that use one model share a queue."""


@dataclass(eq=False)
class Job:
    """The work that one press of a tab's main button asks for."""

    picture: ChosenPicture
    controls: tuple[Any, ...]
    steps: list[Step]
    """The steps that have yet to run."""
    message: str
    """What the job is waiting for, its answer, or why it failed."""
    results: list[Any] = field(default_factory=list)
    """What its steps have given so far."""


@dataclass
class Visit:
    """One visitor's state in one tab."""

    picture: ChosenPicture = field(default_factory=ChosenPicture)
    job: Job | None = None
    drawn: object = None
    """What the pictures on the page were last drawn from."""


def text_field(label: str, **options: Any) -> gr.Textbox:
    """Return a field for output. Unlike Markdown or a pop-up, it shows a user's or a model's text as text."""
    return gr.Textbox(label=label, interactive=False, max_lines=12, **options)


def picture_field(label: str, height: int) -> gr.Image:
    """Return a field for a picture. Its `height` is fixed, so that a tall picture pushes nothing off the screen."""
    return gr.Image(label=label, interactive=False, format="png", buttons=["download"], height=height)


class Tab(ABC):
    """One tab of the page. A subclass lays out its components inside a `gr.Blocks`, and then calls `connect`."""

    status: gr.Textbox
    """The field for a job's message. It needs an `elem_id`."""
    example: gr.Radio

    @abstractmethod
    def plan(self, *controls: Any) -> tuple[list[Step], str]:
        """Return the steps of a job with these controls, and its message until the first is done."""

    @abstractmethod
    def pictures(self, picture: Image.Image | None, controls: tuple[Any, ...], results: Sequence[Any]) -> Updates:
        """Draw the pictures, with the results that belong to them."""

    @abstractmethod
    def texts(self, results: Sequence[Any]) -> Updates:
        """Return the text fields, other than the status, for these results."""

    @abstractmethod
    def drawn_from(self, controls: tuple[Any, ...], results: Sequence[Any]) -> object:
        """Return what `pictures` depends on, apart from the picture. While it is the same, they are not sent again."""

    def connect(
        self, controls: Sequence[Any], outputs: Sequence[Component], start: Sequence[Any], steps: Sequence[Step]
    ) -> None:
        """Make each of the events in `start` begin a job. `steps` holds, in order, all that `plan` may return."""
        self.visit = gr.State(Visit())
        self._inputs, self._outputs = [self.visit, *controls], [self.status, self.example, *outputs]
        gr.on([control.change for control in controls], self.show, self._inputs, self._outputs, **_DRAWING)
        event = gr.on(list(start), self._start, self._inputs, self._outputs, **_DRAWING)
        for step in steps:
            event = event.then(_when_due(step), self.visit, None, **_in_queue(step.queue))
            event = event.then(self.show, self._inputs, self._outputs, **_DRAWING)
        scroll = f"document.getElementById('{self.status.elem_id}').scrollIntoView({{block: 'nearest'}})"
        self.status.change(None, self.status, js=f"text => {{ if (text) setTimeout(() => {scroll}, 100) }}")

    def on_new_picture(self, event: Any, load: Callable[..., tuple[Image.Image, Updates]], *inputs: Any) -> None:
        """At `event`, let `load` make a picture from `inputs`, and new values for some controls. It must be quick."""

        def replace_picture(visit: Visit, *given: Any) -> Updates:
            image, updates = load(*given[: len(inputs)])
            return self._replace(visit, ChosenPicture(image), updates, given[len(inputs) :])

        controls = self._inputs[1:]
        event(replace_picture, [self.visit, *inputs, *controls], [*self._outputs, *controls], **_DRAWING)

    def on_upload(self, upload: gr.File, updates: Updates) -> None:
        """Make each file that arrives in `upload` the visitor's picture, and give some controls new values."""

        def receive(visit: Visit, file: UploadedFile, *controls: Any) -> Updates:
            return {upload: None, **self._replace(visit, ChosenPicture.uploaded(file), updates, controls)}

        controls = self._inputs[1:]
        event = upload.upload(receive, [self.visit, upload, *controls], [upload, *self._outputs, *controls], **_DRAWING)
        event = event.then(lambda visit: visit.picture.read(), self.visit, None, **_in_queue("uploads"))
        event.then(self.show, self._inputs, self._outputs, **_DRAWING)

    def show(self, visit: Visit, *controls: Any) -> Updates:
        """Draw the tab. A job shows only while the controls are those that it began with."""
        job = visit.job if visit.job and visit.job.controls == controls else None
        results, image = list(job.results) if job else [], visit.picture.image
        updates: Updates = {}
        if visit.drawn != (drawn := (image is None, self.drawn_from(controls, results))):
            visit.drawn, updates = drawn, self.pictures(image, controls, results)
        lines = [job.message if job else "", visit.picture.note]
        return {**updates, **self.texts(results), self.status: "\n".join(filter(None, lines))}

    def _replace(self, visit: Visit, picture: ChosenPicture, updates: Updates, controls: Sequence[Any]) -> Updates:
        visit.picture, visit.job, visit.drawn = picture, None, None
        values = (updates.get(control, value) for control, value in zip(self._inputs[1:], controls, strict=True))
        return {self.example: None, **updates, **self.show(visit, *values)}

    def _start(self, visit: Visit, *controls: Any) -> Updates:
        visit.job = Job(visit.picture, controls, *self.plan(*controls))
        return self.show(visit, *controls)


def _when_due(step: Step) -> Callable[[Visit], None]:
    """Return a function that runs `step` if it is next in the visitor's latest job. A failure ends the job."""

    def run_step(visit: Visit) -> None:
        job = visit.job
        if job is None or job.steps[:1] != [step]:
            return
        try:
            job.picture.read()  # the button may have been pressed before the upload was decoded
            if job.picture.image is None:
                raise UserError("There is no picture yet: pick an example, or upload one.")
            step.run(job, job.picture.image, *job.controls)
            job.steps = job.steps[1:]
        except UserError as error:
            job.message, job.steps = str(error), []
        except Exception as error:  # a model can fail in any way, and Gradio would say only "Error"
            traceback.print_exc()
            job.message, job.steps = f"The model failed with {type(error).__name__}: {error}", []

    return run_step
