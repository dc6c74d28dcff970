"""Format names and versions. Everything that the project stores carries one."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, NotRequired

from pydantic import AfterValidator, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from vl_common.errors import UserError
from vl_common.files.textfiles import read_json

MANIFEST = "manifest.json"
UNFINISHED = "unfinished folder"
"""The format in a manifest while the folder's files are being replaced."""


def fields(**types: Any) -> Any:
    """Make the type of a JSON object with these keys and any others, as in `fields(seed=int, name=str)`."""
    return TypedDict("fields", types)  # type: ignore[operator]


def is_inside(name: object) -> bool:
    """Say whether `name` is a path that stays inside the folder that lists it."""
    if not isinstance(name, str) or "\0" in name:
        return False
    path = PureWindowsPath(name)  # this class splits at either slash
    return bool(path.parts) and not path.anchor and ".." not in path.parts


def _inside(name: str) -> str:
    if not is_inside(name):
        raise ValueError("it is outside the folder")
    return name


FileName = Annotated[str, AfterValidator(_inside)]
_LISTING = fields(files=NotRequired[list[FileName]], checksums=NotRequired[dict[str, str]])
_adapter = cache(TypeAdapter)


def validated(value: Any, wanted: Any, place: Path | str) -> Any:
    """Return `value` as the pydantic type `wanted`. A mismatch is a `UserError` that names `place` and the field."""
    try:
        return _adapter(wanted).validate_python(value, strict=True)
    except ValidationError as error:
        fault = error.errors()[0]
        name, rule = ".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ")
        found = f"{name} is {json.dumps(fault['input'], default=str)[:60]}, but {rule.replace('Input', 'it')}"
        raise UserError(f"{place} is damaged: {f'it has no {name}' if fault['type'] == 'missing' else found}") from None


@dataclass(frozen=True)
class Format:
    """A kind of stored folder or file, and the newest version of it that this release reads.

    Whatever a reader takes from a stored file belongs in one of the two types, so that a damaged file is named.
    """

    name: str
    version: int
    manifest: Any = field(default=dict, compare=False, repr=False)
    """The type of a folder's manifest."""
    record: Any = field(default=dict, compare=False, repr=False)
    """The type of any other file or line that carries this format's name."""
    former_name: str | None = None
    """The name of an older format that this one has taken in."""

    def is_called(self, name: object) -> bool:
        """Say whether a stored `format` names this format."""
        return name is not None and name in (self.name, self.former_name)

    def stamp(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """Return `fields` with this format's name and version in front."""
        return {"format": self.name, "format_version": self.version, **fields}

    def dumps(self, fields: Mapping[str, Any]) -> str:
        """Return the text of a JSON file that holds `fields` in this format."""
        return json.dumps(self.stamp(fields), indent=2) + "\n"

    def check(self, record: Any, path: Path) -> dict[str, Any]:
        """Return `record` if it is of this format, in a version that this release reads, and has the right fields."""
        self.check_stamp(record, path)
        for wanted in (_LISTING, self.manifest) if Path(path).name == MANIFEST else (self.record,):
            validated(record, wanted, path)
        return dict(record)

    def check_stamp(self, record: Any, path: Path) -> None:
        """Raise a `UserError` unless `record` has this format's name, and a version that this release reads."""
        found = record.get("format") if isinstance(record, dict) else None
        if found == UNFINISHED != self.name:
            raise UserError(f"{Path(path).parent} was being replaced when its command stopped: run that command again")
        if not self.is_called(found):
            raise UserError(f"{path} is not a {self.name}" + (f": it is a {found}" if found else ""))
        self.check_version(record.get("format_version"), path)

    def check_version(self, version: object, path: Path | str) -> None:
        """Raise a `UserError` unless this release reads that version."""
        if type(version) is not int:
            raise UserError(f"{path} has no valid format_version")
        if version > self.version:
            raise UserError(
                f"{path} has format version {version}, and this release reads up to {self.version}: "
                "upgrade clevr-implicit"
            )

    def read(self, path: Path) -> dict[str, Any]:
        """Read and check a JSON file of this format."""
        return self.check(read_json(path), path)

    def read_manifest(self, folder: Path) -> dict[str, Any]:
        """Read and check the manifest of a folder of this format."""
        if not folder.is_dir():
            raise UserError(f"{folder} is not a folder" if folder.exists() else f"{folder} does not exist")
        if not (folder / MANIFEST).is_file():
            raise UserError(f"{folder} is not a {self.name}: it has no {MANIFEST}")
        return self.read(folder / MANIFEST)
