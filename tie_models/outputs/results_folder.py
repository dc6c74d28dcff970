"""The folder that `tie evaluate --out` writes."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from clevr_implicit_builder.expressions.annotation import Row
from hub_cards.outputs.cards import local_name, render_card, write_card
from vl_common.files.folders import staged_folder, write_atomic
from vl_common.files.formats import Format, fields
from vl_common.files.json_lines import write_json_lines
from vl_common.files.kinds import PREDICTIONS_FILE, SCORES_FILE
from vl_common.files.textfiles import read_json
from vl_common.outputs.documents import under_a_title

CARD_METADATA = {
    "task_categories": ["object-detection"],
    "language": ["en"],
    "tags": ["clevr-implicit", "referring-expression-comprehension", "evaluation"],
}
_DATASET_NOTE = Format("dataset location", 1, record=fields(path=str))
_DATASET_NOTE_FILE = ".dataset.json"


def results_card(results: Mapping[str, Any], markdown: str, out: Path) -> str:
    title = results.get("name") or results.get("model") or "TIE"
    metadata = {
        "pretty_name": f"{title} on {results['data']}",
        **CARD_METADATA,
        "configs": [{"config_name": "default", "data_files": [{"split": "test", "path": PREDICTIONS_FILE}]}],
    }
    settings = {name: json.dumps(value, ensure_ascii=False) for name, value in results.get("settings", {}).items()}
    context = {"results": results, "title": title, "settings": settings, "name": local_name(out)}
    return render_card("scoreboard_model.md.j2", metadata, tables=under_a_title(markdown), **context)


def write_results(
    out: Path,
    kind: Format,
    records: Sequence[Row],
    results: Mapping[str, Any],
    markdown: str,
    overwrite: bool,
    with_card: bool = True,
) -> None:
    with staged_folder(out, kind, {name: results[name] for name in ("data", "config", "split")}, overwrite) as stage:
        write_json_lines(stage.result / PREDICTIONS_FILE, records)
        write_atomic(stage.result / SCORES_FILE, kind.dumps(results))
        write_atomic(stage.result / "results.md", markdown)
        if with_card:
            write_card(stage.result, results_card(results, markdown, out))


def note_dataset(out: Path, data: str | Path) -> None:
    """Tell `tie compare` where the pictures are. The manifest does not list this note, so it is never published."""
    if Path(data).is_dir():
        write_atomic(out / _DATASET_NOTE_FILE, _DATASET_NOTE.dumps({"path": str(Path(data).resolve())}))


def noted_dataset(folder: Path) -> Path | None:
    path = folder / _DATASET_NOTE_FILE
    return Path(_DATASET_NOTE.check(read_json(path), path)["path"]) if path.is_file() else None
