"""Finds the decoding settings that a checkpoint brings with it. They apply even though we never sample."""

from __future__ import annotations

from pydantic import JsonValue

from vl_common.files.textfiles import read_json
from vl_common.models.revisions import ModelVersion, find_file

_NEUTRAL: dict[str, JsonValue] = {
    "repetition_penalty": 1,
    "encoder_repetition_penalty": 1,
    "no_repeat_ngram_size": 0,
    "encoder_no_repeat_ngram_size": 0,
    "min_length": 0,
    "min_new_tokens": 0,
    "max_time": None,
    "exponential_decay_length_penalty": None,
    "stop_strings": [],
    "bad_words_ids": [],
    "suppress_tokens": [],
    "begin_suppress_tokens": [],
    "sequence_bias": [],
    "force_words_ids": [],
    "forced_bos_token_id": None,
    "forced_eos_token_id": None,
    "guidance_scale": 1,
    "penalty_alpha": 0,
    "dola_layers": None,
    "watermarking_config": None,
    "token_healing": False,
    "remove_invalid_values": False,
}
"""Each setting of `transformers` that can change a greedy reply, with the value at which it does nothing."""
_NEUTRAL_FOR_BEAMS: dict[str, JsonValue] = {
    "length_penalty": 1,
    "early_stopping": False,
    "renormalize_logits": False,
    "num_beam_groups": 1,
    "diversity_penalty": 0,
}


def checkpoint_decoding(version: ModelVersion, beams: int) -> dict[str, JsonValue]:
    """Return the settings of a checkpoint that take effect, such as its `repetition_penalty`.

    They are in its generation_config.json, or in the config.json of an older checkpoint. An adapter has its base's.
    """
    file = find_file((version.base or version).name, "generation_config.json")
    stored = read_json(file) if file else dict(version.config)
    neutral = _NEUTRAL | _NEUTRAL_FOR_BEAMS if beams > 1 else _NEUTRAL
    if not isinstance(stored, dict):
        return {}
    return {name: stored[name] for name, value in neutral.items() if stored.get(name) not in (None, value)}
