"""Gives the filters of DuckDB 1.x the meaning that they have in DuckDB.

DuckDB takes NaN for the greatest float, and equal to itself. Before version 2.0 it hands `x > 5` to pyarrow all
the same, where no comparison with NaN holds, and does not filter again.
"""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeGuard

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from ._errors import UsageError
from ._expressions import Call, parse

_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")


class ScannerMethod:
    """A data set's `scanner`, which tells DuckDB from other callers, whose filters mean what pyarrow says.

    DuckDB looks the method up on the class. pyarrow, Polars and users look it up on the data set.
    """

    def __init__(self, method: Callable[..., ds.Scanner]) -> None:
        self._method = method

    def __get__(self, data: object, owner: type | None = None) -> Callable[..., ds.Scanner]:
        if data is not None or not _is_old_duckdb_loaded():
            bound: Callable[..., ds.Scanner] = self._method.__get__(data, owner)
            return bound

        @functools.wraps(self._method)
        def for_duckdb(data: Any, columns: Any = None, filter: ds.Expression | None = None, **options: Any) -> Any:
            tree = None if filter is None else parse(filter)
            if _has_true(tree):
                tree = self._with_null_test(tree, data, columns)
            if _has_floats(tree, data.schema):
                filter = _with_greatest_nan(tree, data.schema)
            return self._method(data, columns, filter, **options)

        return for_duckdb

    def _with_null_test(self, tree: object, data: Any, columns: list[str] | None) -> object:
        """DuckDB 1.5 hands over `x <= 'NaN'` as a bare `true`, which NULL would pass too. `x` is among `columns`."""
        fields = [data.schema.field(name) for name in columns or data.schema.names]
        floats = list(_float_paths(fields))
        if len(floats) == 1:
            return _replace_true(tree, Call("is_valid", [floats[0]], {}))
        if floats:
            has_null = functools.reduce(pc.or_kleene, (ds.field(*path).is_null() for path in floats))
            doubtful = self._method(data, [], _with_greatest_nan(tree, data.schema) & has_null)
            if doubtful.head(1).num_rows:
                hint = "write it as `x IS NOT NULL`, or use DuckDB 2.0 or later, or `tfarrow.sql`"
                raise UsageError("DuckDB 1 does not say which column `x` is in a filter `x <= 'NaN'`", hint)
        return tree


def _is_true(tree: object) -> bool:
    return isinstance(tree, pa.BooleanScalar) and tree.as_py() is True


def _is_junction(tree: object) -> TypeGuard[Call]:
    return isinstance(tree, Call) and tree.name in ("and_kleene", "or_kleene")


def _has_true(tree: object) -> bool:
    """Whether `true` is one of its conditions, rather than a value to compare with."""
    return any(map(_has_true, tree.arguments)) if _is_junction(tree) else _is_true(tree)


def _replace_true(tree: object, condition: Call) -> object:
    if _is_junction(tree):
        return Call(tree.name, [_replace_true(part, condition) for part in tree.arguments], tree.options)
    return condition if _is_true(tree) else tree


def _float_paths(fields: Iterable[pa.Field]) -> Iterator[list[str]]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from ([field.name, *path] for path in _float_paths(field.type))
        elif _is_float(field.type):
            yield [field.name]


def _is_float(arrow_type: pa.DataType) -> bool:
    return bool(pa.types.is_floating(arrow_type.value_type if pa.types.is_dictionary(arrow_type) else arrow_type))


def _is_old_duckdb_loaded() -> bool:
    return str(getattr(sys.modules.get("duckdb"), "__version__", "")).startswith(("0.", "1."))


def _has_floats(tree: object, schema: pa.Schema) -> bool:
    if isinstance(tree, Call):
        return any(_has_floats(argument, schema) for argument in tree.arguments)
    if not isinstance(tree, list):
        return False
    arrow_type = schema.field(tree[0]).type
    for member in tree[1:]:
        arrow_type = arrow_type.field(member).type
    return _is_float(arrow_type)


def _with_greatest_nan(tree: object, schema: pa.Schema) -> ds.Expression:
    match tree:
        case list(path):
            return ds.field(*path)
        case pa.Scalar():
            return ds.scalar(tree)
        case Call(operator, [list(path), pa.Scalar() as value]) if operator in _COMPARISONS:
            if _has_floats(path, schema):
                return _compare(operator, ds.field(*path), value)
            return getattr(pc, operator)(ds.field(*path), ds.scalar(value))
        case Call("is_in", [list(path)], {"value_set": values}):
            column = ds.field(*path)
            if not _has_floats(path, schema):
                return column.isin(values.values)
            # pyarrow's sets go by a float's bits, of which NaN and zero have several.
            special = [value for value in values.values.drop_null() if value.as_py() == 0 or math.isnan(value.as_py())]
            tests = [_compare("equal", column, value) for value in special]
            return functools.reduce(pc.or_kleene, tests, column.isin(values.values))
        case Call("is_null", [list(path)], {"nan_is_null": nan_is_null}):
            return ds.field(*path).is_null(nan_is_null=nan_is_null.as_py())
        case Call(name, arguments, options) if not options:
            return getattr(pc, name)(*(_with_greatest_nan(argument, schema) for argument in arguments))
    raise UsageError("this filter could lose rows with NaN under DuckDB 1", "use DuckDB 2.0 or later, or `tfarrow.sql`")


def _compare(operator: str, column: ds.Expression, value: pa.Scalar) -> ds.Expression:
    """A comparison in which NaN is the greatest float. It is NULL for NULL."""
    is_nan = column.is_nan()
    if value.is_valid and math.isnan(value.as_py()):
        # Since False is less than True, the column is to NaN as `is_nan` is to True.
        return getattr(pc, operator)(is_nan, ds.scalar(True))
    plain = getattr(pc, operator)(column, ds.scalar(value))
    return plain | is_nan if operator in ("greater", "greater_equal") and value.is_valid else plain
