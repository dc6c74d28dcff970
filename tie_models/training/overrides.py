"""Changes a preset's settings by dotted keys, such as `cloze.learning_rate`, from flags or a YAML file."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, fields, is_dataclass, replace
from difflib import get_close_matches
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, get_args, get_type_hints

import yaml

from tie_models.presets import ALIAS, PRESETS, Preset, Schedule, Transformer
from vl_common.errors import UserError
from vl_common.files.textfiles import read_text

MAX_BYTES, MAX_DEPTH = 2**16, 3
EVERY_STAGE = tuple(field.name for field in fields(Schedule))
"""The keys that set every stage's schedule when no stage is named before them."""
_MAY_BE_ZERO = ("weight_decay", "epochs", "synthetic_rows", "detector_backbone_rate")
_TYPE_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "a text"}

SettingValue: TypeAlias = "str | float | bool | Path | Sequence[str] | Mapping[str, SettingValue] | None"
"""The value of one setting, or a group of settings."""


class _Setting(NamedTuple):
    """A place in a preset that holds one plain value."""

    key: str
    stored_key: str
    """Its key in a manifest, which a user may also give."""
    type: type


def _flattened(settings: Mapping[str, SettingValue], prefix: str = "") -> Iterator[tuple[str, SettingValue]]:
    for name, value in settings.items():
        key = prefix + str(name).strip().replace("-", "_")
        if isinstance(value, Mapping) and key.count(".") < MAX_DEPTH:
            yield from _flattened(value, f"{key}.")
        else:
            yield key, value


def setting_values(preset: Preset) -> dict[str, SettingValue]:
    """List every value of a preset but its name, by dotted key."""
    return {key: value for key, value in _flattened(asdict(preset)) if key != "name"}


def read_settings(path: Path) -> dict[str, SettingValue]:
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


def parse_assignments(assignments: Sequence[str]) -> dict[str, SettingValue]:
    """Read settings that are written KEY=VALUE."""
    settings = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise UserError(f"a setting is written KEY=VALUE, such as cloze.steps=2000, not {assignment!r}")
        settings[key] = value.strip()
    return dict(_flattened(settings))


def _settable(part: Any, prefix: str = "", stored_prefix: str = "") -> Iterator[_Setting]:
    """List the settings of a preset, or of a part of one."""
    hints = get_type_hints(type(part))
    for field in fields(part):
        key, stored_key = prefix + field.name, stored_prefix + field.metadata.get(ALIAS, field.name)
        value_type = (get_args(hints[field.name]) or [hints[field.name]])[0]  # `str | None` gives str
        if is_dataclass(getattr(part, field.name)):
            yield from _settable(getattr(part, field.name), f"{key}.", f"{stored_key}.")
        elif value_type in _TYPE_NAMES and key != "name":
            yield _Setting(key, stored_key, value_type)


def _targets(preset: Preset, key: str) -> list[_Setting]:
    """Find the settings that a user's key stands for."""
    known = list(_settable(preset))
    if key in EVERY_STAGE:
        return [setting for setting in known if setting.key.endswith(f".{key}")]
    for setting in known:
        spellings = zip(setting.key.split("."), setting.stored_key.split("."), strict=True)
        if key in map(".".join, product(*spellings)):
            return [setting]
    (nearest,) = get_close_matches(key, [*(setting.key for setting in known), *EVERY_STAGE], n=1, cutoff=0)
    raise UserError(f"the preset {preset.name} has no setting {key!r}; did you mean {nearest!r}?")


def _converted(key: str, value: SettingValue, setting: _Setting) -> SettingValue:
    """Give a value the type of its setting. It is read from its text, since YAML takes 1e-4 for a string."""
    text = str(value).strip()
    try:
        if value is None or isinstance(value, list | Mapping) or not text:
            raise ValueError
        converted = {"true": True, "false": False}[text.lower()] if setting.type is bool else setting.type(text)
    except (KeyError, ValueError):
        raise UserError(f"the setting {key} must be {_TYPE_NAMES[setting.type]}, not {value!r}") from None
    if setting.type in (int, float):
        may_be_zero = setting.key.endswith(_MAY_BE_ZERO)
        if not (0 < converted < math.inf or (converted == 0 and may_be_zero)):
            raise UserError(f"the setting {key} must be {'0 or more' if may_be_zero else 'above 0'}, not {value}")
    return converted


def with_value(part: Any, key: str, value: SettingValue) -> Any:
    """Return a preset, or a part of one, with another value at a dotted key."""
    name, _, rest = key.partition(".")
    if rest:
        return replace(part, **{name: with_value(getattr(part, name), rest, value)})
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


def with_settings(preset: Preset, settings: Mapping[str, SettingValue]) -> Preset:
    """Return the preset with these settings. Its name says that it was changed, since results cite that name."""
    changed, flat = preset, dict(_flattened(settings))
    for key in sorted(flat, key=lambda key: key not in EVERY_STAGE):  # one stage's setting overrules every stage's
        for setting in _targets(preset, key):
            changed = with_value(changed, setting.key, _converted(key, flat[key], setting))
    _check(changed)
    return preset if changed == preset else replace(changed, name=f"{preset.name} with changed settings")


def changed_keys(preset: Preset, settings: Mapping[str, SettingValue]) -> list[str]:
    """List the keys that `settings` name, and those in which the result differs from the stock preset of its name."""
    named = {setting.key for key, _ in _flattened(settings) for setting in _targets(preset, key)}
    stock = PRESETS.get(preset.name.partition(" ")[0])
    usual, values = setting_values(stock) if stock else {}, setting_values(with_settings(preset, settings))
    return sorted(named | {key for key, value in values.items() if key not in usual or usual[key] != value})
