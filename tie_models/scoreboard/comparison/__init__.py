"""Compares scored models on the same rows."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from clevr_implicit_builder.expressions.annotation import Row
from hub_cards.outputs.cards import render_card, write_card
from tie_models.measures.labels import add_learned_shortcut, label_of
from tie_models.outputs.results_folder import CARD_METADATA
from tie_models.scoreboard.comparison.dataset import FoundDataset, find_dataset
from tie_models.scoreboard.comparison.entrants import Entrant, read_entrants, rows_in_common
from tie_models.scoreboard.comparison.pictures import row_blocks, rows_to_show
from tie_models.scoreboard.comparison.report import comparison_blocks, comparison_markdown
from tie_models.scoreboard.comparison.statistics import hits, model_figures, paired_differences, shortcut_figures
from vl_common.bootstrap import METHOD
from vl_common.console import warn
from vl_common.errors import UserError
from vl_common.files.folders import check_destination, staged_folder, write_atomic
from vl_common.files.kinds import COMPARISON
from vl_common.outputs.documents import Block, linked_files, to_html, to_markdown, under_a_title
from vl_common.provenance import versions

__all__ = ["compare_models", "comparison_markdown"]

MOST_MODELS = 30
"""The pairs grow with its square."""


def _labelled(entrants: Sequence[Entrant], ids: Sequence[str], dataset: FoundDataset | None) -> list[Row]:
    """The first entrant's records, each with the fullest label that is to be had."""
    if dataset:
        labels = [label_of(row) for row in dataset.examples.rows]
        add_learned_shortcut(labels, dataset.examples.rows, dataset.data, entrants[0].results["split"])
    else:
        labels = [max((each.records[row]["label"] for each in entrants), key=len) for row in ids]
    return [{**entrants[0].records[row], "label": label} for row, label in zip(ids, labels, strict=True)]


def _cautions(entrants: Sequence[Entrant], common: Sequence[str], compared: int, has_dataset: bool) -> Iterator[str]:
    if any(len(each.records) > len(common) for each in entrants):
        yield f"The models were scored on different rows. Only the {len(common):,} that all share are compared."
    if any(len({each.records[row]["expression"] for each in entrants}) > 1 for row in common):
        yield "The models were given different wordings of these rows."
    if compared < len(common):
        yield f"A model's request failed on {len(common) - compared:,} row(s), which are left out for every model."
    if len({each.results.get("fingerprint") for each in entrants}) > 1:
        yield "The datasets' fingerprints differ. The rows' ids and boxes agree, but their pictures may not."
    for each in entrants:
        results = each.results
        if hint := results.get("likelier_box_format"):
            yield f"{each.name} was read as {results['box_format']}, and scores far higher as {hint['box_format']}."
        if cut_short := results.get("replies_cut_short"):
            yield f"{cut_short:,} of the replies of {each.name} were cut short by the limit on tokens."
    leaks = {
        each.folder: each.name
        for each in entrants
        if each.results.get("rows_trained_on") or (each.results.get("tie") or {}).get("rows_trained_on")
    }
    for name in leaks.values():
        yield f"Some rows are on scenes that the run behind '{name}' trained on, which flatters its scores."
    if not has_dataset:
        yield "The dataset was not found, so there are no pictures and fewer baselines. Name it with --data."


def _write(out: Path, comparison: Mapping[str, Any], pictures: Sequence[Block], overwrite: bool) -> None:
    blocks = comparison_blocks(comparison, pictures)
    markdown = to_markdown(blocks)
    metadata = {"pretty_name": f"Models compared on {comparison['data']}", **CARD_METADATA, "viewer": False}
    card = render_card("scoreboard_comparison.md.j2", metadata, comparison=comparison, report=under_a_title(markdown))
    settings = {name: comparison[name] for name in ("data", "config", "split")}
    with staged_folder(out, COMPARISON, settings, overwrite) as stage:
        write_atomic(stage.result / "comparison.json", COMPARISON.dumps(comparison))
        write_atomic(stage.result / "comparison.md", markdown)
        write_atomic(stage.result / "comparison.html", to_html(blocks))
        write_card(stage.result, card)
        for name, content in linked_files(pictures).items():
            write_atomic(stage.result / name, content)


def compare_models(
    folders: Sequence[str | Path],
    out: str | Path | None = None,
    *,
    data: str | Path | None = None,
    shared_rows: bool = False,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Compare scored models, and return what comparison.json holds.

    Args:
        folders: Those that `tie evaluate --out` wrote, or training runs. A run brings each of its grounders.
        out: A folder for comparison.html, comparison.md, comparison.json, the pictures and a card.
        data: The dataset, if it is no longer where it was scored.
        shared_rows: Compare models that were scored on different rows, on those that they share.
    """
    if out:
        check_destination(Path(out), COMPARISON, overwrite)
    entrants = read_entrants([Path(folder) for folder in ([folders] if isinstance(folders, str | Path) else folders)])
    if len(entrants) > MOST_MODELS:
        raise UserError(f"these folders hold {len(entrants)} models; the limit is {MOST_MODELS}")
    first, common = entrants[0], rows_in_common(entrants, shared_rows)
    if not (ids := [row for row in common if all(row in each.boxes for each in entrants)]):
        raise UserError("no row is left to compare: on each, some model's request failed")
    dataset = find_dataset(entrants, {row: first.records[row] for row in ids}, data)
    records = _labelled(entrants, ids, dataset)
    images, hits_by_name = [record["image_id"] for record in records], {e.name: hits(e, records) for e in entrants}
    disputed = [record for record, *row in zip(records, *hits_by_name.values(), strict=True) if len(set(row)) > 1]
    shown = rows_to_show(disputed) if dataset and out else []
    comparison = COMPARISON.stamp(
        {
            **{name: first.results.get(name) for name in ("data", "fingerprint", "config", "split", "photographs")},
            "rows": len(records),
            "images": len(set(images)),
            "method": METHOD,
            "warnings": list(_cautions(entrants, common, len(ids), dataset is not None)),
            "pairs": paired_differences(hits_by_name, images),
            "models": [model_figures(entrant, records) for entrant in entrants],
            "baselines": shortcut_figures(records),
            "disagreements": {"rows": len(disputed), "shown": [record["id"] for record in shown]},
            "versions": versions("numpy"),
        }
    )
    for caution in comparison["warnings"]:
        warn(caution)
    if out:
        pictures: list[Block] = []
        for number, record in enumerate(shown, 1):
            pictures += row_blocks(record, entrants, dataset.examples, number) if dataset else []
        _write(Path(out), comparison, pictures, overwrite)
    return comparison
