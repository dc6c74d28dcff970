"""Exports a dataset as tasks for lmms-eval."""

from importlib import resources
from pathlib import Path

from clevr_implicit_builder.outputs.export_job import ExportJob
from vl_common.files.folders import StagedFolder, write_atomic
from vl_common.files.json_lines import write_json_lines
from vl_common.outputs.pages import fill_template
from vl_common.replies import PointFormat


def write_lmms_tasks(job: ExportJob, stage: StagedFolder) -> None:
    """Write a task for lmms-eval for each split, with a copy of the project's reader of replies."""
    folder = stage.result
    kept = ("id", "file_name", "width", "height", "kind", "bbox" if job.has_boxes else "status", "text")
    for split in map(str, job.splits):
        lines = ({name: row.get(name) for name in kept} for row in job.rows_with_files(split, folder))
        write_json_lines(folder / f"{split}.jsonl", lines)
        task = "_".join(["clevr_implicit", *([] if job.config == "default" else [job.config]), split])
        context = {"task": task, "split": split, "has_boxes": job.has_boxes, "metrics": _metrics(job)}
        write_atomic(folder / f"{task}.yaml", fill_template("clevr_implicit_builder", "lmms_task.yaml.j2", context))
    code = resources.files("clevr_implicit_builder").joinpath("templates", "lmms_task.py").read_text("utf-8")
    code = code.replace('BOX_FORMAT = "xyxy-1"', f'BOX_FORMAT = "{job.box_format}"')
    write_atomic(folder / "clevr_implicit_task.py", code)
    _copy_reader(folder / "clevr_implicit_reader")


def _metrics(job: ExportJob) -> list[str]:
    """List the task's measures for which more is better. A point has no IoU."""
    if not job.has_boxes:
        return ["declined"]
    return ["accuracy"] if isinstance(job.box_format, PointFormat) else ["accuracy", "mean_iou"]


def _copy_reader(package: Path) -> None:
    """Copy the reader of replies. lmms-eval pins its own libraries, so this project may not install beside it."""
    common = resources.files("vl_common")
    replies = [f"replies/{file.name}" for file in (common / "replies").iterdir() if file.name.endswith(".py")]
    write_atomic(package / "__init__.py", '"""clevr-implicit\'s reader of replies, as it was at the export."""\n')
    for name in ("boxes.py", "errors.py", *replies):
        write_atomic(package / name, common.joinpath(name).read_bytes())
