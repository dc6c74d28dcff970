"""The value in one cell of a table."""

import re
from typing import Any

from vl_common.errors import UserError
from vl_common.files.cells import unquoted

# How pandas, R, databases and spreadsheets write an empty cell.
_EMPTY = frozenset({"", "nan", "NaN", "None", "NA", "<NA>", "N/A", "#N/A", "null", "NULL"})
_PRINTED_LIST = re.compile(r"""(array\(|\{['"]|\[\s*(['"\[{]|array\()).*([\])}]|\.\.\.)""", re.DOTALL)


def is_empty(value: Any) -> bool:
    return value is None or value != value or (isinstance(value, str) and value.strip() in _EMPTY)


def parsed(cell: Any, place: str) -> Any:
    """A list or a mapping where the cell holds one as text. A list that lost some of its items is refused."""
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
