"""Writes an adapter's card, from its manifest and its checks."""

from pathlib import Path

from sacrebleu import corpus_chrf

from clevr_implicit_builder.expressions.kinds import COMPARISON_KINDS
from hub_cards.outputs.cards import local_name, render_card, write_card
from hub_cards.outputs.install import install_command
from tie_models.finetuning.checks import Checks
from tie_models.finetuning.student import REPLY_TOKENS
from tie_models.scoreboard.measures.scoring import HELD_OUT_GROUPS, TWINS
from vl_common.files.kinds import ADAPTER
from vl_common.models.hub import public_name
from vl_common.models.revisions import ModelVersion
from vl_common.outputs.text import interval_text


def score_rows(checks: Checks) -> list[tuple[str, str, str]]:
    """Return each score on the twins, as its title, its value before and its value after."""
    rows = []
    for key, title in ((TWINS, "Both twins"), ("accuracy", "Single rows")):
        before, after = checks.before.scores[key], checks.after.scores[key]
        for group in filter(after.__contains__, ("all", *COMPARISON_KINDS, *HELD_OUT_GROUPS)):
            shown = title if group == "all" else f"{title}, {group}"
            rows.append((shown, interval_text(before.get(group)), interval_text(after[group])))
    return rows


def write_adapter_card(folder: Path, base: ModelVersion, checks: Checks | None) -> None:
    """Write the README of a finished adapter. Without `checks`, it says that the adapter was not scored."""
    manifest, is_on_hub = ADAPTER.read_manifest(folder), base.commit is not None
    metadata = {
        **({"base_model": base.location, "base_model_relation": "adapter"} if is_on_hub else {}),
        "library_name": "peft",
        "pipeline_tag": "image-text-to-text",
        "tags": ["referring-expression-comprehension", "lora", "trl", manifest["settings"]["plan"]["method"]],
    }
    captions = checks.captions if checks else []
    kept = corpus_chrf([each.after for each in captions], [[each.before for each in captions]]) if captions else None
    card = render_card(
        "adapter.md.j2",
        metadata,
        name=local_name(folder),
        base=public_name(base.location),
        commit=base.commit,
        pads_images=base.family.pads_images,
        manifest=manifest,
        reply_tokens=REPLY_TOKENS,
        checks=checks,
        scores=score_rows(checks) if checks else [],
        wording_kept=kept and kept.score,
        install=install_command(),
    )
    write_card(folder, card)
