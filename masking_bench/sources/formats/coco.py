"""COCO's captions and instances, also as Roboflow and CVAT export them."""

from pathlib import Path

from masking_bench.records import Annotations, storable
from masking_bench.sources.columns import texts
from masking_bench.sources.formats.entries import AnnotationFormat, Contents, Entry
from masking_bench.sources.listing import Selection
from vl_common.files.coco import looks_like_coco, read_coco
from vl_common.files.coco_images import is_another_task


def _read(path: Path, selection: Selection) -> Contents:
    coco = read_coco(path)
    labelled = tuple(dict.fromkeys(storable(each.name) for each in coco.categories)) if coco.has_objects else ()
    entries = []
    for image in coco.images:
        objects = image.objects
        found = Annotations(
            references=texts(image.captions),
            license=storable(image.license),
            source_url=storable(image.source_url),
            boxes=[item.box for item in objects],
            categories=[storable(item.category.name) for item in objects],
            # Polygons stay compact until their image is chosen.
            outlines=[item.outline if isinstance(item.segmentation, dict) else item.segmentation for item in objects],
            source_categories=labelled,
        )
        frame = (image.width, image.height) if image.width and image.height else None
        entries.append(Entry(image.file_name, found, frame=frame))
    return Contents(entries)


COCO = AnnotationFormat("COCO", lambda path: looks_like_coco(path) and not is_another_task(path), _read)
