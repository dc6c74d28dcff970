"""Exports a dataset as conversations, for trl's trainers."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import datasets

from clevr_implicit_builder.outputs.chat_examples import CHAT_FEATURES, ChatExample, ChatStyle, chat_example
from clevr_implicit_builder.outputs.export_job import ExportJob
from hub_cards.outputs.cards import render_card, write_card
from hub_cards.storage.data_configs import config_entries
from hub_cards.storage.dataset_folder import write_shards
from vl_common.files.folders import StagedFolder


def _style(job: ExportJob) -> ChatStyle:
    """Return the style of chat examples that an export's options ask for."""
    return ChatStyle(
        reasoning="tie" if job.reasoning else "none",
        box_format=str(job.box_format),
        may_decline=not job.has_boxes,
        text=job.text,
    )


class _Conversations(datasets.GeneratorBasedBuilder):
    """The builder through which `datasets` writes a job's rows as Parquet files."""

    DEFAULT_WRITER_BATCH_SIZE = 100
    """The number of rows in a row group, which is written and read whole."""

    def __init__(self, job: ExportJob, cache_dir: Path) -> None:
        self._job = job
        super().__init__(cache_dir=str(cache_dir), dataset_name="conversations")

    def _info(self) -> datasets.DatasetInfo:
        return datasets.DatasetInfo(features=CHAT_FEATURES)

    def _split_generators(self, dl_manager: Any) -> list[datasets.SplitGenerator]:
        return [datasets.SplitGenerator(split, gen_kwargs={"part": str(split)}) for split in self._job.splits]

    def _generate_examples(self, part: str) -> Iterator[tuple[int, ChatExample]]:
        style = _style(self._job)
        for number, row in enumerate(self._job.rows(part)):
            yield number, chat_example({**row, "image": {"bytes": row["encoded"]}}, style, self._job.schema)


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
