"""A vision-language model that is asked for the box in words, on this computer or behind an endpoint."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from PIL import Image

from tie_models.scoreboard.models.interface import Entry, ModelOptions, Query, ScoredModel
from vl_common.console import warn
from vl_common.errors import UserError
from vl_common.models.asking import Question, ask
from vl_common.models.cache import open_cache
from vl_common.models.families import Family
from vl_common.models.local.model import LocalModel
from vl_common.models.naming import open_model
from vl_common.models.processes import process_group
from vl_common.models.protocol import Failure, Reply
from vl_common.replies import BoxFormat, question
from vl_common.replies.questions import MAY_DECLINE, QUESTION

DEFAULT_MAX_NEW_TOKENS = 64
_CAPTIONERS = ("blip", "git", "vision-encoder-decoder")


def _template(entry: Entry, family: Family) -> str:
    given = entry.options.prompt
    if given is not None and "{text}" not in given:
        raise UserError("--prompt must hold {text}, which stands for each row's expression")
    template = given or family.box_prompt
    if template and entry.may_decline:
        warn(f"some rows have no referent, and a model declines only if its prompt lets it. The prompt is {template!r}")
    return template or QUESTION + MAY_DECLINE * entry.may_decline


def _box_format(entry: Entry, local: LocalModel | None) -> BoxFormat:
    """The user's, or the one that a model's family always has. A local processor supplies the limits left unstated."""
    if entry.options.box_format is None and local and local.family.box_format:
        return BoxFormat.named(local.family.box_format)
    what = f"{entry.model} is not a zero-shot detector, and a chat model" if local else "a served model"
    declared = entry.options.declared_format(what)
    if declared.scale == "resized" and local and (limits := local.pixel_limits()):
        least, most = declared.min_pixels or limits[0], declared.max_pixels or limits[1]
        if (least, most) != limits:
            warn(
                f"{entry.model} resizes images to between {limits[0]} and {limits[1]} pixels, not as --box-format says"
            )
        return replace(declared, min_pixels=least, max_pixels=most)
    return declared


def cache_folder(options: ModelOptions) -> Path | None:
    if options.cache and options.no_cache:
        warn("--cache has no effect with --no-cache")
    return Path(options.cache) if options.cache else None


def open_chat_model(entry: Entry) -> ScoredModel:
    options, team = entry.options, process_group()
    model = open_model(
        str(entry.model),
        endpoint=options.endpoint,
        max_new_tokens=DEFAULT_MAX_NEW_TOKENS if options.max_new_tokens is None else options.max_new_tokens,
        concurrency=options.concurrency,
        timeout=options.timeout,
        batch_size=options.batch_size,
        device=team.device,
        trust_remote_code=options.trust_remote_code,
        keep_special_tokens=True,
    )
    local = model if isinstance(model, LocalModel) else None
    if local:
        from tie_models.modeling.checkpoints import quiet_transformers

        quiet_transformers()
        if local.version.model_type in _CAPTIONERS:
            raise UserError(f"{entry.model} only writes captions, so it cannot be asked for a box")
    convention, template = _box_format(entry, local), _template(entry, local.family if local else Family())
    folder = cache_folder(options)

    def answer_all(queries: Sequence[Query]) -> list[Reply | Failure]:
        questions = [Question(each.image, question(each.text, convention, each.size, template)) for each in queries]
        with open_cache(folder, keep=not options.no_cache) as cache:
            return ask(model, questions, cache, quiet=not team.is_main or len(queries) == 1)

    def answer(row: str, image: Callable[[], Image.Image], text: str) -> str:
        (outcome,) = answer_all([Query(row, image, image().size, text)])
        if isinstance(outcome, Failure):
            raise UserError(f"{entry.model} gave no reply: {outcome.reason}")
        return outcome.text

    name, kind = (entry.shown_name, "chat model") if local else (model.name, "served chat model")
    return ScoredModel(name, kind, convention, answer, {"question": template, **model.settings}, answer_all=answer_all)
