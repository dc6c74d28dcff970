"""Exports a dataset as conversations, for trl's trainers."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import datasets
from datasets import Features, Image, List, Value

from clevr_implicit_builder.expressions.annotation import Row
from clevr_implicit_builder.outputs.export_job import ExportJob
from hub_cards.outputs.cards import render_card, write_card
from hub_cards.storage.data_configs import config_entries
from hub_cards.storage.dataset_folder import write_shards
from vl_common.files.folders import StagedFolder
from vl_common.replies.questions import MAY_DECLINE, QUESTION, question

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


def write_chats(job: ExportJob, stage: StagedFolder) -> None:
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
