"""Changes a preset's settings by dotted keys, such as `cloze.learning_rate`, from flags or a YAML file."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, fields, is_dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args, get_type_hints

import yaml

from tie_models.presets import PRESETS, Preset, Schedule, Transformer
from vl_common.errors import UserError
from vl_common.files.textfiles import read_text

MAX_BYTES, MAX_DEPTH = 2**16, 3
EVERY_STAGE = tuple(field.name for field in fields(Schedule))
"""Without a stage before it, such a key sets every stage's schedule."""
_MAY_BE_ZERO = ("weight_decay", "epochs", "dealt_rows", "backbone_rate")
_KINDS = {int: "a whole number", float: "a number", bool: "true or false", str: "a text"}


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        key = prefix + str(name).strip().replace("-", "_")
        if isinstance(value, Mapping) and key.count(".") < MAX_DEPTH:
            yield from _flattened(value, f"{key}.")
        else:
            yield key, value


def read_settings(path: Path) -> dict[str, Any]:
    """Read a YAML file's settings, by dotted key. Its keys may be nested, dotted or both."""
    text = read_text(path, MAX_BYTES)
    try:
        # Either mistake would pass in silence: YAML keeps the last of two equal keys, and aliases can multiply.
        if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(text)):
            raise UserError(f"{path} uses a YAML alias: write each setting out")
        _refuse_repeated_keys(yaml.compose(text, yaml.SafeLoader), path)
        settings = yaml.safe_load(text)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())[:200]}") from None
    if not isinstance(settings, Mapping) or not settings:
        raise UserError(f"{path} should hold settings, one a line, such as `cloze.steps: 2000`")
    return dict(_flattened(settings))


def _refuse_repeated_keys(node: yaml.Node | None, path: Path) -> None:
    if isinstance(node, yaml.MappingNode):
        keys = [str(key.value) for key, _ in node.value]
        if len(set(keys)) < len(keys):
            raise UserError(f"{path} has the key {max(keys, key=keys.count)!r} twice")
        for _, inner in node.value:
            _refuse_repeated_keys(inner, path)


def parse_assignments(assignments: Sequence[str]) -> dict[str, str]:
    """Read settings that are written KEY=VALUE."""
    settings = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise UserError(f"a setting is written KEY=VALUE, such as cloze.steps=2000, not {assignment!r}")
        settings[key] = value.strip()
    return dict(_flattened(settings))


def _settable(part: Any, prefix: str = "") -> Iterator[tuple[str, type]]:
    """Each key that holds one plain value, with that value's type."""
    for name, hint in get_type_hints(type(part)).items():
        kind = (get_args(hint) or [hint])[0]
        if is_dataclass(getattr(part, name)):
            yield from _settable(getattr(part, name), f"{prefix}{name}.")
        elif kind in _KINDS and name != "name":
            yield prefix + name, kind


def _converted(key: str, value: Any, kind: type) -> Any:
    """Values are read from their text, since YAML takes 1e-4 for a string."""
    text = str(value).strip()
    try:
        if value is None or isinstance(value, list | Mapping) or not text:
            raise ValueError
        converted = {"true": True, "false": False}[text.lower()] if kind is bool else kind(text)
    except (KeyError, ValueError):
        raise UserError(f"the setting {key} must be {_KINDS[kind]}, not {value!r}") from None
    if kind in (int, float):
        may_be_zero = key.endswith(_MAY_BE_ZERO)
        if not (0 < converted < math.inf or (converted == 0 and may_be_zero)):
            raise UserError(f"the setting {key} must be {'0 or more' if may_be_zero else 'above 0'}, not {value}")
    return converted


def _with_value(part: Any, key: str, value: Any) -> Any:
    name, _, rest = key.partition(".")
    if rest:
        return replace(part, **{name: _with_value(getattr(part, name), rest, value)})
    if name == "steps":  # epochs would overrule them
        part = replace(part, epochs=0)
    return replace(part, **{name: value})


def _check(preset: Preset) -> None:
    sizes: list[Transformer] = [preset.small.cloze, preset.small.grounder] if preset.small else []
    for size in sizes:
        if size.width % size.heads:
            raise UserError(f"a model's width must be a multiple of its heads, and {size.width} is not of {size.heads}")
    for schedule in (preset.prompt, preset.cloze, preset.grounder):
        if not (schedule.steps or schedule.epochs):
            raise UserError("a stage with 0 epochs needs a number of steps")


def with_settings(preset: Preset, settings: Mapping[str, Any]) -> Preset:
    """Return the preset with these settings. Its name says that it was changed, since results cite that name."""
    kinds, changed = dict(_settable(preset)), preset
    flat = dict(_flattened(settings))
    for key in sorted(flat, key=lambda key: key not in EVERY_STAGE):  # one stage's setting overrules every stage's
        if key in EVERY_STAGE:
            targets = [known for known in kinds if known.endswith(f".{key}")]
        elif key in kinds:
            targets = [key]
        else:
            (nearest,) = get_close_matches(key, [*kinds, *EVERY_STAGE], n=1, cutoff=0)
            raise UserError(f"the preset {preset.name} has no setting {key!r}; did you mean {nearest!r}?")
        for target in targets:
            changed = _with_value(changed, target, _converted(key, flat[key], kinds[target]))
    _check(changed)
    return preset if changed == preset else replace(changed, name=f"{preset.name} with changed settings")


def agrees(asked: Preset, budget: float, recorded: Preset) -> bool:
    """Whether a run that began under `recorded` is the one that is asked for, so that it may resume.

    Their names must agree, and so must each setting that the user changed. The other settings may differ, since a
    release may retune a preset.
    """
    stock = PRESETS.get(asked.name.partition(" ")[0])
    usual = dict(_flattened(asdict(stock.scaled(budget)))) if stock else {}
    theirs = dict(_flattened(asdict(recorded)))
    changed = {key: value for key, value in _flattened(asdict(asked)) if key not in usual or usual[key] != value}
    return asked.name == recorded.name and changed.items() <= theirs.items()
