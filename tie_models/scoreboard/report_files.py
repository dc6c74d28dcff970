"""Writes the files of a leaderboard or of a diagnosis: the page, the Markdown, the LaTeX, the figures and the card."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import JsonValue

from hub_cards.outputs.cards import local_name, render_card, write_card
from tie_models.scoreboard.folders import CARD_METADATA
from tie_models.scoreboard.measures.records import EvaluationResults
from tie_models.scoreboard.report import cautions
from vl_common.files.folders import write_atomic
from vl_common.outputs.documents import Block, linked_files, to_html, to_latex, to_markdown


def gathered_cautions(results: Mapping[str, EvaluationResults]) -> list[str]:
    """Give the warnings of several scores. Each is given once, after the names of the scores that it concerns."""
    names: dict[str, list[str]] = defaultdict(list)
    for name, own in results.items():
        for caution in cautions(own):
            names[caution].append(name)
    return [f"{'; '.join(concerned)}: {caution}" for caution, concerned in names.items()]


def write_report(
    folder: Path, out: Path, stem: str, record: Mapping[str, JsonValue], blocks: Sequence[Block], **metadata: object
) -> None:
    """Write STEM.json, .html, .md and .tex, the figures and a card into `folder`, which will become `out`.

    Args:
        record: What the JSON file holds.
        metadata: Further fields of the card's header.
    """
    markdown = to_markdown(blocks)
    texts = {"json": json.dumps(record, indent=2), "html": to_html(blocks), "md": markdown}
    texts["tex"] = to_latex(blocks, prefix=stem)
    files = {f"{stem}.{suffix}": text.encode(errors="backslashreplace") for suffix, text in texts.items()}
    for name, content in (files | linked_files(blocks)).items():
        write_atomic(folder / name, content)
    context = {"stem": stem, "record": record, "report": markdown, "name": local_name(out)}
    write_card(folder, render_card("scoreboard_report.md.j2", {**CARD_METADATA, **metadata}, **context))
