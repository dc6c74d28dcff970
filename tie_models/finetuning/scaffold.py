"""Four aids that make a new adapter for SmolVLM learn quickly. They act only in training, and leave no trace in it.

From its answers alone, a small model needs thousands of examples just to discover which image token holds an object.

- A loss on each image token asks for the object in its cell, and for where that is.
- A loss on attention asks each token of an answer to look at the cell of the object that it is about.
- The tokens that open a comparison's answer count more. They alone need the comparing, and they are few.
- Logits are computed for the few tokens that an answer can hold, and only now and then for the whole vocabulary.
"""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch.nn import functional

from clevr_implicit_builder.scenes.vocabulary import VALUES
from tie_models.finetuning.batches import Batch, Exchange, Hints, Lesson, answer_tokens
from tie_models.finetuning.losses import AnswerLoss, answer_logits
from vl_common.models.local.encoding import Encoder

_CELL_LAYER, _LOOKING_LAYERS = 2, (4, 5, 6)
"""The layer whose image tokens are asked for their cells, and those that are told where to look, counted from 0."""
_CELL_WEIGHT, _LOOKING_WEIGHT, _COMPARING_WEIGHT = 2.0, 0.5, 4.0
_TOKENS_FOR_EACH_FULL_CHOICE = 16
_PLACE_BINS = 20
_LEAST_OVERLAP = 0.1
"""The share of an object, or of a cell if that is smaller, from which the object is in the cell."""
_READOUT_GAIN = 1.5
_PLACE = re.compile(r"\d+(?:,\d+)+")
_OTHER_WORDS = "red: red=01,23; 45,6789 no match ambiguous"
"""With the attributes' values, this text has every token of an answer."""


def cell_labels(lesson: Lesson, side: int) -> list[torch.Tensor]:
    """Say what each of an image's `side` × `side` cells holds, as several distributions of shape (cells, classes).

    They are each attribute of the cell's main object or else "none", the two coordinates of that object's centre,
    whether the centre lies in this cell, and the cell's own column and row. An empty cell has zeros for coordinates.
    """
    boxes = torch.tensor([thing["bbox"] for thing in lesson.objects]) * side / torch.tensor(2 * lesson.image.size)
    starts, sizes = boxes[:, :2], boxes[:, 2:]  # (objects, 2), in cells
    cells = torch.cartesian_prod(torch.arange(side), torch.arange(side)).flip(1)  # (cells, 2)
    shared = (torch.minimum(starts + sizes, cells[:, None] + 1) - torch.maximum(starts, cells[:, None])).clamp(min=0)
    centres = starts + sizes / 2
    holds_centre = (centres.floor() == cells[:, None]).all(2)  # (cells, objects)
    overlap, main = (shared.prod(2) / sizes.prod(1).clamp(max=1) + holds_centre).max(1)
    is_filled = overlap > _LEAST_OVERLAP

    labels = []
    for name, values in VALUES.items():
        numbers = torch.tensor([1 + values.index(thing[name]) for thing in lesson.objects])
        labels.append(functional.one_hot(numbers[main] * is_filled, 1 + len(values)))
    for coordinate in (centres[main] * _PLACE_BINS / side).unbind(1):
        distances = coordinate[:, None] - torch.arange(0.5, _PLACE_BINS)
        labels.append((-2 * distances**2).softmax(1) * is_filled[:, None])
    labels.append(functional.one_hot(holds_centre.any(1).long(), 2))
    labels += [functional.one_hot(line, side) for line in cells.unbind(1)]
    return [label.float() for label in labels]


class Scaffold:
    """The aids, for one model.

    Args:
        network: The `transformers` model, whose language model must use eager attention.
        encoder: Its processor.
    """

    def __init__(self, network: Any, encoder: Encoder) -> None:
        self._network, self._encoder = network, encoder
        self._side = math.isqrt(encoder.processor.image_seq_len)
        self._answer_loss = AnswerLoss.for_tokenizer(encoder.tokenizer)
        words = " ".join([*(value for values in VALUES.values() for value in values), _OTHER_WORDS])
        self._vocabulary = sorted(set(answer_tokens(encoder, words)))
        """The tokens that an answer can hold."""

    @staticmethod
    def suits(network: Any, encoder: Encoder) -> bool:
        """Say whether a SmolVLM has the layers that the losses read, and writes a token for each digit."""
        is_deep = network.model.text_model.config.num_hidden_layers > max(_LOOKING_LAYERS)
        return is_deep and bool(AnswerLoss.for_tokenizer(encoder.tokenizer).digits)

    def hints(self, lessons: Sequence[Lesson]) -> Hints:
        """Work out the labels of the two extra losses, and the weights of the answers' tokens."""
        labels = zip(*(cell_labels(lesson, self._side) for lesson in lessons), strict=True)
        exchanges = [exchange for lesson in lessons for exchange in lesson.exchanges]
        looks = torch.tensor([cell for exchange in exchanges for cell in self._looks(exchange.answer)])
        return Hints(
            cells=list(map(torch.cat, labels)), looks=looks, weights=torch.cat([*map(self._weights, exchanges)])
        )

    def _weights(self, exchange: Exchange) -> torch.Tensor:
        """Weigh an answer's tokens. A comparison opens with TIE's values or, without reasoning, with its place."""
        weights = torch.ones(len(answer_tokens(self._encoder, exchange.answer)))
        if exchange.compares:
            opening = answer_tokens(self._encoder, exchange.answer.partition(":")[0])[:-1]
            weights[: len(opening)] = _COMPARING_WEIGHT
        return weights

    def _looks(self, answer: str) -> Iterator[int]:
        """Give, for each token of an answer, the cell of the next place that the answer names, or -1 after the last."""
        cells = []  # one for each digit
        for place in _PLACE.findall(answer):
            numbers = [int(number) + 0.5 for number in place.split(",")]
            column, row = (int(self._side * sum(numbers[axis::2]) / (50 * len(numbers))) for axis in (0, 1))
            cells += [row * self._side + column] * len(place.replace(",", ""))
        written = 0
        for token in answer_tokens(self._encoder, answer):
            yield cells[written] if written < len(cells) else -1
            written += token in self._answer_loss.digits

    def loss(self, model: Any, batch: Batch) -> torch.Tensor:
        """Return the loss of a batch that has `hints`. `model` is the network, or a wrapper around it."""
        layers, hints = self._network.model.text_model.layers, batch["hints"]
        states, attentions = [], []
        with ExitStack() as stack:
            stack.enter_context(layers[_CELL_LAYER].register_forward_hook(lambda *call: states.append(call[2])))
            for attention in (layers[number].self_attn for number in _LOOKING_LAYERS):
                stack.enter_context(attention.register_forward_hook(lambda *call: attentions.append(call[2][1])))
            answers = self.answers_loss(model, batch)
        is_image = batch["inputs"]["input_ids"][0] == self._network.config.image_token_id  # alike in every row
        cells = _cell_loss(states[0][:, is_image].flatten(0, 1), hints["cells"])
        looking = _looking_loss(attentions, batch["places"], is_image.nonzero()[:, 0], hints["looks"])
        return answers + _CELL_WEIGHT * cells + _LOOKING_WEIGHT * looking

    def answers_loss(self, model: Any, batch: Batch) -> torch.Tensor:
        """Return the loss on the answers alone.

        Cross-entropy is the cost of choosing among the tokens that an answer can hold, plus the cost of the chance that
        goes to any other token. Only the second needs the whole vocabulary, so it is estimated from a sample.
        """
        head, targets, states = self._network.lm_head, batch["targets"], []
        tokens = torch.cat([targets.new_tensor(self._vocabulary), targets]).unique()
        with ExitStack() as stack:
            stack.enter_context(head.register_forward_hook(lambda *call: states.append(call[1][0][0])))
            stack.callback(setattr, head, "weight", head.weight)
            head.weight = torch.nn.Parameter(head.weight[tokens], requires_grad=False)
            logits = answer_logits(model, self._network, batch)
        digits = torch.searchsorted(tokens, tokens.new_tensor(self._answer_loss.digits))
        choosing = AnswerLoss(digits.tolist())(logits, torch.searchsorted(tokens, targets))
        sample = head(states[0][::_TOKENS_FOR_EACH_FULL_CHOICE].to(head.weight.dtype)).float()
        straying = sample.logsumexp(1) - sample[:, tokens].logsumexp(1)
        return (batch["hints"]["weights"] * choosing).mean() + straying.mean()


def _cell_loss(states: torch.Tensor, labels: Sequence[torch.Tensor]) -> torch.Tensor:
    """Read each of `cell_labels` from the image tokens' `states`, (cells, width), and return the mean cross-entropy.

    The readout is fixed and random, so the adapter does all the learning, and there is nothing more to save.
    """
    classes, width = [label.shape[1] for label in labels], states.shape[1]
    directions = functional.normalize(torch.randn(sum(classes), width, generator=torch.Generator().manual_seed(0)))
    logits = functional.rms_norm(states.float(), (width,)) @ (_READOUT_GAIN * directions.to(states.device)).T
    losses = [
        functional.cross_entropy(part, label, reduction="sum") / label.sum()
        for part, label in zip(logits.split(classes, 1), labels, strict=True)
    ]
    return torch.stack(losses).mean()


def _looking_loss(
    attentions: Sequence[torch.Tensor], places: torch.Tensor, image_columns: torch.Tensor, looks: torch.Tensor
) -> torch.Tensor:
    """Return minus the log of the attention that answers pay to their cells. Any head of a layer may pay it."""
    rows, columns = places[looks >= 0].unbind(1)
    cells = image_columns[looks[looks >= 0]]
    shares = torch.stack([weights[rows, :, columns, cells] for weights in attentions])  # (layers, tokens, heads)
    return -(shares.float().mean(2) + 1e-6).log().mean()
