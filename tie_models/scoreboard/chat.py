"""Asks a chat model, on this computer or behind an endpoint, for a box, a point or a choice."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from PIL import Image, ImageDraw, ImageFont

from tie_models.scoreboard.chat_tie import own_tie_writer
from tie_models.scoreboard.interface import ModelRequest, OpenedModel, Query
from tie_models.scoreboard.measures.records import Answer, Protocol
from tie_models.scoreboard.reading import holds_answer, read_answer
from vl_common.console import warn
from vl_common.errors import UserError
from vl_common.models.asking import Question, ask
from vl_common.models.endpoint import ServedModel
from vl_common.models.local.model import LocalModel
from vl_common.models.naming import open_model
from vl_common.models.options import ModelOptions, warn_of_unused
from vl_common.models.processes import process_group
from vl_common.outputs.drawing import with_boxes
from vl_common.replies import BoxFormat, PointFormat, named_format, question
from vl_common.replies.questions import CHOICE_QUESTION, MAY_DECLINE, usual_template
from vl_common.seeds import Stream

_WAYS_TO_DECLINE = ("no match", "ambiguous")


def _family_format(model: LocalModel | ServedModel) -> BoxFormat | None:
    """Return the format in which the model was taught to answer, if its family or its adapter has one."""
    return named_format(model.family.box_format) if model.family.box_format else None


def _protocol(request: ModelRequest, model: LocalModel | ServedModel) -> Protocol:
    """Return the user's protocol. By default a model points if it was taught to, and otherwise draws a box."""
    if isinstance(_family_format(model), PointFormat) and request.answering.box_format is None:
        return request.protocol("a chat model", "point", "box", "choice")
    return request.protocol("a chat model", "box", "point", "choice")


def _convention(request: ModelRequest, model: LocalModel | ServedModel, protocol: Protocol) -> BoxFormat | None:
    """Return the user's format, or else the family's. A local processor supplies the pixel limits left unstated."""
    if protocol == "choice":
        warn_of_unused({"box_format": request.answering.box_format}, "on a chat model's choice")
        return None
    gives_no_box = protocol == "box" and isinstance(_family_format(model), PointFormat)
    usual = None if gives_no_box else model.family.box_format
    declared = request.convention(f"the chat model {model.name}", protocol, usual)
    if declared and declared.scale == "resized" and isinstance(model, LocalModel) and (limits := model.pixel_limits()):
        least, most = declared.min_pixels or limits[0], declared.max_pixels or limits[1]
        if (least, most) != limits:
            warn(f"{model.name} resizes images to between {limits[0]} and {limits[1]} pixels, not as `box_format` says")
        return replace(declared, min_pixels=least, max_pixels=most)
    return declared


def _template(request: ModelRequest, model: LocalModel | ServedModel, convention: BoxFormat | None) -> str:
    """Return the user's question, or the one in which the model was taught this format, or else ours."""
    template, may_decline = request.prompt(), request.rows.has_unanswerable_rows
    if template is None and convention and str(convention) == model.family.box_format:
        template = model.family.box_prompt
    if template and may_decline and MAY_DECLINE not in template:
        warn(f"some rows have no referent, and a model declines only if its prompt lets it. The prompt is {template!r}")
    if template:
        return template
    if convention:
        return usual_template(convention, may_decline)
    return CHOICE_QUESTION + MAY_DECLINE if may_decline else CHOICE_QUESTION


def _shuffled(query: Query) -> Query:
    """Order the candidates by chance. All texts about one image get the same order, and so can share its features."""
    return replace(query, candidates=Stream("numbering", query.image_id).shuffled(sorted(query.candidates)))


def numbered_image(query: Query, options: ModelOptions) -> Image.Image:
    """Return the query's image with each candidate outlined and numbered from 1."""
    image = options.shown(query.image())
    boxes = [[value * image.width / query.size[0] for value in box] for box in query.candidates]
    marked, font_size = with_boxes(image, others=boxes), max(12, max(image.size) // 28)
    pen, font = ImageDraw.Draw(marked), ImageFont.load_default(font_size)
    for number, (x, y, _, _) in enumerate(boxes, 1):
        width = pen.textlength(str(number), font) + 6
        left, top = max(0, min(x - width / 2, image.width - width)), max(0, y - font_size * 0.75)
        pen.rectangle((left, top, left + width, top + font_size + 2), "black", "white")
        pen.text((left + width / 2, top + font_size / 2 + 1), str(number), "white", font, anchor="mm")
    return marked


def open_chat_model(request: ModelRequest) -> OpenedModel:
    """Open a local or served chat model, or an adapter of one. Nothing is loaded or sent until the first question."""
    if request.model is None:
        raise UserError("`endpoint` needs `model`, the name under which the server knows the model")
    options, schema = request.options, request.rows.schema
    model = open_model(str(request.model), options, keep_special_tokens=True)
    protocol, is_local = _protocol(request, model), isinstance(model, LocalModel)
    if model.family.only_captions:
        raise UserError(f"{model.name} only writes captions, so it cannot be asked for a {protocol}")
    convention = _convention(request, model, protocol)
    template = _template(request, model, convention)
    declining = _WAYS_TO_DECLINE if request.rows.has_unanswerable_rows else ()

    def question_of(query: Query) -> Question:
        words = question(query.text, convention or BoxFormat("xywh"), options.shown_size(query.size), template)
        if protocol != "choice":
            return Question(query.image, words, digest=request.digest_of(query.image))
        numbers = [str(number) for number in range(1, len(query.candidates) + 1)]
        return Question(partial(numbered_image, query, options), words, choices=(*numbers, *declining))

    def ask_all(queries: Sequence[Query]) -> list[Answer]:
        queries = list(map(_shuffled, queries))
        questions, is_answered = list(map(question_of, queries)), partial(holds_answer, protocol=protocol)
        outcomes = ask(
            model, questions, request.cache(), name=request.name, holds_answer=is_answered, group=process_group()
        )
        return [
            read_answer(outcome, query, protocol, convention, shown=options.shown_size(query.size), first_number=1)
            for outcome, query in zip(outcomes, queries, strict=True)
        ]

    return OpenedModel(
        model.name,
        "chat model" if is_local else "served chat model",
        ask_all,
        protocol,
        convention,
        describe=lambda _: {"settings": {"question": template, **model.settings}},
        tie_writer=own_tie_writer(request, schema, model, by_likelihood=is_local) if schema else None,
    )
