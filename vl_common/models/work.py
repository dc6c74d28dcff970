"""The one test of "is this the same work?", and the claim that a run holds on its output folder.

A run's *work* is a record of everything that decides its results: the rows, the model, its name, the prompt and the
decoding. It is stored as `settings` in the folder's manifest. These rules follow from it:

- One command at a time writes to a folder, and it finds out first whether it can.
- Results are replaced by those of other work, and stored answers by different ones, only with `overwrite`.
- A run that was stopped, or that has failed requests, is resumed by the same command and by no other.
"""

import hashlib
import json
import shutil
import uuid
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

from pydantic import JsonValue
from pydantic_core import to_jsonable_python

from vl_common.errors import UserError
from vl_common.files.folders import RUN_STATE, LockedFolder, StagedFolder, locked_folder, write_atomic
from vl_common.files.formats import MANIFEST, Format, fields
from vl_common.files.textfiles import read_json
from vl_common.models.processes import ProcessGroup, process_group

T = TypeVar("T")
Key = TypeVar("Key", bound=Hashable)

_OPEN_RUN = Format("unfinished run", 1, record=fields(run=int))
_MOST_DIFFERENCES_SHOWN, _LONGEST_VALUE_SHOWN = 4, 60
_OVERWRITE = "choose another `out`, or pass `overwrite=True`"


class Difference(NamedTuple):
    """A setting that has one value in stored work, and another in the work that is asked for."""

    setting: str
    """Its name, with a dot between the levels of the record, such as `decoding.max_new_tokens`."""
    stored: JsonValue
    asked: JsonValue

    def __str__(self) -> str:
        return f"{self.setting} (it was {_shown(self.stored)}, and is now {_shown(self.asked)})"


def _shown(value: JsonValue) -> str:
    text = "not set" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE_SHOWN else f"{text[:_LONGEST_VALUE_SHOWN]}..."


def _as_stored(work: object) -> dict[str, JsonValue]:
    """Return a record as it reads back from JSON, so that a tuple equals a list and a dataclass a dictionary."""
    return dict(json.loads(json.dumps(work, default=to_jsonable_python)))


def differences(stored: object, asked: object) -> list[Difference]:
    """List the settings in which two records of work differ. A setting that is None equals one that is left out.

    Args:
        stored, asked: Dataclasses, pydantic models or dictionaries, nested to any depth.

    >>> differences({"cloze": {"steps": 8000, "rate": 1}}, {"cloze": {"steps": 9, "rate": 1}})
    [Difference(setting='cloze.steps', stored=8000, asked=9)]
    """
    return list(_differences(_as_stored(stored), _as_stored(asked), ()))


def _differences(stored: JsonValue, asked: JsonValue, names: tuple[str, ...]) -> Iterator[Difference]:
    if isinstance(stored, dict) and isinstance(asked, dict):
        for name in asked | stored:
            yield from _differences(stored.get(name), asked.get(name), (*names, name))
    elif stored != asked:
        yield Difference(".".join(names), stored, asked)


def check_same_work(out: Path, kind: Format, stored: object, asked: object, advice: str = _OVERWRITE) -> None:
    """Raise a `UserError` that names what differs, unless the folder `out` holds the work that is asked for."""
    if found := differences(stored, asked):
        listed = "; ".join(map(str, found[:_MOST_DIFFERENCES_SHOWN]))
        if len(found) > _MOST_DIFFERENCES_SHOWN:
            listed += f"; and {len(found) - _MOST_DIFFERENCES_SHOWN} more"
        raise UserError(f"{out} already holds a {kind.name} that differs in {listed}: {advice}")


@dataclass
class Output:
    """An output folder that this run has claimed. `claim_output` makes one."""

    folder: Path | None
    """None for a run that writes nothing. Such a run is never refused, and never resumed."""
    kind: Format
    overwrite: bool
    group: ProcessGroup
    has_failures: bool = False
    """Whether a request has failed, so that the same command has something left to do. `ask` sets it."""
    _locked: LockedFolder | None = None
    """Only the main process holds the lock."""
    _work: dict[str, JsonValue] = field(default_factory=dict)
    _run: int | None = None
    """A random number that names the run, from `begin` until its results are written."""

    @property
    def protects_results(self) -> bool:
        """Whether the folder holds results that this run may not change. Only the main process is told so."""
        return self._locked is not None and self._locked.holds_results and not self.overwrite

    def check_part(self, part: object) -> None:
        """Refuse early, by some of the record's top-level settings, when the others take long to work out."""
        if self.folder and self.protects_results:
            stored, asked = self._stored_work(self.folder), _as_stored(part)
            check_same_work(self.folder, self.kind, {name: stored.get(name) for name in asked}, asked)

    def begin(self, work: object, *, repeatable: bool = False) -> None:
        """Start a run, or resume the one that the same command left unfinished. Call it before anything is asked.

        Every process of a launcher must call it, but only the main process's `work` is read.

        Args:
            work: Everything that decides the results, as a dataclass, a pydantic model or a dictionary. It is stored
                and published, so it holds no secret and no local path.
            repeatable: Whether the same work may be done again when its results are complete.

        Raises:
            UserError: The folder holds results that only `overwrite` may replace.
        """
        self._work = _as_stored(work)
        self._run, self._work = _on_main(self.group, lambda: (self._run_for(repeatable), self._work))

    def _run_for(self, repeatable: bool) -> int | None:
        if self.folder is None:
            return None
        marker = self._marker(self.folder, self.overwrite)
        if self.protects_results:
            check_same_work(self.folder, self.kind, self._stored_work(self.folder), self._work)
            if not (repeatable or marker.is_file()):
                raise UserError(f"{self.folder} already holds a {self.kind.name}: pass `overwrite=True` to replace it")
        return int(_OPEN_RUN.read(marker)["run"]) if marker.is_file() else uuid.uuid4().int

    def _stored_work(self, folder: Path) -> dict[str, JsonValue]:
        settings = read_json(folder / MANIFEST).get("settings")
        return settings if isinstance(settings, dict) else {}

    def _marker(self, folder: Path, overwrite: bool) -> Path:
        """Name the file that says which unfinished run belongs to a command. Adding `overwrite` starts another."""
        command = json.dumps([self.kind.name, self._work, overwrite])
        return folder / RUN_STATE / f"{hashlib.sha256(command.encode()).hexdigest()[:32]}.json"

    @property
    def replies_file(self) -> Path | None:
        """Where the run keeps the replies that cannot be tied to weights. It is None when no run is going on."""
        return self.folder / RUN_STATE / f"{self._run:x}.sqlite" if self.folder and self._run else None

    def keep_open(self) -> None:
        """Note in the folder that this command has a run to resume."""
        if self.folder and self._run:
            write_atomic(self._marker(self.folder, self.overwrite), _OPEN_RUN.dumps({"run": self._run}))

    def discard_replies(self) -> None:
        """Delete the replies that this run has kept so far."""
        if file := self.replies_file:
            with suppress(OSError):  # on Windows it may still be open, and then a new number leaves it unused
                file.unlink()
            self._run = uuid.uuid4().int

    def check_answers(self, stored: Mapping[Key, object], fresh: Mapping[Key, object]) -> None:
        """Refuse to change or lose a stored answer, unless `overwrite` was given.

        Args:
            stored: The answers in the folder, without its failed requests, by a key that a message can show.
            fresh: The answers of this run, by the same keys. It may have more.
        """
        changed = [key for key, answer in stored.items() if key not in fresh or fresh[key] != answer]
        if changed and not self.overwrite:
            self.discard_replies()  # they belong to no results, and the weights may change again
            raise UserError(
                f"{self.folder} already holds a {self.kind.name} with other answers, such as that for {changed[0]}. "
                f"The model may have changed: {_OVERWRITE}"
            )

    @contextmanager
    def stage(self) -> Iterator[StagedFolder]:
        """Build the results out of sight, and move them into the folder once they are whole.

        Only the main process calls this. The manifest's `settings` are the work. The run ends here, unless it has
        failed requests, which the same command can then fill in.
        """
        if self._locked is None:
            raise RuntimeError("only the main process of a run with an output folder can write results")
        with self._locked.stage({}) as stage:
            yield stage
            if self._run is None:
                raise RuntimeError("results cannot be written before `begin` has compared the work")
            stage.manifest["settings"] = self._work
        self._end_run(self._locked.folder)

    def _end_run(self, folder: Path) -> None:
        """Drop every unfinished run of the folder. This one stays if it has failed requests."""
        state = folder / RUN_STATE
        if self.has_failures:
            marker = self._marker(folder, overwrite=False)
            write_atomic(marker, _OPEN_RUN.dumps({"run": self._run}))
            for path in set(state.iterdir()) - {marker, self.replies_file}:
                with suppress(OSError):
                    path.unlink()
        else:
            shutil.rmtree(state, ignore_errors=True)
        self._run = None


def _on_main(group: ProcessGroup, step: Callable[[], T]) -> T:
    """Take a step in the main process, and give every process its result, or its `UserError`."""
    outcome: list[T | UserError] = []
    if group.is_main:
        try:
            outcome.append(step())
        except UserError as error:
            outcome.append(error)
    (shared,) = group.gather(outcome)
    if isinstance(shared, UserError):
        raise shared
    return shared


@contextmanager
def claim_output(
    out: str | Path | None, kind: Format, *, overwrite: bool = False, group: ProcessGroup | None = None
) -> Iterator[Output]:
    """Lock the folder `out` for one run, after checking that it can be written and is empty or of this `kind`.

    Every process of a launcher must call it. The main process holds the lock, and a refusal is raised in all of them.

    Example:
        with claim_output("scores/mine", SCOREBOARD) as output, open_cache(output=output) as cache:
            output.begin({"rows": fingerprint, "model": model.settings, "prompt": prompt})
            replies = ask(model, questions, cache)
            with output.stage() as stage:
                write_atomic(stage.result / "replies.txt", repr(replies))

    Args:
        out: The folder, or None for a run that writes nothing.
        overwrite: Whether the run may replace the results that the folder holds.
        group: The processes that share the run. By default they are those that the launcher started.
    """
    output = Output(Path(out) if out else None, kind, overwrite, group or process_group())
    with ExitStack() as stack:

        def lock() -> None:
            if output.folder:
                output._locked = stack.enter_context(locked_folder(output.folder, kind))

        _on_main(output.group, lock)
        yield output
