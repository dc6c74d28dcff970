"""Keeps a model's replies, by the image's pixels, the prompt and the model's settings.

Replies that can be tied to weights go into one file that all runs share. Any other reply belongs to one model in one
run, and is kept in that run's output folder until the run has finished.
"""

from __future__ import annotations

import hashlib
import json
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from huggingface_hub import constants
from PIL import Image

from vl_common.errors import UserError, writing_to
from vl_common.files.formats import Format
from vl_common.models.protocol import ImageModel, Reply
from vl_common.models.work import Output

CACHE = Format("caption cache", 1)
_SECONDS_TO_WAIT_FOR_A_WRITER = 120
_SHARED_FILE = "captions.sqlite"
# `endings` is optional in this format: a reply without a row there may or may not have been cut short.
_TABLES = """
    CREATE TABLE IF NOT EXISTS captions
        (settings TEXT, image TEXT, caption TEXT NOT NULL, PRIMARY KEY (settings, image)) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS endings
        (settings TEXT, image TEXT, cut_short INTEGER NOT NULL, PRIMARY KEY (settings, image)) WITHOUT ROWID;
"""


class Address(NamedTuple):
    """Where a reply is kept."""

    settings: str
    """A hash of the model's settings and the prompt."""
    image: str
    """The image's digest."""


def default_cache_folder() -> Path:
    """Return the folder of the shared cache, for a user who names none."""
    return Path(constants.HF_HOME) / "masking-bench"


def settings_key(settings: Mapping[str, Any]) -> str:
    """Hash some JSON settings, whatever the order of their keys."""
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:32]


def image_digest(image: Image.Image) -> str:
    """Hash an RGB image by its pixels, whatever file they came from."""
    digest = hashlib.sha256(f"{image.width}x{image.height}".encode())
    digest.update(image.tobytes())
    return digest.hexdigest()


class ReplyFile:
    """An SQLite file of replies, which several processes may share. It is made when it is first needed."""

    def __init__(self, path: Path, before_creating: Callable[[], None] = lambda: None) -> None:
        self.path, self._before_creating = path, before_creating
        self._database: sqlite3.Connection | None = None

    def connect(self) -> sqlite3.Connection:
        """Open the file, or create it. A file of a newer format is refused."""
        if self._database is None:
            self._before_creating()
            with writing_to(self.path.parent):
                self.path.parent.mkdir(parents=True, exist_ok=True)
            with self._naming_faults():
                self._database = sqlite3.connect(self.path, timeout=_SECONDS_TO_WAIT_FOR_A_WRITER)
                (version,) = self._database.execute("PRAGMA user_version").fetchone()
                CACHE.check_version(version, self.path)
                self._database.executescript(
                    _TABLES if version else f"{_TABLES} PRAGMA user_version = {CACHE.version};"
                )
        return self._database

    def close(self) -> None:
        if self._database:
            self._database.close()

    def reply(self, address: Address) -> Reply | None:
        """Return the reply that is stored at an address, if there is one."""
        if self._database is None and not self.path.is_file():
            return None
        query = (
            "SELECT caption, cut_short FROM captions LEFT JOIN endings USING (settings, image)"
            " WHERE settings = ? AND image = ?"
        )
        with self._naming_faults():
            row = self.connect().execute(query, address).fetchone()
        return Reply(row[0], None if row[1] is None else bool(row[1])) if row else None

    def store(self, replies: Mapping[Address, Reply]) -> None:
        """Store all of the replies, or none."""
        with self._naming_faults(), self.connect() as database:
            for address, reply in replies.items():
                database.execute("REPLACE INTO captions VALUES (?, ?, ?)", (*address, reply.text))
                if reply.cut_short is not None:
                    database.execute("REPLACE INTO endings VALUES (?, ?, ?)", (*address, reply.cut_short))

    @contextmanager
    def _naming_faults(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            advice = (
                "Name another folder with `cache`." if self.path.name == _SHARED_FILE else "Delete it to ask afresh."
            )
            raise UserError(f"cannot use the reply cache {self.path}: {error}. {advice}") from error


@dataclass
class ModelReplies:
    """What a cache holds for one model."""

    model: ImageModel
    file: ReplyFile | None
    """None if its replies are not kept."""
    number: int | None
    """Its place among the run's models, if its replies belong to the run. Two models may look alike in all else."""
    has_replied: bool = False
    """Whether it has answered anything yet. If so, a few failures are the fault of their questions."""


class ReplyCache:
    """The replies that a run may reuse. Get one from `open_cache`, and use it on that thread."""

    def __init__(self, shared: ReplyFile | None = None, output: Output | None = None) -> None:
        self.output, self._shared = output, shared
        self._models: list[ModelReplies] = []

    def replies_of(self, model: ImageModel) -> ModelReplies:
        """Find where a model's replies are kept. They are tied to weights only if its settings have a `revision`."""
        for known in self._models:
            if known.model is model:
                return known
        if model.settings.get("revision"):
            self._models.append(ModelReplies(model, self._shared, None))
        else:
            self._models.append(ModelReplies(model, self._run_file(), len(self._models)))
        return self._models[-1]

    def _run_file(self) -> ReplyFile | None:
        if self.output is None or self.output.replies_file is None:
            return None
        if self._shared is None:  # the user wants no reply reused, so those of a stopped run are out of date
            self.output.discard_replies()
            return None
        return ReplyFile(self.output.replies_file, self.output.keep_open)

    def close(self) -> None:
        for file in filter(None, [self._shared, *(each.file for each in self._models)]):
            file.close()


@contextmanager
def open_cache(
    folder: str | Path | None = None, *, keep: bool = True, output: Output | None = None
) -> Iterator[ReplyCache]:
    """Open the reply cache, for `ask`.

    Example:
        with open_cache() as cache:
            (reply,) = ask(open_model("owner/name"), [Question(image, "What is this?")], cache)

    Args:
        folder: Where the shared file is. By default that is HF_HOME/masking-bench.
        keep: False reuses no reply and keeps none, and touches no file.
        output: The run's claim on its output folder. Without one, replies that cannot be tied to weights are not kept.
    """
    shared = ReplyFile(Path(folder or default_cache_folder()) / _SHARED_FILE) if keep else None
    with closing(ReplyCache(shared, output)) as cache:
        if shared:
            shared.connect()  # a cache that cannot be used is refused before anything is asked
        yield cache
