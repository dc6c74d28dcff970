"""Opens whatever a user names as the model. `KINDS` lists what that can be."""

import inspect
import json
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import RemoteEntryNotFoundError
from PIL import Image

from tie_models.scoreboard.answer_files import open_file
from tie_models.scoreboard.chat import open_chat_model
from tie_models.scoreboard.contrastive import open_contrastive_model
from tie_models.scoreboard.interface import ModelRequest, OpenedModel, Query, ReferringSet
from tie_models.scoreboard.measures.records import TIE_RUN_KIND, Answer
from tie_models.scoreboard.options import AnswerOptions
from tie_models.scoreboard.reading import as_json, ask_pipeline, read_answer
from tie_models.scoreboard.tables import TABLE_SUFFIXES
from vl_common.errors import UserError
from vl_common.models import contrastive
from vl_common.models.asking import Question, ask
from vl_common.models.cache import open_cache
from vl_common.models.functions import names_a_function, open_function
from vl_common.models.hub import is_hub_name, loading_model, public_name, split_revision
from vl_common.models.options import ModelOptions, warn_of_unused
from vl_common.models.processes import process_group
from vl_common.models.revisions import find_model
from vl_common.replies import BoxFormat


def _call(function: Callable[..., Any], image: Image.Image, asked: str) -> str:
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

    def question_of(query: Query) -> Question:
        """The function gets the candidates in the format in which it answers."""
        boxes = query.candidates
        if convention and str(convention) != "xywh":
            boxes = [convention.from_pixels(box, query.size) for box in boxes]
        return Question(query.image, json.dumps([query.text, boxes]), label=f"the row {query.id}")

    def ask_all(queries: Sequence[Query]) -> list[Answer]:
        questions = list(map(question_of, queries))
        replies = ask(model, questions, request.cache(), group=process_group())
        return [
            read_answer(reply, query, protocol, convention, decode=json.loads)
            for reply, query in zip(replies, queries, strict=True)
        ]

    return OpenedModel(model.name, "function", ask_all, protocol, convention, lambda _: {"settings": model.settings})


def _is_zero_shot_detector(request: ModelRequest) -> bool:
    from transformers.models.auto.modeling_auto import MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING_NAMES

    return find_model(str(request.model)).model_type in MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING_NAMES


def _open_zero_shot_detector(request: ModelRequest) -> OpenedModel:
    """Open a `transformers` zero-shot detector, such as Grounding DINO. It answers with its highest-scoring box."""
    from tie_models.modeling.zero_shot import ZeroShotDetector

    name, options = str(request.model), request.options
    request.protocol(f"the detector {public_name(name)}", "box")
    device = options.device or process_group().own_device()
    detector = ZeroShotDetector.from_pretrained(name, device, options.trust_remote_code)

    def detect(batch: Sequence[Query]) -> list[Any]:
        return [detector(query.image(), query.text) for query in batch]

    def describe(queries: Sequence[Query]) -> dict[str, Any]:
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
        asked.detector, asked.reader, schema=request.rows.schema, **request.options.given()
    )

    def find(batch: Sequence[Query]) -> list[Any]:
        return [pipeline(query.image(), query.text, query.candidates if is_given_boxes else None) for query in batch]

    finder, reader = (part["name"] for part in pipeline.settings.values())
    name = f"{'true boxes' if is_given_boxes else finder} and {reader}"
    ask_all = partial(ask_pipeline, find, protocol=protocol)
    return OpenedModel(
        name, "detector and a reader", ask_all, protocol, describe=lambda _: {"settings": pipeline.settings}
    )


def _is_run(request: ModelRequest) -> bool:
    """A training run has no config.json at its top, and every `transformers` model has."""
    if request.model is None:
        return True
    location, revision = split_revision(str(request.model))
    if not is_hub_name(location):
        return not (Path(location) / "config.json").is_file()
    with loading_model(request.model):
        try:
            hf_hub_download(location, "config.json", revision=revision)
        except RemoteEntryNotFoundError:
            return True
    return False


def _open_run(request: ModelRequest, **for_stages: Any) -> OpenedModel:
    """TIE's own stages never decline and know only the dataset's wording, so other rows go to the predictor."""
    from tie_models.scoreboard.training_runs import open_predictor, open_stages

    rows = request.rows
    if request.answering.predictor or rows.schema is None or rows.has_unanswerable_rows:
        return open_predictor(request)
    return open_stages(request, **for_stages)


def _rewritten(request: ModelRequest, queries: Sequence[Query]) -> tuple[list[str], dict[str, Any]]:
    from tie_models.scoreboard.training_runs import rewritten

    return rewritten(request, queries)


def _has_detector_or_reader(request: ModelRequest) -> bool:
    return request.answering.detector is not None or request.answering.reader is not None


def _is_function(request: ModelRequest) -> bool:
    return callable(request.model) or names_a_function(str(request.model), served=_is_served(request))


def _is_file(request: ModelRequest) -> bool:
    path = Path(str(request.model))
    return not _is_served(request) and (path.is_file() or (path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir()))


def _is_served(request: ModelRequest) -> bool:
    return request.options.endpoint is not None


def _is_contrastive(request: ModelRequest) -> bool:
    return contrastive.is_contrastive(str(request.model))


@dataclass(frozen=True)
class ModelKind:
    description: str
    recognises: Callable[[ModelRequest], bool]
    open: Callable[..., OpenedModel]
    uses: Collection[str]
    """The options that have an effect on it, apart from `answer`, `predictor` and those that rewrite its text."""


_EVERY_MODEL_OPTION = tuple(vars(ModelOptions()))
_FOR_A_READER = [name for name in _EVERY_MODEL_OPTION if name != "prompt"]
_RUN = ModelKind("a training run", _is_run, _open_run, ("device", "designer", "grounder"))
_FILE = ModelKind("a predictions file", _is_file, open_file, ("box_format", "prediction_column"))
KINDS = (
    ModelKind(
        "a detector and a reader",
        _has_detector_or_reader,
        _open_detector_and_reader,
        ("detector", "reader", *_FOR_A_READER),
    ),
    ModelKind("a function", _is_function, _open_function, ("box_format", "cache", "no_cache", "revision")),
    _FILE,
    ModelKind("a served model", _is_served, open_chat_model, ("box_format", *_EVERY_MODEL_OPTION)),
    _RUN,
    ModelKind("a contrastive model", _is_contrastive, open_contrastive_model, ("prompt", *contrastive.OPTIONS)),
    ModelKind("a detector", _is_zero_shot_detector, _open_zero_shot_detector, ("device", "trust_remote_code")),
    ModelKind("a chat model", lambda _: True, open_chat_model, ("box_format", *_EVERY_MODEL_OPTION)),
)
"""The first that recognises a request opens it."""


@contextmanager
def open_scored(
    model: Any,
    answering: AnswerOptions,
    options: ModelOptions,
    rows: ReferringSet,
    run: str | Path | None = None,
    text: str | None = None,
    **for_stages: Any,
) -> Iterator[OpenedModel]:
    """Open a model for some rows. Write the results inside the `with` block, so that a run that stops can resume.

    Args:
        run: The folder that the results go to.
        text: The one text that it will be asked, if the user named one.
        for_stages: Goes to `open_stages`, if the model is a training run that is scored stage by stage.
    """
    with ExitStack() as stack:
        reply_cache = cache(lambda: stack.enter_context(open_cache(options.cache, keep=not options.no_cache, run=run)))
        request = ModelRequest(model, answering, options, rows, reply_cache, text)
        kind = next(kind for kind in KINDS if kind.recognises(request))
        is_rewritten = text == "tie" and kind is not _FILE
        used = ["answer", "predictor", *kind.uses, *(("tie", "designer") if is_rewritten else ())]
        given = {**vars(answering), **options.given()}
        warn_of_unused({name: value for name, value in given.items() if name not in used}, f"on {kind.description}")
        opened = kind.open(request, **(for_stages if kind is _RUN else {}))
        writes_its_own = opened.kind == TIE_RUN_KIND
        yield replace(opened, rewrite=partial(_rewritten, request)) if is_rewritten and not writes_its_own else opened
