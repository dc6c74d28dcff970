"""An endless dataset, whose scenes are rendered in memory as they are read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from operator import index as whole_number
from typing import Any

import datasets
import numpy as np
from datasets.iterable_dataset import _BaseExamplesIterable
from PIL import Image

from clevr_implicit_builder.expressions.annotation import expression_row, referents
from clevr_implicit_builder.expressions.comparisons import unique_comparisons
from clevr_implicit_builder.expressions.descriptions import object_text
from clevr_implicit_builder.expressions.kinds import PAPER_KINDS
from clevr_implicit_builder.expressions.recipe import Recipe
from clevr_implicit_builder.scenes.rows import DatasetRow, ObjectRecord
from clevr_implicit_builder.sources.endless import EndlessScenes
from clevr_implicit_builder.sources.sampling import Drawn
from clevr_implicit_builder.storage.configs import stream_features
from vl_common.errors import UserError
from vl_common.seeds import Stream

SHARDS = 2**9 * 3**2 * 5 * 7
"""The number of shards that a stream reports. It can be split any number of ways, but `datasets` and `accelerate` ask
it to only when their number of processes divides this one."""


@dataclass(frozen=True)
class StreamedScene:
    """One image of a stream, with everything that can be asked about it."""

    image_id: str
    image: Image.Image
    objects: list[ObjectRecord]
    rows: list[DatasetRow]
    """The stream's own row, and then one for each other comparison and side that the stream's options allow."""

    def plain_text(self, index: int) -> str | None:
        """Ask for one of `objects` by its values, as in "The small red rubber cube". See `object_text`."""
        return object_text(self.objects, index, self.image.width)


@dataclass(frozen=True)
class _RowMaker:
    """Turns a stream's scenes into rows with the columns `features`."""

    scenes: EndlessScenes
    features: datasets.Features

    def rows(self, scene: Drawn, more: Sequence[DatasetRow] = ()) -> list[DatasetRow]:
        """Shade a scene, and make its own row and `more`. They share one image."""
        annotated = scene.with_masks() if "segmentation" in self.features else scene.annotated
        annotated = replace(annotated, expressions=[*annotated.expressions, *more])
        defaults = {"image": Image.fromarray(scene.picture.pixels()), "status": "ok", "pairs": 1}
        rows: list[Any] = [
            {name: row.get(name, defaults.get(name)) for name in self.features}
            for row in annotated.rows(with_masks=bool(annotated.masks))
        ]
        return rows

    def other_rows(self, scene: Drawn) -> Iterator[DatasetRow]:
        """Make a row for each comparison and clear side of a scene, apart from the stream's own."""
        (own,), recipe = scene.annotated.expressions, self.scenes.recipe
        objects, boxes, width = scene.picture.scene.objects, scene.picture.boxes, scene.picture.scene.width
        stream, number = Stream("other rows", own["id"]), 0
        for comparison in unique_comparisons(objects, kinds=recipe.kinds or PAPER_KINDS):
            is_own = (comparison.kind, set(comparison.attributes)) == (own["kind"], set(own["attributes"]))
            for side, pair in referents(objects, boxes, comparison.pair, width).items():
                if recipe.allows(comparison.attributes) and not (is_own and side == own["side"]):
                    ordered = replace(comparison, pair=pair, attributes=tuple(stream.shuffled(comparison.attributes)))
                    number += 1
                    yield {
                        "id": f"{scene.annotated.image_id}-{number}",
                        **expression_row(objects, boxes, ordered, side),
                    }


class _Rows(_BaseExamplesIterable):
    """The rows from number `start` on, of every `step`-th unit from the `offset`-th.

    The public `IterableDataset.from_generator` cannot serve here: it would encode and decode each image, and to resume
    it would render every row that it skips.
    """

    sleep_on_threads_shutdown = False

    def __init__(self, maker: _RowMaker, start: int = 0, offset: int = 0, step: int = 1) -> None:
        super().__init__()
        self.maker, self.start, self._offset, self._step = maker, start, offset, step

    @property
    def is_typed(self) -> bool:
        return True

    @property
    def features(self) -> datasets.Features:
        return self.maker.features

    @property
    def num_shards(self) -> int:
        return SHARDS

    def _init_state_dict(self) -> dict[str, int | str]:
        self._state_dict: Any = {"next_row": self.start, "type": "clevr-implicit stream"}
        return self._state_dict

    def __iter__(self) -> Iterator[tuple[int, DatasetRow]]:
        state, size = self._state_dict or {"next_row": self.start}, self.maker.scenes.rows_per_unit
        first = state["next_row"]
        unit = first // size + (self._offset - first // size) % self._step
        while True:
            for number, scene in enumerate(self.maker.scenes.unit(unit), unit * size):
                if number >= first:
                    (row,) = self.maker.rows(scene)
                    state["next_row"] = number + 1
                    yield number, row
            unit += self._step

    def shard_data_sources(self, num_shards: int, index: int, contiguous: bool = True) -> "_Rows":
        return _Rows(self.maker, self.start, self._offset + index * self._step, self._step * num_shards)

    def shuffle_data_sources(self, generator: np.random.Generator) -> "_Rows":
        return self  # the rows are in a random order already

    def reshard_data_sources(self) -> "_Rows":
        return self


class SceneStream(datasets.IterableDataset):
    """What `stream` returns: an `IterableDataset` that can also jump to any row."""

    def __init__(self, rows: _Rows) -> None:
        super().__init__(rows, info=datasets.DatasetInfo(features=rows.features), split=datasets.Split.TRAIN)
        self._maker, self._start = rows.maker, rows.start

    def skip(self, n: int) -> "SceneStream":
        """Leave out the first `n` rows, without rendering them."""
        return SceneStream(_Rows(self._maker, self._start + _count(n, "n")))

    def scene(self, number: int) -> StreamedScene:
        """Render the scene of the row with this number, counted from 0, with all of its rows.

        Example:
            >>> scene = stream(objects="3-6").scene(7)
            >>> questions = [(row["expression"], row["bbox"]) for row in scene.rows]
            >>> questions.append((scene.plain_text(0), scene.objects[0]["bbox"]))
        """
        unit, place = divmod(self._start + _count(number, "number"), self._maker.scenes.rows_per_unit)
        scene = self._maker.scenes.unit(unit)[place]
        rows = self._maker.rows(scene, list(self._maker.other_rows(scene)))
        return StreamedScene(rows[0]["image_id"], rows[0]["image"], rows[0]["objects"], rows)


def _count(value: int, name: str) -> int:
    if value < 0:
        raise UserError(f"`{name}` must be 0 or more, not {value}")
    return whole_number(value)


def stream(
    seed: int = 0,
    objects: int | str | Sequence[int] | None = None,
    compare: str | Sequence[str] | None = None,
    hold_out: str | Sequence[str] | None = None,
    twins: bool = False,
    unanswerable: float = 0.0,
    segmentation: bool = False,
    kinds: str | Sequence[str] | None = None,
) -> SceneStream:
    """Make an endless `datasets.IterableDataset` of fresh scenes, with the dataset's columns and one row for each.

    A row depends only on these arguments and its number, and no build has its scene. A request that no scene can meet
    raises `UserError` here, before any row is read.

    Args:
        seed: Chooses the scenes.
        objects: The number of objects in a scene, or a range such as "4-8"; 3 to 10 by default.
        compare: The only attributes that rows may compare, such as "color,shape".
        hold_out: Combinations such as "color+shape", which no row compares, as in a build's training split.
        twins: Whether rows come in adjacent pairs that have one sentence and different answers. It adds `twin`.
        unanswerable: The share of rows with no referent, up to 0.5. Each is beside an answerable twin, and has None as
            its `bbox`. It adds the columns `twin`, `status` and `pairs`.
        segmentation: Whether the row and each of its `objects` have a `segmentation`, as COCO's run lengths.
        kinds: The only kinds of comparison that rows may have; `same` and `different` by default.

    Returns:
        The dataset. Its `scene` method gives any row's image with every question about it.

    Example:
        >>> row = next(iter(stream(objects="3-6", compare="color,shape")))
        >>> row["image"].size, len(row["bbox"])
        ((480, 320), 4)
    """
    scenes = EndlessScenes(seed, Recipe.parse(objects, compare, hold_out, kinds), bool(twins), unanswerable)
    return SceneStream(_Rows(_RowMaker(scenes, stream_features(twins, unanswerable > 0, segmentation))))
