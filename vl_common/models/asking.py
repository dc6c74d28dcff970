"""Asks a model many questions, through the reply cache."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import groupby
from queue import SimpleQueue
from threading import Thread

from PIL import Image

from vl_common.console import note, track
from vl_common.errors import UserError
from vl_common.models.cache import Address, ModelReplies, ReplyCache, image_digest, settings_key
from vl_common.models.endpoint import ServedModel
from vl_common.models.functions import FunctionModel
from vl_common.models.local.model import LocalModel
from vl_common.models.processes import ProcessGroup
from vl_common.models.protocol import Failure, ImageModel, Reply
from vl_common.replies.thinking import without_thinking

_MOST_PIXELS_IN_A_BATCH = 100_000_000
_FAILURES_THAT_RULE_A_MODEL_OUT = 8
CUT_SHORT = Failure(
    "the reply reached the default token limit before any answer. Raise `max_new_tokens`, "
    "or set it to count such replies as misses"
)
"""The outcome of a reply that the default token limit ended before it held any answer."""


@dataclass(frozen=True)
class Question:
    """An image and a prompt to put to a model."""

    image: Image.Image | Callable[[], Image.Image]
    """An RGB image, or a function that loads it, so that a long list of questions holds no pixels."""
    prompt: str | None
    choices: tuple[str, ...] = ()
    """The only possible answers, if there are such. A local model then replies with the likeliest of them."""
    digest: str | None = None
    """The image's `image_digest`, if it is known. The image is then loaded only if it has to be asked about."""
    label: str | None = None
    """What an error calls the image."""

    def load(self) -> Image.Image:
        """Return the image, loading it if need be."""
        return self.image() if callable(self.image) else self.image


_Batch = dict[int, Question]
"""Questions whose images are loaded, by their positions."""
_Answered = dict[int, Reply | Failure]


def ask(
    model: ImageModel,
    questions: Iterable[Question],
    cache: ReplyCache | None = None,
    *,
    name: str | None = None,
    holds_answer: Callable[[str], bool] = lambda text: bool(without_thinking(text).strip()),
    on_reply: Callable[[int, Reply], None] = lambda position, reply: None,
    group: ProcessGroup | None = None,
    quiet: bool = False,
) -> list[Reply | Failure]:
    """Ask a model some questions, and return their outcomes in order.

    A question is not asked if `cache` holds its reply, or if it repeats another. Where the model's settings have no
    `revision`, nothing would show that its weights have changed. Its replies are then kept only if the cache was
    opened for an output folder, and they serve only to resume that run.

    Example:
        with open_cache() as cache:
            (reply,) = ask(open_model("owner/name"), [Question(image, "What is this?")], cache)

    Args:
        questions: A list, or anything else that can be walked several times. They are never all held at once.
        name: What the results call the model, if the user chose that. It tells apart two functions with one source.
        holds_answer: Says whether a reply's text has an answer in it. One that has none, and that the default token
            limit cut short, is a `Failure`.
        on_reply: Gets each new reply as it arrives, with its question's position. It may raise to stop the asking.
        group: Processes that all make this call. Each asks its share of the images, and gets every outcome.
        quiet: Shows no counts and no progress.

    Raises:
        UserError: The model cannot be reached, or fails on everything. The replies so far are in the cache.
    """
    cache, group, name = cache or ReplyCache(), group or ProcessGroup(), name or model.name
    questions = list(questions) if isinstance(questions, Iterator) else questions
    kept = cache.replies_of(model)
    addresses = _addresses(kept, name, questions)
    if isinstance(model, ServedModel) and kept.file and (sent := kept.file.reply(_address_of_decoding(model))):
        model.decoding = json.loads(sent.text)
    outcomes = _Asking(model, name, questions, addresses, kept, holds_answer, on_reply, group, quiet).outcomes()
    if cache.output and any(isinstance(outcome, Failure) for outcome in outcomes):
        cache.output.has_failures = True
    return outcomes


@dataclass(frozen=True)
class _Asking:
    """One call of `ask`. `addresses` has an item for each question."""

    model: ImageModel
    name: str
    questions: Iterable[Question]
    addresses: Sequence[Address]
    kept: ModelReplies
    holds_answer: Callable[[str], bool]
    on_reply: Callable[[int, Reply], None]
    group: ProcessGroup
    quiet: bool

    def outcomes(self) -> list[Reply | Failure]:
        """Ask what the cache lacks, and return an outcome for every question."""
        model, group, kept = self.model, self.group, self.kept
        outcomes, missing = self._own_share()
        kept.has_replied = any(group.gather([kept.has_replied or bool(outcomes)]))
        if not self.quiet:
            self._say_what_is_left(len(missing), len(outcomes))
        # Refusals come back sooner than replies, so more must fail than can be in flight beside the first request.
        patience = min(len(missing), _FAILURES_THAT_RULE_A_MODEL_OUT + model.concurrency - 1)
        arrivals = self._arrivals(self._batches(self._in_order(missing, patience)))
        if group.is_main and not self.quiet:
            arrivals = track(arrivals, f"Asking {self.name}", len(missing))
        for position, outcome in arrivals:
            outcomes[self.addresses[position]] = outcome
            if isinstance(outcome, Reply):
                kept.has_replied = True
                self.on_reply(position, outcome)
            elif not kept.has_replied and len(outcomes) >= patience:
                failed = f"{len(outcomes)} request(s) failed. The last: {outcome.reason}"
                raise UserError(f"{self.name} gave no reply: {failed}")
        outcomes = dict(group.gather(list(outcomes.items())))
        return [outcomes[address] for address in self.addresses]

    def _say_what_is_left(self, missing: int, reused: int) -> None:
        group = self.group
        share = f" in process {group.index + 1} of {group.size}" if group.size > 1 else ""
        note(f"{self.name}: {missing:,} to ask, {reused:,} reused{share}.")
        if reused and self.kept.number is not None and group.is_main:
            note("Those replies are from this same run. If the model has changed since it began, use a new `out`.")

    def _own_share(self) -> tuple[dict[Address, Reply | Failure], list[int]]:
        """Find this process's stored replies, and the positions of the distinct questions that it has yet to ask."""
        stored: dict[Address, Reply | Failure] = {}
        missing: dict[Address, int] = {}
        numbers = {image: number for number, image in enumerate(dict.fromkeys(each.image for each in self.addresses))}
        for position, address in enumerate(self.addresses):
            if numbers[address.image] % self.group.size == self.group.index and address not in stored:
                reply = self.kept.file.reply(address) if self.kept.file else None
                if reply and isinstance(self._judged(reply), Reply):
                    stored[address] = replace(reply, reused=True)
                else:
                    missing.setdefault(address, position)
        return stored, list(missing.values())

    def _in_order(self, missing: list[int], first: int) -> Iterator[tuple[int, Question]]:
        """Yield the missing questions with their positions, in the order that suits the model."""
        questions, rounds = self.questions, [missing]
        if isinstance(self.model, ServedModel):
            # A flagged image's questions are neighbours, so a server is first tried on some from all over the list.
            spread = {missing[number * len(missing) // first] for number in range(first)}
            rounds = [sorted(spread), [position for position in missing if position not in spread]]
        elif isinstance(self.model, LocalModel) and isinstance(questions, Sequence):
            # Choices about one image come together, to share its features.
            rounds = [sorted(missing, key=lambda place: self._shared_image(place, questions[place]))]
        for positions in filter(None, rounds):
            if isinstance(questions, Sequence):
                yield from ((position, questions[position]) for position in positions)
            else:
                wanted = set(positions)
                yield from ((position, each) for position, each in enumerate(questions) if position in wanted)

    def _shared_image(self, position: int, question: Question) -> str:
        """Return the image's digest if the question can share that image's features with others, and else nothing."""
        return self.addresses[position].image if question.choices and isinstance(self.model, LocalModel) else ""

    def _batches(self, questions: Iterable[tuple[int, Question]]) -> Iterator[_Batch]:
        """Load the images, a batch at a time. A local model takes all the choices about one image together."""
        for digest, neighbours in groupby(questions, lambda each: self._shared_image(*each)):
            if digest:
                batch = dict(neighbours)
                image = next(iter(batch.values())).load()
                yield {position: replace(question, image=image) for position, question in batch.items()}
                continue
            batch, pixels = {}, 0
            for position, question in neighbours:
                image = question.load()
                batch[position], pixels = replace(question, image=image), pixels + image.width * image.height
                if len(batch) >= self.model.batch_size or pixels > _MOST_PIXELS_IN_A_BATCH:
                    yield batch
                    batch, pixels = {}, 0
            if batch:
                yield batch

    def _arrivals(self, batches: Iterator[_Batch]) -> Iterator[tuple[int, Reply | Failure]]:
        """Yield each outcome as it arrives. A reply is stored before the next request goes, so a kill loses little."""
        most = self.model.concurrency
        # A served model runs an event loop, and so needs a thread of its own in a notebook.
        needs_threads = most > 1 or isinstance(self.model, ServedModel)
        for answered in _as_they_arrive(self._answer, batches, most) if needs_threads else map(self._answer, batches):
            arrived = {position: self._judged(each) for position, each in answered.items()}
            replies = {self.addresses[position]: each for position, each in arrived.items() if isinstance(each, Reply)}
            if replies and self.kept.file:
                self.kept.file.store(replies | self._decoding_sent())
            yield from arrived.items()

    def _decoding_sent(self) -> dict[Address, Reply]:
        """Note what a server accepted, so that results which reuse its replies do not record a refused setting."""
        if not isinstance(self.model, ServedModel):
            return {}
        return {_address_of_decoding(self.model): Reply(json.dumps(self.model.decoding.copy()))}

    def _answer(self, batch: _Batch) -> _Answered:
        model, questions = self.model, list(batch.values())
        outcomes: Sequence[Reply | Failure]
        try:
            if questions[0].choices and isinstance(model, LocalModel):
                outcomes = model.choose(questions[0].load(), [(each.prompt or "", each.choices) for each in questions])
            else:
                outcomes = model.replies([each.load() for each in questions], [each.prompt for each in questions])
        except Exception as error:
            kept = " Its earlier replies are kept." if self.kept.file else ""
            if labels := [each.label for each in questions if each.label]:
                error.add_note(f"{self.name} was being asked about {', '.join(labels)}.{kept}")
            raise
        return dict(zip(batch, outcomes, strict=True))

    def _judged(self, outcome: Reply | Failure) -> Reply | Failure:
        if isinstance(outcome, Failure):
            return Failure(_storable(outcome.reason))
        limit_is_default = isinstance(self.model, LocalModel | ServedModel) and self.model.limit_is_default
        if limit_is_default and outcome.cut_short and not self.holds_answer(outcome.text):
            return CUT_SHORT
        return replace(outcome, text=_storable(outcome.text))


def _storable(text: str) -> str:
    """Escape any half of a surrogate pair, which a server may send and UTF-8 cannot hold."""
    return text.encode("utf-8", "backslashreplace").decode()


def _addresses(kept: ModelReplies, name: str, questions: Iterable[Question]) -> list[Address]:
    """Work out where each question's reply is kept."""
    model = kept.model
    identity = dict(model.identity if isinstance(model, ServedModel | FunctionModel) else model.settings)
    if kept.number is not None:
        identity["in_run"] = [kept.number, name]
    elif isinstance(model, FunctionModel) and name != model.name:
        identity["called"] = name

    @lru_cache(maxsize=1024)
    def key(prompt: str | None, choices: tuple[str, ...]) -> str:
        asked = {} if prompt is None and isinstance(model, FunctionModel) else {"prompt": prompt}
        return settings_key({**identity, **asked, **({"choices": choices} if choices else {})})

    return [
        Address(key(each.prompt, tuple(each.choices)), each.digest or image_digest(each.load())) for each in questions
    ]


def _address_of_decoding(model: ServedModel) -> Address:
    return Address(settings_key(model.identity), "decoding")


def _as_they_arrive(answer: Callable[[_Batch], _Answered], batches: Iterator[_Batch], most: int) -> Iterator[_Answered]:
    """Answer up to `most` batches at once, and yield each when it is done.

    After an error nothing more is sent, but what is in flight, and paid for, is awaited before it is raised.
    The threads are daemons, which a pool's are not: Ctrl-C would otherwise wait for every timeout and retry.
    """
    arrivals: SimpleQueue[_Answered | BaseException] = SimpleQueue()

    def work(batch: _Batch) -> None:
        try:
            arrivals.put(answer(batch))
        except BaseException as error:
            arrivals.put(error)

    in_flight, errors = 0, list[BaseException]()
    while True:
        while in_flight < most and not errors and (batch := next(batches, None)):
            Thread(target=work, args=(batch,), daemon=True).start()
            in_flight += 1
        if not in_flight:
            break
        arrival = arrivals.get()
        in_flight -= 1
        if isinstance(arrival, BaseException):
            errors.append(arrival)
        else:
            yield arrival
    if errors:
        raise errors[0]
