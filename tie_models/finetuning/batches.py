"""Turns lessons into the tensors of one training step.

There are two ways, which give the same loss. The plain way has a row for each question. The packed way has a row for
each image, in which the questions share every token that they begin with, the image's included.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple, NotRequired, TypedDict

import torch
from PIL import Image
from torch.nn.utils.rnn import pad_sequence

from clevr_implicit_builder.scenes.rows import ObjectRecord
from vl_common.models.local.encoding import Encoder

_PLACEHOLDER = "PLACEHOLDER"


class Exchange(NamedTuple):
    """A question about an image, and the answer that the model should give."""

    question: str
    answer: str
    compares: bool = False
    """Whether the question refers to its object only by a comparison."""


@dataclass(frozen=True)
class Lesson:
    """One image, and everything that is asked about it in one step."""

    scene: int
    """The scene's number, under which its features are kept."""
    image: Image.Image
    exchanges: Sequence[Exchange]
    objects: Sequence[ObjectRecord] = ()


class Hints(TypedDict):
    """What `Scaffold` adds to a batch for its losses."""

    cells: list[torch.Tensor]
    """The `cell_labels` of all the images, one image after another."""
    looks: torch.Tensor
    """The cell at which each of the batch's `targets` should look, or -1: (tokens,)."""
    weights: torch.Tensor
    """How much each of the `targets` counts: (tokens,)."""


class Batch(TypedDict):
    """What a step needs. It is a dictionary because the trainer moves a dictionary's tensors to the device."""

    inputs: dict[str, torch.Tensor]
    """The arguments of the model's `forward`."""
    features: torch.Tensor | None
    """The frozen vision tower's output for each row, where `inputs` holds no pixels."""
    targets: torch.Tensor
    """Every token of every answer, in order: (tokens,)."""
    places: torch.Tensor
    """The row and the column from which each target is predicted: (tokens, 2)."""
    hints: NotRequired[Hints]


@lru_cache(maxsize=1024)
def answer_tokens(encoder: Encoder, answer: str) -> list[int]:
    """Return the tokens that the model should write after its prompt: the answer, and the end of its turn."""
    question = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": _PLACEHOLDER}]}
    reply = {"role": "assistant", "content": [{"type": "text", "text": answer}]}
    prompt, whole = encoder.full_text(_PLACEHOLDER), str(encoder.processor.apply_chat_template([question, reply]))
    writes_replies = whole.startswith(prompt) and answer in whole[len(prompt) :]
    text = whole[len(prompt) :].rstrip() if writes_replies else f" {answer}"
    if text.endswith(answer):
        text += encoder.tokenizer.eos_token
    return list(encoder.tokenizer.encode(text, add_special_tokens=False))


def plain_batch(encoder: Encoder, lessons: Sequence[Lesson]) -> Batch:
    """Give each question a row of its own, with the image's pixels. This suits any model."""
    rows = [(lesson.image, each) for lesson in lessons for each in lesson.exchanges]
    inputs = dict(encoder.inputs([image for image, _ in rows], [encoder.full_text(each.question) for _, each in rows]))
    answers = [torch.tensor(answer_tokens(encoder, each.answer)) for _, each in rows]

    # The prompts are padded on the left, so every answer starts in the same column.
    prompt_shape = inputs["input_ids"].shape
    tokens = pad_sequence(answers, batch_first=True, padding_value=encoder.tokenizer.pad_token_id)
    is_answer = pad_sequence([torch.ones_like(answer) for answer in answers], batch_first=True)
    continuations = {"input_ids": tokens, "attention_mask": is_answer}
    for name, values in inputs.items():
        if name in continuations or (name.endswith("token_type_ids") and values.shape == prompt_shape):
            inputs[name] = torch.cat([values, continuations.get(name, torch.zeros_like(tokens))], 1)
    places = is_answer.nonzero() + torch.tensor([0, prompt_shape[1] - 1])
    return Batch(inputs=inputs, features=None, targets=torch.cat(answers), places=places)


@dataclass
class _TokenTree:
    """Conversations that begin alike, as a tree in which each shared token stands once."""

    tokens: list[int] = field(default_factory=list)
    depths: list[int] = field(default_factory=list)
    paths: list[list[int]] = field(default_factory=list)
    """For each conversation, the columns of its tokens."""
    _children: dict[tuple[int, int], int] = field(default_factory=dict)

    def add(self, tokens: Sequence[int]) -> list[int]:
        """Add a conversation, and return the columns of its tokens."""
        path, parent = [], -1
        for depth, token in enumerate(tokens):
            column = self._children.setdefault((parent, token), len(self.tokens))
            if column == len(self.tokens):
                self.tokens.append(token)
                self.depths.append(depth)
            path.append(parent := column)
        self.paths.append(path)
        return path

    def visibility(self, width: int) -> torch.Tensor:
        """Say which columns each column may attend to: those before it in its own conversation. (width, width)"""
        visible = torch.eye(width, dtype=torch.bool)
        for path in map(torch.tensor, self.paths):
            visible[path[:, None], path] = True
        return visible.tril()


class Packer:
    """Gives each image one row, which holds all of its questions.

    This suits a model whose images all take the same tokens, and whose positions are plain numbers.

    Args:
        encoder: The model's processor.
        features: Gives a scene's cached features by its number. Without it, a batch holds pixels.
    """

    def __init__(self, encoder: Encoder, features: Callable[[int], torch.Tensor] | None = None) -> None:
        self._encoder, self._features = encoder, features
        self._opening = encoder.full_text(_PLACEHOLDER).partition(_PLACEHOLDER)[0]
        self._opening_tokens = encoder.inputs([Image.new("RGB", (64, 64))], [self._opening])["input_ids"][0].tolist()

    def __call__(self, lessons: Sequence[Lesson]) -> Batch:
        trees = [_TokenTree() for _ in lessons]
        targets: list[int] = []
        places: list[tuple[int, int]] = []
        for row, (lesson, tree) in enumerate(zip(lessons, trees, strict=True)):
            for exchange in lesson.exchanges:
                answer = answer_tokens(self._encoder, exchange.answer)
                path = tree.add([*self._prompt_tokens(exchange.question), *answer[:-1]])
                targets += answer
                places += [(row, column) for column in path[-len(answer) :]]

        pad = self._encoder.tokenizer.pad_token_id
        tokens = pad_sequence([torch.tensor(tree.tokens) for tree in trees], batch_first=True, padding_value=pad)
        visible = torch.stack([tree.visibility(tokens.shape[1]) for tree in trees])[:, None]
        inputs = {
            "input_ids": tokens,
            "position_ids": pad_sequence([torch.tensor(tree.depths) for tree in trees], batch_first=True),
            "attention_mask": torch.where(visible, 0.0, -torch.inf),
        }
        features = torch.stack([self._features(lesson.scene) for lesson in lessons]) if self._features else None
        if features is None:
            inputs |= pixels_of(self._encoder, [lesson.image for lesson in lessons])
        return Batch(inputs=inputs, features=features, targets=torch.tensor(targets), places=torch.tensor(places))

    def _prompt_tokens(self, question: str) -> list[int]:
        rest = self._encoder.full_text(question).removeprefix(self._opening)
        return [*self._opening_tokens, *self._encoder.tokenizer.encode(rest, add_special_tokens=False)]


def pixels_of(encoder: Encoder, images: Sequence[Image.Image]) -> Mapping[str, Any]:
    """Return the inputs that stand for the images, resized just as they are when the model is scored."""
    inputs = encoder.inputs(images, [encoder.full_text(_PLACEHOLDER)] * len(images))
    return {name: values for name, values in inputs.items() if name.startswith("pixel_")}
