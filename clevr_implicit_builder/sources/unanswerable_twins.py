"""Changes one value of one object in a rendered scene, so that a row's sentence no longer has a referent."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product

from clevr_implicit_builder.expressions.annotation import Annotated, object_records
from clevr_implicit_builder.expressions.unanswerable import NO_MATCH, STATUSES, fitting_pairs, unanswerable_row
from clevr_implicit_builder.render import Rendering
from clevr_implicit_builder.scenes.rows import DatasetRow
from clevr_implicit_builder.scenes.scene import HALF_EXTENT, SceneObject
from clevr_implicit_builder.scenes.vocabulary import VALUES
from clevr_implicit_builder.sources.sampling import MIN_PIXELS, Drawn, is_free
from vl_common.seeds import Stream


def changes_to(
    status: str, objects: Sequence[SceneObject], kind: str, attributes: Sequence[str], stream: Stream
) -> Iterator[tuple[int, SceneObject]]:
    """Yield, in a random order, each change of one value that leaves no pair, or several, as `status` asks.

    A change is an index in `objects`, and the object that takes its place.
    """
    for index, name in stream.shuffled(product(range(len(objects)), attributes)):
        for value in stream.shuffled(value for value in VALUES[name] if value != objects[index][name]):
            changed = [*objects[:index], objects[index].changed(name, value), *objects[index + 1 :]]
            pairs = len(fitting_pairs(changed, range(len(changed)), kind, attributes))
            if pairs != 1 and (pairs == 0) == (status == NO_MATCH):
                yield index, changed[index]


def unanswerable_twin(row: DatasetRow, picture: Rendering, status: str, image_id: str, stream: Stream) -> Drawn | None:
    """Draw a row's scene with one value changed, so that its sentence has this status. None if no change does that."""
    scene = picture.scene
    for index, thing in changes_to(status, scene.objects, row["kind"], row["attributes"], stream):
        position = (*thing.position[:2], HALF_EXTENT[thing.size])
        before, after = scene.objects[:index], scene.objects[index + 1 :]
        if not is_free(*position, [other.position for other in (*before, *after)]):
            continue  # it grew too near to another object
        changed = Rendering(replace(scene, objects=(*before, replace(thing, position=position), *after)))
        objects = object_records(changed.scene.objects, changed.boxes)
        if min(changed.areas) >= MIN_PIXELS and (twin := unanswerable_row(row, objects, scene.width)):
            return Drawn(Annotated(image_id, objects, [{"id": f"{image_id}-0", **twin}]), changed)
    return None


def unanswerable_twins(scenes: Iterable[Drawn], seed: int) -> Iterator[Drawn]:
    """Yield a twin with no referent for each row of these scenes. A coin decides its status, where both can be had."""
    for annotated, picture in scenes:
        for row in annotated.expressions:
            stream = Stream("unanswerable", seed, row["id"])
            for status in stream.shuffled(STATUSES):
                if twin := unanswerable_twin(row, picture, status, f"{row['id']}-twin", stream):
                    yield twin
                    break
