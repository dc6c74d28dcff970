"""Reads the value in a table's cell: a number, a box or a list, as spreadsheets, pandas and NumPy write them."""

import ast
import json
import math
import re
import unicodedata
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from vl_common.errors import UserError
from vl_common.replies.box_formats import BoxFormat
from vl_common.replies.names import NamedNumbers, four_named, plain_name

LARGEST_COORDINATE = 20_000
"""The largest coordinate that a table is expected to hold. No image is wider, so "48.000" can only be 48."""

# How pandas, R, databases and spreadsheets write an empty cell.
_EMPTY = frozenset({"", "nan", "NaN", "None", "NA", "<NA>", "N/A", "#N/A", "null", "NULL"})
_PRINTED_LIST = re.compile(r"""(array\(|\{['"]|\[\s*(['"\[{]|array\()).*([\])}]|\.\.\.)""", re.DOTALL)
_TOKEN = re.compile(
    r"""\s*(?:
        (?P<value> b?'(?:[^'\\\n]|\\.)*+' | b?"(?:[^"\\\n]|\\.)*+" | \.\.\. | [-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)? )
        | (?P<opening> [\[({] | [A-Za-z_][\w.]*+[(=] )
        | (?P<name> [A-Za-z_][\w.]* )
        | (?P<closing> [\])}] )
        | (?P<mark> [,:] )
    )""",
    re.VERBOSE,
)
_WRAPPER = re.compile(r"(np\.|numpy\.)?(array|list|tensor|str_|bool_?|u?int\d*|float\d*)")


def is_empty(cell: Any) -> bool:
    """Say whether a cell holds nothing: None, NaN, or a word such as `NULL`."""
    return cell is None or cell != cell or (isinstance(cell, str) and cell.strip() in _EMPTY)


def decimal_mark(cells: Iterable[Any]) -> str | None:
    """Return the decimal mark that a table's cells show, or None if they show neither mark or both."""
    marks = {_own_mark(digits) for cell in cells if (digits := _digits(cell))} - {None}
    return marks.pop() if len(marks) == 1 else None


def read_number(cell: Any, place: str, mark: str | None = None) -> float:
    """Return the finite number in a cell. `mark` is the table's `decimal_mark`, and `place` starts any message.

    >>> read_number("0,25", "line 2"), read_number("25%", "line 2"), read_number("1,200", "line 2", mark=".")
    (0.25, 0.25, 1200.0)

    Raises:
        UserError: the cell holds no number, or one such as `1,200` that the table does not explain.
    """
    is_percent = isinstance(cell, str) and cell.strip().endswith("%")
    written = cell.strip().removesuffix("%") if is_percent else cell
    if digits := _digits(written):
        if _is_ambiguous(digits) and mark is None:
            whole, part = re.split("[.,]", digits)
            raise UserError(
                f"{place}: {cell!r} could be {whole}{part} or {float(f'{whole}.{part}')}, and no other cell shows "
                "which. Save the numbers without a thousands separator, and with a decimal point"
            )
        if decimal := mark if _is_ambiguous(digits) else _own_mark(digits):
            digits = digits.replace("." if decimal == "," else ",", "").replace(",", ".")
        written = digits
    with suppress(TypeError, ValueError, OverflowError):
        if not isinstance(written, bool) and math.isfinite(number := float(written)):
            return number / 100 if is_percent else number
    raise UserError(f"{place}: {str(cell)[:40]!r} is not a number")


def box_columns(names: Iterable[str]) -> list[str]:
    """Return the four of `names` that are a box's coordinates, such as `xmin` or `bbox_x`, or else nothing."""
    found = four_named({_coordinate_name(name): name for name in sorted(names, key=_is_prefixed)})
    return found[0] if found else []


def read_box(
    cell: Any, place: str, box_format: BoxFormat, size: tuple[int, int], mark: str | None = None
) -> list[float]:
    """Return a cell's box as `[x, y, width, height]`, in pixels of an image of `size`.

    The cell holds four numbers in `box_format`, as a list or as text. It may also be a mapping, such as a whole row,
    whose names for the coordinates then fix their order.

    >>> read_box({"xmin": "10", "ymin": "20", "xmax": "40", "ymax": "45"}, "line 2", BoxFormat("xywh"), (64, 48))
    [10.0, 20.0, 30.0, 25.0]
    """
    values = parsed(cell, place)
    layouts = values.layouts if isinstance(values, NamedNumbers) else ()
    if isinstance(values, Mapping):
        named = four_named({_coordinate_name(name): values[name] for name in sorted(values, key=_is_prefixed)})
        values, layouts = named or ([], ())
    elif isinstance(values, str):
        text = values.strip()
        values = re.split(r"\s*;\s*" if ";" in text else r"[\s,]+", text)
        mark = mark if ";" in text else "."
    if not isinstance(values, list) or len(values) != 4:
        raise UserError(f"{place}: the box {str(cell)[:60]} is not a list of four numbers")
    numbers = [read_number(value, place, mark) for value in values]
    if (box := box_format.to_pixels(NamedNumbers(numbers, layouts) if layouts else numbers, size)) is None:
        raise UserError(f"{place}: {numbers} is not a box in the format {layouts[0] if layouts else box_format}")
    return box


@lru_cache(maxsize=1024)
def _is_prefixed(name: object) -> bool:
    return _coordinate_name(name) != plain_name(name)


@lru_cache(maxsize=1024)
def _coordinate_name(name: object) -> str:
    return plain_name(re.sub(r"^b?box[\s_.-]", "", str(name), flags=re.IGNORECASE))


def _digits(cell: Any) -> str | None:
    """Return the digits and marks of a cell that holds one number as text, less any spaces between thousands."""
    if not isinstance(cell, str) or len(cell) > 60:
        return None
    text = re.sub(r"(?<=\d)[\s'\u2019](?=\d{3})", "", unicodedata.normalize("NFKC", cell).strip().replace("−", "-"))
    return text if re.fullmatch(r"[-+]?[\d.,]{1,40}", text) else None


def _is_ambiguous(digits: str) -> bool:
    found = re.fullmatch(r"[-+]?([1-9]\d?)[.,]\d{3}", digits)
    return bool(found and 1000 * int(found[1]) < LARGEST_COORDINATE)


def _own_mark(digits: str) -> str | None:
    """Return the mark that this number alone shows to be the decimal one."""
    marks = re.findall("[.,]", digits)
    if not marks or _is_ambiguous(digits):
        return None
    if marks.count(marks[-1]) > 1:  # 1,200,000 has its thousands grouped, and 10,20,30,40 is no number at all
        return {".": ",", ",": "."}[marks[-1]] if re.fullmatch(r"[-+]?\d{1,3}([.,]\d{3})+", digits) else None
    return marks[-1]


def parsed(cell: Any, place: str) -> Any:
    """Return the list or mapping that a cell holds as text, or else the cell. A list that lost items is refused."""
    value = list(cell) if isinstance(cell, tuple) else unquoted(cell)
    if isinstance(value, str) and _PRINTED_LIST.fullmatch(value.strip()):
        raise UserError(f"{place}: the list {value[:60]} is damaged or cut short")
    if isinstance(cell, str) and _is_shortened(value):
        raise UserError(f"{place}: a list was shortened with ... when it was saved. Save the table as JSON Lines.")
    return value


def _is_shortened(value: Any) -> bool:
    pending = [value]
    while pending:
        if (item := pending.pop()) is Ellipsis:
            return True
        pending.extend(item.values() if isinstance(item, dict) else item if isinstance(item, list) else ())
    return False


def unquoted(value: Any) -> Any:
    """Return the list or mapping that a text spells, as JSON or as Python or NumPy prints it, or else the value."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{", "(", "array(")):
        for parse in (json.loads, _read_printed):
            with suppress(ValueError, RecursionError):
                if isinstance(parsed := parse(value), list | dict):
                    return parsed
    return value


def _read_printed(text: str) -> Any:
    """Return the value of `['a' 'b']` or `{'bbox': array([1., 2.], dtype=float32)}`. No code is run.

    Where NumPy shortened a long list with `...`, the list holds `Ellipsis`.

    Raises:
        ValueError: `text` is no such value.
    """
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about unknown escapes in strings
            return _value(ast.parse(_with_commas(text.strip()), mode="eval").body)
    except (SyntaxError, TypeError, RecursionError, MemoryError) as error:
        raise ValueError("not a printed value") from error


def _with_commas(text: str) -> str:
    """Add the commas that NumPy leaves out, without which Python would join neighbouring strings into one."""
    pieces, position, after_value = [], 0, False
    while position < len(text):
        if (token := _TOKEN.match(text, position)) is None:
            raise ValueError("not a printed value")
        if after_value and token.lastgroup in ("value", "opening", "name"):
            pieces.append(",")
        pieces.append(token.group().strip())
        position, after_value = token.end(), token.lastgroup in ("value", "name", "closing")
    return "".join(pieces)


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.List(items) | ast.Tuple(items):
            return [_value(item) for item in items]
        case ast.Dict(keys, values):
            return {_value(key): _value(value) for key, value in zip(keys, values, strict=True)}
        case ast.Call(function, [argument]) if _WRAPPER.fullmatch(ast.unparse(function)):
            return _value(argument)
        case ast.Name("nan"):
            return float("nan")
        case ast.Constant() | ast.UnaryOp():
            return ast.literal_eval(node)
    raise ValueError("not a printed value")
