"""Trains the models that read object tokens: the cloze model and the grounders."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import torch

from clevr_implicit_builder.annotation import Row
from clevr_implicit_builder.vocabulary import SIZES, VALUES
from clevr_implicit_builder.wording import fill
from tie_models.box_ops import from_pixels, overlaps, to_pixels
from tie_models.cloze.filler import Filler
from tie_models.cloze.model import ObjectVilt
from tie_models.cloze.strategies import STRATEGIES
from tie_models.examples import Examples
from tie_models.grounding.grounder import Grounder
from tie_models.grounding.mdetr import Mdetr, MdetrConfig
from tie_models.metrics import box_hits, percent, values_match
from tie_models.perception.tokens import BOX, FEATURES, is_object, pad_objects
from tie_models.presets import Preset
from tie_models.sharing import in_batches
from tie_models.training.initial import favour_similar_tokens
from tie_models.training.loop import Task
from tie_models.words import STOP_WORDS, VALUE_WORDS, build_tokenizer, encode
from vl_common.boxes import HIT_IOU

VALIDATION_ROWS = 1000


@dataclass
class Seen:
    """A split, with the frozen detector's tokens for each row."""

    examples: Examples
    scenes: list[torch.Tensor]

    def lengths(self) -> list[int]:
        """A key under which rows with equally long texts and scenes sort together. It is the same for every arm."""
        return [
            100 * len(row["prompt"].split()) + len(scene)
            for row, scene in zip(self.examples.rows, self.scenes, strict=True)
        ]

    def sample(self) -> range:
        """Row numbers from all over the split, for the learning curve."""
        return range(0, len(self.scenes), -(-len(self.scenes) // VALIDATION_ROWS))


def _trimmed(ids: torch.Tensor, objects: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return ids[:, : int((ids > 0).sum(1).max())], objects[:, : int(is_object(objects).sum(1).max())]


def renamed(ids: torch.Tensor, objects: torch.Tensor, tokenizer: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """Shuffle each attribute's values in the texts and the tokens alike, so that scenes cannot be memorised.

    Sizes stay, as the boxes show them.
    """
    columns, start = torch.arange(FEATURES), 0
    for values in VALUES.values():
        if values != SIZES:
            columns[start : start + len(values)] = start + torch.randperm(len(values))
        start += len(values)
    words, table = torch.tensor(tokenizer.convert_tokens_to_ids(VALUE_WORDS)), torch.arange(len(tokenizer))
    table[words[columns[:start]]] = words
    return table[ids], objects[..., columns]


def _swapped(row: Row) -> str:
    """The explicit text with the pair's objects in the other order, which is just as true."""
    values = row["values"]
    return fill(row["prompt"], values if row["kind"] == "same" else [values[k ^ 1] for k in range(len(values))])


def _pair_tokens(train: Seen, scenes: torch.Tensor) -> torch.Tensor:
    """(rows, objects): which tokens are the detections of each row's pair."""
    sizes = train.examples.sizes
    boxes = [
        from_pixels([row["objects"][row[role]]["bbox"] for role in ("target", "partner")], sizes[row["image_id"]])
        for row in train.examples.rows
    ]
    ious = overlaps(scenes[:, :, None, BOX], torch.stack(boxes)[:, None])[0]  # (rows, objects, 2)
    return ((ious >= HIT_IOU) & (ious == ious.amax(1, keepdim=True))).any(2)


def cloze_task(preset: Preset, train: Seen, validation: Seen) -> Task:
    rows = train.examples.rows
    tokenizer = build_tokenizer(train.examples.column("explicit"), STOP_WORDS)
    filler = Filler(ObjectVilt.of_size(preset.cloze_size, len(tokenizer)), tokenizer)
    favour_similar_tokens(filler.model, filler.model.get_input_embeddings())
    answers = torch.stack(
        [encode(tokenizer, texts) for texts in (train.examples.column("explicit"), list(map(_swapped, rows)))]
    )
    slots, scenes = (
        encode(tokenizer, train.examples.column("prompt")) == tokenizer.mask_token_id,
        pad_objects(train.scenes),
    )
    in_pair = _pair_tokens(train, scenes)

    def batch(chosen: torch.Tensor) -> dict[str, torch.Tensor]:
        ids, objects = renamed(*_trimmed(answers[torch.randint(2, chosen.shape), chosen], scenes[chosen]), tokenizer)
        mine = slots[chosen, : ids.shape[1]]
        # Multi-step meets every prefix of filled slots. Half of the rows have none, as Base and the first step do.
        filled = (torch.rand(len(ids), 1) * mine.sum(1, keepdim=True)).long() * torch.randint(2, (len(ids), 1))
        masked = mine & (mine.cumsum(1) > filled)
        return {
            "input_ids": ids.masked_fill(masked, tokenizer.mask_token_id),
            "objects": objects,
            "in_pair": in_pair[chosen, : objects.shape[1]],
            "labels": ids.masked_fill(~masked, -100),
        }

    def accuracy(strategy: str) -> float:
        def hits(numbers: Sequence[int]) -> list[bool]:
            some = [validation.examples.rows[number] for number in numbers]
            fillings = filler(
                [row["prompt"] for row in some], [validation.scenes[number] for number in numbers], strategy
            )
            return [
                values_match(got.values, row["values"], row["kind"]) for got, row in zip(fillings, some, strict=True)
            ]

        return percent(in_batches(hits, validation.sample()))

    def validate() -> dict[str, float]:
        return {name: accuracy(name) for name in STRATEGIES}

    return Task(filler.model, preset.cloze, len(rows), batch, validate, tokenizer, lengths=train.lengths())


def grounder_task(
    preset: Preset, train: Seen, validation: Seen, texts: Sequence[str], validation_texts: Sequence[str]
) -> Task:
    """The arms differ only in their texts."""
    tokenizer = build_tokenizer(train.examples.column("explicit"), STOP_WORDS)
    grounder = Grounder(Mdetr(MdetrConfig(vocab_size=len(tokenizer), **asdict(preset.grounder_size))), tokenizer)
    favour_similar_tokens(grounder.model, grounder.model.word_embeddings)
    all_ids, scenes = encode(tokenizer, texts), pad_objects(train.scenes)
    targets = torch.cat(
        [from_pixels([row["bbox"]], train.examples.sizes[row["image_id"]]) for row in train.examples.rows]
    )

    def batch(chosen: torch.Tensor) -> dict[str, torch.Tensor]:
        ids, objects = renamed(*_trimmed(all_ids[chosen], scenes[chosen]), tokenizer)
        return {"input_ids": ids, "objects": objects, "target": targets[chosen]}

    def hits(numbers: Sequence[int]) -> list[bool]:
        found = grounder(
            [validation_texts[number] for number in numbers], [validation.scenes[number] for number in numbers]
        )
        rows, sizes = (validation.examples.rows[number] for number in numbers), validation.examples.sizes
        return [
            box_hits(to_pixels(got.box, sizes[row["image_id"]]), row["bbox"])
            for got, row in zip(found, rows, strict=True)
        ]

    def validate() -> dict[str, float]:
        return {"accuracy": percent(in_batches(hits, validation.sample()))}

    return Task(grounder.model, preset.grounder, len(targets), batch, validate, tokenizer, 8, train.lengths())
