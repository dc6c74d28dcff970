"""Finds the image of each row of a referring set: its id, its size and its pixels."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from PIL import Image

from vl_common.errors import UserError
from vl_common.files.cells import is_empty, parsed, read_number
from vl_common.images import image_size, load_image
from vl_common.referring.columns import SIDE_COLUMNS, SIZE_COLUMNS
from vl_common.referring.tables import StoredTable, id_text, without_folders
from vl_common.replies.box_formats import NO_SIZE

_SUFFIXES = ("", ".jpg", ".png", ".jpeg")
"""The endings that are tried for a name in the folder of images, since an `image_id` usually has none."""

_Source = Callable[[], bytes] | Path | None
"""Where the pixels are: in the table, whose function gives them encoded; in a file; or nowhere."""


class Picture(NamedTuple):
    """The image that some rows are about."""

    id: str
    """A name that is safe to publish. It never holds the folders of an absolute path."""
    size: tuple[int, int]
    """The width and the height, or `NO_SIZE` if the table does not give them and the image is not at hand."""
    load: Callable[[], Image.Image]


def path_in(cell: Any) -> str | None:
    """Return the path that a cell holds, with forward slashes. It may stand alone, in a list or under `path`."""
    if isinstance(cell, list) and len(cell) == 1:
        cell = cell[0]
    if isinstance(cell, Mapping):
        cell = cell.get("path")
    return None if is_empty(cell) or callable(cell) else id_text(cell).replace("\\", "/")


def _find_file(path: str, beside_table: Path, images: Path | None) -> Path:
    """Return the file that a path names.

    In the user's folder of images, the longest end of the path that names a file is taken, since a table often keeps
    the paths of another computer.
    """
    if images is None:
        in_subfolder = beside_table / "images" / path
        return in_subfolder if _is_file(in_subfolder) else beside_table / path
    parts = PurePosixPath(path.lstrip("/")).parts
    files = (images / ("/".join(parts[start:]) + suffix) for start in range(len(parts)) for suffix in _SUFFIXES)
    return next(filter(_is_file, files), images / PurePosixPath(path).name)


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # such as a name that is too long, or another user's folder
        return False


def _find_files(paths: Iterable[str], table: StoredTable, images: str | Path | None) -> dict[str, Path]:
    """Return the file of each path, and refuse a folder of images in which two paths would lead to one file."""
    if images is not None and not Path(images).is_dir():
        raise UserError(f"`images`: {images} is not a folder")
    source = Path(table.source)
    beside_table = source.parent if source.is_file() else source
    files = {path: _find_file(path, beside_table, Path(images) if images else None) for path in dict.fromkeys(paths)}
    owners: dict[Path, str] = {}
    for path, file in files.items() if images else ():
        if owners.setdefault(file, path) != path:
            raise UserError(f"`images`: both {owners[file]} and {path} would be {file}. Name the folder above theirs")
    return files


def _load(source: _Source, size: tuple[int, int], place: str) -> Image.Image:
    if source is None:
        raise UserError(f"{place} has no image, and this model needs one. `image_column` names the column of images")
    if not callable(source) and not _is_file(source):
        raise UserError(f"{place}: the image {source} does not exist. `images` names the folder of images")
    image = load_image(source(), name=f"the image of {place}") if callable(source) else load_image(source)
    if image.size != size:
        raise UserError(f"{place} gives a size of {size[0]}×{size[1]}, but its image is {image.width}×{image.height}")
    return image


def _size_columns(table: StoredTable, box_column: str) -> tuple[str, ...]:
    """Return the two columns of the images' widths and heights, or the one that holds both, or none."""
    free = set(table.names) - set(box_column.split(","))
    return next((names for names in (*SIDE_COLUMNS, *zip(SIZE_COLUMNS, strict=True)) if free.issuperset(names)), ())


def _stated_size(table: StoredTable, place: str, columns: tuple[str, ...]) -> tuple[int, int] | None:
    where, cells = f"{table.source}, {place}", [table.value(place, column) for column in columns]
    if not cells or None in cells:
        return None
    sides = cells if len(cells) == 2 else parsed(cells[0], where)
    if not isinstance(sides, list) or len(sides) != 2:
        raise UserError(f"{where}: '{columns[0]}' is not [width, height]")
    width = round(read_number(sides[0], f"{where}, column {columns[0]}", table.mark))
    height = round(read_number(sides[1], f"{where}, column {columns[-1]}", table.mark))
    if min(width, height) < 1:
        raise UserError(f"{where}: an image cannot be {width}×{height}")
    return width, height


def _measured_size(source: _Source, where: str, must_exist: bool) -> tuple[int, int]:
    if callable(source):
        return image_size(source(), name=where)
    return image_size(source) if source and (must_exist or _is_file(source)) else NO_SIZE


def find_pictures(
    table: StoredTable, image_column: str | None, box_column: str, images: str | Path | None
) -> dict[str, Picture]:
    """Return each row's image by the row's place. A file is opened now only if no column has its size.

    Args:
        image_column: The column of pixels or of paths. Without one, `images` is searched for each `image_id`.
        box_column: The column or columns of true boxes, whose `width` and `height` are not the image's.
        images: The folder in which the user keeps the images.
    """
    column = image_column or ("image_id" if images else "")
    cells = {place: row.get(column) for place, row in table.rows.items()}
    paths = {place: path for place, cell in cells.items() if (path := path_in(cell))}
    files, size_columns = _find_files(paths.values(), table, images), _size_columns(table, box_column)
    keys = paths | {place: hashlib.sha256(cell()).hexdigest()[:16] for place, cell in cells.items() if callable(cell)}
    names = {place: id_text(row.get("image_id")) or keys.get(place, place) for place, row in table.rows.items()}
    public_names = without_folders(names.values())

    pictures: dict[str, Picture] = {}
    known: dict[tuple[str, str | None], Picture] = {}
    for place, name in names.items():
        identity, where = (name, keys.get(place)), f"{table.source}, {place}"
        if identity not in known:
            source = files[paths[place]] if place in paths else cells[place]
            source = source if place in keys else None
            size = _stated_size(table, place, size_columns) or _measured_size(source, where, images is not None)
            known[identity] = Picture(public_names[name], size, partial(_load, source, size, where))
        pictures[place] = known[identity]
    return pictures
