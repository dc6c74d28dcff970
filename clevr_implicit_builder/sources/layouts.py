"""Tells the two kinds of `source` apart: CLEVR's scene files, and labelled photographs."""

from pathlib import Path

from clevr_implicit_builder.sources.clevr_scenes import is_clevr
from clevr_implicit_builder.sources.importer import prepare_scenes
from clevr_implicit_builder.sources.photographs.importer import prepare_photographs
from clevr_implicit_builder.sources.plans import Prepared, Request
from vl_common.errors import UserError
from vl_common.labels import read_labelled_folder
from vl_common.labels.walk import visible_files


def prepare_source(source: Path, request: Request) -> Prepared:
    """Read a source with the importer for its kind, or say why neither can read it."""
    if not source.exists() or is_clevr(source):
        return prepare_scenes(source, request)
    folder = read_labelled_folder(source)
    if folder.absent or any(image.labels is not None or image.fault for image in folder.images):
        return prepare_photographs(folder, request)
    files = visible_files(source) if source.is_dir() else [source]
    names = (path.relative_to(source.parent).as_posix().lower() for path in files)
    if not folder.other_formats and any("scene" in name and name.endswith(".json") for name in names):
        return prepare_scenes(source, request)  # which says what is amiss with them
    found = f", but {' and '.join(folder.other_formats)}, which is not read" if folder.other_formats else ""
    raise UserError(
        f"{source} holds no scene file of CLEVR's, and no boxes from COCO, YOLO, Pascal VOC, CVAT, LabelMe or a table"
        f"{found}. The warnings above name any file that was passed over."
    )
