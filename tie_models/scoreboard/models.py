"""Opens whatever a user names as the model. `MODEL_KINDS` lists what that can be."""

import inspect
import json
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

from PIL import Image

from tie_models.scoreboard.answer_files import open_file
from tie_models.scoreboard.chat import open_chat_model
from tie_models.scoreboard.contrastive import open_contrastive_model
from tie_models.scoreboard.folders import format_of, results_beside
from tie_models.scoreboard.interface import (
    ModelDescription,
    ModelRequest,
    OpenedModel,
    Query,
    ReferringSet,
    Rewritten,
    TieWriter,
)
from tie_models.scoreboard.measures.records import SELF, Answer
from tie_models.scoreboard.options import AnswerOptions, check_run
from tie_models.scoreboard.reading import as_json, ask_pipeline, read_answer
from vl_common.errors import UserError
from vl_common.files.formats import MANIFEST
from vl_common.files.kinds import TRAINING_RUN
from vl_common.models import contrastive
from vl_common.models.asking import Question, ask
from vl_common.models.cache import ReplyCache, open_cache
from vl_common.models.functions import names_a_function, open_function
from vl_common.models.hub import is_hub_name, public_name, split_revision
from vl_common.models.options import ModelOptions, warn_of_unused
from vl_common.models.processes import checked_device, process_group
from vl_common.models.revisions import find_file, find_model, is_saved_model
from vl_common.models.work import Output
from vl_common.referring.tables import TABLE_SUFFIXES
from vl_common.replies import BoxFormat


def _call(function: Callable[..., Any], image: Image.Image, asked: str) -> str:
    """Call a user's function with the text and the candidates that `asked` holds as JSON, and return JSON."""
    text, candidates = json.loads(asked)
    return as_json(function(image, text, candidates=candidates) if candidates else function(image, text))


def _open_function(request: ModelRequest) -> OpenedModel:
    """Open a function of an image and a text. If it also takes `candidates`, it chooses among them."""
    given = request.model if callable(request.model) else str(request.model)
    model = open_function(given, request.options, _call)
    parameter = inspect.signature(model.function).parameters.get("candidates")
    if parameter is None:
        protocol = request.protocol(f"{model.name}, which has no parameter 'candidates',", "box", "point")
    else:
        others = () if parameter.default is parameter.empty else ("box", "point")
        protocol = request.protocol(f"{model.name}, which needs 'candidates',", "choice", *others)
    convention = request.convention(model.name, protocol, "xy" if protocol == "point" else "xywh")

    decoded = lru_cache(maxsize=1)(lambda load: load())

    def question_of(query: Query) -> Question:
        """Make the question. The function gets its own copy of the image, and the candidates in its own format."""
        boxes = query.candidates
        if convention and str(convention) != "xywh":
            boxes = [convention.from_pixels(box, query.size) for box in boxes]
        return Question(
            lambda: decoded(query.image).copy(),
            json.dumps([query.text, boxes]),
            digest=request.digest_of(query.image),
            label=f"the row {query.id}",
        )

    def ask_all(queries: Sequence[Query]) -> list[Answer]:
        """Ask all queries about one image together, so that it is not decoded again for each."""
        images = {load: number for number, load in enumerate(dict.fromkeys(query.image for query in queries))}
        order = sorted(range(len(queries)), key=lambda place: images[queries[place].image])
        questions = [question_of(queries[place]) for place in order]
        asked = ask(model, questions, request.cache(), name=request.name, group=process_group())
        replies = dict(zip(order, asked, strict=True))
        return [
            read_answer(replies[place], query, protocol, convention, decode=json.loads)
            for place, query in enumerate(queries)
        ]

    return OpenedModel(model.name, "function", ask_all, protocol, convention, lambda _: {"settings": model.settings})


def _open_answer_file(request: ModelRequest) -> OpenedModel:
    """Open a file of answers. Those of a scored folder keep the wording that they answered, and who wrote it."""
    opened, earlier = open_file(request), results_beside(Path(request.model))
    if earlier is None or earlier.text not in request.rows.texts:
        return opened
    if request.text not in (None, earlier.text):
        raise UserError(f"{request.model} answers the {earlier.text} text, so `text` cannot be {request.text}")
    if earlier.tie:  # the file's rows hold the texts, so nothing is written anew
        writer = TieWriter(lambda queries: [Rewritten(query.text) for query in queries], earlier.tie)
        opened = replace(opened, tie_writer=writer)
    return replace(opened, default_text=earlier.text)


def _is_zero_shot_detector(request: ModelRequest) -> bool:
    """Say whether the model is one of the detectors that `transformers` can prompt with a text."""
    from transformers.models.auto.modeling_auto import MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING_NAMES

    return find_model(str(request.model)).model_type in MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING_NAMES


def _open_zero_shot_detector(request: ModelRequest) -> OpenedModel:
    """Open a `transformers` zero-shot detector, such as Grounding DINO. It answers with its highest-scoring box."""
    from tie_models.loading.zero_shot import ZeroShotDetector

    name, options = str(request.model), request.options
    request.protocol(f"the detector {public_name(name)}", "box")
    device = checked_device(options.device or process_group().own_device())
    detector = ZeroShotDetector.from_pretrained(name, device, options.trust_remote_code)

    def detect(batch: Sequence[Query]) -> list[Any]:
        return [detector(query.image(), query.text) for query in batch]

    def describe(queries: Sequence[Query]) -> ModelDescription:
        settings = {"revision": find_model(name).revision, "max_tokens": detector.max_tokens}
        return {"settings": settings, "texts_cut_short": sum(detector.cuts_short(query.text) for query in queries)}

    ask_all = partial(ask_pipeline, detect, convention=BoxFormat("xyxy"))
    return OpenedModel(public_name(name), "zero-shot detector", ask_all, describe=describe)


def _open_detector_and_reader(request: ModelRequest) -> OpenedModel:
    """Open TIE with no training: a detector finds the noun's objects, and a reader gives each one's attributes."""
    from tie_models.predictor.photographs import TRUTH, PhotographPipeline

    asked, is_given_boxes = request.answering, request.answering.detector == TRUTH
    if request.model is not None:
        raise UserError("`detector` and `reader` take the place of `model`: give one or the other")
    protocol = request.protocol("a detector with a reader", "choice" if is_given_boxes else "box")
    pipeline = PhotographPipeline.from_pretrained(
        asked.detector, asked.reader, schema=request.rows.schema, options=request.options
    )

    def find(batch: Sequence[Query]) -> list[Any]:
        return [pipeline(query.image(), query.text, query.candidates if is_given_boxes else None) for query in batch]

    finder, reader = pipeline.settings["detector"]["name"], pipeline.settings["reader"]["name"]
    name = f"{'true boxes' if is_given_boxes else finder} and {reader}"
    ask_all = partial(ask_pipeline, find, protocol=protocol)
    return OpenedModel(
        name, "detector and a reader", ask_all, protocol, describe=lambda _: {"settings": pipeline.settings}
    )


def _is_run(request: ModelRequest) -> bool:
    """Say whether the model is a training run: its manifest says so, or it is no saved model or adapter."""
    if request.model is None:
        return True
    name = str(request.model)
    location, _ = split_revision(name)
    is_missing = not (Path(location).is_dir() or is_hub_name(location))
    if is_missing or not is_saved_model(name):
        return True
    with suppress(UserError):  # a model in the cache is used offline, where nobody can say whether it has a manifest
        manifest = find_file(name, MANIFEST)
        return manifest is not None and TRAINING_RUN.is_called(format_of(manifest.parent))
    return False


def _is_run_by_stages(request: ModelRequest) -> bool:
    """Say whether a run's own stages can answer. They never decline, and know only the dataset's wording."""
    rows = request.rows
    if request.answering.predictor or rows.schema is None or rows.has_unanswerable_rows:
        return False
    return _is_run(request)


def _check_run(request: ModelRequest) -> None:
    """Refuse a missing or foreign folder now, since the code that loads a run imports torch."""
    if isinstance(request.model, str | Path):
        check_run(request.model, "model")


def _open_stages(request: ModelRequest) -> OpenedModel:
    """Open a run whose grounders each give an answer."""
    _check_run(request)
    from tie_models.scoreboard.training_runs import open_stages

    return open_stages(request)


def _open_predictor(request: ModelRequest) -> OpenedModel:
    """Open a run as `tie predict` uses it."""
    _check_run(request)
    from tie_models.scoreboard.training_runs import open_predictor

    return open_predictor(request)


def _has_detector_or_reader(request: ModelRequest) -> bool:
    """Say whether the user asked for TIE with no training."""
    return request.answering.detector is not None or request.answering.reader is not None


def _is_function(request: ModelRequest) -> bool:
    """Say whether the model is a function, or the name of one."""
    return callable(request.model) or names_a_function(str(request.model), served=_is_served(request))


def _is_file(request: ModelRequest) -> bool:
    """Say whether the model is a file of answers. A missing one is known by its suffix."""
    path = Path(str(request.model))
    return not _is_served(request) and (path.is_file() or (path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir()))


def _is_served(request: ModelRequest) -> bool:
    """Say whether the model is behind an endpoint."""
    return request.options.endpoint is not None


def _is_contrastive(request: ModelRequest) -> bool:
    """Say whether the model is of a family such as CLIP or SigLIP."""
    return contrastive.is_contrastive(str(request.model))


@dataclass(frozen=True)
class ModelKind:
    """One kind of thing that a user can name as the model."""

    description: str
    recognises: Callable[[ModelRequest], bool]
    open: Callable[[ModelRequest], OpenedModel]
    uses: Collection[str]
    """The options that have an effect on it, apart from `answer`, `predictor` and those that write its text."""
    can_be_given_tie_text: bool = True
    """Whether a run can write the text `tie` for it. A file has already answered, and a run writes its own."""


_EVERY_MODEL_OPTION = tuple(vars(ModelOptions()))
_FOR_A_READER = ("detector", "reader", *(name for name in _EVERY_MODEL_OPTION if name != "prompt"))
_FOR_A_FILE = ("box_format", "prediction_column")
_FOR_A_RUN = ("device", "designer", "grounder")
_FOR_A_CHAT_MODEL = ("box_format", *_EVERY_MODEL_OPTION)
MODEL_KINDS = (
    ModelKind("a detector and a reader", _has_detector_or_reader, _open_detector_and_reader, _FOR_A_READER),
    ModelKind("a function", _is_function, _open_function, ("box_format", "cache", "no_cache", "revision")),
    ModelKind("a predictions file", _is_file, _open_answer_file, _FOR_A_FILE, can_be_given_tie_text=False),
    ModelKind("a served model", _is_served, open_chat_model, _FOR_A_CHAT_MODEL),
    ModelKind("a training run", _is_run_by_stages, _open_stages, _FOR_A_RUN, can_be_given_tie_text=False),
    ModelKind("the predictor", _is_run, _open_predictor, _FOR_A_RUN),
    ModelKind("a contrastive model", _is_contrastive, open_contrastive_model, ("prompt", *contrastive.OPTIONS)),
    ModelKind("a detector", _is_zero_shot_detector, _open_zero_shot_detector, ("device", "trust_remote_code")),
    ModelKind("a chat model", lambda _: True, open_chat_model, _FOR_A_CHAT_MODEL),
)
"""The kinds of model. The first that recognises a request opens it."""


def _open(request: ModelRequest) -> OpenedModel:
    """Open the model with what writes its text `tie`, and warn of each option that will have no effect."""
    kind, answering = next(kind for kind in MODEL_KINDS if kind.recognises(request)), request.answering
    if answering.tie == SELF and kind.open is not open_chat_model:
        raise UserError(f"`tie=self` lets a chat model fill the masks, and this model is {kind.description}")
    may_read_tie_text = request.text in (None, "tie") and kind.can_be_given_tie_text
    is_given_a_runs_text = may_read_tie_text and answering.tie != SELF and bool(request.text or answering.tie)
    used = ["answer", "predictor", *kind.uses]
    if is_given_a_runs_text:
        used += ["tie", "strategy", "designer"]
    elif may_read_tie_text and kind.open is open_chat_model:
        used += ["tie", "strategy"]
    given = {**vars(answering), **request.options.given()}
    warn_of_unused({name: value for name, value in given.items() if name not in used}, f"on {kind.description}")
    opened = kind.open(request)
    if not is_given_a_runs_text:
        return opened
    from tie_models.scoreboard.training_runs import run_tie_writer

    return replace(opened, tie_writer=run_tie_writer(request))


@contextmanager
def open_scored(
    model: Any,
    answering: AnswerOptions,
    options: ModelOptions,
    rows: ReferringSet,
    *,
    output: Output | None = None,
    text: str | None = None,
    name: str | None = None,
) -> Iterator[OpenedModel]:
    """Open a model for some rows. Its reply cache stays open until the `with` block ends.

    Args:
        output: The claim on the folder that the results go to, in which a run that stops keeps its replies.
        text: The one wording that the model will be asked in, if the user named one.
        name: What the user wants results to call the model.
    """
    with ExitStack() as stack:

        @cache
        def reply_cache() -> ReplyCache:
            return stack.enter_context(open_cache(options.cache, keep=not options.no_cache, output=output))

        yield _open(ModelRequest(model, answering, options, rows, reply_cache, text, name))
