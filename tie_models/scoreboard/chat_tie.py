"""TIE by a chat model: the model fills the masks of a row's prompt itself, before it is asked for the box.

A prompt is an expression with a mask for each value that it leaves unsaid, as in "the same [MASK] color". Each of the
paper's strategies is a generator that yields a question about one row and is sent the words of the reply. All rows go
through their strategies side by side, so that each round of questions can be batched.
"""

import re
from collections import defaultdict
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from clevr_implicit_builder.expressions.wording import fill
from clevr_implicit_builder.scenes.schema import Schema
from clevr_implicit_builder.scenes.vocabulary import MASK, SYNONYMS
from tie_models.scoreboard.interface import ModelRequest, Query, Rewritten, TieWriter
from tie_models.scoreboard.measures.records import SELF, Rewriter, TieOutput
from tie_models.scoreboard.options import DEFAULT_STRATEGY
from vl_common.models.asking import Question, ask
from vl_common.models.processes import process_group
from vl_common.models.protocol import Failure, ImageModel, Reply
from vl_common.replies.thinking import answer_of

NONE = "none"
"""The reply by which Path-select's model says that no word fits those before it."""
MAX_DEAD_ENDS = 12
"""The most times that Path-select goes back on one row. A training run's cloze model has the same limit."""
DESIGNER = "the dataset's own prompts"

Words = tuple[str, ...]


@dataclass(frozen=True)
class Cloze:
    """A question about the masks of one row's prompt."""

    prompt: str
    attributes: tuple[str, ...]
    """The attribute whose value each mask stands for."""
    schema: Schema
    filled: Words = ()
    """The words of the first masks, which are already in place."""
    ruled_out: Words = ()
    """The words that the next mask cannot be."""
    may_say_none: bool = False
    only: int | None = None
    """The place of the one mask that is asked about. By default the question is about all that remain."""

    @classmethod
    def of(cls, prompt: str, schema: Schema) -> "Cloze":
        """Make the first question about a prompt. Each mask stands for a value of the attribute that follows it."""
        names = "|".join(map(re.escape, sorted(schema.attributes, key=len, reverse=True)))
        mask = re.escape(MASK)
        return cls(prompt, tuple(re.findall(rf"{mask}(?=(?: {mask})* ({names}))", prompt)), schema)

    @property
    def remaining(self) -> tuple[str, ...]:
        """The attributes of the masks that the question is about."""
        return self.attributes[len(self.filled) :] if self.only is None else (self.attributes[self.only],)

    @property
    def next_values(self) -> Words:
        """The words that the first of those masks may be."""
        return tuple(value for value in self.schema.values[self.remaining[0]] if value not in self.ruled_out)

    @property
    def choices(self) -> Words:
        """The words with which a reply may begin, also with a capital. A local model is read by their likelihoods."""
        words = (*self.next_values, NONE) if self.may_say_none else self.next_values
        return tuple(dict.fromkeys((*words, *map(str.capitalize, words))))

    def question(self) -> str:
        """Word the question. It holds the prompt as it has been filled so far, and writes a mask nowhere else."""
        masks_left = len(self.attributes) - len(self.filled)
        sentences = [
            f'This sentence is about the image: "{fill(self.prompt, [*self.filled, *[MASK] * masks_left])}".',
            "Each masked word is a value of the attribute that follows it.",
        ]
        for attribute in dict.fromkeys(self.remaining):
            sentences.append(f"The {attribute} is one of: {', '.join(self.schema.values[attribute])}.")
        if self.ruled_out:
            sentences.append(f"The first masked word is not {' or '.join(self.ruled_out)}.")
        if self.only is not None:
            sentences.append(f"Answer with masked word number {self.only + 1} alone.")
        elif masks_left == 1:
            sentences.append("Answer with the masked word alone.")
        else:
            sentences.append(f"Answer with the {masks_left} masked words alone, in order.")
        if self.may_say_none:
            sentences.append(f'If no word makes the sentence true of the image, answer "{NONE}".')
        return " ".join(sentences)

    def _values_in(self, answer: str, attribute: str) -> list[str]:
        """List an attribute's values in the order in which an answer names them, in any of their usual words."""
        values = self.schema.values[attribute]
        meanings = {word: value for word, value in SYNONYMS.items() if value in values} | {v: v for v in values}
        words = "|".join(map(re.escape, sorted(meanings, key=len, reverse=True)))
        return [meanings[word] for word in re.findall(rf"(?<!\w)({words})s?(?!\w)", answer)]

    def read(self, reply: str) -> Words:
        """Return the words that a reply gives for the masks, in order, up to the first mask that it gives none for.

        A reply that repeats the words already filled in still counts. One that names more values of an attribute than
        there are masks for it has not chosen, and gives no word for them. `NONE` alone is returned for that reply.

        >>> from clevr_implicit_builder.scenes.schema import CLEVR
        >>> Cloze.of("the same [MASK] color and [MASK] shape", CLEVR).read("<think>Blue?</think> Grey balls.")
        ('gray', 'sphere')
        """
        answer = answer_of(reply).lower()
        if self.may_say_none and re.match(rf"\W*{NONE}\b", answer):
            return (NONE,)
        named: dict[str, list[str]] = {}
        for attribute in dict.fromkeys(self.remaining):
            values, masks = self._values_in(answer, attribute), self.remaining.count(attribute)
            for word in (*self.filled, *self.ruled_out):
                if word in values and len(values) > masks:
                    values.remove(word)
            named[attribute] = values if len(set(values)) <= masks else []
        words = []
        for attribute in self.remaining:
            if not named[attribute]:
                break
            words.append(named[attribute].pop(0))
        if not words and self.may_say_none and re.search(rf"\b{NONE}\b", answer):
            return (NONE,)
        return tuple(words)


Strategy = Generator[Cloze, Words, Words]
"""A generator that yields questions and is sent each reply's words. It returns a word for each mask, or no words."""


def base(cloze: Cloze) -> Strategy:
    """Ask once for all the masks."""
    words = (yield cloze) if cloze.attributes else ()
    return words if len(words) == len(cloze.attributes) else ()


def base_by_likelihood(cloze: Cloze) -> Strategy:
    """Take the likeliest word for each mask while the others are still masked, as the paper's ViLT does."""
    words: Words = ()
    for place in range(len(cloze.attributes)):
        words += (yield replace(cloze, only=place) if place else cloze)[:1]
    return words if len(words) == len(cloze.attributes) else ()


def multi_step(cloze: Cloze) -> Strategy:
    """Keep the first word of each reply, and ask again with that word in place."""
    while cloze.remaining:
        words = yield cloze
        if not words:
            return ()
        cloze = replace(cloze, filled=(*cloze.filled, words[0]))
    return cloze.filled


def path_select(cloze: Cloze) -> Strategy:
    """Go as Multi-step does, but let the model say "none", and then go back and rule out the last word.

    A row on which the model keeps meeting dead ends gets Multi-step's words.
    """
    filled: Words = ()
    ruled_out: dict[Words, Words] = defaultdict(tuple)
    dead_ends = 0
    while len(filled) < len(cloze.attributes):
        asked = replace(cloze, filled=filled, ruled_out=ruled_out[filled], may_say_none=bool(filled))
        words = (yield asked) if asked.next_values else (NONE,)
        if not words:
            return ()
        if words[0] in asked.next_values:
            filled = (*filled, words[0])
        elif filled and dead_ends < MAX_DEAD_ENDS:
            dead_ends += 1
            ruled_out[filled[:-1]] += filled[-1:]
            filled = filled[:-1]
        else:
            return (yield from multi_step(cloze))
    return filled


class _Search(NamedTuple):
    """One strategy on one row, which is given by its place among the queries."""

    row: int
    strategy: str


def _run_side_by_side(
    searches: dict[_Search, Strategy], queries: Sequence[Query], request: ModelRequest, model: ImageModel
) -> dict[_Search, Words | Failure]:
    """Run the searches in rounds, and return how each ended. What several strategies ask of a row is asked once."""
    ended: dict[_Search, Words | Failure] = {}
    waiting: dict[_Search, Cloze] = {}
    outcomes: dict[tuple[int, Cloze], Reply | Failure] = {}

    def question_of(query: Query, cloze: Cloze) -> Question:
        return Question(query.image, cloze.question(), cloze.choices, request.digest_of(query.image))

    def advance(search: _Search, words: Words | None) -> None:
        try:
            waiting[search] = next(searches[search]) if words is None else searches[search].send(words)
        except StopIteration as end:
            ended[search] = end.value

    for search in searches:
        advance(search, None)
    while waiting:
        wanted = dict.fromkeys((search.row, cloze) for search, cloze in waiting.items())
        if new := [key for key in wanted if key not in outcomes]:
            questions = [question_of(queries[row], cloze) for row, cloze in new]
            replies = ask(model, questions, request.cache(), name=request.name, group=process_group())
            outcomes |= zip(new, replies, strict=True)
        for search in list(waiting):
            cloze = waiting.pop(search)
            outcome = outcomes[search.row, cloze]
            if isinstance(outcome, Failure):
                ended[search] = outcome
            else:
                advance(search, cloze.read(outcome.text))
    return ended


def own_tie_writer(request: ModelRequest, schema: Schema, model: ImageModel, by_likelihood: bool) -> TieWriter:
    """Return what lets a chat model write TIE's text. A row on which its words are unusable keeps its expression.

    Where `tie` is the one text that is scored and the user names no strategy, all three run, for the paper's Table 3.

    Args:
        by_likelihood: Whether the model replies with the likeliest of a question's choices, as a local one does.
    """
    chosen = request.answering.strategy or DEFAULT_STRATEGY
    strategies = {
        "base": base_by_likelihood if by_likelihood else base,
        "multi-step": multi_step,
        "path-select": path_select,
    }
    if request.answering.strategy or request.text != "tie":
        strategies = {chosen: strategies[chosen]}

    def rewritten(query: Query, cloze: Cloze, ends: Mapping[str, Words | Failure]) -> Rewritten:
        failures = {name: end.reason for name, end in ends.items() if isinstance(end, Failure)}
        values = {name: [] if isinstance(end, Failure) else list(end) for name, end in ends.items()}
        text = fill(cloze.prompt, values[chosen]) if values[chosen] else query.text
        return Rewritten(text, TieOutput(values=values, explicit=text, failures=failures or None), failures.get(chosen))

    def write(queries: Sequence[Query]) -> list[Rewritten]:
        prompts = {row.id: row.label.prompt or row.expression for row in request.rows.rows}
        clozes = [Cloze.of(prompts[query.id], schema) for query in queries]
        searches = {
            _Search(row, name): strategy(cloze)
            for row, cloze in enumerate(clozes)
            for name, strategy in strategies.items()
        }
        ended = _run_side_by_side(searches, queries, request, model)
        return [
            rewritten(query, cloze, {name: ended[_Search(row, name)] for name in strategies})
            for row, (query, cloze) in enumerate(zip(queries, clozes, strict=True))
        ]

    return TieWriter(write, Rewriter(by=SELF, strategy=chosen, strategies=list(strategies), designer=DESIGNER))
