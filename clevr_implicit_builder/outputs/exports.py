"""Writes a dataset in the forms that other tools read. A new form is a file here and an entry in `EXPORTERS`."""

import shutil
from collections.abc import Callable
from pathlib import Path

from clevr_implicit_builder.expressions.descriptions import row_text
from clevr_implicit_builder.outputs.chat_export import write_chats
from clevr_implicit_builder.outputs.coco_export import write_coco
from clevr_implicit_builder.outputs.export_job import EXPORT, ExportJob
from clevr_implicit_builder.outputs.lmms_export import write_lmms_tasks
from clevr_implicit_builder.storage.dataset import annotations, load_splits, read_manifest, read_schema
from hub_cards.storage.integrity import damaged_files
from vl_common.console import warn
from vl_common.errors import UserError, writing_to
from vl_common.files.folders import StagedFolder, check_destination, staged_folder
from vl_common.files.kinds import DATASET
from vl_common.replies import named_format

EXPORTERS: dict[str, tuple[Callable[[ExportJob, StagedFolder], None], tuple[str, ...]]] = {
    "coco": (write_coco, ()),
    "lmms-eval": (write_lmms_tasks, ("box_format",)),
    "chat": (write_chats, ("box_format", "reasoning")),
}
"""Each format's writer, and the optional arguments that it takes."""


def _check_options(format: str, text: str, box_format: str | None, reasoning: bool) -> None:
    if format not in EXPORTERS:
        raise UserError(f"`format` must be {' or '.join(EXPORTERS)}, not {format!r}")
    for argument, given in (("box_format", box_format), ("reasoning", reasoning)):
        takers = [name for name, (_, arguments) in EXPORTERS.items() if argument in arguments]
        if given and format not in takers:
            raise UserError(f"`{argument}` needs `format` {' or '.join(takers)}")
    if reasoning and text != "implicit":
        raise UserError("`reasoning` needs `text='implicit'`: any other prompt would already name the values")


def export_dataset(
    data: str | Path,
    out: str | Path,
    format: str,
    *,
    config: str = "default",
    text: str = "implicit",
    overwrite: bool = False,
    box_format: str | None = None,
    reasoning: bool = False,
) -> Path:
    """Write every split of a config, with its images, to the folder `out`.

    Args:
        data: A dataset's folder, or its name on the Hub.
        out: The folder to write.
        config: Any config that has images and expressions.
        overwrite: Replace an earlier export, once the new one is whole.
        format: `coco` for pycocotools and MDETR, `lmms-eval` for its tasks, or `chat` for trl.
        text: What a model is asked to find: the `implicit` expression, or the `explicit`, `named` or `plain` text.
        box_format: The format of boxes or of points that `chat` and `lmms-eval` ask for; `xyxy-1` by default.
        reasoning: In `chat`, put the explicit text and the pair before the answer, as the model's thinking.

    Returns:
        The folder `out`.

    Example:
        >>> export_dataset("clevr-implicit", "chats", "chat", reasoning=True)
        PosixPath('chats')
    """
    _check_options(format, text, box_format, reasoning)
    write, arguments = EXPORTERS[format]
    out, convention = Path(out), named_format(box_format or "xyxy-1")
    check_destination(out, EXPORT, overwrite)
    manifest = read_manifest(data)
    for problem in damaged_files(Path(data), DATASET) if manifest else ():
        warn(problem)
    job = ExportJob(load_splits(data, config), read_schema(data), config, text, convention, reasoning, data=data)
    for needed in ("image", "explicit" if reasoning and job.has_boxes else "expression"):
        if needed not in job.columns:
            raise UserError(f"the {config} config has no '{needed}' column to export")
    row_text(next(annotations(next(iter(job.splits.values())))), text, job.schema)  # refuses a text that it lacks
    fingerprint = manifest.get("fingerprint") if manifest else None
    settings: dict[str, object] = {"format": format, "config": config, "text": text, "fingerprint": fingerprint}
    if arguments:
        settings.update(box_format=str(convention), reasoning=reasoning)
    with staged_folder(out, EXPORT, settings, overwrite) as stage:
        try:
            with writing_to(out):
                write(job, stage)
        except UserError:  # An export starts afresh each time, so half of one would only keep a full disk full.
            shutil.rmtree(stage.result, ignore_errors=True)
            raise
    return out
