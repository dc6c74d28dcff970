"""Cuts a source's class names, such as `black-rook`, into the values that expressions use."""

import re
import unicodedata
from collections.abc import Collection, Sequence

Parts = tuple[str | None, ...]

_SEPARATORS = ("-", "_", "/", ":", ",", r"\|", r"\.", r"\s", "(?<=[a-z])(?=[A-Z])")
_UNKNOWN = {"", "unknown", "undefined", "unsure", "unclear", "other", "others", "none", "null", "nan", "n/a", "?", "-"}


def tidy(text: str) -> str:
    """Return a name or a value as it stands in an expression: lower case, with single spaces."""
    words = unicodedata.normalize("NFKC", text).replace("_", " ").lower().split()
    return "".join(filter(str.isprintable, " ".join(words))).strip()


def known_value(written: object) -> str | None:
    """Return the tidied value, or None for one such as "other", since two objects that have it need not be alike."""
    if isinstance(written, bool):
        return "yes" if written else "no"
    if not isinstance(written, str | int | float):
        return None
    value = tidy(str(written)) if isinstance(written, str) else f"{written:g}"
    return None if value in _UNKNOWN else value


def _split(name: str, separator: str) -> list[str]:
    return [part for part in re.split(separator, name) if part.strip()]


def _words(name: str) -> list[str]:
    return [tidy(word) for word in _split(name, "|".join(_SEPARATORS))]


def _stray_parts(name: str, seen: Sequence[Collection[str]]) -> Parts:
    """Return what an irregular name still says: `bishop` beside `black-bishop` has a type, and no colour."""
    words = _words(name)
    places = [place for place, values in enumerate(seen) if " ".join(words) in values]
    if len(places) == 1:
        return tuple(" ".join(words) if place in places else None for place in range(len(seen)))
    if len(words) == len(seen) and all(word in values for word, values in zip(words, seen, strict=True)):
        return tuple(words)
    return (None,) * len(seen)


def name_parts(names: Collection[str], count: int) -> dict[str, Parts]:
    """Cut each name into `count` values, at the separator that suits most names. An unknown value is None."""
    if count == 1:
        return {name: (known_value(name),) for name in names}
    separators = (*_SEPARATORS, "|".join(_SEPARATORS))
    separator = max(separators, key=lambda each: sum(len(_split(name, each)) == count for name in names))
    cut = {name: _split(name, separator) for name in names}
    regular = {name: tuple(map(known_value, parts)) for name, parts in cut.items() if len(parts) == count}
    seen = [{value for parts in regular.values() if (value := parts[place])} for place in range(count)]
    return {name: regular.get(name) or _stray_parts(name, seen) for name in names}


def are_compounds(names: Collection[str]) -> bool:
    """Return whether most names combine the same few words, as `black-rook`, `black-pawn` and `white-rook` do."""
    compounds = [words for words in map(_words, names) if len(words) > 1]
    firsts, lasts = {words[0] for words in compounds}, {words[-1] for words in compounds}
    return 2 * len(compounds) > len(names) and max(len(firsts), len(lasts)) < len(compounds)
