"""Remembers replies across runs, by the image's pixels, the prompt and the model's settings.

Where the settings cannot tell that the weights have changed, replies are kept only until their run has finished.
"""

from __future__ import annotations

import hashlib
import json
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub import constants
from PIL import Image

from vl_common.errors import UserError, writing_to
from vl_common.files.formats import Format
from vl_common.models.protocol import Reply

Address = tuple[str, str]
"""Where a reply is kept: a key for the model's settings and the prompt, and the image's digest."""

CACHE = Format("caption cache", 1)
_SECONDS_TO_WAIT_FOR_A_WRITER = 120
_ENDED = "ended"  # in place of an image's digest, it marks a run that ended with failed requests
# `endings` is optional in this format: a reply without a row there may or may not have been cut short.
_TABLES = """
    CREATE TABLE IF NOT EXISTS captions
        (settings TEXT, image TEXT, caption TEXT NOT NULL, PRIMARY KEY (settings, image)) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS endings
        (settings TEXT, image TEXT, cut_short INTEGER NOT NULL, PRIMARY KEY (settings, image)) WITHOUT ROWID;
"""


def default_cache_folder() -> Path:
    return Path(constants.HF_HOME) / "masking-bench"


def settings_key(settings: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:32]


def image_digest(image: Image.Image) -> str:
    """Hash an RGB image by its pixels, whatever file they came from."""
    digest = hashlib.sha256(f"{image.width}x{image.height}".encode())
    digest.update(image.tobytes())
    return digest.hexdigest()


class ReplyCache:
    """An SQLite file that several processes may share. Get one from `open_cache`, and use it on that thread."""

    def __init__(self, database: sqlite3.Connection, run: str) -> None:
        self._database, self._run = database, run
        self._ended: dict[str, bool] = {}

    def reply(self, key: str, digest: str) -> Reply | None:
        query = (
            "SELECT caption, cut_short FROM captions LEFT JOIN endings USING (settings, image)"
            " WHERE settings = ? AND image = ?"
        )
        row = self._database.execute(query, (key, digest)).fetchone()
        return Reply(row[0], None if row[1] is None else bool(row[1])) if row else None

    def store(self, replies: Mapping[Address, Reply]) -> None:
        """Store all of the replies, or none."""
        with self._database:
            for address, reply in replies.items():
                self._database.execute("REPLACE INTO captions VALUES (?, ?, ?)", (*address, reply.text))
                if reply.cut_short is not None:
                    self._database.execute("REPLACE INTO endings VALUES (?, ?, ?)", (*address, reply.cut_short))

    def begin_run(self, addresses: Sequence[Address]) -> str:
        """Return the run's key. Only a run with the same model, questions and output folder gets the same one."""
        digest = hashlib.sha256(self._run.encode(errors="backslashreplace"))
        for address in addresses:
            digest.update("".join(address).encode())
        key = f"run-{digest.hexdigest()[:32]}"
        self._settle(key)
        return key

    def end_run(self, key: str, *, with_failures: bool) -> None:
        """Say that every question was asked. It takes effect when the cache closes, with the results written."""
        self._ended[key] = with_failures

    def ended_with_failures(self, key: str) -> bool:
        return self.reply(key, _ENDED) is not None

    def _settle(self, key: str) -> None:
        """Drop the replies of a run that has ended, unless it has failed requests to fill in."""
        if key in self._ended:
            if self._ended.pop(key):
                self.store({(key, _ENDED): Reply("")})
            else:
                self.forget(key)

    def forget(self, key: str) -> None:
        with self._database:
            for table in ("captions", "endings"):
                self._database.execute(f"DELETE FROM {table} WHERE settings = ?", (key,))


@contextmanager
def open_cache(
    folder: str | Path | None = None, *, keep: bool = True, run: str | Path | None = None
) -> Iterator[ReplyCache]:
    """Open the cache in `folder`; or, without `keep`, an empty one in memory that touches no file.

    Write the results inside the `with` block: a run that leaves it by an error can still be resumed.

    Args:
        run: the folder that the results go to. A run that writes elsewhere does not resume this one.
    """
    path = Path(folder or default_cache_folder()) / "captions.sqlite"
    if keep:
        with writing_to(path.parent):
            path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path if keep else ":memory:", timeout=_SECONDS_TO_WAIT_FOR_A_WRITER)) as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            CACHE.check_version(version, path)
            database.executescript(_TABLES if version else f"{_TABLES} PRAGMA user_version = {CACHE.version};")
            cache = ReplyCache(database, str(Path(run).resolve()) if run else "")
            yield cache
            for key in list(cache._ended):
                cache._settle(key)
    except sqlite3.Error as error:
        raise UserError(f"cannot use the reply cache {path}: {error}. Name another folder with `cache`.") from error
