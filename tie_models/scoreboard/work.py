"""The record of everything that decides a scored model's answers. It tells whether two commands do the same work."""

from collections.abc import Mapping, Sequence
from typing import TypedDict

from tie_models.scoreboard.interface import ModelDescription, OpenedModel, ReferringSet, RowsDescription
from tie_models.scoreboard.measures.records import Protocol, Rewriter, ScoredRow
from vl_common.seeds import derive_seed


class Work(RowsDescription, ModelDescription):
    """The record of one scoring, which is taken before anything is asked. A folder's manifest keeps it."""

    rows_digest: str
    """A hash of the very rows that are scored, since not every dataset has a fingerprint."""
    name: str
    model: str
    kind: str
    protocol: Protocol
    texts: list[str]
    box_format: str | None
    tie: Rewriter | None
    stage: str | None
    """The one grounder of a training run whose answers are kept, in a diagnosis."""


class StoredAnswer(TypedDict):
    """The part of an answer that only `overwrite` may change."""

    text: str | None
    reply: str | None
    place: list[float] | None


def work_of(
    model: OpenedModel, opened: ReferringSet, texts: Sequence[str], name: str | None, stage: str | None = None
) -> Work:
    """Return the record of putting these rows to this model, in these wordings."""
    digest = derive_seed(*((row.id, row.image_id, row.expression, row.label.bbox) for row in opened.rows))
    return Work(
        **opened.description,
        **model.describe([]),
        rows_digest=f"{digest:016x}",
        name=name or model.name,
        model=model.name,
        kind=model.kind,
        protocol=model.protocol,
        texts=list(texts),
        box_format=str(model.declared_format) if model.declared_format else None,
        tie=model.tie_writer.described if model.tie_writer and "tie" in texts else None,
        stage=stage,
    )


def answers_by_row(rows: Mapping[str, Sequence[ScoredRow]]) -> dict[str, StoredAnswer]:
    """Return the answers to each wording's rows, under names that a message can show. Failed requests are left out."""
    return {
        f"the row {row.id} ({text} text)": StoredAnswer(text=row.text, reply=row.reply, place=row.bbox or row.point)
        for text, own in rows.items()
        for row in own
        if not row.failed
    }
