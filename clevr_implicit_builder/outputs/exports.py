"""Writes a dataset in the forms that other tools read. A new form is a function here and an entry in `EXPORTERS`."""

import json
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import datasets
from datasets import Features, Image, List, Value

from clevr_implicit_builder.expressions.annotation import Row
from clevr_implicit_builder.expressions.descriptions import row_text
from clevr_implicit_builder.scenes.schema import Schema
from clevr_implicit_builder.storage.dataset import StoredImages, annotations, load_splits, read_manifest, read_schema
from hub_cards.outputs.cards import render_card, write_card
from hub_cards.storage.data_configs import config_entries
from hub_cards.storage.dataset_folder import write_shards
from hub_cards.storage.integrity import damaged_files
from vl_common.console import track, warn
from vl_common.errors import UserError, writing_to
from vl_common.files.folders import StagedFolder, check_destination, staged_folder, write_atomic
from vl_common.files.formats import Format
from vl_common.files.json_lines import write_json_lines
from vl_common.files.kinds import DATASET
from vl_common.images import image_size, without_metadata
from vl_common.outputs.pages import fill_template
from vl_common.replies import BoxFormat
from vl_common.replies.questions import MAY_DECLINE, QUESTION, question

EXPORT = Format("CLEVR-Implicit export", 1)
IMAGES = "images"
_JPEG_START = b"\xff\xd8"


@dataclass(frozen=True)
class ExportJob:
    """A config's rows, and the options that say how to write them."""

    splits: datasets.DatasetDict
    schema: Schema
    config: str
    text: str
    box_format: BoxFormat
    reasoning: bool

    @property
    def columns(self) -> list[str]:
        return next(iter(self.splits.values())).column_names

    @property
    def has_boxes(self) -> bool:
        """Say whether the rows have true boxes. Those of `unanswerable` have a `status` instead."""
        return "bbox" in self.columns

    def rows(self, split: str) -> Iterator[Row]:
        """Yield each row with its `text`, and its image's `encoded` bytes, `width` and `height`."""
        dataset = self.splits[split]
        images = StoredImages(dataset)
        for index, row in enumerate(track(annotations(dataset), f"Exporting {split}", len(dataset))):
            encoded = without_metadata(images.encoded(index), name=f"the image {row['image_id']}")
            width, height = image_size(encoded, name=f"the image {row['image_id']}")
            text = row_text(row, self.text, self.schema)
            yield {**row, "text": text, "encoded": encoded, "width": width, "height": height}

    def rows_with_files(self, split: str, folder: Path) -> Iterator[Row]:
        """Yield the `rows`, each with the `file_name` of its image, which is written once under `folder/images`."""
        for row in self.rows(split):
            if re.search(r"[/\\:]", row["image_id"]):
                raise UserError(f"the image_id {row['image_id']!r} cannot be a file name")
            name = row["image_id"] + (".jpg" if row["encoded"].startswith(_JPEG_START) else ".png")
            if not (path := folder / IMAGES / name).exists():
                write_atomic(path, row["encoded"])
            elif path.read_bytes() != row["encoded"]:
                raise UserError(f"two different images would both be written as {name}")
            yield {**row, "file_name": name}


def _write_coco(job: ExportJob, stage: StagedFolder) -> None:
    """Write COCO-style JSON with an `images` entry for each expression, as MDETR's CLEVR-Ref+ loader reads it."""
    folder = stage.result
    for split in map(str, job.splits):
        content = _coco(job.rows_with_files(split, folder))
        mdetr_name = "val" if split == "validation" else split
        for name in {split, mdetr_name}:
            write_atomic(folder / f"{name}.json", json.dumps(content))
        for file_name in {image["file_name"] for image in content["images"]}:
            _link(folder / IMAGES / file_name, folder / mdetr_name / file_name)


def _link(image: Path, second_name: Path) -> None:
    """Make a hard link, which takes no space and, unlike a symbolic one, survives any way of copying the folder."""
    second_name.parent.mkdir(exist_ok=True)
    try:
        second_name.hardlink_to(image)
    except OSError:  # the file system has none
        shutil.copyfile(image, second_name)


def _coco(rows: Iterable[Row]) -> dict[str, Any]:
    images, boxes = [], []
    for number, row in enumerate(rows):
        spans = [[0, len(row["text"])]]
        image = {
            **{name: row[name] for name in ("file_name", "width", "height")},
            "id": number,
            "original_id": row["id"],
            "caption": row["text"],
            "dataset_name": "clevr-implicit",
            "tokens_negative": spans,
        }
        if "bbox" not in row:
            images.append({**image, "status": row["status"]})
            continue
        images.append(image)
        boxes.append(
            {
                "id": number + 1,  # pycocotools reads a match with annotation 0 as no match
                "image_id": number,
                "category_id": 1,
                "bbox": row["bbox"],
                "area": row["bbox"][2] * row["bbox"][3],
                "iscrowd": 0,
                "tokens_positive": spans,
                "isfinal": 1,  # the referent, as opposed to an object that the text only mentions
            }
        )
    categories = [{"id": 1, "name": "object", "supercategory": "object"}]
    info = EXPORT.stamp({"description": "CLEVR-Implicit"})
    return {"info": info, "licenses": [], "images": images, "annotations": boxes, "categories": categories}


def _write_lmms_tasks(job: ExportJob, stage: StagedFolder) -> None:
    """Write a task for lmms-eval for each split, with a copy of the project's reader of replies."""
    folder = stage.result
    kept = ("id", "file_name", "width", "height", "kind", "bbox" if job.has_boxes else "status", "text")
    for split in map(str, job.splits):
        lines = ({name: row[name] for name in kept} for row in job.rows_with_files(split, folder))
        write_json_lines(folder / f"{split}.jsonl", lines)
        task = "_".join(["clevr_implicit", *([] if job.config == "default" else [job.config]), split])
        context = {"task": task, "split": split, "has_boxes": job.has_boxes}
        write_atomic(folder / f"{task}.yaml", fill_template("clevr_implicit_builder", "lmms_task.yaml.j2", context))
    code = resources.files("clevr_implicit_builder").joinpath("templates", "lmms_task.py").read_text("utf-8")
    code = code.replace('BOX_FORMAT = "xyxy-1"', f'BOX_FORMAT = "{job.box_format}"')
    write_atomic(folder / "clevr_implicit_task.py", code)
    _copy_reader(folder / "clevr_implicit_reader")


def _copy_reader(package: Path) -> None:
    """Copy the reader of replies. lmms-eval pins its own libraries, so this project may not install beside it."""
    common = resources.files("vl_common")
    replies = [f"replies/{file.name}" for file in (common / "replies").iterdir() if file.name.endswith(".py")]
    write_atomic(package / "__init__.py", '"""clevr-implicit\'s reader of replies, as it was at the export."""\n')
    for name in ("boxes.py", "errors.py", *replies):
        write_atomic(package / name, common.joinpath(name).read_bytes())


_TEXT, _SIDE = Value("string"), Value("int32")
_MESSAGES = List({"role": _TEXT, "content": _TEXT})
CHAT_FEATURES = Features(
    {
        "id": _TEXT,
        "image_id": _TEXT,
        "images": List(Image()),
        "prompt": _MESSAGES,
        "completion": _MESSAGES,
        "kind": _TEXT,
        # What `tie_models.box_reward` reads.
        "bbox": List(Value("float64")),
        "box_format": _TEXT,
        "width": _SIDE,
        "height": _SIDE,
    }
)


def _conversation(row: Row, job: ExportJob) -> Row:
    size = row["width"], row["height"]
    if job.has_boxes:
        template, answer = QUESTION, str(job.box_format.from_pixels(row["bbox"], size))
    else:
        template, answer = QUESTION + MAY_DECLINE, row["status"]
    if job.reasoning:
        answer = f"<think>\n{row['explicit']}\n</think>\n\n{answer}"
    return {
        **{name: row.get(name) for name in ("id", "image_id", "kind", "bbox", "width", "height")},
        "images": [{"bytes": row["encoded"], "path": None}],
        "prompt": [{"role": "user", "content": question(row["text"], job.box_format, size, template)}],
        "completion": [{"role": "assistant", "content": answer}],
        "box_format": str(job.box_format),
    }


class _Conversations(datasets.GeneratorBasedBuilder):
    DEFAULT_WRITER_BATCH_SIZE = 100  # rows in a row group, which is written and read whole

    def __init__(self, job: ExportJob, cache_dir: Path) -> None:
        self._job = job
        super().__init__(cache_dir=str(cache_dir), dataset_name="conversations")

    def _info(self) -> datasets.DatasetInfo:
        return datasets.DatasetInfo(features=CHAT_FEATURES)

    def _split_generators(self, dl_manager: Any) -> list[datasets.SplitGenerator]:
        return [datasets.SplitGenerator(split, gen_kwargs={"part": str(split)}) for split in self._job.splits]

    def _generate_examples(self, part: str) -> Iterator[tuple[int, Row]]:
        return enumerate(_conversation(row, self._job) for row in self._job.rows(part))


def _write_chats(job: ExportJob, stage: StagedFolder) -> None:
    """Write a folder for `load_dataset` whose rows are conversations about an image, as trl's trainers take them."""
    files = write_shards(_Conversations(job, stage.work / "cache"), stage.result)
    metadata = {
        "pretty_name": "CLEVR-Implicit as conversations",
        "task_categories": ["image-text-to-text"],
        "tags": ["referring-expression-comprehension", "trl"],
        "configs": config_entries(stage.result, {"default": files}),
    }
    rows = {split: len(dataset) for split, dataset in job.splits.items()}
    write_card(stage.result, render_card("chat_export.md.j2", metadata, job=job, rows=rows, **stage.manifest))


EXPORTERS: dict[str, tuple[Callable[[ExportJob, StagedFolder], None], tuple[str, ...]]] = {
    "coco": (_write_coco, ()),
    "lmms-eval": (_write_lmms_tasks, ("box_format",)),
    "chat": (_write_chats, ("box_format", "reasoning")),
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
        format: `coco` for pycocotools and MDETR, `lmms-eval` for its tasks, or `chat` for trl.
        text: What a model is asked to find: the `implicit` expression, or the `explicit`, `named` or `plain` text.
        box_format: The convention that the prompts of `chat` and `lmms-eval` ask for; `xyxy-1` by default.
        reasoning: In `chat`, put the explicit text before the box, as the model's thinking.

    Example:
        >>> export_dataset("clevr-implicit", "chats", "chat", reasoning=True)
        PosixPath('chats')
    """
    _check_options(format, text, box_format, reasoning)
    (write, arguments), out, convention = EXPORTERS[format], Path(out), BoxFormat.named(box_format or "xyxy-1")
    check_destination(out, EXPORT, overwrite)
    manifest = read_manifest(data)
    for problem in damaged_files(Path(data), DATASET) if manifest else ():
        warn(problem)
    job = ExportJob(load_splits(data, config), read_schema(data), config, text, convention, reasoning)
    for needed in ("image", "explicit" if reasoning else "expression"):
        if needed not in job.columns:
            raise UserError(f"the {config} config has no '{needed}' column to export")
    row_text(next(annotations(next(iter(job.splits.values())))), text, job.schema)  # refuses a text that it lacks
    settings = {"format": format, "config": config, "text": text, "fingerprint": (manifest or {}).get("fingerprint")}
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
