"""Notices when a run is scored on scenes that it trained on.

Builds with one seed share scenes whatever their size, so a small build's test split can lie inside a large one's
training split.
"""

from collections.abc import Iterable, Sequence

from clevr_implicit_builder.scenes.rows import DatasetRow
from clevr_implicit_builder.scenes.vocabulary import ATTRIBUTES
from tie_models.runs import TrainingRun
from vl_common.files.folders import write_atomic
from vl_common.files.formats import Format, fields
from vl_common.files.kinds import SCENES_FILE
from vl_common.seeds import derive_seed

SCENES = Format("TIE training scenes", 1, record=fields(scenes=str))


def _key(row: DatasetRow) -> str:
    """Hash a row's scene: a rendered one by its objects and their places, and a photograph by its boxes."""
    scene = [
        [thing.get(name) for name in (*ATTRIBUTES, "position")] if "position" in thing else thing["bbox"]
        for thing in row["objects"] or ()
    ]
    return f"{derive_seed(scene):016x}"[-10:]


def record_scenes(run: TrainingRun, rows: Iterable[DatasetRow]) -> None:
    """Store a hash of each training scene in the run."""
    write_atomic(run.folder / SCENES_FILE, SCENES.dumps({"scenes": " ".join(sorted(set(map(_key, rows))))}))


def rows_trained_on(run: TrainingRun, rows: Sequence[DatasetRow]) -> int | None:
    """Count the `rows` that are on the run's training scenes, or return None when it has no record of those."""
    if not (path := run.folder / SCENES_FILE).is_file():
        return None
    known = set(SCENES.read(path)["scenes"].split())
    return sum(_key(row) in known for row in rows)
