"""Trains a grounder. The arms differ only in their texts, and the controls in their samples and loss too."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace

import torch

from clevr_implicit_builder.scenes.schema import CLEVR, Schema
from tie_models.data.batches import in_batches
from tie_models.data.examples import SplitWithDetections
from tie_models.loading.custom_grounder import CustomGrounder
from tie_models.loading.detr import full_size_grounder
from tie_models.modeling.grounder import GROUNDERS, Grounder
from tie_models.modeling.tokens import GEOMETRY, from_pixels, pad_objects, to_pixels
from tie_models.modeling.words import encode, trimmed
from tie_models.presets import Preset, Schedule
from tie_models.scoreboard.measures.metrics import box_hits, percent
from tie_models.training.loop import Task
from tie_models.training.tasks.augment import mirrored, mirrored_text, renamed, renamed_ids
from tie_models.training.tasks.cloze import pair_tokens
from tie_models.training.tasks.initial import favour_similar_tokens, use_pretrained_words
from tie_models.training.vocabulary import STOP_WORDS, build_tokenizer, value_words


def token_size(preset: Preset, schema: Schema) -> int | None:
    """Return the length of an object token, or None where scenes are pixels."""
    return len(value_words(schema)) + GEOMETRY if preset.small else None


def starting_grounder(
    preset: Preset, family: str, texts: Sequence[str] = (), schema: Schema = CLEVR, learns_pairs: bool = False
) -> Grounder:
    """Make an untrained grounder. `family` is one of ours, or the `file.py:Class` of a researcher's own."""
    if (sources := preset.full_size) and family in GROUNDERS:
        text_encoder = getattr(sources, f"{family}_text")
        return full_size_grounder(GROUNDERS[family], sources.detr, text_encoder, sources.vision_backbone)
    tokenizer = build_tokenizer([*texts, "left right"], STOP_WORDS, schema=schema)
    if family not in GROUNDERS:
        return Grounder(CustomGrounder(family, len(tokenizer), token_size(preset, schema)), tokenizer)
    assert preset.small
    model_class, sizes = GROUNDERS[family], asdict(preset.small.grounder)
    model = model_class(model_class.config_class(vocab_size=len(tokenizer), learns_pairs=learns_pairs, **sizes))
    favour_similar_tokens(model, model.inputs.word_embeddings, schema)
    if preset.small.word_embeddings:
        use_pretrained_words(model.inputs.word_embeddings, tokenizer, preset.small.word_embeddings)
    return Grounder(model, tokenizer)


def _matched_schedule(preset: Preset, examples: int) -> Schedule:
    """Lengthen a grounder's schedule by as many samples as the cloze model trains on."""
    cloze, grounder = preset.cloze.over(examples), preset.grounder.over(examples)
    more_steps = math.ceil(cloze.steps * cloze.batch_size / grounder.batch_size)
    return replace(grounder, steps=grounder.steps + more_steps, epochs=0)


def _part_rates(preset: Preset, family: str) -> dict[str, float]:
    if not preset.full_size or family not in GROUNDERS:
        return {}
    rates = getattr(preset.full_size, f"{family}_rates")
    parts = {
        "inputs.backbone": rates.vision_backbone,
        "encoder": rates.encoder,
        "inputs.text_encoder": rates.text_encoder,
    }
    return {part: rate for part, rate in parts.items() if rate is not None}


def grounder_task(
    preset: Preset,
    family: str,
    train: SplitWithDetections,
    validation: SplitWithDetections,
    texts: Sequence[str],
    validation_texts: Sequence[str],
    control: str | None = None,
    start: Grounder | None = None,
) -> Task:
    """Prepare a grounder's training on these texts.

    Args:
        control: One of CONTROL_ARMS, or None for an ordinary arm.
        start: A trained grounder to go on from, in place of a new one.
    """
    schema, in_pair = train.examples.schema, pair_tokens(train) if control == "paired" else None
    grounder = start or starting_grounder(preset, family, texts, schema, learns_pairs=in_pair is not None)
    tokenizer = grounder.tokenizer
    all_ids = encode(tokenizer, [*texts, *map(mirrored_text, texts)]).unflatten(0, (2, -1))
    targets = torch.cat([from_pixels([row["bbox"]], train.size(number)) for number, row in enumerate(train.rows)])

    def batch(chosen: torch.Tensor) -> dict[str, torch.Tensor]:
        flip = torch.rand(len(chosen)) < 0.5
        ids = trimmed(all_ids[flip.long(), chosen], tokenizer)
        scenes, target = mirrored(pad_objects(train.scenes(chosen.tolist())), targets[chosen], flip)
        if preset.small:
            scenes, names = renamed(scenes, schema)
            ids = renamed_ids(ids, names, len(tokenizer))
        inputs = {"input_ids": ids, "scenes": scenes, "target": target}
        if in_pair is not None:
            inputs["in_pair"] = in_pair[chosen, : scenes.shape[1]]
        return inputs

    def hits(numbers: Sequence[int]) -> list[bool]:
        found = grounder([validation_texts[number] for number in numbers], validation.scenes(numbers))
        return [
            box_hits(to_pixels(got.box, validation.size(number)), validation.rows[number]["bbox"])
            for got, number in zip(found, numbers, strict=True)
        ]

    def validate() -> dict[str, float]:
        return {"accuracy": percent(in_batches(hits, validation.sample(), validation.batch_size))}

    return Task(
        grounder.model,
        _matched_schedule(preset, len(targets)) if control else preset.grounder,
        len(targets),
        batch,
        validate,
        tokenizer,
        validations=8,
        lengths=train.lengths(),
        scene_sizes=train.scene_sizes() if preset.small and preset.small.sorts_scenes else None,
        loss_terms=lambda batch: len(batch["target"]),
        part_rates=_part_rates(preset, family),
    )
