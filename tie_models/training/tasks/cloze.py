"""Trains the cloze model, for all three strategies at once."""

from collections.abc import Sequence

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoTokenizer, ViltConfig

from clevr_implicit_builder.expressions.kinds import comparison_kind
from clevr_implicit_builder.expressions.negatives import dead_ends
from clevr_implicit_builder.scenes.rows import DatasetRow
from clevr_implicit_builder.scenes.schema import CLEVR, Schema, candidates_of
from clevr_implicit_builder.scenes.vocabulary import NONE
from tie_models.data.batches import in_batches
from tie_models.data.examples import SplitWithDetections
from tie_models.loading.checkpoints import load_model
from tie_models.modeling.cloze import Filler, ObjectVilt, PatchVilt
from tie_models.modeling.strategies import ABSENT, MASKED, STRATEGIES
from tie_models.modeling.tokens import BOX, from_pixels, overlaps, pad_objects
from tie_models.modeling.words import MAX_TOKENS, trimmed
from tie_models.presets import Preset, Transformer
from tie_models.scoreboard.measures.metrics import percent, values_match
from tie_models.training.loop import Task, labelled_tokens
from tie_models.training.tasks.augment import renamed, renamed_ids
from tie_models.training.tasks.initial import favour_similar_tokens, use_pretrained_words
from tie_models.training.vocabulary import STOP_WORDS, build_tokenizer, value_words
from vl_common.boxes import HIT_IOU
from vl_common.models.local.weights import load_part

NEGATIVE_SHARE = 0.15
"""The share of its turns on which a row trains on a dead end: a start that fits some pair, and then `[NONE]`."""


def pretrained_filler(name: str, schema: Schema = CLEVR) -> Filler:
    """Load a pretrained ViLT, whose answers are to be the schema's values."""
    model = load_model(PatchVilt, name)
    model.config.answers = [*value_words(schema), NONE]
    return Filler(model, load_part(AutoTokenizer, name))


def _small_vilt(size: Transformer, vocab_size: int) -> ObjectVilt:
    config = ViltConfig(
        vocab_size=vocab_size,
        hidden_size=size.width,
        num_hidden_layers=size.layers,
        num_attention_heads=size.heads,
        intermediate_size=size.feed_forward,
        max_position_embeddings=MAX_TOKENS,
        initializer_range=0.1,  # at this width, the usual 0.02 learns far more slowly
        image_size=1,  # the patch embedding goes unused, so it is as small as it can be
        patch_size=1,
        pad_token_id=0,
    )
    return ObjectVilt(config)


def _starting_filler(preset: Preset, prompts: Sequence[str], schema: Schema) -> Filler:
    if preset.full_size:
        return pretrained_filler(preset.full_size.cloze, schema)
    assert preset.small
    tokenizer = build_tokenizer(prompts, STOP_WORDS, schema=schema)
    model = _small_vilt(preset.small.cloze, len(tokenizer))
    model.config.answers = [*value_words(schema), NONE]
    favour_similar_tokens(model, model.get_input_embeddings(), schema)
    if preset.small.word_embeddings:
        use_pretrained_words(model.get_input_embeddings(), tokenizer, preset.small.word_embeddings)
    return Filler(model, tokenizer)


def reordered(
    answers: torch.Tensor, has_two_masks: torch.Tensor, alphabetical: bool, words: Sequence[str]
) -> torch.Tensor:
    """Put either object's values first in the rows that name both, or with `alphabetical` sort each two `words`."""
    pairs = answers.unflatten(1, (-1, 2))
    if alphabetical:
        ranks = torch.tensor([sorted(words).index(word) for word in words])
        first, second = ranks[pairs].chunk(2, -1)
        swap = first > second
    else:
        swap = torch.rand(len(pairs), 1, 1) < 0.5
    return torch.where(swap & has_two_masks[:, None, None], pairs.flip(2), pairs).flatten(1)


def pair_tokens(split: SplitWithDetections) -> torch.Tensor:
    """Mark the tokens that are the detections of each row's pair, as (rows, objects)."""
    boxes = []
    for number, row in enumerate(split.rows):
        pair = [row["objects"][row[role]]["bbox"] for role in ("target", "partner")]
        boxes.append(from_pixels(pair, split.size(number)))
    scenes = pad_objects(split.scenes(range(len(boxes))))
    ious, _ = overlaps(scenes[:, :, None, BOX], torch.stack(boxes)[:, None])  # (rows, objects, 2)
    is_best = ious == ious.amax(1, keepdim=True)
    return (is_best & (ious >= HIT_IOU)).any(2)


def _dead_ends(row: DatasetRow) -> list[list[str]]:
    candidates = [row["objects"][index] for index in candidates_of(row)]
    return dead_ends(candidates, row["kind"], row["attributes"]) if len(row["attributes"]) > 1 else []


def _partly_masked(answers: torch.Tensor, none: int) -> torch.Tensor:
    """Mask all but a random prefix of the slots, as Multi-step meets them. Half of the rows show none, as in Base."""
    values = ((answers >= 0) & (answers != none)).sum(1, keepdim=True)
    shown = (torch.rand(len(answers), 1) * values).long() * torch.randint(2, (len(answers), 1))
    is_dead_end = (answers == none).any(1, keepdim=True)
    shown = torch.where(is_dead_end, values, shown)  # a dead end's values are given, not taught
    return answers.masked_fill(torch.arange(answers.shape[1]) >= shown, MASKED)


def cloze_task(
    preset: Preset,
    train: SplitWithDetections,
    validation: SplitWithDetections,
    alphabetical: bool = False,
    start: Filler | None = None,
) -> Task:
    """Prepare the cloze model's training.

    Args:
        alphabetical: Whether it learns each pair of values in that order.
        start: A trained model to go on from, in place of a new one.
    """
    rows, prompts, schema = train.rows, train.examples.column("prompt"), train.examples.schema
    filler = start or _starting_filler(preset, prompts, schema)
    all_ids = filler.encode(prompts)
    has_two_masks = torch.tensor([comparison_kind(row["kind"]).masks == 2 for row in rows])
    negatives = [_dead_ends(row) for row in rows]
    in_pair = pair_tokens(train) if preset.small else None
    none = filler.answers.index(NONE)

    def draw_answers(numbers: list[int]) -> torch.Tensor:
        lines = [torch.zeros(2 * len(schema.attributes), dtype=torch.long)]  # pads every batch to an even width
        for number, (chance, pick) in zip(numbers, torch.rand(len(numbers), 2).tolist(), strict=True):
            dead = negatives[number]
            values = dead[int(pick * len(dead))] if dead and chance < NEGATIVE_SHARE else rows[number]["values"]
            lines.append(torch.tensor([filler.answers.index(value) for value in values]))
        return pad_sequence(lines, batch_first=True, padding_value=ABSENT)[1:]

    def batch(chosen: torch.Tensor) -> dict[str, torch.Tensor]:
        ids = trimmed(all_ids[chosen], filler.tokenizer)
        answers, inputs = draw_answers(chosen.tolist()), {"scenes": pad_objects(train.scenes(chosen.tolist()))}
        if in_pair is not None:
            inputs["scenes"], names = renamed(inputs["scenes"], schema)
            inputs["in_pair"] = in_pair[chosen, : inputs["scenes"].shape[1]]
            ids = renamed_ids(ids, names, len(filler.tokenizer))  # a noun may stand for a value
            is_value = (answers >= 0) & (answers != none)
            answers[is_value] = names[answers[is_value]]
        answers = reordered(answers, has_two_masks[chosen], alphabetical, filler.answers)
        inputs["input_ids"] = filler.written(ids, _partly_masked(answers, none))
        labels = filler.written(ids, answers).masked_fill(inputs["input_ids"] != filler.tokenizer.mask_token_id, -100)
        return {**inputs, "labels": labels}

    def accuracy(strategy: str) -> float:
        def hits(numbers: Sequence[int]) -> list[bool]:
            some = [validation.rows[number] for number in numbers]
            fillings = filler([row["prompt"] for row in some], validation.scenes(numbers), strategy)
            return [
                values_match(got.values, row["values"], row["kind"]) for got, row in zip(fillings, some, strict=True)
            ]

        return percent(in_batches(hits, validation.sample(), validation.batch_size))

    def validate() -> dict[str, float]:
        return {name: accuracy(name) for name in STRATEGIES}

    # The small model's loss is a mean over masks plus one over rows, so no one share weighs a part of its batch.
    terms = None if preset.small else labelled_tokens
    return Task(
        filler.model,
        preset.cloze,
        len(rows),
        batch,
        validate,
        filler.tokenizer,
        lengths=train.lengths(),
        scene_sizes=train.scene_sizes() if preset.small and preset.small.sorts_scenes else None,
        loss_terms=terms,
    )
