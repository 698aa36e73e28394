"""The simple parts of another engine's filter, as SQL for our scan.

Each function gives a condition that every row of the filter meets, or None. It may let more rows through,
since the engine's own filter is always applied to what the scan gives.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

import pyarrow as pa

MOST_VALUES = 1000


def all_of(conditions: Iterable[str | None]) -> str | None:
    return " AND ".join(f"({condition})" for condition in conditions if condition) or None


def any_of(conditions: Iterable[str | None]) -> str | None:
    listed = list(conditions)
    return " OR ".join(f"({condition})" for condition in listed) if all(listed) else None


def compares(column: pa.Field | None, operator: str, value: pa.Scalar | None) -> str | None:
    name, literal = _name(column), _literal(column, value)
    return f"{name} {operator} {literal}" if name and literal else None


def is_among(column: pa.Field | None, values: pa.Array) -> str | None:
    if not 0 < len(values) <= MOST_VALUES:
        return None
    name, literals = _name(column), [_literal(column, value) for value in values]
    return f"{name} IN ({', '.join(filter(None, literals))})" if name and all(literals) else None


def is_null(column: pa.Field | None, wanted: bool) -> str | None:
    name = _name(column)
    return name and f"{name} IS {'NULL' if wanted else 'NOT NULL'}"


def _name(column: pa.Field | None) -> str | None:
    # Engines differ in when a list or a struct is NULL.
    if column is None or not column.name or not _kind(column.type):
        return None
    return '"' + column.name.replace('"', '""') + '"'


def _kind(arrow_type: pa.DataType) -> str | None:
    """Values of one kind compare alike in every engine."""
    if pa.types.is_integer(arrow_type):
        return "integer"
    if arrow_type in (pa.string(), pa.large_string(), pa.string_view()):
        return "text"
    return str(arrow_type) if arrow_type in (pa.float32(), pa.float64(), pa.bool_()) else None


def _literal(column: pa.Field | None, value: pa.Scalar | None) -> str | None:
    if column is None or value is None or not value.is_valid or _kind(column.type) != _kind(value.type):
        return None
    content = value.as_py()
    if isinstance(content, str):
        return "'" + content.replace("'", "''") + "'"
    if isinstance(content, float) and not math.isfinite(content):
        return None
    return repr(content)
