"""Rows as a lazy Polars frame, which asks only for the columns and rows that its query uses."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import polars as pl
import pyarrow as pa
from polars.io.plugins import register_io_source

from ._conditions import all_of, any_of, compares, is_among, is_null

if TYPE_CHECKING:
    from ._lazy import Lazy

_OPERATORS = {"Eq": "=", "NotEq": "<>", "Lt": "<", "LtEq": "<=", "Gt": ">", "GtEq": ">="}
_LITERAL_TYPES = {"String": pa.string(), "Boolean": pa.bool_(), "Float32": pa.float32(), "Float64": pa.float64()}
_LITERAL_TYPES |= {f"Int{bits}": pa.int64() for bits in (8, 16, 32, 64)}
_LITERAL_TYPES |= {f"UInt{bits}": pa.uint64() for bits in (8, 16, 32, 64)}


def scan(rows: Lazy) -> pl.LazyFrame:
    schema = rows.schema

    def frames(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _batch_size: int | None
    ) -> Iterator[pl.DataFrame]:
        wanted = schema.names if columns is None else columns
        needed = list(dict.fromkeys([*wanted, *([] if predicate is None else predicate.meta.root_names())]))
        # The limit counts the rows before the predicate.
        where = None if predicate is None or limit is not None else _where(predicate, schema)
        for batch in rows._for_engine(needed, where):
            frame = pl.DataFrame(batch.select(needed or [0]).slice(0, limit))
            limit = None if limit is None else limit - frame.height
            # `select` would take some names for patterns.
            yield (frame if predicate is None else frame.filter(predicate))[wanted]
            if limit == 0:
                return

    return register_io_source(frames, schema=pl.DataFrame(schema.empty_table()).schema)


def _where(predicate: pl.Expr, schema: pa.Schema) -> str | None:
    try:
        tree = json.loads(predicate.meta.serialize(format="json"))
    except pl.exceptions.PolarsError:
        return None
    return _condition(tree, schema)


def _condition(node: Any, schema: pa.Schema) -> str | None:
    """Polars does not promise this form. Whatever does not match is left to Polars."""

    def column(node: Any) -> pa.Field | None:
        return schema.field(node["Column"]) if isinstance(node, dict) and "Column" in node else None

    match node:
        case {"BinaryExpr": {"left": left, "op": "And" | "LogicalAnd", "right": right}}:
            return all_of(_condition(side, schema) for side in (left, right))
        case {"BinaryExpr": {"left": left, "op": "Or" | "LogicalOr", "right": right}}:
            return any_of(_condition(side, schema) for side in (left, right))
        case {"BinaryExpr": {"left": left, "op": str(operator), "right": right}} if operator in _OPERATORS:
            return compares(column(left), _OPERATORS[operator], _value(right))
        case {"Function": {"input": [tested], "function": {"Boolean": "IsNull" | "IsNotNull" as test}}}:
            return is_null(column(tested), test == "IsNull")
        case {"Function": {"input": [tested, low, high], "function": {"Boolean": {"IsBetween": _}}}}:
            return all_of([compares(column(tested), ">=", _value(low)), compares(column(tested), "<=", _value(high))])
        case {
            "Function": {
                "input": [tested, {"Literal": {"Scalar": {"List": list(stream)}}}],
                "function": {"Boolean": {"IsIn": _}},
            }
        }:
            return is_among(column(tested), pa.ipc.open_stream(bytes(stream)).read_all().column(0))
    return None


def _value(node: Any) -> pa.Scalar | None:
    match node:
        case {"Literal": {"Scalar": dict(typed)}} if len(typed) == 1:
            [(name, content)] = typed.items()
            return pa.scalar(content, _LITERAL_TYPES[name]) if name in _LITERAL_TYPES else None
    return None
